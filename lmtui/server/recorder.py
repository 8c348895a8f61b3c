"""Records a server's requests, and tells the user's other processes what it is doing.

All of it happens in a thread. The event loop only hands exchanges over, and does nothing for a
token: the thread looks at what has been written.
"""

import asyncio
import os
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from typing import IO, Any

import msgspec
from msgspec import structs

from lmtui.decoding.events import Done, Token
from lmtui.server.archive import Archive
from lmtui.server.control import RunningServer, change_file, status_file
from lmtui.server.exchange import Exchange, Observer
from lmtui.server.log import Doubt, LiveStart, ServedRequest
from lmtui.server.misses import MissFinder
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, shortened

_TICK_SECONDS = 0.05
_SECRET_CHARACTERS = 8
"""A shorter key, such as `test`, is part of too many texts to look for."""
_IN_THE_SESSION = ("messages", "prompt", "tools", "functions")
_FIELD_BYTES = 4000


class Recorder(Observer):
    """Passes everything on to another observer. With no archive, it stores no request."""

    def __init__(self, url: str, key: str | None, archive: Archive | None, observer: Observer):
        self.id = f"{time.time_ns()}-{secrets.token_hex(2)}"
        self.change_file = change_file(self.id)
        self._key = key if key and len(key) >= _SECRET_CHARACTERS else None
        self._archive, self._observer, self._misses = archive, observer, MissFinder()
        self._file, self._published = status_file(self.id), b""
        self._status = RunningServer(
            id=self.id, url=url, pid=os.getpid(), model="", records=archive is not None
        )
        self._problem = ""
        self._running: dict[str, Exchange] = {}
        self._ended: deque[Exchange] = deque()
        self._newest: Exchange | None = None
        """The last to be prompted."""
        self._live: tuple[Exchange, IO[bytes]] | None = None
        self._live_tokens = 0
        self._has_news, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._has_news.set()
        self._thread.start()

    async def close(self) -> None:
        """Waits until all that has ended is recorded."""
        self._closing.set()
        self._has_news.set()
        await asyncio.to_thread(self._thread.join)

    def announce(self, **fields: Any) -> None:
        """Sets fields of its `RunningServer`."""
        if (status := structs.replace(self._status, **fields)) != self._status:
            self._status = status
            self._has_news.set()

    def began(self, exchange: Exchange) -> None:
        self._running[exchange.id] = exchange
        self._has_news.set()
        self._observer.began(exchange)

    def prompted(self, exchange: Exchange) -> None:
        self._newest = exchange
        self._observer.prompted(exchange)

    def wrote(self, exchange: Exchange, event: Token | Done) -> None:
        self._observer.wrote(exchange, event)

    def ended(self, exchange: Exchange) -> None:
        self._ended.append(exchange)
        self._observer.ended(exchange)

    def _run(self) -> None:
        lock = None
        with suppress(OSError):  # clients are served even where nothing can be written
            lock = storage.Lock.take(storage.lock_file(self._file), create=True)
        is_last = False
        while not is_last:
            if not self._running:
                self._has_news.wait()
            self._has_news.clear()
            is_last, ended = self._closing.is_set(), len(self._ended)
            with suppress(OSError, LmtuiError):
                self._write_live()
            for _ in range(ended):
                self._record(self._ended.popleft())
            with suppress(LmtuiError):
                self._publish()
            if self._closing.wait(_TICK_SECONDS):
                self._has_news.set()
        with suppress(OSError):
            self._end_live()
        with suppress(OSError):
            self._file.unlink()
        if lock:
            lock.release()

    def _record(self, exchange: Exchange) -> None:
        request = structs.replace(self._describe(exchange), least_certain=_doubt(exchange))
        try:
            miss, is_secret = self._misses.add(exchange), self._holds_key(exchange)
            if miss and (is_secret or not self._archive):
                miss = structs.replace(miss, shared="", was="", now="")
            request = structs.replace(request, miss=miss, fields=self._fields(exchange))
            if is_secret:
                self._misses = MissFinder()  # or the next miss could quote it
                note = "The request holds the server's key, so its text is not recorded."
                request = structs.replace(request, warnings=[*request.warnings, note])
            if self._archive:
                request = self._archive.add(request, None if is_secret else exchange)
            self._problem = ""
        except Exception as error:  # a full disk, or a fault of ours, must not end the recording
            self._problem = f"Requests are not being recorded. {error}"
            request = structs.replace(request, warnings=[*request.warnings, self._problem])
        del self._running[exchange.id]
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._observer.recorded, request)

    def _describe(self, exchange: Exchange) -> ServedRequest:
        first = exchange.choices[0] if exchange.choices else None
        notes = list(exchange.asked.notes)
        for choice in exchange.choices:
            notes += [*choice.prompt.notes, *(choice.done.warnings if choice.done else ())]
        return ServedRequest(
            id=exchange.id,
            arrived=exchange.arrived,
            client=shortened(self._masked(exchange.client)),
            model=exchange.model.name if exchange.model else "",
            title=" ".join(self._masked(_last_message(exchange))[:400].split())[:80],
            prompt_tokens=exchange.prompt_tokens,
            cached_tokens=exchange.cached_tokens,
            completion_tokens=exchange.completion_tokens,
            seconds=exchange.seconds,
            finish=first.done.reason if first and first.done else None,
            overrides=exchange.overrides,
            hung_up=exchange.hung_up,
            error=self._masked(str(exchange.error)) if exchange.error else None,
            warnings=[self._masked(each) for each in dict.fromkeys(notes)],
        )

    def _fields(self, exchange: Exchange) -> dict[str, Any]:
        fields = {}
        for name, value in exchange.body.items():
            if name not in _IN_THE_SESSION:
                text = msgspec.json.encode({name: value}).decode()
                if len(text) <= _FIELD_BYTES and self._masked(text) == text:
                    fields[name] = value
        return fields

    def _masked(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _holds_key(self, exchange: Exchange) -> bool:
        """Returns whether the key is in what a session would store, as when an agent ran `env`."""
        if not self._key:
            return False
        prompts = (each.prompt.text for each in exchange.choices[:: exchange.asked.n])
        asked = msgspec.json.encode(exchange.asked).decode()
        return any(self._key in text for text in (asked, *prompts))

    def _publish(self) -> None:
        now, running = time.time(), list(self._running.values()) if self._archive else []
        described = [
            structs.replace(
                self._describe(each), running=True, seconds=round(now - each.arrived, 1)
            )
            for each in running
        ]
        status = structs.replace(self._status, running=described, problem=self._problem)
        if (data := msgspec.json.encode(status)) != self._published:
            storage.write_bytes(self._file, data, private=True)
            self._published = data

    def _write_live(self) -> None:
        newest, encoder = self._newest, msgspec.json.Encoder()
        if not self._archive or newest is None:
            return
        if self._live is None or self._live[0] is not newest:
            if newest.id not in self._running or self._holds_key(newest):
                return
            assert newest.model is not None
            chat = newest.asked.conversation
            start = LiveStart(
                id=newest.id,
                client=shortened(self._masked(newest.client)),
                model=newest.model,
                prompt=newest.choices[0].prompt.text,
                message=_last_message(newest),
                role=chat.messages[-1].role if chat else "user",
                settings=newest.choices[0].request.settings,
                overrides=newest.overrides,
            )
            with storage.replacing(paths.live_request_file(), private=True) as partial:
                partial.write_bytes(encoder.encode_lines([start]))
                earlier, self._live = self._live, (newest, partial.open("ab"))
            self._live_tokens = 0
            if earlier:
                earlier[1].close()
        fresh = newest.choices[0].tokens[self._live_tokens :]
        self._live_tokens += len(fresh)
        self._live[1].write(encoder.encode_lines(fresh))
        self._live[1].flush()

    def _end_live(self) -> None:
        if self._live:
            with self._live[1] as file:
                path = paths.live_request_file()
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    path.unlink()


def _doubt(exchange: Exchange) -> Doubt | None:
    tokens = exchange.choices[0].tokens if exchange.choices else []
    doubts = (Doubt(each.candidate.text, each.p) for each in tokens if each.p is not None)
    return min(doubts, key=lambda each: each.p, default=None)


def _last_message(exchange: Exchange) -> str:
    if conversation := exchange.asked.conversation:
        return conversation.messages[-1].content
    return exchange.choices[0].prompt.message if exchange.choices else ""
