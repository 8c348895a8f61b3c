"""The commands for GGUF files: `convert` and `cache`."""

from pathlib import Path

import click

from lmtui.cli import options as flags
from lmtui.cli.output import add_row, note, reporting, show, show_json, table
from lmtui.models.catalog import converted_files, remove_converted
from lmtui.models.options import ModelOptions
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import file_size


@click.command()
@click.option("-o", "--output", type=flags.PATH, help="Also copy the file here.")
@flags.json_flag
@flags.model_options()
def convert(options: ModelOptions, output: Path | None, as_json: bool) -> None:
    """Convert a model to a quantized GGUF file for llama.cpp."""
    import lmtui

    with reporting() as report:
        file = lmtui.convert(output=output, report=report, **flags.as_keywords(options))
    if as_json:
        show_json(file)
        return
    show(file.path)
    types = ", ".join(f"{number} {name}" for name, number in file.tensor_types.items())
    note(f"{file_size(file.bytes)} · {file.bits_per_weight:.2f} bits per weight · tensors: {types}")


@click.command()
@click.option("--remove", "word", help="Remove the files whose names hold this text.")
@click.option("--clear", is_flag=True, help="Remove them all.")
@flags.json_flag
def cache(word: str | None, clear: bool, as_json: bool) -> None:
    """List the GGUF files that lmtui has converted, or remove them."""
    files = converted_files()
    if word and not (files := [each for each in files if word.lower() in each.name.lower()]):
        raise LmtuiError(f"No converted file has '{word}' in its name. `lmtui cache` lists them.")
    if word or clear:
        remove_converted(files)
    if as_json:
        show_json({"removed" if word or clear else "files": files})
        return
    listing = table("file", ">size", "path")
    for file in files:
        add_row(listing, file.name, file_size(file.bytes), file.path)
    if files:
        show(listing)
    total = f"{count(len(files), 'file')}, {file_size(sum(file.bytes for file in files))}"
    note(f"Removed {total}." if word or clear else total)
