"""Looking inside a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lmtui.api.model import ModelName, as_options
from lmtui.interpret.results import Anatomy, Split
from lmtui.interpret.tokens import split_text
from lmtui.models.options import DEFAULT_MODEL
from lmtui.util.errors import needing
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.interpret.inspector import Inspector


def tokens(
    text: str, models: Sequence[ModelName] = (DEFAULT_MODEL,), *, report: Report = ignore
) -> list[Split]:
    """A text as each model's tokens, then as words and as characters. No weights are loaded."""
    return split_text(text, list(map(as_options, models)), report)


def inspect(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> "Inspector":
    """Load a causal or a masked model to look inside it: on PyTorch, unless llama.cpp is named."""
    from lmtui.interpret.inspector import Inspector

    return Inspector.open(as_options(model), report)


def anatomy(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> Anatomy:
    """A model's shape and its parameters by part. No weights are loaded."""
    with needing("torch"):
        from lmtui.interpret.anatomy import anatomy
    return anatomy(as_options(model), report)
