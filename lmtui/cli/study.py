"""The command that runs a study: `study`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.models.options import ModelOptions
from lmtui.render.lines import plain
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError, warn

if TYPE_CHECKING:
    from lmtui.eval.study.plan import StudyPlan
    from lmtui.eval.study.running import StudyOutcome


@click.command()
@click.argument("file")
@click.option("-o", "--output", type=flags.PATH, help="The folder of results [FILE-results]")
@click.option("--dry-run", is_flag=True, help="Say what it would cost, and stop.")
@click.option("--shard", metavar="I/N", default="1/1", help="Run only this share, with I from 1.")
@click.option(
    "--workers", type=click.IntRange(1), help="Processes, each on a card; with --slurm, jobs."
)
@click.option("--slurm", is_flag=True, help="Run it as an array of Slurm jobs, and wait for them.")
@click.option("--allow-shell", is_flag=True, help="Let the file's [slurm] table run commands.")
@click.option("--prune", is_flag=True, help="Delete the cells that the study no longer has.")
@flags.json_flag
@flags.model_options("device", "threads", "url", "trust_remote_code", "allow_pickle")
def study(
    options: ModelOptions,
    file: str,
    output: Path | None,
    dry_run: bool,
    shard: str,
    workers: int | None,
    slurm: bool,
    allow_shell: bool,
    prune: bool,
    as_json: bool,
) -> None:
    """Run what is missing of a study, and write its tables and figures.

    FILE is a study file, or a folder that an earlier run wrote.
    """
    from lmtui.eval.pivot import task_warnings
    from lmtui.eval.study.cost import cost_of
    from lmtui.eval.study.plan import MachineOptions
    from lmtui.eval.study.running import OpenStudy, StudyLaunch, parse_shard
    from lmtui.render import study as views

    launch = StudyLaunch(
        shard=parse_shard(shard), workers=workers, slurm=slurm, allow_shell=allow_shell, prune=prune
    )
    machine = {name: getattr(options, name) for name in MachineOptions.__struct_fields__}
    with reporting() as report:
        opened = OpenStudy(file, output, MachineOptions(**machine), report)
        if flags.is_typed("url"):
            opened.check_uses_a_server()
        cost = cost_of(opened.plan, launch.shard)
        report.clear()
        if dry_run and not as_json:
            return show_lines(views.cost_lines(cost, width()))
        note(plain(views.cost_lines(cost, width())))
        if not dry_run:
            opened.run(launch)
        outcome = opened.outcome(cost, writes=not dry_run)
    warned = task_warnings(outcome.runs, opened.plan.study.method)
    if as_json:
        show_json(structs.asdict(outcome) | {"warnings": warned})
    elif outcome.runs:
        _show(opened.plan, outcome)
    for each in (*warned, *map(str, outcome.failures)):
        warn(each)
    own = {cell.key for cell in opened.plan.left((), launch.shard)}
    if not dry_run and (lacking := len(own & opened.lacking())):
        raise LmtuiError(f"{count(lacking, 'cell')} did not finish. The same command tries again.")
    return None


def _show(plan: "StudyPlan", outcome: "StudyOutcome") -> None:
    from lmtui.eval.axes import ReportLayout
    from lmtui.render import experiments as views

    tables = [each for each in plan.study.reports if each.kind == "tables"]
    method, layout = plan.study.method, ReportLayout()
    if tables and outcome.files:
        method, layout = tables[0].method, tables[0].layout
    show_lines(views.pivot_table(outcome.runs, method, layout, width()))
    folders = dict.fromkeys(Path(each).parts[0] for each in outcome.files)
    note(f"{outcome.folder} has {count(len(outcome.runs), 'run')}, and: {', '.join(folders)}.")
    if outcome.stale:
        note(
            f"It also has {count(outcome.stale, 'cell')} of earlier versions of the study, which "
            "no table shows. --prune deletes them."
        )
