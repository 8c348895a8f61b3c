"""Asks the model about the text of each Inspect view, as it is typed."""

from typing import Any

from lmtui.errors import LmtuiError
from lmtui.host import jobs
from lmtui.models.options import DEFAULT_MASKED_MODEL, ModelOptions
from lmtui.ui.controller import Controller
from lmtui.ui.shared import Shared

_TEXTS = {
    "Tokens": "Unbelievably, the lighthouse costs $1,250.",
    "Vectors": (
        "bank\nThe bank approved my loan.\nHe sat by the river "
        "bank.\nThe bank was closed on Sunday."
    ),
    "Attention": "The cat slept because it was tired.",
    "Lens": "The capital of France is",
    "Fill-mask": "The [MASK] sat on the mat and purred.",
    "Model": "",
}
_NEEDS_TORCH = "This view looks inside the model, which only PyTorch allows. Press ^l to switch."


class InspectController(Controller):
    VIEWS = tuple(_TEXTS)

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.texts = dict(_TEXTS)
        self.masked: str | None = DEFAULT_MASKED_MODEL
        self.found: list[Any] = []
        """This view's result for the causal model, then for the masked one."""
        self.problem = ""
        self.detail = False
        self.layer, self.head = 1, 1
        self.vector_layer = self.cursor = 10**6  # the last
        self._ids: list[int] | None = None
        self._seed: int | None = None
        self.offered = self.texts[self.view]

    def open_view(self, view: str) -> None:
        self.found, self.detail, self.cursor = [], False, 10**6
        self.offered = "" if self._ids and view in ("Attention", "Lens") else self.texts[view]
        super().open_view(view)

    def open_ids(self, ids: list[int]) -> None:
        """The tokens of a session, up to the one under its cursor."""
        self._ids = ids
        self.open_view("Attention")

    def wake(self, delay: float = 0.0) -> None:
        self.work.start(self._look, delay)

    def edited(self, text: str) -> None:
        self.texts[self.view], self._ids, self._seed, self.cursor = text, None, None, 10**6
        self.wake(0.02 if self.view == "Tokens" else 0.25)

    def run(self) -> None:
        if self.view == "Fill-mask":
            self._seed = (self._seed or 0) + 1
        self.wake()

    def settings(self) -> None:
        self.detail = not self.detail

    def next_token(self, step: int = 1) -> None:
        if self.view in ("Attention", "Lens") and self.found:
            last = len(self.found[0].tokens) - 1
            self.cursor = max(0, min(min(self.cursor, last) + step, last))
            if self.view == "Lens":
                self.wake(0.05)

    def previous_token(self) -> None:
        self.next_token(-1)

    def next_layer(self, step: int = 1) -> None:
        if self.view == "Attention" and self.found:
            self.layer = (self.layer + step - 1) % self.found[0].layers + 1
            self.wake(0.05)
        elif self.view == "Vectors" and self.found and hasattr(self.found[0], "layers"):
            last = max(len(each.layers) for each in self.found) - 1
            self.vector_layer = max(0, min(min(self.vector_layer, last) + step, last))

    def previous_layer(self) -> None:
        self.next_layer(-1)

    def next_head(self, step: int = 1) -> None:
        if self.view == "Attention" and self.found:
            self.head = (self.head + step - 1) % self.found[0].heads + 1
            self.wake(0.05)

    def previous_head(self) -> None:
        self.next_head(-1)

    async def choose_masked(self) -> None:
        name = await self.front.ask(
            "Masked model",
            self.masked or DEFAULT_MASKED_MODEL,
            "A Hub id or a folder. Empty is none.",
        )
        self.masked, self.found = name.strip() or None, []
        self.wake()

    async def _look(self) -> None:
        self.problem, text = "", self.texts[self.view]
        try:
            if self.view == "Model":
                self.found = [await self.shared.helper.ask(jobs.Summarize(self.engine.options))]
            elif self.view == "Tokens":
                await self._split(text)
            elif self.view == "Fill-mask":
                if self._seed is not None and self.found:
                    text = self._completed(text)
                self.found = [
                    await self.engine.ask(
                        jobs.Fill(text, self._seed, self.masked or DEFAULT_MASKED_MODEL)
                    )
                ]
            else:
                await self._look_inside(text)
        except LmtuiError as error:
            self.problem = str(error)

    async def _split(self, text: str) -> None:
        """The first answer does not wait for the masked model's tokenizer to download."""
        models = [self.engine.options, *([ModelOptions(model=self.masked)] if self.masked else [])]
        for count in range(len(models) if self.found else 1, len(models) + 1):
            self.found = [await self.shared.helper.ask(jobs.SplitText(text, models[:count]))]
            self.front.changed()

    async def _look_inside(self, text: str) -> None:
        if (await self.engine.ready()).backend != "torch":
            self.found = []
            raise LmtuiError(_NEEDS_TORCH)
        if self.view == "Lens":
            position = self.cursor if self.found and self.cursor < len(self.found[0].tokens) else -1
            self.found = [await self.engine.ask(jobs.LookThroughLens(self._ids or text, position))]
            return
        with_masked = self.masked and not (self._ids and self.view == "Attention")
        for side, masked in enumerate([None, self.masked] if with_masked else [None]):
            try:
                result = await self.engine.ask(self._job(text, masked))
            except LmtuiError:
                del self.found[side:]
                self.layer, self.head = (self.layer, self.head) if side else (1, 1)
                raise
            keep = with_masked and self.found and type(self.found[-1]) is type(result)
            self.found = [*self.found[:side], result, *(self.found[side + 1 :] if keep else ())]
            self.front.changed()

    def _job(self, text: str, masked: str | None) -> Any:
        if self.view == "Attention":
            return jobs.Attend(self._ids or text, self.layer, self.head, masked)
        word, *sentences = [line.strip() for line in text.splitlines() if line.strip()] or [""]
        return (
            jobs.CompareVectors(word, sentences, masked)
            if sentences
            else jobs.FindNeighbours(word, masked)
        )

    def _completed(self, text: str) -> str:
        """Random masks need whole text, so the typed ones take their best guesses."""
        for mask in self.found[0].masks:
            text = text.replace("[MASK]", mask.candidates[0].text, 1)
        self.texts[self.view] = self.offered = text
        return text
