"""HTTP to one server: bounded retries, clear errors, and a key that goes nowhere else."""

import json
import os
import time
from collections.abc import Generator
from typing import Any

import httpx2

from lmtui.errors import LmtuiError
from lmtui.progress import PULSE, Progress, Report

KEY_VARIABLE = "LMTUI_API_KEY"
ATTEMPTS = 4
FIRST_WAIT = 0.5
TIMEOUT = 60.0
_LONGEST_WAIT = 10.0


class BrokenStreamError(LmtuiError):
    """Asking again from where it broke may work."""


class Client:
    def __init__(self, url: str, report: Report) -> None:
        self._key, self._report = os.environ.get(KEY_VARIABLE, "").strip(), report
        if not (self._key.isascii() and self._key.isprintable()):
            raise LmtuiError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        address = httpx2.URL(url)
        self.host = address.netloc.decode()
        self._http = httpx2.Client(
            base_url=str(address).rstrip("/").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(TIMEOUT, connect=5),
        )

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The reply as JSON, or None if the server has no such route."""
        response = self._send(path, body, stream=False)
        try:
            return None if response.status_code == 404 else response.json()
        except ValueError:
            raise LmtuiError(f"{self.host} did not answer {path} with JSON. Check --url.") from None

    def events(self, path: str, body: dict[str, Any]) -> Generator[Any, None, None]:
        """Server-sent events. Closing this closes the connection, which stops the server."""
        response = self._send(path, body, stream=True)
        try:
            for line in response.iter_lines():
                if line.startswith("data:") and (data := line[5:].strip()) != "[DONE]":
                    if "error" in (event := json.loads(data)):
                        raise BrokenStreamError(self._quote(data))
                    yield event
        except (httpx2.HTTPError, ValueError) as error:
            raise BrokenStreamError(self._quote(str(error) or type(error).__name__)) from None
        finally:
            response.close()

    def pause(self, attempt: int, asked: str = "") -> None:
        seconds = float(asked) if asked.isdecimal() else FIRST_WAIT * 2**attempt
        until = time.monotonic() + min(seconds, _LONGEST_WAIT)
        self._report(Progress(f"Asking {self.host} again", attempt + 1, ATTEMPTS - 1, "retries"))
        while time.monotonic() < until:
            time.sleep(0.01)
            self._report(PULSE)

    def close(self) -> None:
        self._http.close()

    def _send(self, path: str, body: dict[str, Any] | None, stream: bool) -> httpx2.Response:
        request = self._http.build_request("GET" if body is None else "POST", path, json=body)
        for attempt in range(ATTEMPTS):
            try:
                response = self._http.send(request, stream=stream)
                status, asked = response.status_code, response.headers.get("retry-after", "")
                if status == 200 or (status == 404 and not stream):
                    return response
                cause = f"status {status}: {self._quote(response.read().decode(errors='replace'))}"
            except httpx2.HTTPError as error:
                status, asked, cause = 503, "", self._quote(str(error) or type(error).__name__)
            if status in (401, 403):
                raise LmtuiError(
                    f"{self.host} refused the key. Put the right one in {KEY_VARIABLE}."
                )
            if status != 429 and status < 500:
                raise LmtuiError(f"{self.host} refused the request ({cause}).")
            if attempt < ATTEMPTS - 1:
                self.pause(attempt, asked)
        raise LmtuiError(
            f"{self.host} failed {ATTEMPTS} times ({cause}). Check --url and the server's log."
        )

    def _quote(self, text: str) -> str:
        """A server's words, which may repeat the key."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:300]
