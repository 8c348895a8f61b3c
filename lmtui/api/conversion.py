"""Making GGUF files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmtui.backends import loading
from lmtui.errors import LmtuiError
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.backends.llama.conversion.pipeline import GgufFile


def convert(
    model: str | Path = DEFAULT_MODEL,
    output: str | Path | None = None,
    *,
    report: Report = ignore,
    **options: Any,
) -> "GgufFile":
    """A model as a GGUF file: in our cache, and also at `output` if that is given."""
    wanted = ModelOptions(model=str(model), **options)
    if wanted.is_gguf:
        raise LmtuiError(f"{model} is a GGUF already. Give the model that it was made from.")
    path = loading.gguf_of(*loading.open_checkpoint(wanted, report), wanted, report)

    from lmtui.backends.llama.conversion.pipeline import copy_whole, describe

    if output is None:
        return describe(path)
    target = Path(output).expanduser()
    target = target / path.name if target.is_dir() else target
    copy_whole(path, target)
    return describe(target)
