"""A study from its file to its finished folder."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from lmtui.eval import store
from lmtui.eval.results import Run
from lmtui.eval.study.cost import StudyCost
from lmtui.eval.study.file import checked_table, prefixed, read_study_table, study_of
from lmtui.eval.study.folder import (
    FAILED,
    FINISHED,
    MANIFEST,
    STUDY_FILE,
    UNFINISHED,
    StudyFolder,
    StudyManifest,
)
from lmtui.eval.study.plan import MachineOptions, StudyCell, StudyPlan, plan_cells, plan_models
from lmtui.eval.study.pool import run_here
from lmtui.eval.study.results import (
    CellFailure,
    as_experiment,
    failures_of,
    read_runs,
    remove_reports,
    write_reports,
)
from lmtui.eval.study.sharing import InputCopies, shared_models, without_places
from lmtui.eval.study.slurm import check_slurm_keys, make_executor, run_on_slurm
from lmtui.util import storage
from lmtui.util.clock import today
from lmtui.util.errors import LmtuiError
from lmtui.util.files import STDIN, user_path
from lmtui.util.progress import Report

StudySource = str | Path | Mapping[str, Any]
"""A study file, a study's folder, or the file's keys as a dictionary."""
MAX_WORKERS = 1_000


class StudyLaunch(Struct, frozen=True, kw_only=True):
    """Which cells to run, and where."""

    shard: tuple[int, int] = (1, 1)
    workers: int | None = None
    """Processes on this machine; or with `slurm`, the jobs of the array."""
    slurm: bool = False
    allow_shell: bool = False
    """Whether the file's [slurm] table may put commands in the jobs' script."""
    prune: bool = False
    """Whether to delete the cells that the study no longer has."""

    def __post_init__(self) -> None:
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise LmtuiError("There is no shard {}/{}: they count from 1.".format(*self.shard))
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise LmtuiError(f"workers must be from 1 to {MAX_WORKERS:,}, not {self.workers}.")


class StudyOutcome(Struct, kw_only=True):
    """What a study's folder holds."""

    folder: str
    missing: int
    """How many of the study's runs it lacks, with those that failed."""
    failures: list[CellFailure]
    cost: StudyCost
    """As it stood before anything ran."""
    stale: int
    """How many of its cells belong to earlier versions of the study. No table has them."""
    files: list[str]
    """The tables and figures that were written, relative to the folder."""
    runs: list[Run]


def parse_shard(text: str) -> tuple[int, int]:
    number, _, shards = text.partition("/")
    if not all(each.strip().isdecimal() and len(each) < 10 for each in (number, shards)):
        raise LmtuiError(f"Give a shard as I/N, such as 2/8, not '{text}'.")
    return int(number), int(shards)


class OpenStudy:
    """A study that has been read and planned. Nothing is written until it runs."""

    def __init__(
        self,
        source: StudySource,
        output: str | Path | None,
        machine: MachineOptions,
        report: Report,
    ) -> None:
        self._report = report
        file, self._root, path = _places(source, output)
        self._folder, self._is_in_its_folder = StudyFolder(path), bool(file) and path == self._root
        given = source if isinstance(source, Mapping) else read_study_table(file or STDIN)
        with prefixed(file.name if file else "study()"):
            self._table = checked_table(given)
            study = study_of(self._table, self._root)
            check_slurm_keys(study.slurm)
        self._shared = shared_models(self._table, self._root, path)
        manifest = self._folder.manifest()
        models = plan_models(
            study, self._shared, machine, manifest.weights if manifest else {}, report
        )
        with suppress(LmtuiError):  # a folder's own study, run into another, keeps its date
            manifest = manifest or StudyFolder(self._root).manifest()
        self.plan = StudyPlan(
            study=study,
            folder=str(path),
            date=manifest.date if manifest else today().isoformat(),
            models=models,
            cells=plan_cells(study, models, report),
        )

    def check_uses_a_server(self) -> None:
        """For an address that was given outright, which no local model may answer for."""
        if not any(each.options.capabilities.is_remote for each in self.plan.models):
            raise LmtuiError('A server is named, but no model has backend = "server". Add that.')

    def run(self, launch: StudyLaunch) -> None:
        """Runs the cells that are missing, among them those that failed before."""
        parameters = self.plan.study.slurm
        executor = make_executor(parameters, launch.allow_shell) if launch.slurm else None
        cells = self._prepare(launch)
        if cells and executor:
            run_on_slurm(self.plan, cells, executor, launch.workers, self._report)
        elif cells:
            run_here(self.plan, cells, launch.workers or 1, self._report)
        if cells and self.plan.study.keep and not self.lacking():
            self._keep()

    def lacking(self) -> set[str]:
        """Returns the keys of the cells that have not finished."""
        return {cell.key for cell in self.plan.cells} - self._folder.keys(FINISHED)

    def outcome(self, cost: StudyCost, writes: bool) -> StudyOutcome:
        """Reads the folder's runs. If it `writes`, the tables and figures are made of them."""
        plan, folder = self.plan, self._folder
        runs, files = write_reports(plan, self._report) if writes else (read_runs(plan), [])
        return StudyOutcome(
            folder=plan.folder,
            missing=len(plan.cells) - len(runs),
            failures=failures_of(plan),
            cost=cost,
            stale=len(folder.keys(FINISHED) - {cell.key for cell in plan.cells}),
            files=[str(each.relative_to(folder.path)) for each in files],
            runs=runs,
        )

    def _prepare(self, launch: StudyLaunch) -> list[StudyCell]:
        """Brings the folder up to date with the study's file, and returns the cells to run."""
        folder, plan = self._folder, self.plan
        storage.check_writable(folder.path / MANIFEST)
        with folder.locked(self._report):
            manifest = folder.manifest() or StudyManifest(date=plan.date)
            weights = {each.address: each.weights for each in plan.models if each.weights.revision}
            manifest = structs.replace(manifest, weights=weights)
            folder.save_manifest(manifest if self._is_in_its_folder else self._copied(manifest))
            self.plan = structs.replace(plan, date=manifest.date)  # another shard may have set it
            finished, keys = folder.keys(FINISHED), {cell.key for cell in plan.cells}
            if plan.left(finished):
                remove_reports(folder)
            cells = plan.left(finished, launch.shard)
            folder.remove((folder.keys(FAILED) - keys) | {cell.key for cell in cells}, FAILED)
            if launch.prune:
                folder.remove((finished | folder.keys(UNFINISHED)) - keys, FINISHED, UNFINISHED)
            for cell in cells:
                if (model := plan.models[cell.model]).problem:
                    folder.fail(cell.key, without_places(model.problem, model.options))
        return [cell for cell in cells if not plan.models[cell.model].problem]

    def _copied(self, manifest: StudyManifest) -> StudyManifest:
        with tempfile.TemporaryDirectory() as scratch:
            copies = InputCopies(self._root, Path(scratch))
            copies.add_study(self._table, self._shared, self.plan.study)
            return self._folder.with_copies(manifest, copies.files)

    def _keep(self) -> None:
        """Adds each task to the history, once for each intervention."""
        groups: dict[object, list[StudyCell]] = {}
        for cell in self.plan.cells:
            applied = self.plan.models[cell.model].intervention
            groups.setdefault((cell.task, applied), []).append(cell)
        for cells in groups.values():
            store.keep(as_experiment(self.plan, cells))


def _places(source: StudySource, output: str | Path | None) -> tuple[Path | None, Path, Path]:
    """Returns the study's file, the folder that its paths start from, and its own folder."""
    file = None if isinstance(source, Mapping) or Path(source) == STDIN else user_path(source)
    if file and file.is_dir():
        file = file / STUDY_FILE
    root = (file.parent if file else Path()).resolve()
    if output is None and file is None:
        raise LmtuiError("A study that is no file needs a folder for its results. Name one.")
    if output is None and file:
        is_own = file.name == STUDY_FILE and (root / MANIFEST).is_file()
        output = root if is_own else root / f"{file.stem}-results"
    folder = user_path(output or "").resolve()
    if folder.exists() and not folder.is_dir():
        raise LmtuiError(f"{output} is a file, and a study's results need a folder.")
    return file, root, folder
