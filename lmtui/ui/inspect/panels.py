"""The views Tokens, Vectors, Lens, Fill-mask and Model."""

from pathlib import Path

from lmtui.interpret.anatomy import Anatomy, Summarize
from lmtui.interpret.lens import Lens, LookThroughLens
from lmtui.interpret.masks import Fill, Filled
from lmtui.interpret.tokens import Split, SplitText
from lmtui.interpret.vectors import CompareVectors, FindNeighbours, Neighbours, Similarity
from lmtui.models.options import DEFAULT_MASKED_MODEL, ModelOptions
from lmtui.render import inspection as views
from lmtui.render.display import Display
from lmtui.render.lines import beside, paragraph
from lmtui.ui.inspect.panel import LAST, Panel, TokenPanel, moved
from lmtui.ui.views import InspectView
from lmtui.util.errors import LmtuiError


class TokensPanel(Panel[list[Split]]):
    VIEW = InspectView.TOKENS
    SAMPLE = "Unbelievably, the lighthouse costs $1,250."
    TAKES_PROMPT = True
    TYPING_PAUSE = 0.02

    async def measure(self) -> None:
        """Shows the loaded model's split first, since the masked one's may need a download."""
        ask, causal, masked = (
            self._context.pool.ask,
            self._context.engine.options,
            self._inputs.masked,
        )
        alone = await ask(SplitText(self.text, [causal]))
        if not self.found or not masked:
            self.found = [alone]
        if masked:
            try:
                self.found = [await ask(SplitText(self.text, [causal, ModelOptions(model=masked)]))]
            except LmtuiError as error:
                self.found, self.problem = [alone], str(error)

    def title(self) -> str:
        return "The text in tokens, with each one's id under it"

    def display(self, width: int, height: int) -> Display:
        lines = views.splits(self.found[0], width, self.detail)
        if not self._inputs.masked:
            key = self._context.app.key_of("choose_masked")
            lines += [
                [],
                *paragraph(
                    f"{key} sets BERT beside this model, here and in Vectors and Attention.", width
                ),
            ]
        return Display(lines)


class VectorsPanel(Panel[Neighbours | Similarity]):
    VIEW = InspectView.VECTORS
    SAMPLE = (
        "bank\nThe bank approved my loan.\nHe sat by the river bank.\n"
        "The bank was closed on Sunday."
    )
    FIELD = "A word, then a sentence on each line (^j); or the word alone"
    KEYS = ("layer",)
    layer = LAST

    @property
    def display_key(self) -> object:
        return (super().display_key, self.layer)

    @property
    def _similarities(self) -> list[Similarity]:
        return [each for each in self.found if isinstance(each, Similarity)]

    async def measure(self) -> None:
        await self._local_model()
        causal = await self._ask(None)
        in_a_lesson = DEFAULT_MASKED_MODEL if self._context.scratch else None
        if masked := self._inputs.masked or in_a_lesson:
            await self._show_beside(causal, self._ask(masked))
        else:
            self.found = [causal]

    def title(self) -> str:
        if isinstance(first := self.found[0], Neighbours):
            return "The tokens whose embeddings are nearest"
        return f"How alike “{first.word}” is between the sentences (cosine)"

    def display(self, width: int, height: int) -> Display:
        half = width // len(self.found)
        if isinstance(first := self.found[0], Neighbours):
            nearest = [each for each in self.found if isinstance(each, Neighbours)]
            return Display(beside([views.neighbours(each, half - 2) for each in nearest], half))
        names = views.sentences(first, width)
        rows = min(height - len(names) - len(first.cosine) - 3, 21)
        plots = [views.similarity(each, self.layer, half - 2, rows) for each in self._similarities]
        return Display([*names, *beside(plots, half)])

    def next_layer(self, step: int) -> None:
        if found := self._similarities:
            self.layer = moved(self.layer, step, max(len(each.layers) for each in found) - 1)

    async def _ask(self, masked: str | None) -> Neighbours | Similarity:
        word, *sentences = [line.strip() for line in self.text.splitlines() if line.strip()] or [""]
        engine, intervention = self._context.engine, self._context.applied.intervention
        if not sentences:
            return await engine.ask(FindNeighbours(word, masked=masked))
        return await engine.ask(
            CompareVectors(word, sentences, masked=masked, intervention=intervention)
        )


class LensPanel(TokenPanel[Lens]):
    VIEW = InspectView.LENS
    SAMPLE = "The capital of France is"
    KEYS = ("token",)

    async def measure(self) -> None:
        """Looks at the cursor. In a session's tokens, it follows the one that came next."""
        text, vocabulary = await self._subject()
        if isinstance(text, str):
            is_on_a_token = self.found and self.cursor < len(self.found[0].tokens)
            position, answer = self.cursor if is_on_a_token else -1, None
        else:
            position = min(self.cursor, len(text) - 1)
            answer = text[position + 1] if position + 1 < len(text) else None
        intervention = self._context.applied.intervention
        job = LookThroughLens(
            text, position, intervention=intervention, answer=answer, vocabulary=vocabulary
        )
        self.found = [await self._context.engine.ask(job)]

    def title(self) -> str:
        return "Logit lens: the next token, as each layer would guess"

    def display(self, width: int, height: int) -> Display:
        lens = self.found[0]
        lines = [*views.lens_context(lens, width), *paragraph(views.lens_summary(lens), width)]
        return Display(lines, views.lens_table(lens, width))

    def next_token(self, step: int) -> None:
        if self.found:
            self.cursor = moved(self.cursor, step, len(self.found[0].tokens) - 1)
            self._refresh(0.05)


class FillMaskPanel(Panel[Filled]):
    VIEW = InspectView.FILL_MASK
    SAMPLE = "Every evening our old [MASK] sat on the mat and purred."
    FIELD = "Text with [MASK]"
    _seed: int | None = None
    """That of the random masks, or None for the typed ones."""
    _is_asked = False

    @property
    def invitation(self) -> str:
        if self._is_asked or self._inputs.masked or self._context.scratch:
            return ""
        return (
            "load BERT, and see its guesses for each [MASK]. The first time, that downloads 440 MB."
        )

    def accept(self) -> None:
        self._is_asked = True
        self._refresh(0)

    async def measure(self) -> None:
        if self.invitation:
            return
        ask, masked = self._context.engine.ask, self._inputs.masked or DEFAULT_MASKED_MODEL
        if self._seed is not None and "[mask]" in self.text.lower():
            # Random masks need whole text, so the typed ones take their best guesses.
            filled = await ask(Fill(self.text, None, masked=masked))
            text = "".join(mask.before + mask.filler for mask in filled.masks) + filled.after
            super().set_text(text)
            self._inputs.offered = text
        self.found = [await ask(Fill(self.text, self._seed, masked=masked))]

    def title(self) -> str:
        return "Guesses for each gap"

    def display(self, width: int, height: int) -> Display:
        filled, causal = self.found[0], Path(self._context.engine.options.model).name
        rows = max((height - 2) // len(filled.masks) - 3, 3)
        return Display(views.filled(filled, causal, width, rows))

    def set_text(self, text: str) -> None:
        super().set_text(text)
        self._seed = None

    def run(self) -> None:
        self._seed = (self._seed or 0) + 1
        self.accept()


class ModelPanel(Panel[Anatomy]):
    VIEW = InspectView.MODEL
    FIELD = ""

    async def measure(self) -> None:
        self.found = [await self._context.pool.ask(Summarize(self._context.engine.options))]

    def title(self) -> str:
        return "The model's shape and size"

    def display(self, width: int, height: int) -> Display:
        return Display(views.anatomy(self.found[0], width))
