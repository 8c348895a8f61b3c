"""HTTP to one model's servers: bounded retries, clear errors, and a key that goes nowhere else."""

import json
import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from lmtui.errors import LmtuiError, warn
from lmtui.progress import PULSE, Progress, Report
from lmtui.remote.pool import Address, Pool

KEY_VARIABLE = "LMTUI_API_KEY"
ATTEMPTS = 4
FIRST_WAIT = 0.5
TIMEOUT = 60.0
_PATIENT_TIMEOUT = 600.0
"""For a request that makes the server load a model, or write a whole answer."""
_LONGEST_WAIT = 10.0

Body = dict[str, Any]


class BrokenStreamError(LmtuiError):
    """Asking again from where it broke may work."""


class RefusedError(LmtuiError):
    """The server is well, but does not take this request."""


class UnreachableError(LmtuiError):
    """Every attempt failed."""


class Client:
    def __init__(self, url: str, report: Report) -> None:
        self._key, self._report = os.environ.get(KEY_VARIABLE, "").strip(), report
        if not (self._key.isascii() and self._key.isprintable()):
            raise LmtuiError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self.pool = Pool(Address(url.rstrip("/").removesuffix("/v1")))
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            limits=httpx2.Limits(max_connections=None),  # the pool's slots bound them
        )

    @property
    def host(self) -> str:
        return self.pool.current().host

    def ask(self, path: str, body: Body | None = None, *, patient: bool = False) -> Any:
        """The reply as JSON, or None if the server has no such route."""
        response = self._send(path, body, stream=False, patient=patient)
        try:
            return None if response.status_code == 404 else response.json()
        except ValueError:
            raise RefusedError(
                f"{self.host} did not answer {path} with JSON. Check --url."
            ) from None

    def events(self, path: str, body: Body, *, patient: bool = False) -> Generator[Any, None, None]:
        """Server-sent events, or lines of JSON. Closing this stops the server's work."""
        response = self._send(path, body, stream=True, patient=patient)
        try:
            for line in _lines(response):
                if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                    if (event := json.loads(data)).get("error"):
                        raise BrokenStreamError(self._quote(data.decode()))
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

    def give_up(self, address: Address, cause: str) -> bool:
        """Returns whether another address is left to take its work."""
        is_news = not address.is_lost
        if not self.pool.lose(address):
            return False
        if is_news:
            warn(f"{cause} The other addresses take its work.")
        return True

    @contextmanager
    def understood(self) -> Iterator[None]:
        """Around the reading of replies, which may have any shape."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise LmtuiError(
                f"{self.host} sent a reply that lmtui does not understand "
                f"({type(error).__name__}: {self._quote(str(error))}). "
                "Check that --url is the address of an OpenAI-compatible server."
            ) from None

    def close(self) -> None:
        self._http.close()

    def _send(self, path: str, body: Body | None, stream: bool, patient: bool) -> httpx2.Response:
        spare = len(self.pool.addresses) - 1
        while True:
            address = self.pool.current()
            try:
                return self._send_to(address, path, body, stream, patient)
            except UnreachableError as error:
                if not self.give_up(address, str(error)) or not spare:
                    raise
                spare -= 1

    def _send_to(
        self, address: Address, path: str, body: Body | None, stream: bool, patient: bool
    ) -> httpx2.Response:
        request = self._http.build_request(
            "GET" if body is None else "POST",
            address.url + path,
            json=body,
            timeout=httpx2.Timeout(_PATIENT_TIMEOUT if patient else TIMEOUT, connect=5),
        )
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
                    f"{address.host} refused the key. Put the right one in {KEY_VARIABLE}."
                )
            if status != 429 and status < 500:
                raise RefusedError(f"{address.host} refused the request ({cause}).")
            if address.is_lost:  # another job has tried it enough
                break
            if attempt < ATTEMPTS - 1:
                self.pause(attempt, asked)
        raise UnreachableError(
            f"{address.host} failed {ATTEMPTS} times ({cause}). Check --url and the server's log."
        )

    def _quote(self, text: str) -> str:
        """A server's words, which may repeat the key."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:300]


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """Only a newline ends one. A token may hold any other line break, such as U+2028."""
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole
    yield rest
