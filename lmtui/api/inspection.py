"""Looking inside a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lmtui.api.model import Model, ModelName, as_options, lending
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.inspection.job import inspected
from lmtui.interpret.anatomy import Anatomy, Summarize, anatomy_of
from lmtui.interpret.tokens import Split, SplitText
from lmtui.models.options import DEFAULT_MODEL
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.interpret.inspector import Inspector


@checks_arguments
def tokens(
    text: str, models: Sequence[Model | ModelName] = (DEFAULT_MODEL,), *, report: Report = ignore
) -> list[Split]:
    """Splits a text into each model's tokens, words and characters. No weights are loaded."""
    if isinstance(models, str):
        raise LmtuiError(f"models must be a list, such as [{models!r}].")
    with lending(*models):
        return SplitText(text, list(map(as_options, models))).result(report)


@checks_arguments
def inspect(
    model: Model | ModelName = DEFAULT_MODEL,
    *,
    steer: Steer = (),
    ablate: Ablate = (),
    report: Report = ignore,
) -> "Inspector":
    """Loads a causal or a masked model to look inside it, unquantized unless its options ask.

    A `Model` is inspected as it is, with no second copy of its weights.
    """
    from lmtui.api.model_inspector import ModelInspector
    from lmtui.interpret.inspector import Inspector

    intervention = Intervention.of(steer, ablate)
    inspector: Inspector
    if isinstance(model, Model):
        inspector = ModelInspector.of_model(model)
    else:
        inspector = Inspector.open(as_options(model).unquantized(), report)
    inspector.run_under(intervention)
    return inspector


@checks_arguments
def anatomy(model: Model | ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> Anatomy:
    """Returns a model's shape and its parameters by part. No weights are loaded."""
    if isinstance(model, Model) and model.info.in_memory:
        model.catch_up()
        return anatomy_of(model.info.name, inspected(model).model, is_masked=False)
    return Summarize(as_options(model)).result(report)
