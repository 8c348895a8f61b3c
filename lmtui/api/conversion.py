"""Making GGUF files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from lmtui.backends import loading
from lmtui.models.catalog import converted_path
from lmtui.models.options import DEFAULT_MODEL, DEFAULT_QUANT, ModelOptions
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError, check_keys
from lmtui.util.files import user_path
from lmtui.util.overwriting import check_output
from lmtui.util.progress import Report, ignore
from lmtui.util.storage import copy_file

if TYPE_CHECKING:
    from lmtui.backends.llama.conversion.pipeline import GgufFile


@checks_arguments
def convert(
    model: str | Path = DEFAULT_MODEL,
    output: str | Path | None = None,
    *,
    report: Report = ignore,
    **options: Any,
) -> "GgufFile":
    """Converts a model to a GGUF file: in our cache, and also at `output` if that is given."""
    check_keys("convert", options, ModelOptions.__struct_fields__, "argument")
    wanted = ModelOptions(model=str(model), **options)
    if wanted.is_gguf:
        raise LmtuiError(f"{model} is a GGUF already. Give the model that it was made from.")
    checkpoint, tokenizer = loading.open_checkpoint(wanted, report)
    if checkpoint.adapter:
        raise LmtuiError(
            f"A converted file would lack the adapter {checkpoint.adapter.name}. "
            f"Convert {checkpoint.name}, and give --adapter when you run the file."
        )
    target = None
    if output is not None:
        cached = converted_path(checkpoint.name, checkpoint.revision, wanted.quant or DEFAULT_QUANT)
        target = user_path(output)
        if target.is_dir():
            target /= cached.name
        check_output(target, "gguf", reads=[wanted.model, checkpoint.folder, cached])
    path = loading.gguf_of(checkpoint, tokenizer, wanted, report)

    from lmtui.backends.llama.conversion.pipeline import describe
    from lmtui.backends.llama.conversion.verdicts import read_verdict

    file = describe(path, read_verdict(checkpoint, wanted))
    if target is None:
        return file
    copy_file(path, target)
    return structs.replace(file, path=str(target.resolve()))
