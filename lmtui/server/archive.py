"""Saves each exchange into its conversation's session and the log, within a cap on their size."""

import hashlib
import os
from collections import Counter, OrderedDict, deque
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from lmtui.data.conversations import parse_conversation
from lmtui.server.exchange import Exchange, ServedAnswer
from lmtui.server.log import ServedRequest, served_requests
from lmtui.sessions.conversations import add_conversation, record_answer
from lmtui.sessions.journal import header_line, new_id, read_session
from lmtui.sessions.records import ROOT, Record
from lmtui.sessions.served import LogEntry, forget_requests, kept_path, path_of, served_path
from lmtui.sessions.tree import Session
from lmtui.text.prompt import Message
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError

_CONVERSATIONS = 1000
"""How many requests back a later turn finds its session."""
_OPEN_BYTES = 8_000_000
"""Sessions stay parsed up to this size in all, besides the newest."""
_OPEN_SESSIONS = 16
_SESSION_BYTES = 50_000_000
"""A conversation goes on in a new session past this, or past a quarter of the cap."""
_HEADROOM = 0.1
"""The share of the cap that is freed at once, so that the log is seldom rewritten."""


class _RawPrompt(NamedTuple):
    text: str
    system: str = ""
    template: Any = None
    thinking: bool | None = None
    date: str = ""


class Archive:
    def __init__(self, cap_bytes: int) -> None:
        self._cap = cap_bytes
        self._latest: OrderedDict[str, str] = OrderedDict()
        """The session of each digest."""
        self._sizes: OrderedDict[str, int] = OrderedDict()
        """How much of each session's file a server wrote."""
        self._sessions: OrderedDict[str, str] = OrderedDict()
        """The session of each request."""
        self._open: OrderedDict[str, tuple[Session, int]] = OrderedDict()
        self._room = 0.0
        """How much may be written before the folder is measured again."""
        self._has_read_log = False

    def add(self, request: ServedRequest, exchange: Exchange | None) -> ServedRequest:
        """Logs a request, with a session if it has an exchange. Returns it as it was logged."""
        if not self._has_read_log:
            for earlier in deque(served_requests(), _CONVERSATIONS):
                self._remember(earlier)
            self._has_read_log = True
        log = paths.requests_file()
        with storage.locked(log, on_wait=lambda: None), storage.writing(log):
            if (miss := request.miss) and not path_of(self._sessions.get(miss.earlier, "")):
                request = structs.replace(request, miss=structs.replace(miss, was=""))  # deleted
            if exchange and exchange.choices:
                try:
                    request = self._save(request, exchange)
                except Exception as error:  # its line in the log does not depend on its session
                    problem = f"Its session was not saved: {error}"
                    request = structs.replace(request, warnings=[*request.warnings, problem])
            line = msgspec.json.encode(request) + b"\n"
            with storage.open_to_append(log) as file, log.open("rb") as saved:
                size = file.tell()
                is_torn = size and os.pread(saved.fileno(), 1, size - 1) != b"\n"
                file.write(b"\n" + line if is_torn else line)
            self._remember(request)
            self._room -= len(line)
            if self._room < 0:
                self._keep_within_cap()
        return request

    def _remember(self, request: ServedRequest) -> None:
        _put(self._sessions, request.id, request.session, _CONVERSATIONS)
        if not (request.session and request.digests):
            return
        for digest in request.digests:
            _put(self._latest, digest, request.session, 2 * _CONVERSATIONS)
        _put(self._sizes, request.session, request.session_bytes, _CONVERSATIONS)

    def _save(self, request: ServedRequest, exchange: Exchange) -> ServedRequest:
        messages = exchange.asked.conversation.messages if exchange.asked.conversation else ()
        whole, bare = _digests(messages)
        # Another system prompt makes another conversation, unless it goes on from an answer.
        pairs = list(zip(whole, bare, strict=True))[-2::-1]
        known = [*whole[-1:], *chain.from_iterable(pairs)]
        name, session, unsaved = self._session(next(filter(None, map(self._latest.get, known)), ""))

        def collect(record: Record) -> None:
            unsaved.extend(msgspec.json.encode(record) + b"\n")

        session.on_record = collect
        node = _add_exchange(session, exchange)
        with storage.open_to_append(served_path(name)) as file:
            file.write(unsaved)
            size = file.tell()
        self._room -= len(unsaved)
        if messages:
            _put(self._open, name, (session, size), _OPEN_SESSIONS)
            while sum(each for _, each in self._open.values()) - size > _OPEN_BYTES:
                self._open.popitem(last=False)
        doubt = request.least_certain
        if doubt:
            tokens = exchange.choices[0].tokens
            back = len(tokens) - 1 - [each.p for each in tokens].index(doubt.p)
            doubt = structs.replace(doubt, node=next(islice(session.lineage(node), back, None)).id)
        return structs.replace(
            request,
            session=name,
            node=node,
            session_bytes=size,
            least_certain=doubt,
            digests=(*whole[-1:], *bare[-1:]),
        )

    def _session(self, name: str) -> tuple[str, Session, bytearray]:
        """Returns the session to go on in, and what its file must begin with.

        One that the user has taken is copied as the server left it. One that is deleted, damaged
        or full is begun afresh, from the messages that the client sends.
        """
        session, parsed = self._open.pop(name, (None, 0))
        fresh = new_id()
        while path_of(fresh):
            fresh = new_id()
        with suppress(OSError, LmtuiError, KeyError):
            if self._sizes[name] < min(_SESSION_BYTES, self._cap / 4):
                if not (path := served_path(name)).exists():
                    with kept_path(name).open("rb") as kept:
                        storage.write_bytes(
                            path := served_path(fresh), kept.read(self._sizes[name])
                        )
                    self._room -= self._sizes[name]
                if session is None or parsed != path.stat().st_size:
                    _drop_torn_line(path)
                    session = read_session(path)
                return path.stem, session, bytearray()
        storage.remove(served_path(fresh))
        return fresh, Session(), bytearray(header_line())

    def _keep_within_cap(self) -> None:
        """Drops the served sessions that were extended longest ago, with their lines in the log.

        A line that has no session goes by its own age. Those of the user's sessions do not count.
        """
        sizes, times = Counter[str](), dict[str, float]()
        for path in paths.served_sessions_dir().glob("*.jsonl"):
            status = path.stat()
            sizes[path.stem], times[path.stem] = status.st_size, status.st_mtime
        used = sizes.total() + paths.requests_file().stat().st_size
        if used > self._cap * (1 - _HEADROOM / 2):
            kept = {path.stem for path in paths.sessions_dir().glob("*.jsonl")}
            with paths.requests_file().open("rb") as file:
                for line in file:
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):
                        entry = msgspec.json.decode(line, type=LogEntry)
                        if (name := entry.session or entry.id) not in kept:
                            sizes[name] += len(line)
                            times.setdefault(name, entry.arrived)
            used, gone = sizes.total(), set()
            for name in sorted(times, key=times.__getitem__)[:-1]:
                if used <= self._cap * (1 - _HEADROOM):
                    break
                storage.remove(served_path(name))
                used -= sizes[name]
                gone.add(name)
            forget_requests(lambda entry: (entry.session or entry.id) in gone)
        self._room = min(self._cap - used, self._cap * _HEADROOM)  # other servers write too


def _put(recent: OrderedDict[str, Any], key: str, value: object, limit: int) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)


def _digests(messages: tuple[Message, ...]) -> tuple[list[str], list[str]]:
    """Hashes each start of a conversation: whole, and without its system prompts."""
    whole, bare = hashlib.sha256(b"whole"), hashlib.sha256(b"bare")
    wholes, bares, has_turn = [], [], False
    for message in messages:
        whole.update(data := msgspec.json.encode(message))
        if message.role != "system":
            bare.update(data)
            has_turn = True
        wholes.append(whole.hexdigest()[:16])
        bares.append(bare.hexdigest()[:16] if has_turn else wholes[-1])
    return wholes, bares


def _drop_torn_line(path: Path) -> None:
    """A server that was killed, or a disk that was full, can leave one."""
    if not (data := path.read_bytes()).endswith(b"\n"):
        os.truncate(path, data.rfind(b"\n") + 1)


def _add_exchange(session: Session, exchange: Exchange) -> int:
    """Adds each prompt with its answers. Returns the end of the first answer, which is the head."""
    model, conversation, n = exchange.model, exchange.asked.conversation, exchange.asked.n
    assert model is not None
    ends = []
    for at in range(0, len(exchange.choices), n):
        prompt = exchange.choices[at].prompt
        if conversation:
            date = f"{datetime.fromtimestamp(exchange.arrived):%Y-%m-%d}"
            add_conversation(session, conversation, prompt, model, date=date)
        else:
            session.add_question(ROOT, [], _RawPrompt(prompt.message), prompt, model, rendered=True)
        turn = session.head
        for choice in exchange.choices[at : at + n]:
            settings, intervention = choice.request.settings, choice.request.intervention
            message = _with_calls(choice)
            record_answer(session, turn, choice.tokens, model, settings, intervention, message)
            ends.append(session.head)
    session.move_to(ends[0])
    return ends[0]


def _with_calls(choice: ServedAnswer) -> Message | None:
    """Returns the answer with the ids that the client got for its calls, if it has any."""
    if choice.done and choice.done.calls:
        return parse_conversation([choice.done.message]).messages[0]
    return None
