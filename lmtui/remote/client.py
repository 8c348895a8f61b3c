"""HTTP to one model's servers, with retries, waits for rate limits, and clear errors."""

import json
import math
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from lmtui.remote.addresses import Address
from lmtui.remote.pool import Pool, check_wanted
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import PULSE, Progress, Report

ATTEMPTS = 4
FIRST_WAIT = 0.5
TIMEOUT = 60.0
_PATIENT_TIMEOUT = 600.0
"""For a request that makes the server load a model, or write a whole answer."""
PATIENCE = 900.0
"""How long one request waits in all, for a rate limit or at the server's word."""
_LONGEST_BACKOFF = 60.0

Body = dict[str, Any]


class BrokenStreamError(LmtuiError):
    """A stream broke off. Asking again from where it broke may work."""


class RateLimitError(BrokenStreamError):
    """A rate limit that was reported inside a reply, after its status."""


class RefusedError(LmtuiError):
    """The server is well, but does not take this request."""


class ModeratedError(RefusedError):
    """The server's moderation does not take this prompt."""


class UnreachableError(LmtuiError):
    """Every attempt failed."""


class Retries:
    """The waits between the attempts at one request."""

    def __init__(self, address: Address, report: Report) -> None:
        self._address, self._report = address, report
        self._failures, self._backoff, self._waited = 0, FIRST_WAIT, 0.0

    def after_failure(self, asked: float = 0.0) -> bool:
        """Waits, unless it is time to give up. Returns whether to try again."""
        self._failures += 1
        if self._failures >= ATTEMPTS or not (seconds := self._next_wait(asked)):
            return False
        label = f"Asking {self._address.host} again"
        self._wait(seconds, Progress(label, self._failures, ATTEMPTS - 1, "retries"))
        return True

    def after_rate_limit(self, asked: float = 0.0) -> bool:
        """Holds back every request to the address. Returns whether to try again."""
        if seconds := self._next_wait(asked):
            self._address.not_before = max(self._address.not_before, time.monotonic() + seconds)
        return bool(seconds)

    def wait_for_turn(self) -> None:
        while (seconds := self._address.not_before - time.monotonic()) > 0:
            label = f"Waiting {math.ceil(seconds)} s for the rate limit of {self._address.host}"
            self._wait(min(seconds, 1.0), Progress(label))

    def _next_wait(self, asked: float) -> float:
        """Returns the seconds to wait: zero, once patience has run out."""
        seconds = max(asked, self._backoff)
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        self._waited += seconds
        return seconds if self._waited <= PATIENCE else 0.0

    def _wait(self, seconds: float, progress: Progress) -> None:
        until = time.monotonic() + seconds
        self._report(progress)
        while time.monotonic() < until:
            time.sleep(0.01)
            check_wanted()
            self._report(PULSE)


class Client:
    def __init__(self, url: str, report: Report) -> None:
        self._report = report
        self.pool = Pool(Address(url))
        self.failures = 0
        """How often a server has failed. It may have been started anew each time."""

    @property
    def host(self) -> str:
        return self.pool.current().host

    def ask(self, path: str, body: Body | None = None, *, patient: bool = False) -> Any:
        """Returns the reply as JSON, or None if the server has no such route."""
        response = self._send(path, body, stream=False, patient=patient)
        try:
            return None if response.status_code == 404 else response.json()
        except ValueError:
            raise RefusedError(
                f"{self.host} did not answer {path} with JSON. Check --url."
            ) from None

    def events(self, path: str, body: Body, *, patient: bool = False) -> Generator[Any, None, None]:
        """Yields server-sent events, or lines of JSON. Closing this stops the server's work."""
        response = self._send(path, body, stream=True, patient=patient)
        try:
            for line in _lines(response):
                if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                    yield self.checked(json.loads(data))
        except (httpx2.HTTPError, ValueError) as error:
            self.failures += 1
            raise BrokenStreamError(self._quote(str(error) or type(error).__name__)) from None
        finally:
            response.close()

    def checked(self, reply: Body) -> Body:
        """Returns a reply or an event, unless it reports an error in spite of its status of 200."""
        if not (error := reply.get("error")):
            return reply
        is_limit = isinstance(error, dict) and error.get("code") == 429
        raise (RateLimitError if is_limit else BrokenStreamError)(self._quote(json.dumps(reply)))

    def retries(self) -> Retries:
        return Retries(self.pool.current(), self._report)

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
        """Turns a reply of an unexpected shape into an error, while replies are read."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise LmtuiError(
                f"{self.host} sent a reply that lmtui does not understand "
                f"({type(error).__name__}: {self._quote(str(error))}). "
                "Check that --url is the address of an OpenAI-compatible server."
            ) from None

    def close(self) -> None:
        for address in self.pool.addresses:
            address.http.close()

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
        request = address.http.build_request(
            "GET" if body is None else "POST",
            address.url_of(path),
            json=body,
            timeout=httpx2.Timeout(_PATIENT_TIMEOUT if patient else TIMEOUT, connect=5),
        )
        retries = Retries(address, self._report)
        while True:
            retries.wait_for_turn()
            try:
                response = address.http.send(request, stream=stream)
                status, asked = response.status_code, _retry_after(response)
                if status == 200 or (status == 404 and not stream):
                    return response
                said = response.read().decode(errors="replace")
                cause = f"status {status}: {self._quote(said)}"
            except httpx2.HTTPError as error:
                status, asked, said = 503, 0.0, ""
                cause = self._quote(str(error) or type(error).__name__)
            if status == 429 and "insufficient_quota" not in said:  # no wait refills an account
                if not retries.after_rate_limit(asked):
                    raise UnreachableError(
                        f"The rate limit of {address.host} lasts more than "
                        f"{PATIENCE / 60:.0f} minutes ({cause}). Try again later."
                    )
            elif status < 500 and status != 408:
                raise _refusal(address, status, said, cause)
            else:
                self.failures += 1
                # Another job may have tried it enough.
                if address.is_lost or not retries.after_failure(asked):
                    raise _unreachable(address, asked, cause)

    def _quote(self, text: str) -> str:
        """Quotes a server's words, without the key that they may repeat."""
        for key in (address.key for address in self.pool.addresses if address.key):
            text = text.replace(key, "[key]")
        return " ".join(text.split())[:300]


def _refusal(address: Address, status: int, said: str, cause: str) -> LmtuiError:
    if status == 401:
        what = "refused the key" if address.key else "wants a key, and none was given for it"
        return LmtuiError(f"{address.host} {what}. {address.key_advice}")
    told = f"{address.host} refused the request ({cause})."
    # OpenRouter's moderation answers so, and Azure's.
    if (status == 403 and "flagged_input" in said) or (status == 400 and "content_filter" in said):
        return ModeratedError(told)
    if status == 403 and "logprobs" in said:
        told += " lmtui draws its bars from log-probabilities, so choose a model that gives them."
    elif status == 403 and not address.key:
        told += f" It may want a key, and none was given for it. {address.key_advice}"
    return RefusedError(told + _proxy_advice(address))


def _unreachable(address: Address, asked: float, cause: str) -> UnreachableError:
    if asked > PATIENCE:
        return UnreachableError(f"{address.host} is away for {asked / 60:.0f} minutes ({cause}).")
    return UnreachableError(
        f"{address.host} failed {ATTEMPTS} times ({cause}). Check --url and the server's log."
        + _proxy_advice(address)
    )


def _proxy_advice(address: Address) -> str:
    if not address.is_proxied:
        return ""
    return " The request went through your proxy: to go straight there, add the host to no_proxy."


def _retry_after(response: httpx2.Response) -> float:
    """Returns the seconds that the server asks us to wait. It may name them, or a time."""
    asked = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(asked))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """Yields the lines. Only a newline ends one. A token may hold any other line break, such as
    U+2028."""
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole
    yield rest
