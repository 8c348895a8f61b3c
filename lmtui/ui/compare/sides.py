"""The two models that the Compare screen sets against each other."""

from pathlib import Path

from msgspec import Struct, structs

from lmtui.backends.intervention import UNCHANGED
from lmtui.comparison.comparison import Side
from lmtui.eval.store import options_of
from lmtui.models.options import DEFAULT_QUANT, ModelInfo, ModelOptions
from lmtui.ui.context import AppContext
from lmtui.ui.models import pick_model
from lmtui.ui.state import Persisted

SIDES = ("A", "B")


class CompareSetup(Struct, frozen=True, kw_only=True):
    """The field's text and the sides. It is stored apart from the results, which are large."""

    typed: str = ""
    sides: tuple[ModelOptions | None, ModelOptions | None] = (None, None)


class Sides:
    def __init__(self, context: AppContext, setup: Persisted[CompareSetup]) -> None:
        self._context, self._setup = context, setup
        self.chosen = list(setup.value.sides)

    @property
    def options(self) -> list[ModelOptions]:
        """The two models. Until they are chosen: the loaded one on PyTorch, and on llama.cpp."""
        now = self._context.engine.options
        usual = (now.on("llama" if now.is_gguf else "torch"), now.on("llama"))
        return [chosen or each for chosen, each in zip(self.chosen, usual, strict=True)]

    def title(self, number: int) -> str:
        side, other = self.options[number], self.options[1 - number]
        name = Path(side.model).name
        if side.model != other.model and name == Path(other.model).name:
            name = side.model
        if side.revision:
            name += f"@{side.revision}"
        if side.adapter:
            name += f"+{Path(side.adapter).name}"
        title = f"{SIDES[number]}: {name} · {side.capabilities.title}"
        if side.capabilities.quantizes and not side.is_gguf:
            title += f" {side.quant or DEFAULT_QUANT}"
        applied = self.side(number).intervention.summary
        return f"{title} [{applied}]" if applied else title

    def side(self, number: int, measured: ModelInfo | None = None) -> Side:
        """Returns a side for a job: as it is chosen now, or as an earlier result `measured` it.

        Only the loaded model gets the steering and ablations.
        """
        options = self.options[number]
        if measured:
            options = as_measured(options, measured)
        is_loaded = options.model == self._context.engine.options.model
        applied = self._context.applied.intervention if is_loaded else UNCHANGED
        return Side(options, intervention=structs.replace(applied, adapter=True))

    async def edit(self) -> None:
        while True:
            rows = {self.title(number): number for number in (0, 1)}
            await self._pick_model(await self._context.choose("The two sides", rows))

    async def _pick_model(self, number: int) -> None:
        title = f"Side {SIDES[number]}"
        self.chosen[number] = await pick_model(self._context, self.options[number], title)
        first, second = map(_without_trust, self.chosen)
        self._setup.set(structs.replace(self._setup.value, sides=(first, second)))


def as_measured(options: ModelOptions, model: ModelInfo) -> ModelOptions:
    """Returns the options that load a model as a result records it."""
    options = structs.replace(options, adapter=None, revision=None, quant=None).as_loaded(model)
    if model.backend == "torch":
        return structs.replace(options.on("torch"), dtype=options_of(model).dtype)
    return options.on(model.backend, None if options.is_gguf else model.precision)


def _without_trust(side: ModelOptions | None) -> ModelOptions | None:
    """Returns a side for storing. Remote code and pickles need their flag at each start."""
    if side is None:
        return None
    return structs.replace(side, trust_remote_code=False, allow_pickle=False)
