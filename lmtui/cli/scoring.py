"""The commands that measure a text or conversations: `score` and `compare`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec import structs

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import (
    note,
    opened,
    reporting,
    show_json,
    show_lines,
    then_saving,
    warn,
    width,
)
from lmtui.cli.prompting import read_template
from lmtui.comparison.comparison import Comparison, Ladder, Side
from lmtui.comparison.contrast import Continuation
from lmtui.comparison.export import save_analysis
from lmtui.comparison.perplexity import Score
from lmtui.comparison.race import FreeRun, Race
from lmtui.comparison.windows import (
    MAX_COMPARED_TOKENS,
    MAX_TEXT_MEGABYTES,
    check_protocol,
    check_text,
)
from lmtui.data.conversations import read_conversations, read_tools
from lmtui.decoding.presets import apply_preset
from lmtui.decoding.settings import Settings
from lmtui.models.capabilities import CAPABILITIES
from lmtui.models.options import QUANTS, ModelOptions
from lmtui.render import scores as views
from lmtui.render.circuits import drift_summary, drift_table
from lmtui.render.lines import beside, grid, paragraph, wrap
from lmtui.render.surprise import surprise_legend, surprise_role
from lmtui.tasks.building import Question
from lmtui.text.prompt import Conversation
from lmtui.util.files import read_text
from lmtui.util.overwriting import Output, check_output

_HEAT_MAP = 300
measuring = flags.stack(
    click.argument("file", type=flags.PATH, required=False),
    click.option(
        "--messages",
        metavar="FILE",
        help="Measure the assistant's turns in these conversations. FILE:3 is the third.",
    ),
    click.option("--tools", metavar="FILE", help="With --messages, the tools that each offers."),
    click.option("--window", type=int, help="Tokens in each pass; by default up to 1,024."),
    click.option("--stride", type=int, help="How far the window moves; by default half of it."),
    click.option("-o", "--output", type=flags.PATH, help="Save each token, as .json or .csv."),
    flags.json_flag,
    flags.model_options(measures=True),
    flags.intervention_options,
)


@click.command()
@click.option("--tokens", is_flag=True, help="With --json, list each token.")
@click.option("--contrast", is_flag=True, help="Set the text beside the model's continuations.")
@measuring
def score(
    options: ModelOptions,
    intervention: Intervention,
    file: Path | None,
    messages: str | None,
    tools: str | None,
    output: Path | None,
    tokens: bool,
    contrast: bool,
    as_json: bool,
    **sizes: Any,
) -> None:
    """The perplexity of the text in FILE, or of the assistant's turns in --messages."""
    if contrast and messages:
        raise click.UsageError("--contrast continues a text, and does not go with --messages.")
    _check_output(output, "score", [file, messages, tools], options)
    text, chats = _read(file, messages, tools, sizes)
    detail = 0 if as_json else _HEAT_MAP
    if tokens or output:
        detail = MAX_COMPARED_TOKENS
    with opened(options.unquantized()) as (model, _):
        result = model.score(text, messages=chats, tokens=detail, **sizes, **_applied(intervention))
        texts = model.contrast(text, **_applied(intervention)) if contrast else []
    if (tokens or output) and len(result.tokens) < result.scored_tokens:
        warn(
            cut := f"Only the first {len(result.tokens):,} tokens are listed. The totals cover all."
        )
        result = structs.replace(result, warnings=[*result.warnings, cut])
    with then_saving(output, partial(save_analysis, result)):
        if as_json:
            show_json(structs.asdict(result) | ({"contrast": texts} if texts else {}))
        else:
            _show_score(result, texts)


@click.command()
@click.option("--vs-model", help="The second side's model; by default the same.")
@click.option(
    "--vs-backend",
    **flags.one_of("auto", *(name for name, able in CAPABILITIES.items() if able.full_logits)),
    help="The second side's backend.",
)
@click.option("--vs-quant", **flags.one_of(*QUANTS), help="The second side's quantization.")
@click.option("--ladder", is_flag=True, help="Measure every quantization against PyTorch.")
@click.option("--layers", is_flag=True, help="Show in which layers the second side drifts.")
@click.option("--free", is_flag=True, help="Let both continue the text, with the same draws.")
@click.option("--preset", default="balanced", help="With --free, the decoding preset.")
@click.option("--vs-preset", help="The second side's preset; by default the same.")
@click.option("--seed", type=int, help="With --free, the seed of both.")
@flags.prompt_options
@measuring
def compare(
    options: ModelOptions,
    intervention: Intervention,
    file: Path | None,
    messages: str | None,
    tools: str | None,
    output: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """How two models differ on FILE or --messages. By default, PyTorch against llama.cpp."""
    sizes = {name: given[name] for name in ("window", "stride")}
    if len(kinds := [f"--{kind}" for kind in ("free", "ladder", "layers") if given[kind]]) > 1:
        raise click.UsageError(f"{kinds[0]} and {kinds[1]} are two comparisons. Give one of them.")
    if given["layers"] and (given["window"] or given["stride"]):
        raise click.UsageError("--layers reads the text's opening, and takes no window or stride.")
    asked = {name: given[name] for name in ("system", "chat", "special_tokens", "thinking")}
    question = Question(text="", template=read_template(given["template"], given["shots"]), **asked)
    if question != Question(text="") and not given["free"]:
        raise click.UsageError(
            "The prompt's options need --free. Otherwise FILE is scored as it is."
        )
    first, second = _sides(options, given["vs_model"], given["vs_backend"], given["vs_quant"])
    _check_output(output, "comparison", [file, messages, tools], first, second)
    text, chats = _read(file, messages, tools, sizes)
    if given["layers"]:
        _compare_layers(text, chats, first, second, intervention, output, as_json)
        return
    result: Comparison | Ladder | FreeRun
    with reporting() as report:
        if given["free"]:
            start = Settings(seed=given["seed"], max_tokens=128)
            sides = (
                Side(first, apply_preset(start, given["preset"]), intervention),
                Side(
                    second, apply_preset(start, given["vs_preset"] or given["preset"]), intervention
                ),
            )
            question = structs.replace(question, text=text.removesuffix("\n"))
            if chats and chats[1:]:
                raise click.UsageError(f"--free answers one conversation. Name it: {messages}:1")
            question = structs.replace(question, conversation=chats[0] if chats else None)
            run = Race(question, *sides).result(report)
            assert isinstance(run, FreeRun)
            result = run
        elif given["ladder"]:
            result = lmtui.ladder(
                text, options, messages=chats, report=report, **sizes, **_applied(intervention)
            )
        else:
            result = lmtui.compare(
                text,
                first,
                second,
                messages=chats,
                report=report,
                **sizes,
                **_applied(intervention),
            )
    with then_saving(output, partial(save_analysis, result)):
        if as_json:
            show_json(result)
        elif isinstance(result, FreeRun):
            _show_free_run(result)
        elif isinstance(result, Ladder):
            _show_ladder(result)
        else:
            show_lines(views.comparison(result, width()))
            note("A: {}\nB: {}".format(*views.side_titles(result)))


def _compare_layers(
    text: str,
    chats: list[Conversation] | None,
    first: ModelOptions,
    second: ModelOptions,
    intervention: Intervention,
    output: Path | None,
    as_json: bool,
) -> None:
    with reporting() as report:
        found = lmtui.drift(
            text, first, second, messages=chats, report=report, **_applied(intervention)
        )
    with then_saving(output, found.save):
        if as_json:
            show_json(found)
        else:
            header, rows, _ = drift_table(found, width())
            show_lines(grid(header, rows, width()), drift_summary(found, width()))
            note(f"A: {found.first}\nB: {found.second}")


def _applied(intervention: Intervention) -> dict[str, Any]:
    return {"steer": intervention.steering, "ablate": intervention.ablated}


def _check_output(
    output: Path | None, kind: Output, files: list[Path | str | None], *sides: ModelOptions
) -> None:
    if output:
        models = [name for side in sides for name in (side.model, side.draft, side.adapter)]
        named = [each for file in files if file for each in (file, str(file).rpartition(":")[0])]
        check_output(output, kind, reads=[*named, *models])


def _read(
    file: Path | None, messages: str | None, tools: str | None, sizes: dict[str, Any]
) -> tuple[str, list[Conversation] | None]:
    """Reads the text or the conversations, so that a mistake shows before a model loads."""
    if file and messages is None:
        if tools:
            raise click.UsageError("--tools goes with --messages.")
        check_protocol(**sizes)
        check_text(text := read_text(file, MAX_TEXT_MEGABYTES))
        return text, None
    if file or messages is None:
        raise click.UsageError("Give either FILE, a text, or --messages with conversations.")
    if any(size is not None for size in sizes.values()):
        raise click.UsageError("A conversation is read whole, and takes no --window or --stride.")
    chats, offered = read_conversations(messages), read_tools(tools) if tools else ()
    return "", [structs.replace(each, tools=offered or each.tools) for each in chats]


def _sides(
    first: ModelOptions, model: str | None, backend: str | None, quant: str | None
) -> tuple[ModelOptions, ModelOptions]:
    """Returns both sides' options.

    The first side is the reference, so left to itself it runs unquantized.
    """
    if first.backend == "auto" and not first.quant and not first.is_gguf:
        first = first.on("torch")
    second = first
    if model:
        second = structs.replace(
            first.with_model(model),
            # Naming the same model again sets it against its adapter or its other revision.
            adapter=None,
            revision=None,
            # On a command line, these are given for both of the models that it names.
            chat_template=first.chat_template,
            trust_remote_code=first.trust_remote_code,
            allow_pickle=first.allow_pickle,
        )
    if backend is None and (quant or second.is_gguf):
        backend = "llama"
    elif backend is None and not model:
        backend = "torch" if first.capabilities.quantizes else "llama"
    return first, second.on(backend or first.backend, quant)


def _show_score(result: Score, texts: list[Continuation]) -> None:
    if texts:
        lines = views.contrast(texts, width())
    else:
        shown = result.tokens[:_HEAT_MAP]
        spans = [
            (gap + each.text, surprise_role(each.logprob))
            for each, gap in zip(shown, views.turn_gaps(shown), strict=True)
        ]
        if result.scored_tokens > _HEAT_MAP:
            spans.append((" …", "dim"))
        lines = wrap(spans, width())
        if sys.stdout.isatty():
            lines.append(surprise_legend())
    show_lines(lines, views.surprising(result, width()), views.totals(result, width()))
    note(result.model.summary)


def _show_ladder(ladder: Ladder) -> None:
    rungs = ladder.rungs
    table = views.ladder_table(rungs)
    show_lines(
        grid(table.header, table.rows, width()),
        views.ladder_plot(rungs, min(width(), 90), 9),
        paragraph(ladder.recommendation, width(), "title"),
    )
    note(f"Against {rungs[0].first.model.summary} · {rungs[0].first.protocol.summary}")


def _show_free_run(result: FreeRun) -> None:
    half, at = width() // 2, result.divergence
    texts = (views.free_text(tokens, at) for tokens in (result.first, result.second))
    show_lines(beside([wrap(spans, half - 2) for spans in texts], half))
    note("They agree throughout." if at is None else f"They part at token {at + 1}.")
    note(result.provenance.summary)
