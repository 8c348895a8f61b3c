"""The live logit lens: each layer's guess at the token that the bars show."""

from functools import partial

from lmtui.host.process import Unloaded
from lmtui.interpret.live import CloseLens, PeekLens, ReadLens, TokenLens
from lmtui.render.lines import paragraph
from lmtui.render.token_lens import token_lens
from lmtui.sessions.records import ROOT
from lmtui.ui.context import AppContext
from lmtui.ui.widgets.pane import Pane
from lmtui.ui.workers import WorkerGroup
from lmtui.ui.write.document import WriteState
from lmtui.ui.write.explorer import CursorPosition, Explorer
from lmtui.ui.write.writer import Writer
from lmtui.util.errors import LmtuiError

_NO_TEXT = "Each layer's guess at the next token appears here, as the model writes."
_NO_MODEL = "The lens needs the model, which is not loaded."
_ON_A_SERVER = "The lens looks inside the model, which a server does not allow."
_FIRST_TOKEN = "Nothing comes before this token, so no layer guessed at it."
_FEWEST_LAYERS = 32
"""It reads this many even for a short pane, since most of them fold into a few lines."""
_BUSY = "This token's lens comes when the model stops writing."


class LensController:
    """Keeps the lens of the bars' token up to date, with one request at a time."""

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
            self._work.start(partial(self._run, CloseLens()))

    def follow(self, rows: int) -> None:
        """Updates the lens, with room for `rows` layers, if it is stale. Each frame calls this."""
        position, engine = self._explorer.position, self._engine
        token = position.node and position.node.id
        wanted = (
            (self._document.session, position.parent, token, rows, self._writer.is_running),
            (engine.process, engine.state, self._context.applied.intervention),
        )
        if self.is_on and not self._work.is_running and wanted != self._asked:
            self._asked = wanted
            self._work.start(partial(self._update, position, rows))

    async def _update(self, position: CursorPosition, rows: int) -> None:
        try:
            if note := self._why_not():
                self.shown = note
            elif self._writer.is_running:
                await self._peek(rows)
            else:
                await self._read(position, rows)
        except LmtuiError as error:
            self.shown = _NO_MODEL if isinstance(error, Unloaded) else str(error)

    def _why_not(self) -> str:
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

    async def _read(self, position: CursorPosition, rows: int) -> None:
        await self._writer.require_author()
        request = self._writer.request_at(position.parent)
        if not request.ids:
            raise LmtuiError(_FIRST_TOKEN)
        await self._run(ReadLens(request, position.node.token if position.node else None, rows, 1))

    async def _run(self, job: ReadLens | PeekLens | CloseLens) -> None:
        async for found in self._engine.run(job):
            self.shown = found


class LensPane(Pane):
    """Draws the lens, or why there is none."""

    def draw(self, lens: LensController) -> None:
        width, height = self.size
        if isinstance(found := lens.shown, str):
            self.entitle("Lens")
            self.paint(paragraph(found, width))
        else:
            is_whole = len(found.rows) == found.layers
            self.entitle(
                "Lens" if is_whole else f"Lens: {len(found.rows)} of {found.layers} layers"
            )
            self.paint(token_lens(found, width, height))
        if height > 1:
            self.call_next(lens.follow, max(height - 1, _FEWEST_LAYERS))
