"""Measuring one text: on the loaded model, or on two sides."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from lmtui.analysis.export import save_analysis
from lmtui.analysis.results import (
    MAX_TEXT_MEGABYTES,
    ComparedToken,
    Comparison,
    Continuation,
    Ladder,
    Score,
    ScoredToken,
    Side,
    sample_text,
)
from lmtui.decoding.events import Token
from lmtui.decoding.presets import apply_preset, presets
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.files import read_text
from lmtui.host import jobs
from lmtui.models.options import BACKEND_TITLES, DEFAULT_QUANT, ModelOptions
from lmtui.sessions.branch import Branch, join
from lmtui.text.detokenizer import decode_piece
from lmtui.ui.controller import Controller
from lmtui.ui.flow import Flow
from lmtui.ui.models import pick_model
from lmtui.ui.shared import Shared

_SHOWN_TOKENS = 50_000


class HeatMap:
    def __init__(self) -> None:
        self.tokens: list[ScoredToken | ComparedToken] = []
        self.flow, self.cursor = Flow(), 0
        self._pending, self._jumps = b"", -1

    def extend(self, tokens: Sequence[ScoredToken | ComparedToken]) -> None:
        for token in tokens:
            text, self._pending = decode_piece(self._pending, token.piece)
            self.flow.append(text)
        if not self.tokens and len(tokens) > 1:
            self.cursor = 1  # the first token may have nothing to be predicted from
        self.tokens += tokens

    def jump(self, step: int) -> None:
        """Through the tokens from the worst on."""
        sizes = [
            -(t.logprob or 0) if isinstance(t, ScoredToken) else t.kl or 0 for t in self.tokens
        ]
        if order := sorted(range(len(sizes)), key=lambda at: -sizes[at]):
            self._jumps = min(max(self._jumps + step, 0), len(order) - 1)
            self.cursor = order[self._jumps]


class Comparer(Controller):
    VIEWS = ("Score", "Human", "Same tokens", "Free running", "Ladder")

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.text, self.source = sample_text(), "our sample"
        self._ids: list[int] | None = None
        self._chosen: list[ModelOptions | None] = [None, None]
        self.presets = ["balanced", "balanced"]
        self._forget()

    def _forget(self) -> None:
        self.score: Score | None = None
        self.continuations: list[Continuation] = []
        self.comparison: Comparison | None = None
        self.raced: tuple[list[Token], list[Token]] = ([], [])
        self.rungs: list[Comparison] = []
        self._heats = [HeatMap(), HeatMap()]

    @property
    def heat(self) -> HeatMap:
        return self._heats[self.view == "Same tokens"]

    @property
    def sides(self) -> list[ModelOptions]:
        """Until they are chosen: the loaded model on PyTorch, and on llama.cpp."""
        now = self.engine.options
        first = structs.replace(now, backend="llama" if now.is_gguf else "torch")
        usual = (first, structs.replace(now, backend="llama", device=None))
        return [chosen or each for chosen, each in zip(self._chosen, usual, strict=True)]

    def side_title(self, number: int) -> str:
        side = self.sides[number]
        quant = f" {side.quant or DEFAULT_QUANT}" * (side.backend == "llama" and not side.is_gguf)
        return f"{'AB'[number]}: {Path(side.model).name} · {BACKEND_TITLES[side.backend]}{quant}"

    def wake(self) -> None:
        is_stale = self.score is None or self.score.model != self.engine.info
        if self.view == "Score" and is_stale and not self.work.is_running:
            self.run()

    def submit(self, text: str) -> bool:
        if text.strip():
            self._take(text, "typed")
        self.run()
        return False

    def run(self) -> None:
        works = (self._score, self._contrast, self._compare, self._race, self._sweep_quantizations)
        self.work.start(works[self.VIEWS.index(self.view)])

    def move_to(self, place: int) -> None:
        self.heat.cursor = place

    def next_doubt(self) -> None:
        self.heat.jump(1)

    def previous_doubt(self) -> None:
        self.heat.jump(-1)

    async def take(self, row: int) -> None:
        if self.view == "Ladder" and row < len(self.rungs):
            model = self.rungs[row].second.model
            now = self.engine.options
            await self.engine.switch(
                structs.replace(
                    now, model=model.name, backend="llama", quant=model.precision, device=None
                )
            )
            self.shared.say(f"Now on {model.summary}.", "good")

    async def settings(self) -> None:
        while True:
            rows = {self.side_title(n): (n, True) for n in (0, 1)}
            rows |= {f"{'AB'[n]}'s preset: {self.presets[n]}": (n, False) for n in (0, 1)}
            number, is_model = await self.shared.choose("The two sides", rows)
            if is_model:
                self._chosen[number] = await pick_model(
                    self.shared, self.sides[number], f"Side {'AB'[number]}"
                )
            else:
                self.presets[number] = await self.shared.choose("Preset", {p: p for p in presets()})
            self.comparison, self.raced, self._heats[1] = None, ([], []), HeatMap()

    async def open(self) -> None:
        source = await self.shared.choose(
            "Take the text from",
            {"A file…": "file", "The session in Write": "session", "Our sample": ""},
        )
        if source == "file":
            path = Path((await self.front.ask("Open", "", "A text file.")).strip())
            self._take(read_text(path, MAX_TEXT_MEGABYTES), path.name)
        elif source == "session":
            session = self.front.controller_of("write").session
            if not session.head:
                raise LmtuiError("The session is empty. Write something first.")
            branch = Branch(session, session.head)
            self._take("".join(join(each.tokens) for each in branch.passages), "the session")
            self._ids = branch.ids() if branch.model.name == self.sides[0].model else None
        else:
            self._take(sample_text(), "our sample")
        self.wake()

    async def export(self) -> None:
        results = {
            "Score": self.score,
            "Same tokens": self.comparison,
            "Ladder": Ladder(self.rungs) if self.rungs else None,
        }
        if not (result := results.get(self.view)):
            raise LmtuiError("Run Score, Same tokens or Ladder first; those can be exported.")
        if isinstance(result, Score):
            result = structs.replace(result, tokens=self.heat.tokens)
        path = await self.shared.ask_new_path(
            "Export to", "comparison.json", "End it in .json or .csv."
        )
        save_analysis(result, path)
        self.shared.say(f"Saved {path}.", "good")

    def _take(self, text: str, source: str) -> None:
        self.work.cancel()
        self.text, self.source, self._ids = text, source, None
        self._forget()

    async def _score(self) -> None:
        self._heats[0] = heat = HeatMap()
        async for part in self.engine.run(jobs.ScoreText(self.text, _SHOWN_TOKENS)):
            self.score = part
            heat.extend(part.tokens)
            self.front.changed()

    async def _contrast(self) -> None:
        self.continuations = []
        async for each in self.engine.run(jobs.Contrast(self.text, 0)):
            self.continuations.append(each)
            self.front.changed()

    async def _compare(self) -> None:
        first, second = self.sides
        async for result in self.shared.run_standalone(
            jobs.Compare(self.text, first, second, self._ids)
        ):
            self.comparison, self._heats[1] = result, HeatMap()
            self._heats[1].extend(result.tokens)

    async def _race(self) -> None:
        start, self.raced = Settings(max_tokens=96).seeded(), ([], [])
        first, second = (
            Side(o, apply_preset(start, p)) for o, p in zip(self.sides, self.presets, strict=True)
        )
        prompt = self.text if self.source == "typed" else " ".join(self.text.split(" ")[:24])
        async for step in self.shared.run_standalone(jobs.Race(prompt, first, second)):
            self.raced[step.side].append(step.token)

    async def _sweep_quantizations(self) -> None:
        self.rungs = []
        async for rung in self.shared.run_standalone(
            jobs.QuantizationSweep(self.text, self.sides[0])
        ):
            self.rungs.append(rung)
