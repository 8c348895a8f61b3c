"""The ASGI application: who may call, the three routes, and the limits."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from lmtui.decoding.events import Done, Token
from lmtui.host.engine import Engine
from lmtui.server.errors import ApiError
from lmtui.server.exchange import Exchange, Observer, Overrides
from lmtui.server.fields import Body, ClientRequest, decode_body, read_chat, read_completion
from lmtui.server.replies import ChatReply, CompletionReply, Json, ReplyWriter
from lmtui.server.scheduler import Scheduler

MAX_BODY_BYTES = 32_000_000
MAX_REQUESTS = 128
"""Those that are being answered, and those that wait."""

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class Application:
    """OpenAI's API on an engine's model. With a key, it also takes only loopback's names."""

    def __init__(self, engine: Engine, key: str | None, observer: Observer) -> None:
        self.overrides = Overrides()
        """Each request keeps those that it arrived under."""
        self._engine, self._key, self._observer = engine, key, observer
        self._scheduler = Scheduler(engine, observer)
        self._requests = 0
        self._started = int(time.time())
        self._routes = Starlette(
            routes=[
                Route("/v1/models", self._models),
                Route("/v1/models/{name:path}", self._model),
                Route("/v1/chat/completions", self._chat, methods=["POST"]),
                Route("/v1/completions", self._completion, methods=["POST"]),
            ],
            exception_handlers={HTTPException: _on_no_route, Exception: _on_fault},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(Headers(scope=scope))
        except ApiError as error:
            await _refusal(error)(scope, receive, send)
            return
        self._requests += 1
        try:
            await self._routes(scope, receive, send)
        finally:
            self._requests -= 1

    def _admit(self, headers: Headers) -> None:
        if "origin" in headers:
            raise ApiError(403, "This server takes no request from a web page.")
        if self._key:
            host = headers.get("host", "").lower()
            if host not in _LOOPBACK and host.rpartition(":")[0] not in _LOOPBACK:
                raise ApiError(403, "This server answers only to 127.0.0.1 and localhost.")
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(key.strip().encode("latin-1"), self._key.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise ApiError(
                    401,
                    "The key is missing or wrong. Send it as 'Authorization: Bearer KEY'.",
                    code="invalid_api_key",
                )
        if self._requests >= MAX_REQUESTS:
            raise ApiError(
                429,
                f"The queue is full, with {MAX_REQUESTS} requests. Try again in a moment.",
                code="rate_limit_exceeded",
            )

    async def _models(self, request: Request) -> Response:
        return _json({"object": "list", "data": [self._card()]})

    async def _model(self, request: Request) -> Response:
        return _json(self._card())

    def _card(self) -> Json:
        info = self._engine.info
        return {
            "id": info.name if info else self._engine.options.model,
            "object": "model",
            "created": self._started,
            "owned_by": "lmtui",
        } | ({"max_model_len": info.context} if info else {})

    async def _chat(self, request: Request) -> Response:
        return await self._respond(request, read_chat, ChatReply)

    async def _completion(self, request: Request) -> Response:
        return await self._respond(request, read_completion, CompletionReply)

    async def _respond(
        self, request: Request, read: Callable[[Body], ClientRequest], form: type[ReplyWriter]
    ) -> Response:
        try:
            body = decode_body(await _read_body(request))
            asked = read(body)
        except ApiError as error:
            return _refusal(error)
        exchange = Exchange(request.headers.get("user-agent", ""), body, asked, self.overrides)
        return _Answer(exchange, form(exchange), self._scheduler, self._observer)


class _Answer(Response):
    """Runs an exchange while its client is there."""

    def __init__(
        self, exchange: Exchange, reply: ReplyWriter, scheduler: Scheduler, observer: Observer
    ) -> None:
        self._exchange, self._reply = exchange, reply
        self._scheduler, self._observer = scheduler, observer
        self._unsent: list[Token | Done] = []
        self._has_news = asyncio.Event()
        self._is_over = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The model's work is a task of its own, so that a slow reader holds nobody up.
        async with asyncio.TaskGroup() as group:
            working = group.create_task(self._work())
            sending = group.create_task(self._send(scope, receive, send))
            while (await receive())["type"] != "http.disconnect":  # or the reply's end
                pass
            working.cancel()
            sending.cancel()

    async def _work(self) -> None:
        exchange = self._exchange
        self._observer.began(exchange)
        try:
            await self._scheduler.answer(exchange, self._emit)
        except ApiError as error:
            exchange.error = error
        except asyncio.CancelledError:
            exchange.hung_up = True
            raise
        finally:
            exchange.seconds = time.time() - exchange.arrived
            self._is_over = True
            self._has_news.set()
            self._observer.ended(exchange)

    def _emit(self, event: Token | Done) -> None:
        if self._exchange.asked.stream:
            self._unsent.append(event)
            self._has_news.set()

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._has_news.wait()  # so that a failure before the first token has its status
        if self._unsent:
            headers = {"cache-control": "no-store"}
            stream = StreamingResponse(self._stream(), 200, headers, "text/event-stream")
            await stream.stream_response(send)
        else:
            error = self._exchange.error
            await (_refusal(error) if error else _json(self._reply.whole()))(scope, receive, send)

    async def _stream(self) -> AsyncIterator[bytes]:
        while self._unsent or not self._is_over:
            if not self._unsent:
                await self._has_news.wait()
            self._has_news.clear()
            events, self._unsent = self._unsent, []
            yield _server_sent(chunk for event in events for chunk in self._reply.chunks(event))
        if error := self._exchange.error:
            yield _server_sent([error.body])
        else:
            yield _server_sent(self._reply.last_chunks()) + b"data: [DONE]\n\n"


async def _read_body(request: Request) -> bytes:
    too_large = ApiError(413, f"A request may have at most {MAX_BODY_BYTES // 10**6} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise ApiError(400, "The request was cut short.") from None
    return bytes(body)


def _server_sent(chunks: Iterable[Json]) -> bytes:
    """Some clients split a stream at any of Unicode's line ends, so those are escaped."""
    data = b"".join(b"data: " + msgspec.json.encode(chunk) + b"\n\n" for chunk in chunks)
    for ending in "\x85\u2028\u2029":
        data = data.replace(ending.encode(), b"\\u%04x" % ord(ending))
    return data


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _refusal(error: ApiError) -> Response:
    headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
    return _json(error.body, error.status, headers.get(error.status))


async def _on_no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    routes = "GET /v1/models, POST /v1/chat/completions and POST /v1/completions"
    return _refusal(ApiError(error.status_code, f"{error.detail}. This server answers {routes}."))


async def _on_fault(request: Request, error: Exception) -> Response:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return _refusal(ApiError(500, f"Unexpected {type(error).__name__}: {error}."))
