"""The commands that measure a text: `score` and `compare`."""

from pathlib import Path
from typing import Any

import click
from msgspec import structs

from lmtui import api
from lmtui.analysis.export import save_analysis
from lmtui.analysis.results import MAX_COMPARED_TOKENS, MAX_TEXT_MEGABYTES, Side, divergence
from lmtui.analysis.windows import check_protocol, check_text
from lmtui.cli import options as flags
from lmtui.cli.output import note, opened, reporting, show_json, show_lines, width
from lmtui.decoding.presets import apply_preset
from lmtui.decoding.settings import Settings
from lmtui.files import check_table_path, read_text
from lmtui.models.options import BACKENDS, QUANTS, ModelOptions
from lmtui.text.doubt import doubt
from lmtui.views import scores as views
from lmtui.views.lines import beside, wrap

_HEAT_MAP = 300
measuring = flags.stack(
    click.argument("file", type=flags.PATH),
    click.option("--window", type=int, help="Tokens in each pass; by default up to 1,024."),
    click.option("--stride", type=int, help="How far the window moves; by default half of it."),
    click.option("-o", "--output", type=flags.PATH, help="Save each token, as .json or .csv."),
    flags.json_flag,
    flags.model_options(),
)


@click.command()
@click.option("--tokens", is_flag=True, help="With --json, list each token.")
@click.option("--contrast", is_flag=True, help="Set the text beside the model's continuations.")
@measuring
def score(
    options: ModelOptions,
    file: Path,
    output: Path | None,
    tokens: bool,
    contrast: bool,
    as_json: bool,
    **sizes: Any,
) -> None:
    """The perplexity of the text in FILE."""
    text = _read(file, output, sizes)
    detail = MAX_COMPARED_TOKENS if tokens or output else 0 if as_json else _HEAT_MAP
    with opened(options) as (model, _):
        result = model.score(text, tokens=detail, **sizes)
        texts = model.contrast(text) if contrast else []
    if output:
        save_analysis(result, output)
    if as_json:
        show_json(structs.asdict(result) | ({"contrast": texts} if texts else {}))
        return
    spans = [(each.text, f"heat{doubt(each.logprob)}") for each in result.tokens[:_HEAT_MAP]]
    heat = wrap([*spans, (" …" * (result.scored_tokens > _HEAT_MAP), "dim")], width())
    middle = views.contrast(texts, width()) if texts else heat
    show_lines(middle, views.surprising(result, width()), views.totals(result, width()))
    note(result.model.summary)


@click.command()
@click.option("--vs-model", help="The second side's model; by default the same.")
@click.option(
    "--vs-backend",
    **flags.one_of(*(name for name in BACKENDS if name != "server")),
    help="The second side's backend.",
)
@click.option("--vs-quant", **flags.one_of(*QUANTS), help="The second side's quantization.")
@click.option("--ladder", is_flag=True, help="Measure every quantization against PyTorch.")
@click.option("--free", is_flag=True, help="Let both continue the text, with the same draws.")
@click.option("--preset", default="balanced", help="With --free, the decoding preset.")
@click.option("--vs-preset", help="The second side's preset; by default the same.")
@click.option("--seed", type=int, help="With --free, the seed of both.")
@measuring
def compare(
    options: ModelOptions, file: Path, output: Path | None, as_json: bool, **given: Any
) -> None:
    """How two models differ on FILE. By default, PyTorch against llama.cpp."""
    sizes = {name: given[name] for name in ("window", "stride")}
    text = _read(file, output, sizes)
    first, second = _sides(options, given["vs_model"], given["vs_backend"], given["vs_quant"])
    if given["free"]:
        start = Settings(seed=given["seed"], max_tokens=128)
        presets = (given["preset"], given["vs_preset"] or given["preset"])
        a, b = (
            Side(o, apply_preset(start, p)) for o, p in zip((first, second), presets, strict=True)
        )
        _race(text.removesuffix("\n"), a, b, as_json)
        return
    result: Any
    with reporting() as report:
        if given["ladder"]:
            result = api.ladder(text, options, report=report, **sizes)
        else:
            result = api.compare(text, first, second, report=report, **sizes)
    if output:
        save_analysis(result, output)
    if as_json:
        show_json(result)
    elif given["ladder"]:
        show_lines(
            views.ladder_table(result.rungs, width()),
            views.ladder_plot(result.rungs, min(width(), 90), 9),
        )
        note(f"Against {result.rungs[0].first.model.summary} · {result.rungs[0].first.summary}")
    else:
        show_lines(views.comparison(result, width()))
        note(f"A: {result.first.model.summary}\nB: {result.second.model.summary}")


def _read(file: Path, output: Path | None, sizes: dict[str, Any]) -> str:
    check_protocol(**sizes)
    check_text(text := read_text(file, MAX_TEXT_MEGABYTES))
    if output:
        check_table_path(output)
    return text


def _sides(
    first: ModelOptions, model: str | None, backend: str | None, quant: str | None
) -> tuple[ModelOptions, ModelOptions]:
    """The first side is the reference, so left to itself it runs unquantized."""
    if first.backend == "auto" and not first.quant and not first.is_gguf:
        first = structs.replace(first, backend="torch")
    second = structs.replace(first, model=model or first.model, quant=quant or first.quant)
    if backend is None and (quant or second.is_gguf):
        backend = "llama"
    elif backend is None and not model:
        backend = "llama" if first.backend == "torch" else "torch"
    backend = backend or first.backend
    return first, structs.replace(
        second, backend=backend, device=None if backend == "llama" else first.device
    )


def _race(prompt: str, first: Side, second: Side, as_json: bool) -> None:
    with reporting() as report:
        written = api.race(prompt, first, second, report=report)
    at = divergence(*written)
    if as_json:
        show_json({"first": written[0], "second": written[1], "divergence": at})
        return
    half = width() // 2
    sides = [[(t.text, "cursor" * (n == at)) for n, t in enumerate(tokens)] for tokens in written]
    show_lines(beside([wrap(spans, half - 2) for spans in sides], half))
    note("They agree throughout." if at is None else f"They part at token {at + 1}.")
