"""Looking inside a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lmtui.api.model import ModelName, as_options
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.interpret.anatomy import Anatomy, Summarize
from lmtui.interpret.tokens import Split, SplitText
from lmtui.models.options import DEFAULT_MODEL
from lmtui.util.arguments import checks_arguments
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.interpret.inspector import Inspector


@checks_arguments
def tokens(
    text: str, models: Sequence[ModelName] = (DEFAULT_MODEL,), *, report: Report = ignore
) -> list[Split]:
    """Splits a text into each model's tokens, words and characters. No weights are loaded."""
    return SplitText(text, list(map(as_options, models))).result(report)


@checks_arguments
def inspect(
    model: ModelName = DEFAULT_MODEL,
    *,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> "Inspector":
    """Loads a causal or a masked model to look inside it, unquantized unless its options ask."""
    from lmtui.interpret.inspector import Inspector

    intervention = Intervention.of(steer, ablate)
    inspector = Inspector.open(as_options(model).unquantized(), report)
    inspector.run_under(intervention)
    return inspector


@checks_arguments
def anatomy(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> Anatomy:
    """Returns a model's shape and its parameters by part. No weights are loaded."""
    return Summarize(as_options(model)).result(report)
