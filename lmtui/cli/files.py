"""The commands for the files in lmtui's cache: `convert` and `cache`."""

from pathlib import Path

import click

from lmtui.backends.prefix_files import remove_prefixes, saved_prefixes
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
    checked = "unchecked" if file.deviation is None else f"{file.deviation:.2g} nats from PyTorch"
    note(f"{file.converter}'s converter · {checked}" + " at F16" * (file.deviation is not None))


@click.command()
@click.option(
    "--remove", "word", help="Remove the files whose name, session or model holds this text."
)
@click.option("--clear", is_flag=True, help="Remove them all.")
@flags.json_flag
def cache(word: str | None, clear: bool, as_json: bool) -> None:
    """List the converted GGUF files and sessions' saved prefixes, or remove them."""
    files, prefixes = converted_files(), saved_prefixes()
    if word:
        files = [each for each in files if word.lower() in each.name.lower()]
        prefixes = [each for each in prefixes if word.lower() in each.name.lower()]
        if not files and not prefixes:
            raise LmtuiError(f"No cached file has '{word}' in its name. `lmtui cache` lists them.")
    if removes := bool(word or clear):
        remove_converted(files)
        remove_prefixes(prefixes)
    if as_json:
        names = ("removed", "removed_prefixes") if removes else ("files", "prefixes")
        show_json(dict(zip(names, (files, prefixes), strict=True)))
        return
    if files:
        listing = table("file", ">size", "path")
        for file in files:
            add_row(listing, file.name, file_size(file.bytes), file.path)
        show(listing)
    if prefixes:
        listing = table("prefix of session", "model", ">tokens", ">size")
        for each in prefixes:
            add_row(listing, each.session, each.model, f"{each.tokens:,}", file_size(each.bytes))
        show(listing)
    sizes = [each.bytes for each in files] + [each.bytes for each in prefixes]
    total = f"{count(len(sizes), 'file')}, {file_size(sum(sizes))}"
    note(f"Removed {total}." if removes else total)
