"""The served requests: their list, the one that is shown, and opening it as a session."""

import asyncio
from functools import partial
from typing import NamedTuple

from lmtui.backends.intervention import Intervention
from lmtui.decoding.settings import Settings
from lmtui.server.control import RunningServer, running_servers
from lmtui.server.log import LiveRequest, LiveStart, RequestLog, ServedRequest
from lmtui.sessions.journal import Journal, read_session
from lmtui.sessions.records import ROOT, ModelUsed, TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question
from lmtui.ui.context import AppContext
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import WriteSetup, WriteState
from lmtui.ui.write.library import SessionLibrary
from lmtui.ui.write.overriding import OverrideSwitch
from lmtui.ui.write.request_lines import why_read_again
from lmtui.util.errors import LmtuiError

_LONGEST_MESSAGE = 2000
"""Of a request that is followed live, in characters."""
_KEYS_AT_REST = 0.05


class RequestPreview(NamedTuple):
    """A request to look at. Nothing saves its session, and no action works on it."""

    id: str
    session: Session
    is_live: bool = False


class _Place(NamedTuple):
    """Where the user was before opening a request."""

    journal: Journal
    settings: Settings
    asking: Question
    intervention: Intervention


class Watching:
    """Reads what the user's servers have recorded, so it is the same for one inside or apart."""

    def __init__(
        self, context: AppContext, document: WriteState, setup: WriteSetup, library: SessionLibrary
    ) -> None:
        self._context, self._app = context, context.app
        self._document, self._setup, self._library = document, setup, library
        self._log, self._live = RequestLog(), LiveRequest()
        self._reading, self._previewing = WorkerGroup(context), WorkerGroup(context)
        self._chosen = ""
        self._own: _Place | None = None
        self._opened: Session | None = None
        self.overrides = OverrideSwitch(context, setup)
        self.servers: list[RunningServer] = []
        self.requests: list[ServedRequest] = []
        """In the order that they arrived."""
        self.at = 0
        """The place of the chosen one."""
        self.preview: RequestPreview | None = None
        self.is_open = self.is_following = False

    @property
    def chosen(self) -> ServedRequest | None:
        return self.requests[self.at] if self.requests else None

    @property
    def is_reading(self) -> bool:
        return self._reading.is_running

    def open(self) -> None:
        """Shows the list. The log may have grown long meanwhile, so a thread reads it."""

        async def read() -> None:
            await asyncio.to_thread(self._log.poll)
            self.servers = running_servers()
            self._merge()

        if not self.is_open and not self.is_reading:
            self._reading.start(read)
        self.is_open = True

    def poll(self, is_previewed: bool) -> None:
        if self.is_reading or not (self.is_open or self.overrides.is_on):
            return
        before, self.servers = self.servers, running_servers()
        self.overrides.keep_up(self.servers)
        if self.is_open and (self._log.poll() or self.servers != before):
            self._merge()
        if is_previewed:
            self._update_preview()

    def follow(self) -> None:
        self.is_following = True
        self._choose(len(self.requests) - 1)

    def move_to(self, at: int) -> None:
        self.is_following = False
        self._choose(at)

    def why(self) -> None:
        request = self._ended("Its cause is known")
        wanted = request.miss.earlier if request.miss else ""
        earlier = next((each for each in self.requests if each.id == wanted), None)
        self._app.show("Why was it read again?", partial(why_read_again, request, earlier))

    async def open_chosen(self) -> None:
        """Puts the request's session in the place of the user's own, which is kept."""
        request, document = self._ended("It can be opened"), self._document
        if (path := request.path) is None:
            raise LmtuiError(why_no_session(request))
        self.is_following = False
        journal = document.journal
        if path != journal.path:
            journal = await asyncio.to_thread(Journal.open, path)
        if request.node not in journal.session.nodes:
            raise LmtuiError(f"{path} no longer holds this request.")
        here, is_own = self._here(), document.session is not self._opened
        journal.session.move_to(request.node)
        self._load(journal)
        self._own, self._opened = here if is_own else self._own, journal.session
        self._context.say(f"Opened the request. {self._app.key_of('my_session')} goes back.")

    async def go_back(self) -> None:
        if (own := self._own) is None:
            raise LmtuiError("No request has taken the place of your session.")
        journal = self._document.journal
        if not own.journal.session.nodes:
            journal = Journal(Session())
        elif own.journal.path != journal.path:
            journal = await asyncio.to_thread(Journal.open, own.journal.path)
        self._load(journal, own)
        self._setup.asking, self._own, self._opened = own.asking, None, None

    def _here(self) -> _Place:
        setup, applied = self._setup, self._context.applied
        return _Place(self._document.journal, setup.chosen, setup.asking, applied.intervention)

    def _load(self, journal: Journal, like: _Place | None = None) -> None:
        """Opens a session. While the user's settings reach clients, it does not change them."""
        like = self._here() if self.overrides.is_on else like
        self._library.load(journal)
        if like:
            self._setup.chosen = like.settings
            self._context.applied.set(like.intervention)

    def _ended(self, then: str) -> ServedRequest:
        if not self.is_open or (request := self.chosen) is None:
            raise LmtuiError(f"Choose a request first. {self._app.key_of('requests')} lists them.")
        if request.running:
            raise LmtuiError(f"This request is still running. {then} once it has ended.")
        return request

    def _merge(self) -> None:
        running = [each for server in self.servers for each in server.running]
        by_id = {each.id: each for each in (*running, *self._log.requests)}
        self.requests = sorted(by_id.values(), key=lambda each: each.arrived)
        places = (at for at, each in enumerate(self.requests) if each.id == self._chosen)
        last = len(self.requests) - 1
        self._choose(last if self.is_following else next(places, last))

    def _choose(self, at: int) -> None:
        self.at = max(min(at, len(self.requests) - 1), 0)
        self._chosen = self.chosen.id if self.chosen else ""
        self._app.changed()

    def _update_preview(self) -> None:
        """Takes the newest request from its live tokens, and any other from its session."""
        self._live.poll()
        request, start, shown = self.chosen, self._live.start, self.preview
        if request is None:
            return
        if start and start.id == request.id:
            self._previewing.cancel()
            self._catch_up(start)
            return
        is_read = shown is not None and shown.id == request.id and not shown.is_live
        if not (is_read or request.running or self._previewing.label == request.id):
            self._previewing.start(partial(self._read, request), _KEYS_AT_REST, request.id)

    def _catch_up(self, start: LiveStart) -> None:
        if self.preview is None or (self.preview.id, self.preview.is_live) != (start.id, True):
            self.preview = RequestPreview(start.id, _asked(start), is_live=True)
            self._app.changed()
        session = self.preview.session
        written = len(session.nodes) - _ASKED_NODES
        for token in self._live.tokens[written:]:
            session.add_token(
                token, start.model, start.settings, None, start.overrides.intervention
            )
            self._app.changed()

    async def _read(self, request: ServedRequest) -> None:
        session = Session()
        try:
            if path := request.path:
                session = await asyncio.to_thread(read_session, path)
                session.head = request.node if request.node in session.nodes else ROOT
        finally:  # so that one that cannot be read is not tried again and again
            if request.id == self._chosen:
                self.preview = RequestPreview(request.id, session)


def why_no_session(request: ServedRequest) -> str:
    if request.session:
        return "This request's session has been dropped or deleted."
    return (
        f"This request has no session. {request.error or 'It ended before its prompt was built.'}"
    )


_ASKED_NODES = 3


def _asked(start: LiveStart) -> Session:
    """Returns a session with the end of a request's last message, as text, and an empty answer."""
    session, chat, text = Session(), start.message != start.prompt, start.message
    if len(text) > _LONGEST_MESSAGE:
        text = f"…{text[-_LONGEST_MESSAGE:]}"
    session.record(ModelUsed(0, start.model))
    role, given = start.role, start.role == "assistant"
    session.record(
        Turn(id=1, parent=ROOT, role=role, given=given, chat=chat, model=0, keep=0, lead=[])
    )
    session.record(TokenNode(id=2, parent=1, token=0, text=text, origin="prompt", model=0))
    session.add_answer(2, start.model, chat, 1, [])
    return session
