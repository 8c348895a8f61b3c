"""A study as an array of Slurm jobs, through submitit."""

import os
import subprocess
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from lmtui.eval.study.folder import StudyFolder
from lmtui.eval.study.locating import Table
from lmtui.eval.study.plan import StudyCell, StudyPlan, in_slices
from lmtui.eval.study.pool import RowCount
from lmtui.eval.study.results import write_reports
from lmtui.eval.study.worker import CellWorker
from lmtui.text.figures import count
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, check_keys, warn
from lmtui.util.files import user_path
from lmtui.util.progress import Report, ignore

_MOST_JOBS = 256
_USUAL = {"name": "lmtui", "timeout_min": 60}
_REQUEUES = 50
"""How often a job goes on after its time is up. Being preempted does not count."""
_GENERIC = (
    "name",
    "timeout_min",
    "mem_gb",
    "nodes",
    "tasks_per_node",
    "cpus_per_task",
    "gpus_per_node",
)
_OF_THE_EXECUTOR = ("folder", "python", "max_num_timeout")
_RUN_COMMANDS = ("setup", "teardown", "python", "srun_args", "additional_parameters")
_LOOK_SECONDS = 1.0
_LOOKS_PER_QUESTION = 20
"""The folder is cheap to look at, but a cluster's controller is shared."""


class SlurmTask:
    """One job of the array. All its state is in the folder, so it is requeued as it is."""

    def __call__(self, plan_file: str, keys: list[str]) -> None:
        plan = msgspec.json.decode(Path(plan_file).read_bytes(), type=StudyPlan)
        if threads := os.environ.get("SLURM_CPUS_PER_TASK"):
            plan = plan.with_threads(int(threads))
        wanted, folder = set(keys), StudyFolder(plan.folder)
        cells = [cell for cell in plan.left(()) if cell.key in wanted]
        CellWorker(plan, ignore, lambda progress: None).run(cells)
        if not plan.left(folder.settled_keys()):  # whoever submitted it may have logged out
            write_reports(plan, ignore)

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this when the job is preempted or out of time."""
        return _submitit().helpers.DelayedSubmission(self, *arguments)


def check_slurm_keys(table: Table) -> None:
    """Checks the study's [slurm] table, if submitit is there to say which keys it has."""
    if table and find_spec("submitit"):
        known = sorted(_submitit().SlurmExecutor._valid_parameters())
        keys = [key.removeprefix("slurm_") for key in table]
        check_keys("[slurm]", keys, (*_GENERIC, *_OF_THE_EXECUTOR, *known))


def make_executor(given: Table, allow_shell: bool) -> Any:
    """Returns submitit's executor. Logs name machines, so they stay out of the study's folder."""
    submitit = _submitit()
    table = {key.removeprefix("slurm_"): value for key, value in given.items()}
    _check_values(table, allow_shell)
    logs = user_path(str(table.pop("folder", paths.slurm_dir()))).absolute()
    spelled_out = {"timeout_min": "time", "name": "job_name"}
    usual = {key: value for key, value in _USUAL.items() if spelled_out[key] not in table}
    try:
        executor = submitit.AutoExecutor(
            logs,
            cluster="slurm",
            slurm_max_num_timeout=table.pop("max_num_timeout", _REQUEUES),
            slurm_python=table.pop("python", None),
        )
    except RuntimeError:
        raise LmtuiError("Slurm is not on this machine: it has no srun. Use --workers.") from None
    try:
        own = {key if key in _GENERIC else f"slurm_{key}": table[key] for key in table}
        executor.update_parameters(**usual | own)
    except (AssertionError, TypeError, ValueError) as error:
        raise LmtuiError(f"[slurm] has a value of the wrong kind: {error}") from None
    return executor


def run_on_slurm(
    plan: StudyPlan, cells: Sequence[StudyCell], executor: Any, jobs: int | None, report: Report
) -> None:
    """Submits the cells and waits for them. By default, each task on each model is a job."""
    submitit, logs = _submitit(), Path(executor.folder)
    slices = in_slices(cells, jobs or min(len({(c.model, c.task) for c in cells}), _MOST_JOBS))
    plan = structs.replace(plan, study=structs.replace(plan.study, slurm={}))
    storage.write_bytes(
        file := logs / f"plan-{time.time_ns()}.json", msgspec.json.encode(plan), True
    )
    keys = [[cell.key for cell in each] for each in slices]
    try:
        submitted = executor.map_array(SlurmTask(), [str(file)] * len(keys), keys)
    except submitit.core.utils.FailedJobError as error:
        raise LmtuiError(f"Slurm refused the jobs: {str(error).strip()}") from None
    array = submitted[0].job_id.partition("_")[0]
    tally = RowCount(StudyFolder(plan.folder), cells)
    label, looks = f"Waiting for {count(len(keys), 'job')} of Slurm's job {array}", 0
    try:
        while not all(job.paths.result_pickle.exists() for job in submitted):
            report(tally.progress(label))
            time.sleep(_LOOK_SECONDS)
            if (looks := looks + 1) % _LOOKS_PER_QUESTION == 0 and not _is_queued(array):
                break
    except BaseException:
        warn(f"The jobs go on, and the last writes the tables. `scancel {array}` stops them.")
        raise
    if left := [cell for cell in cells if not StudyFolder(plan.folder).is_settled(cell.key)]:
        warn(f"Slurm's jobs ended with {count(len(left), 'cell')} to go. See {logs}/{array}_*.")
    storage.remove(file)


def _check_values(table: Table, allow_shell: bool) -> None:
    for key, value in table.items():
        # Each value is a line of the job's script, so what follows a line break is a command.
        is_one_line = isinstance(value, str | int | float) and str(value).isprintable()
        if not allow_shell and (key in _RUN_COMMANDS or not is_one_line):
            raise LmtuiError(
                f"'{key}' under [slurm] can run commands as you. Read it, then add --allow-shell."
            )
        if key in ("time", "timeout_min", "max_num_timeout") and not isinstance(value, int):
            raise LmtuiError(f"'{key}' under [slurm] takes a whole number. Times are in minutes.")
        if key in ("nodes", "tasks_per_node", "ntasks_per_node") and value != 1:
            raise LmtuiError(
                f"'{key}' under [slurm] must be 1, since each job is one process. "
                "--workers sets how many jobs there are."
            )


def _is_queued(array: str) -> bool:
    """Asks squeue, since many clusters keep no accounts. A controller that is down is no answer."""
    command = ["squeue", "--noheader", "--all", "--format=%i", f"--jobs={array}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return (
        "Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout.strip())
    )


def _submitit() -> Any:
    try:
        import submitit
    except ImportError:
        raise LmtuiError("Slurm needs submitit: pip install 'lmtui[slurm]'.") from None
    return submitit
