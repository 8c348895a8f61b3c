"""Asks the model about the text of each Inspect view, as it is typed."""

from typing import Any

from msgspec import structs

from lmtui.host.process import Unloaded
from lmtui.interpret.anatomy import Summarize
from lmtui.interpret.attention import Attend, Attention
from lmtui.interpret.lens import LookThroughLens
from lmtui.interpret.masks import Fill
from lmtui.interpret.tokens import SplitText
from lmtui.interpret.vectors import CompareVectors, FindNeighbours, Similarity
from lmtui.jobs import Job
from lmtui.models.options import DEFAULT_MASKED_MODEL, ModelOptions
from lmtui.result import Result
from lmtui.ui.context import AppContext
from lmtui.ui.controller import Controller
from lmtui.ui.inspect.circuits import Circuits
from lmtui.ui.views import MAPS, InspectView
from lmtui.util.errors import LmtuiError

_NAMES = "When John and Mary went to the shops, {} gave the bag to"
_TEXTS: dict[str, str] = {
    InspectView.TOKENS: "Unbelievably, the lighthouse costs $1,250.",
    InspectView.VECTORS: (
        "bank\nThe bank approved my loan.\nHe sat by the river "
        "bank.\nThe bank was closed on Sunday."
    ),
    InspectView.ATTENTION: "The cat slept because it was tired.",
    InspectView.LENS: "The capital of France is",
    InspectView.HEADS: _NAMES.format("John"),
    InspectView.PATCHING: "\n".join(map(_NAMES.format, ("John", "Mary"))),
    InspectView.FILL_MASK: "Every evening our old [MASK] sat on the mat and purred.",
    InspectView.MODEL: "",
}
_ON_A_SERVER = "This view looks inside the model, which a server does not allow."
_OTHER_TOKENS = "The session's tokens are another model's, so Inspect is back on its own text."
_WITH_A_CURSOR = (InspectView.ATTENTION, InspectView.LENS)
_LAST = 10**6
"""A token or a layer past any other, which is shown as the last."""


class InspectController(Controller[InspectView]):
    VIEWS = tuple(InspectView)

    def __init__(self, context: AppContext) -> None:
        super().__init__(context)
        self._typed = context.store.persist("inspect", dict[str, str], dict[str, str]())
        self.masked: str | None = DEFAULT_MASKED_MODEL
        self.found: list[Any] = []
        """This view's result for the causal model, then for the masked one."""
        self.problem = ""
        self.detail = False
        self.layer: int | None = None
        """For Attention. None is the first layer that has any."""
        self.head = 1
        self.vector_layer = self.cursor = _LAST
        self._ids: list[int] | None = None
        self._vocabulary = ""
        """That of `_ids`."""
        self._seed: int | None = None
        self.offered = self.texts[self.view]
        self.circuits = Circuits(context, lambda: self.found and self.found[0], self.wake)
        self._is_up = False
        context.applied.listen(lambda: self.wake() if self._is_up else None)
        self.engine.listen(self._on_switch)

    @property
    def state(self) -> str:
        shown = self.circuits.map
        return super().state or (shown.meaning if shown else "")

    @property
    def texts(self) -> dict[str, str]:
        return _TEXTS | self._typed.value

    @property
    def shown(self) -> object:
        """All that a view's display depends on. It is made again when this changes."""
        places = (self.cursor, self.vector_layer, self.circuits.key)
        return (list(self.found), self.problem, self.detail, places)

    @property
    def results(self) -> list[Result]:
        """Those of `found` that a model measured."""
        return [each for each in self.found if isinstance(each, Result)]

    def open_view(self, view: InspectView) -> None:
        self.found, self.problem, self.detail, self.cursor = [], "", False, _LAST
        self.offered = "" if self._ids and view in _WITH_A_CURSOR else self.texts[view]
        if self._ids and view in _WITH_A_CURSOR:
            self.cursor = max(len(self._ids) - 2, 0)  # the place from which the last was chosen
        super().open_view(view)

    def open_ids(self, ids: list[int]) -> None:
        """The tokens of a session, up to the one under its cursor. They are the loaded model's."""
        assert self.engine.info is not None
        self._ids, self._vocabulary = ids, self.engine.info.vocabulary_key
        self.open_view(InspectView.ATTENTION)
        self.app.focus_pane("main")

    def open_head(self) -> None:
        """The attention of the head under a map's cursor, on that map's text."""
        self.layer, self.head = self.circuits.head()
        text = self.texts[self.view]
        if self.view is InspectView.PATCHING:
            text = text.strip().splitlines()[0]
        self._typed.set(self._typed.value | {InspectView.ATTENTION: text})
        self._ids = None
        self.open_view(InspectView.ATTENTION)

    def wake(self, delay: float = 0.0) -> None:
        self._is_up = True
        self.work.start(self._look, delay)

    def leave(self) -> None:
        """A map that is cut short is made again when the screen comes back."""
        self._is_up = False
        if self.view in MAPS:
            self.work.cancel()

    def edited(self, text: str) -> None:
        self._keep(text)
        self._ids, self._seed, self.cursor = None, None, _LAST
        self.circuits.start_afresh()
        self.wake(0.02 if self.view is InspectView.TOKENS else 0.25)

    def run(self) -> None:
        if self.view is InspectView.FILL_MASK:
            self._seed = (self._seed or 0) + 1
        self.wake()

    def settings(self) -> None:
        if self.view in MAPS:
            self.circuits.next_map(is_patching=self.view is InspectView.PATCHING)
        else:
            self.detail = not self.detail

    def next_token(self, step: int = 1) -> None:
        self.circuits.move(0, step)
        if self.view in _WITH_A_CURSOR and self.found:
            self.cursor = _moved(self.cursor, step, last=len(self.found[0].tokens) - 1)
            if self.view is InspectView.LENS:
                self.wake(0.05)

    def choose_token(self, place: int) -> None:
        self.cursor = place

    def choose_layer(self, layer: int) -> None:
        self.layer = layer
        self.wake(0.05)

    def choose_head(self, head: int) -> None:
        self.head = head
        self.wake(0.05)

    def previous_token(self) -> None:
        self.next_token(-1)

    def next_layer(self, step: int = 1) -> None:
        """In Attention, a hybrid's layers that have none are stepped over."""
        shown = self.found[0] if self.found else None
        if isinstance(shown, Attention):
            layers = shown.attending
            place = layers.index(self.layer if self.layer in layers else shown.layer)
            self.choose_layer(layers[(place + step) % len(layers)])
        elif isinstance(shown, Similarity):
            last = max(len(each.layers) for each in self.found) - 1
            self.vector_layer = _moved(self.vector_layer, step, last)

    def previous_layer(self) -> None:
        self.next_layer(-1)

    def next_head(self, step: int = 1) -> None:
        if self.view is InspectView.ATTENTION and self.found:
            self.choose_head((self.head + step - 1) % self.found[0].heads + 1)

    def previous_head(self) -> None:
        self.next_head(-1)

    async def choose_masked(self) -> None:
        name = await self.app.ask(
            "Masked model",
            self.masked or DEFAULT_MASKED_MODEL,
            "A Hub id or a folder. Empty is none.",
        )
        self.masked, self.found = name.strip() or None, []
        self.wake()

    def _on_switch(self) -> None:
        self.work.cancel()
        self.found = []

    def _keep(self, text: str) -> None:
        self._typed.set(self._typed.value | {self.view: text})

    async def _look(self) -> None:
        self.problem, text = "", self.texts[self.view]
        try:
            if self.view is InspectView.MODEL:
                self.found = [await self.context.pool.ask(Summarize(self.engine.options))]
            elif self.view is InspectView.TOKENS:
                await self._split(text)
            elif self.view is InspectView.FILL_MASK:
                await self._fill(text)
            else:
                await self._look_inside(text)
        except LmtuiError as error:
            self.found, self.problem = [], str(error)  # what was shown is of another text or model

    async def _split(self, text: str) -> None:
        """The first answer does not wait for the masked model's tokenizer to download."""
        ask, causal = self.context.pool.ask, self.engine.options
        alone = await ask(SplitText(text, [causal]))
        if not self.found or not self.masked:
            self.found = [alone]
            self.app.changed()
        if self.masked:
            try:
                models = [causal, ModelOptions(model=self.masked)]
                self.found = [await ask(SplitText(text, models))]
            except LmtuiError as error:
                self.found, self.problem = [alone], str(error)

    async def _fill(self, text: str) -> None:
        masked = self.masked or DEFAULT_MASKED_MODEL
        if self._seed is not None and "[mask]" in text.lower():
            # Random masks need whole text, so the typed ones take their best guesses.
            filled = await self.engine.ask(Fill(text, None, masked=masked))
            text = "".join(mask.before + mask.filler for mask in filled.masks) + filled.after
            self.offered = text
            self._keep(text)
        self.found = [await self.engine.ask(Fill(text, self._seed, masked=masked))]

    async def _look_inside(self, text: str) -> None:
        info = await self.engine.ready()
        if not info.capabilities.inspects:
            raise LmtuiError(_ON_A_SERVER)
        if self._ids and self.view in _WITH_A_CURSOR and not info.reads(self._vocabulary):
            self._ids, self._vocabulary, self.cursor = None, "", _LAST
            self.offered = text
            self.context.warn(_OTHER_TOKENS)
        if self.view is InspectView.LENS:
            await self._look_through_lens(self._ids or text)
        elif self.view is InspectView.ATTENTION:
            await self._attend(self._ids or text)
        elif self.view is InspectView.HEADS:
            self.found = [await self.circuits.heads(text)]
        elif self.view is InspectView.PATCHING:
            async for so_far in self.circuits.patching(text):
                self.found = [so_far]
                self.app.changed()
        else:
            await self._compare_vectors(text)

    async def _look_through_lens(self, text: str | list[int]) -> None:
        """In a session's tokens, it follows the one that came next."""
        if isinstance(text, str):
            is_on_a_token = self.found and self.cursor < len(self.found[0].tokens)
            position, answer = self.cursor if is_on_a_token else -1, None
        else:
            position = min(self.cursor, len(text) - 1)
            answer = text[position + 1] if position + 1 < len(text) else None
        under = self.context.applied.intervention
        job = LookThroughLens(
            text, position, intervention=under, answer=answer, vocabulary=self._vocabulary_of(text)
        )
        self.found = [await self.engine.ask(job)]

    async def _attend(self, text: str | list[int]) -> None:
        under = self.context.applied.intervention
        job = Attend(
            text,
            self.layer,
            self.head,
            intervention=under,
            vocabulary=self._vocabulary_of(text),
        )
        try:
            causal = await self.engine.ask(job)
        except LmtuiError as error:
            if isinstance(error, Unloaded) or (self.layer, self.head) == (None, 1):
                raise
            # The model may have changed, to one without that layer or head.
            causal = await self.engine.ask(structs.replace(job, layer=None, head=1))
            self.layer, self.head = None, 1
        if self.masked and isinstance(text, str):
            await self._show_beside(
                causal, Attend(text, causal.layer, self.head, masked=self.masked)
            )
        else:
            self.found = [causal]

    def _vocabulary_of(self, text: str | list[int]) -> str:
        return "" if isinstance(text, str) else self._vocabulary

    async def _compare_vectors(self, text: str) -> None:
        word, *sentences = [line.strip() for line in text.splitlines() if line.strip()] or [""]

        def job(masked: str | None) -> Job[Any]:
            if sentences:
                return CompareVectors(
                    word, sentences, masked=masked, intervention=self.context.applied.intervention
                )
            return FindNeighbours(word, masked=masked)

        causal = await self.engine.ask(job(None))
        if self.masked:
            await self._show_beside(causal, job(self.masked))
        else:
            self.found = [causal]

    async def _show_beside(self, causal: object, masked_job: Job[Any]) -> None:
        """The masked model's last result keeps its place meanwhile, so that nothing jumps."""
        self.found = [causal, *(each for each in self.found[1:] if type(each) is type(causal))]
        self.app.changed()
        try:
            self.found = [causal, await self.engine.ask(masked_job)]
        except LmtuiError as error:
            self.found, self.problem = [causal], str(error)


def _moved(place: int, step: int, last: int) -> int:
    return max(0, min(min(place, last) + step, last))
