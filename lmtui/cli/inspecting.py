"""The commands that look inside a model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.cli import averaging
from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.cli.prompting import file_flag, read_prompt, text_options
from lmtui.eval import export
from lmtui.eval.design import Design
from lmtui.interpret.averaged.jobs import (
    CORRUPTIONS,
    EFFECTS,
    TOP_HEADS,
    LookThroughTaskLens,
    MapTaskHeads,
    MeasureMeans,
    PatchTask,
)
from lmtui.models.options import DEFAULT_MASKED_MODEL, ModelOptions
from lmtui.render import attention as heat
from lmtui.render import bars, circuits
from lmtui.render import inspection as views
from lmtui.render.lines import Line
from lmtui.result import Result
from lmtui.util.overwriting import check_output

if TYPE_CHECKING:
    from lmtui.interpret.inspector import Inspector

on_torch = flags.stack(flags.json_flag, flags.model_options(*flags.TORCH_FLAGS))
on_either = flags.stack(
    flags.json_flag,
    flags.intervention_options,
    flags.model_options(*flags.TORCH_FLAGS, "quant", "chat_template", measures=True),
)

top_heads = click.option(
    "--top",
    type=click.IntRange(1),
    default=TOP_HEADS,
    help="With --task: heads to name at the end.",
)


def _inspector(options: ModelOptions, intervention: Intervention) -> "Inspector":
    """Opens the model. A typed `--quant` asks for llama.cpp; with none it is unquantized."""
    source = click.get_current_context().get_parameter_source("quant")
    if options.backend == "auto" and source is click.core.ParameterSource.COMMANDLINE:
        options = options.on("llama")
    with reporting() as report:
        return lmtui.inspect(
            options, steer=intervention.steering, ablate=intervention.ablated, report=report
        )


def _text(text: str, files: tuple[str, ...]) -> str:
    return read_prompt(text, files) if files else flags.text_argument(text)


def _show(result: Any, as_json: bool, *views: Callable[[], list[Line]]) -> None:
    if as_json:
        show_json(result)
    else:
        show_lines(*(view() for view in views))
        if isinstance(result, Result):
            note(result.provenance.summary)


@click.command()
@click.argument("text")
@click.option(
    "--vs-model", "others", multiple=True, help=f"More tokenizers, such as {DEFAULT_MASKED_MODEL}."
)
@click.option("--bytes", "with_bytes", is_flag=True, help="Show each token's bytes.")
@flags.json_flag
@flags.model_options()
def tokens(
    options: ModelOptions, text: str, others: tuple[str, ...], with_bytes: bool, as_json: bool
) -> None:
    """Split TEXT into a model's tokens, words and characters."""
    with reporting() as report:
        found = lmtui.tokens(flags.text_argument(text), [options, *others], report=report)
    _show({"splits": found}, as_json, lambda: views.splits(found, width(), with_bytes))


@click.command()
@click.argument("word")
@click.argument("sentences", nargs=-1, metavar="[SENTENCE]...")
@click.option("--layer", type=int, help="0 is the embeddings; by default, the last.")
@flags.top_flag(10)
@on_either
def similar(
    options: ModelOptions,
    intervention: Intervention,
    word: str,
    sentences: tuple[str, ...],
    layer: int | None,
    top: int,
    as_json: bool,
) -> None:
    """Compare WORD's vectors across sentences, or with none, list its nearest tokens."""
    inspector = _inspector(options, intervention)
    if sentences:
        found = inspector.similar(word, sentences, layer=layer)
        _show(
            found,
            as_json,
            lambda: views.sentences(found, width()),
            lambda: views.similarity(found, found.layer, min(width(), 90), 9),
        )
    else:
        near = inspector.neighbours(word, top=top)
        _show(near, as_json, lambda: views.neighbours(near, width()))


@click.command()
@click.argument("text", required=False)
@click.option("--layer", type=int, help="From 1; by default, the first that has attention.")
@click.option("--head", type=int, default=1, help="From 1.")
@file_flag
@text_options
@on_either
def attention(
    options: ModelOptions,
    intervention: Intervention,
    text: str,
    files: tuple[str, ...],
    layer: int | None,
    head: int,
    asked: dict[str, Any],
    as_json: bool,
) -> None:
    """What each token of TEXT attends to, in one head."""
    text = _text(text, files)
    found = _inspector(options, intervention).attention(text, layer=layer, head=head, **asked)
    rows = heat.heat_map(found, None, width(), len(found.tokens) + 1)
    title = heat.title(found, width())
    _show(
        found,
        as_json,
        lambda: [*title, *rows, *heat.legend(width())],
        lambda: heat.overview(found, width()),
    )


@click.command()
@click.argument("text", required=False)
@click.option(
    "--position", type=int, default=-1, help="The token to predict from; by default the last."
)
@click.option("--answer", help="The token to follow, with its space; by default the likeliest.")
@flags.top_flag(5)
@averaging.task_options(not_with_task=("top",))
@file_flag
@text_options
@on_either
def lens(
    options: ModelOptions,
    intervention: Intervention,
    text: str,
    files: tuple[str, ...],
    position: int,
    answer: str | None,
    top: int,
    design: Design | None,
    asked: dict[str, Any],
    as_json: bool,
) -> None:
    """What each layer would predict after TEXT, or over a task's rows."""
    if design:
        job = averaging.checked(LookThroughTaskLens(design))
        averaging.run_and_show(job, _inspector(options, intervention), as_json)
        return
    text = _text(text, files)
    found = _inspector(options, intervention).lens(
        text, position=position, top=top, answer=answer, **asked
    )
    _show(found, as_json, lambda: views.lens(found, width()))


@click.command()
@click.argument("text", required=False)
@click.option("--answer", help="One token, with its space: ' Mary'. By default, the likeliest.")
@click.option("--versus", help="The token to set against it. By default, the next likeliest.")
@click.option(
    "--effect",
    "effects",
    **flags.one_of(*EFFECTS),
    multiple=True,
    help="With --task: only the direct effects, or those of zero or of mean ablation. Repeat it.",
)
@top_heads
@click.option(
    "--save-means",
    type=flags.PATH,
    metavar="FILE.json",
    help="With --task: only save the heads' means, for --ablate LAYER.HEAD:mean=FILE.json.",
)
@averaging.task_options("effects", "top", "save_means")
@file_flag
@text_options
@on_either
def heads(
    options: ModelOptions,
    intervention: Intervention,
    text: str,
    files: tuple[str, ...],
    answer: str | None,
    versus: str | None,
    effects: tuple[str, ...],
    top: int,
    save_means: Path | None,
    design: Design | None,
    asked: dict[str, Any],
    as_json: bool,
) -> None:
    """Each head's effect on the token after TEXT, or on a task's answers."""
    if design and save_means:
        _save_means(design, save_means, options, as_json)
        return
    if design:
        job = averaging.checked(MapTaskHeads(design, effects or EFFECTS, top))
        averaging.run_and_show(job, _inspector(options, intervention), as_json)
        return
    text = _text(text, files)
    inspector = _inspector(options, intervention)
    with reporting() as report:
        found = inspector.heads(text, answer=answer, versus=versus, report=report, **asked)
    if as_json:
        show_json(found)
    else:
        maps = (
            circuits.head_map(found, measure, intervention.ablated) for measure in circuits.Measure
        )
        show_lines([circuits.difference(found)], *(circuits.report(m, width()) for m in maps if m))
        note(found.provenance.summary)


def _save_means(design: Design, path: Path, options: ModelOptions, as_json: bool) -> None:
    if flags.is_typed("effects", "top", "steer", "ablate"):
        raise click.UsageError(
            "--save-means draws no map, and measures the model as it is. Leave out --effect, "
            "--top, --steer and --ablate."
        )
    path = check_output(path, "means", [*export.inputs(design), options.model, options.adapter])
    job = averaging.checked(MeasureMeans(design))
    inspector = _inspector(options, Intervention())
    with reporting() as report:
        means = inspector.result(job, report)
    means.save(path)
    if as_json:
        show_json({"path": str(path), "over": means.over})
    else:
        note(f"Saved the heads' means over {means.over.tokens:,} tokens as {path}.")


@click.command()
@click.argument("clean", required=False)
@click.argument("corrupt", required=False)
@click.option("--answer", help="One token, with its space. By default, the likeliest after CLEAN.")
@click.option("--versus", help="The token to set against it. By default, that after CORRUPT.")
@click.option(
    "--by",
    **flags.one_of("head", "position"),
    multiple=True,
    default=["head"],
    help="Patch each head, or each position of each layer. Repeat it for both.",
)
@click.option(
    "--corruption",
    **flags.one_of(*CORRUPTIONS),
    help="With --task: shuffle the shots' labels (the default), or ask another row's query.",
)
@top_heads
@averaging.task_options("corruption", "top")
@text_options
@on_either
def patch(
    options: ModelOptions,
    intervention: Intervention,
    clean: str | None,
    corrupt: str | None,
    answer: str | None,
    versus: str | None,
    by: tuple[str, ...],
    corruption: str | None,
    top: int,
    design: Design | None,
    asked: dict[str, Any],
    as_json: bool,
) -> None:
    """Run CORRUPT with one activation at a time taken from CLEAN, or do so over a task's rows."""
    if design:
        job = averaging.checked(PatchTask(design, by, corruption, top))
        averaging.run_and_show(job, _inspector(options, intervention), as_json)
        return
    if clean is None or corrupt is None:
        name = "CLEAN" if clean is None else "CORRUPT"
        raise click.UsageError(f"Missing argument '{name}'. Give both texts, or --task.")
    clean, corrupt = flags.text_argument(clean), flags.text_argument(corrupt)
    inspector = _inspector(options, intervention)
    with reporting() as report:
        found = inspector.patch(
            clean, corrupt, answer=answer, versus=versus, by=by, report=report, **asked
        )
    if as_json:
        show_json(found)
        return
    maps = []
    if found.heads:
        maps.append(circuits.patched_heads(found, intervention.ablated))
    if found.positions:
        maps.append(circuits.patched_positions(found))
    show_lines([circuits.difference(found)], *(circuits.report(each, width()) for each in maps))
    note(found.provenance.summary)


@click.command()
@click.argument("text")
@click.option(
    "-m", "--model", "name", default=DEFAULT_MASKED_MODEL, help=f"[{DEFAULT_MASKED_MODEL}]"
)
@click.option("--vs-model", help="A causal model, to guess from the left side alone.")
@click.option("--random", "seed", type=int, metavar="SEED", help="Mask 15% at random, and score.")
@flags.top_flag(10)
@flags.json_flag
@flags.model_options(*flags.TORCH_FLAGS[1:])
def fill(
    options: ModelOptions,
    text: str,
    name: str,
    vs_model: str | None,
    seed: int | None,
    top: int,
    as_json: bool,
) -> None:
    """Guess each [MASK] in TEXT with a masked model."""
    text = flags.text_argument(text)
    with reporting() as report:
        masked = structs.replace(options, model=name)
        found = lmtui.inspect(masked, report=report).fill(text, top=top, seed=seed)
        if vs_model:
            from lmtui.interpret.masks import beside

            with lmtui.Model(masked.with_model(vs_model).on("torch"), report) as causal:
                found = beside(found, causal.runner, top)
    _show(found, as_json, lambda: views.filled(found, vs_model or "", width(), top))


@click.command()
@click.argument("text")
@on_torch
def classify(options: ModelOptions, text: str, as_json: bool) -> None:
    """Label TEXT with a BERT model that `tune` has given a head."""
    text = flags.text_argument(text)
    with reporting() as report:
        found = lmtui.inspect(options, report=report).classify(text)
    _show(found, as_json, lambda: bars.guesses(found.labels, min(width(), 60))[:-1])


@click.command()
@on_torch
def model(options: ModelOptions, as_json: bool) -> None:
    """A model's shape and parameters, beside GPT-1, 2 and 3."""
    with reporting() as report:
        found = lmtui.anatomy(options, report=report)
    _show(found, as_json, lambda: views.anatomy(found, width()))
