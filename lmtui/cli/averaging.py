"""What `--task` makes of `lens`, `heads` and `patch`: averages over a task's rows."""

import functools
from typing import TYPE_CHECKING, Any

import click

from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.eval.design import RETRIEVALS, VARIANTS
from lmtui.interpret.averaged.jobs import (
    SAMPLED_ROWS,
    TaskAverage,
    TaskHeads,
    TaskJob,
    TaskLens,
    TaskPatching,
    one_run,
)
from lmtui.render import averages
from lmtui.tasks.starter import describe_guess, is_data_file

if TYPE_CHECKING:
    from lmtui.interpret.inspector import Inspector

_POSITIVE = click.IntRange(1)
_FLAGS = (
    click.option(
        "--task",
        metavar="TASK",
        help="Average over this task's rows, on the prompts that `eval` scores. --shots then "
        "draws so many, and --answer names a data file's column.",
    ),
    click.option("--seed", type=click.IntRange(0), help="Of the draw of shots [0]"),
    click.option("--variant", **flags.one_of(*VARIANTS), help="The shots' labels [gold]"),
    click.option("--balanced", is_flag=True, help="Draw equally from each class."),
    click.option(
        "--retrieve", **flags.one_of(*RETRIEVALS), help="Give each row its nearest shots."
    ),
    click.option("--limit", type=_POSITIVE, help=f"Sample so many test rows [{SAMPLED_ROWS}]"),
    click.option("--limit-seed", type=click.IntRange(0), help="The seed of that sample [0]"),
    click.option("--first", type=_POSITIVE, help="Use the first test rows instead."),
    click.option("--columns", help="For data with no header: its columns, as in a,b."),
)
_OF_A_RUN = ("seed", "variant", "balanced", "retrieve", "limit", "limit_seed", "first", "columns")
_SHARED = ("shots", "chat", "thinking", "system", "answer")
_OF_ONE_PROMPT = (
    *("text", "clean", "corrupt", "files", "messages", "tools", "template", "special_tokens"),
    *("versus", "position"),
)


def task_options(*needs_task: str, not_with_task: tuple[str, ...] = ()) -> flags.Decorator:
    """Adds --task and the flags of its run. The command gets `design`, which is None without it.

    The arguments name those of the command's own flags that suit only one of its two forms.
    """

    def decorate(command: flags.Command) -> flags.Command:
        @functools.wraps(command)
        def gathered(task: str | None, **values: Any) -> Any:
            run = {name: values.pop(name) for name in _OF_A_RUN}
            if task is None:
                _refuse((*_OF_A_RUN, *needs_task), "needs --task")
                return command(design=None, **values)
            _refuse((*_OF_ONE_PROMPT, *not_with_task), "is for one prompt, and not for --task")
            design = one_run(task, **run, **{name: values[name] for name in _SHARED})
            if is_data_file(task):
                note(describe_guess(design.task))
            unused = {"shots": None} | ({"text": ""} if "text" in values else {})
            return command(design=design, **values | unused)

        return flags.stack(*_FLAGS)(gathered)

    return decorate


def _refuse(names: tuple[str, ...], why: str) -> None:
    for each in click.get_current_context().command.params:
        if each.name in names and flags.is_typed(each.name):
            name = each.opts[-1] if isinstance(each, click.Option) else each.human_readable_name
            raise click.UsageError(f"{name} {why}.")


def checked(job: TaskJob[Any]) -> TaskJob[Any]:
    """Reads the job's data, so that a mistake shows before the model loads."""
    with reporting() as report:
        job.prepare(report)
    return job


def run_and_show(job: TaskJob[Any], inspector: "Inspector", as_json: bool) -> None:
    with reporting() as report:
        found: TaskAverage = inspector.result(job, report)
    if as_json:
        show_json(found)
        return
    note(found.provenance.summary)  # first, so that the output ends with the argument
    off = inspector.intervention.ablated
    if isinstance(found, TaskLens):
        show_lines(averages.lens(found, width()))
    elif isinstance(found, TaskHeads):
        maps = (averages.head_map(found, measure, off) for measure in averages.EFFECT_OF)
        show_lines(*averages.report(found, list(filter(None, maps)), width()))
    elif isinstance(found, TaskPatching):
        patched = [averages.patched_heads(found, off)] if found.heads else []
        patched += [averages.patched_positions(found)] if found.positions else []
        show_lines(*averages.report(found, patched, width()))
