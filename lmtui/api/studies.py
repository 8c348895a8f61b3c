"""Studies: one file of tasks and models, run into one folder."""

from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.api.evaluation import Evaluation, ResultSet
from lmtui.eval.pivot import task_warnings
from lmtui.eval.results import Method
from lmtui.eval.study.cost import StudyCost, cost_of
from lmtui.eval.study.plan import MachineOptions, StudyPlan
from lmtui.eval.study.results import CellFailure, as_experiment
from lmtui.eval.study.running import OpenStudy, StudyLaunch, StudySource, parse_shard
from lmtui.remote.keys import bind_bare_key
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError, check_keys, recording_warnings, warn
from lmtui.util.progress import Report, ignore

_EMPTY = "No cell of the study has finished."


class StudyResults(ResultSet, kw_only=True):
    """All the runs that a study's folder holds. Its other fields are those of `StudyOutcome`."""

    folder: str
    missing: int
    failures: list[CellFailure]
    cost: StudyCost
    stale: int
    files: list[str]
    plan: StudyPlan

    def evaluation(self, task: str) -> Evaluation:
        """Returns one task's runs, as `evaluate` would."""
        names = [design.task.name for design in self.plan.study.designs]
        check_keys("The study", [task], names, "task")
        cells = [cell for cell in self.plan.cells if cell.task == names.index(task)]
        saved = as_experiment(self.plan, cells)
        return Evaluation(saved.runs, design=saved.design)

    def __repr__(self) -> str:
        return super().__repr__() if self.runs else _EMPTY

    def _repr_html_(self) -> str:
        return super()._repr_html_() if self.runs else _EMPTY

    def _checked(self, method: Method) -> Method:
        if not self.runs:
            raise LmtuiError(_EMPTY)
        return super()._checked(method)


@checks_arguments
def study(
    source: StudySource,
    output: str | Path | None = None,
    *,
    shard: str | tuple[int, int] | None = None,
    workers: int | None = None,
    slurm: bool = False,
    allow_shell: bool = False,
    dry_run: bool = False,
    prune: bool = False,
    report: Report = ignore,
    **machine: Any,
) -> StudyResults:
    """Runs what is missing of a study into the folder `output`, and returns all that is there.

    With `dry_run`, nothing is run or written, and `cost` says what would be. The other keywords
    are `device`, `threads`, `url`, `trust_remote_code` and `allow_pickle`.
    """
    check_keys("The study", machine, MachineOptions.__struct_fields__, "argument")
    own = parse_shard(shard if isinstance(shard, str) else "/".join(map(str, shard or (1, 1))))
    launch = StudyLaunch(
        shard=own, workers=workers, slurm=slurm, allow_shell=allow_shell, prune=prune
    )
    bind_bare_key(str(machine.get("url") or "").replace(",", " ").split())
    with recording_warnings([]) as raised:
        opened = OpenStudy(source, output, MachineOptions(**machine), report)
        if machine.get("url"):
            opened.check_uses_a_server()
        cost = cost_of(opened.plan, own)
        if not dry_run:
            opened.run(launch)
        outcome = opened.outcome(cost, writes=not dry_run)
    results = StudyResults(**structs.asdict(outcome), plan=opened.plan)
    for each in (
        *map(str, results.failures),
        *task_warnings(results.runs, opened.plan.study.method),
    ):
        if each not in raised:
            warn(each)
    return results
