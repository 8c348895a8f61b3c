"""The live lens: it asks how the token in the bars formed, once for each frame that shows it."""

from functools import partial

from lmtui.host.process import Unloaded
from lmtui.interpret.jobs import CloseLens, PeekLens, ReadLens
from lmtui.interpret.results import TokenLens
from lmtui.sessions.records import ROOT
from lmtui.ui.context import AppContext, Work, WorkerGroup
from lmtui.ui.write.document import WriteState
from lmtui.ui.write.explorer import CursorPosition, Explorer
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_NO_TEXT = "Each layer's guess at the next token appears here, as the model writes."
_NO_MODEL = "The lens needs the model, which is not loaded."
_ON_A_SERVER = "The lens looks inside the model, which a server does not allow."
_FIRST_TOKEN = "Nothing comes before this token, so no layer guessed at it."
_BUSY = "This token's lens comes when the model stops writing."


class LensController:
    def __init__(
        self, context: AppContext, document: WriteState, writer: Writer, explorer: Explorer
    ) -> None:
        self._context, self._engine = context, context.engine
        self._document, self._writer, self._explorer = document, writer, explorer
        self._work = WorkerGroup(context)
        self._asked: object = None
        self.is_on = False
        self.shown: TokenLens | str = _NO_TEXT
        """The latest answer, or why there is none."""

    def toggle(self) -> None:
        self.is_on, self._asked, self.shown = not self.is_on, None, _NO_TEXT
        if not self.is_on and self._engine.state == "ready":
            self._work.cancel()
            self._context.spawn(partial(self._run, CloseLens()))

    def painted(self, rows: int) -> None:
        """A frame had room for `rows` layers. There is at most one question on its way."""
        spot, is_writing = self._explorer.spot, self._writer.is_running
        wanted = (
            (self._document.session, spot.parent, spot.node and spot.node.id, rows, is_writing),
            (self._engine.process, self._engine.state, self._context.applied.intervention),
        )
        if not self.is_on or self._work.is_running or wanted == self._asked:
            return
        self._asked = wanted
        if note := self._why_not(spot):
            self.shown = note
            self._context.app.changed()
        else:
            ask = partial(self._peek, rows) if is_writing else partial(self._read, spot, rows)
            self._work.start(partial(self._showing_errors, ask))

    def _why_not(self, spot: CursorPosition) -> str:
        info = self._engine.info
        if self._document.session.head == ROOT:
            return _NO_TEXT
        if self._engine.state != "ready" or info is None:
            return _NO_MODEL
        if not info.capabilities.inspects:
            return _ON_A_SERVER
        return _BUSY if self._writer.is_running and self._document.cursor else ""

    async def _peek(self, rows: int) -> None:
        request = self._writer.request_at(self._document.session.head)
        job = PeekLens(
            request.ids,
            intervention=request.intervention,
            rows=rows,
            top=1,
            vocabulary=request.vocabulary,
        )
        await self._run(job)

    async def _read(self, spot: CursorPosition, rows: int) -> None:
        await self._writer.own_model()
        request = self._writer.request_at(spot.parent)
        if not request.ids:
            raise LmtuiError(_FIRST_TOKEN)
        await self._run(ReadLens(request, spot.node.token if spot.node else None, rows, 1))

    async def _run(self, job: ReadLens | PeekLens | CloseLens) -> None:
        async for found in self._engine.run(job):
            self.shown = found

    async def _showing_errors(self, ask: Work) -> None:
        try:
            await ask()
        except LmtuiError as error:
            self.shown = _NO_MODEL if isinstance(error, Unloaded) else str(error)
