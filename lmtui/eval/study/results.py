"""From a folder's cells to runs, tables and figures. Only the cells of the plan are ever read."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import UNSET, Struct, structs

from lmtui.eval import reports
from lmtui.eval.design import Cell
from lmtui.eval.results import Results, Run
from lmtui.eval.run_scorer import placed
from lmtui.eval.store import SavedExperiment
from lmtui.eval.study.file import StudyReport
from lmtui.eval.study.folder import FINISHED, StudyFolder, with_written
from lmtui.eval.study.plan import StudyCell, StudyPlan
from lmtui.eval.study.sharing import named
from lmtui.models.options import ModelInfo
from lmtui.tasks.task import Row
from lmtui.text.figures import count
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import Progress, Report

_SUFFIXES = {
    "tables": (".md", ".tex", ".csv"),
    "tests": (".md", ".tex", ".csv"),
    "figures": (".pdf", ".png"),
}


class CellFailure(Struct, frozen=True, kw_only=True):
    """The cells of one model that failed for one cause."""

    model: str
    tasks: list[str]
    cells: int
    cause: str

    def __str__(self) -> str:
        cells, tasks = count(self.cells, "cell"), ", ".join(self.tasks)
        return f"{cells} of {self.model} on {tasks} failed: {self.cause}"


def read_runs(plan: StudyPlan, cells: Sequence[StudyCell] | None = None) -> list[Run]:
    """Returns the finished runs of these cells or of all, by task, under the folder's own names."""
    folder = StudyFolder(plan.folder)
    finished, wanted = folder.keys(FINISHED), plan.cells if cells is None else cells
    by_task: dict[int, list[StudyCell]] = {}
    for cell in sorted(wanted, key=lambda cell: cell.task):
        by_task.setdefault(cell.task, []).append(cell)
    runs: list[Run] = []
    models: dict[tuple[int, str], ModelInfo] = {}
    devices: dict[int, set[str]] = {}
    for task, own in by_task.items():
        design, results = plan.study.designs[task], Results()
        places, rows = design.cells(), dict[tuple[str, int], Row]()
        whole = [cell for cell in plan.cells if (cell.task, cell.model) == (task, 0)]
        facts = {"planned": sum(c.rows for c in whole), "left_out": design.size - len(whole)}
        for cell in (each for each in own if each.key in finished):
            run = _sharing_texts(folder.read(cell.key), rows)
            devices.setdefault(cell.model, set()).add(run.model.device.partition(":")[0])
            planned = plan.models[cell.model]
            info = named(run.model, planned.shared).with_applied(planned.intervention)
            info = models.setdefault((cell.model, info.engine), info)
            run = structs.replace(_as_cell(run, places[cell.number]), model=info, **facts)
            results.runs.append(structs.replace(run, number=cell.number))
        results.tally()
        runs += results.runs
    if runs:
        runs[0].warnings = [*_caveats(plan, runs, len(wanted), devices), *runs[0].warnings]
    return runs


def as_experiment(plan: StudyPlan, cells: Sequence[StudyCell]) -> SavedExperiment:
    """Returns cells of one task as an experiment, with the paths that hold on this machine."""
    design, own = plan.study.designs[cells[0].task], {cell.model: None for cell in cells}
    models = [plan.models[at] for at in own]
    if len(applied := {each.intervention for each in models}) == 1:
        (only,) = applied
        design = structs.replace(design, steer=only.steering, ablate=only.ablated)
    if not (runs := read_runs(plan, cells)):
        raise LmtuiError("None of these cells has finished yet.")
    here = {each.shared.model: each.options for each in models}
    for run in runs:
        options = here[run.model.name]
        adapters = {each.shared.adapter: each.options.adapter for each in models}
        adapter = adapters.get(run.model.adapter or None) or UNSET
        run.model = structs.replace(run.model, name=options.model, adapter=adapter)
    loaded = list(dict.fromkeys(each.options for each in models))
    return SavedExperiment(design=design, runs=runs, models=loaded)


def failures_of(plan: StudyPlan) -> list[CellFailure]:
    causes = StudyFolder(plan.folder).failures()
    groups: dict[tuple[int, str], Counter[str]] = {}
    for cell in plan.left(()):
        if cell.key in causes:
            cause = plan.models[cell.model].problem or causes[cell.key]
            task = plan.study.designs[cell.task].task.name
            groups.setdefault((cell.model, cause), Counter())[task] += 1
    return [
        CellFailure(model=plan.models[at].title, tasks=[*tasks], cells=tasks.total(), cause=cause)
        for (at, cause), tasks in groups.items()
    ]


def write_reports(plan: StudyPlan, report: Report) -> tuple[list[Run], list[Path]]:
    """Replaces the folder's tables and figures. Returns their runs, and the files."""
    folder = StudyFolder(plan.folder)
    with folder.locked(report):  # or a process that saw fewer cells might write last
        remove_reports(folder)
        runs, files = read_runs(plan), list[Path]()
        try:
            for each in plan.study.reports if runs else ():
                report(Progress(f"Writing {each.kind}/{each.name}"))
                try:
                    files += _write(folder, runs, each)
                except LmtuiError as error:
                    warn(f"[{each.kind}.{each.name}] is not written. {error}")
        finally:
            if manifest := folder.manifest():
                folder.save_manifest(with_written(manifest, map(folder.stamp, files)))
    return runs, files


def remove_reports(folder: StudyFolder) -> None:
    """Removes the tables and figures of an earlier state. Call it under the folder's lock."""
    if manifest := folder.manifest():
        old = folder.own_files(manifest, *_SUFFIXES)
        for path in old:
            storage.remove(path)
        folder.save_manifest(with_written(manifest, (), old.values()))


def _write(folder: StudyFolder, runs: list[Run], wanted: StudyReport) -> Iterator[Path]:
    save = reports.save_tests if wanted.kind == "tests" else reports.save_report
    files = [folder.path / wanted.kind / f"{wanted.name}{each}" for each in _SUFFIXES[wanted.kind]]
    captions = [reports.caption_path(files[0])] if wanted.kind == "figures" else []
    for path in filter(Path.exists, (*files, *captions)):
        raise LmtuiError(f"{path} was edited, and is out of date. Rename or remove it.")
    for path in files:
        yield save(runs, wanted.method, path, wanted.layout)
        yield from captions if path is files[0] else ()


def _as_cell(run: Run, cell: Cell) -> Run:
    """Gives a run the names that the study now has for it. It may have run under others."""
    names = {key: getattr(cell.template, key) for key in ("name", "description")}
    template = structs.replace(run.template, **names, **dict.fromkeys(paths.PATH_KEYS))
    return structs.replace(placed(run, cell), template=template)


def _sharing_texts(run: Run, rows: dict[tuple[str, int], Row]) -> Run:
    """Has every run of a task hold one copy of each row between them."""
    test = run.data_sha256["test"]
    for item in run.items:
        structs.force_setattr(item, "row", rows.setdefault((test, item.index), item.row))
        for field in (
            "gold",
            "predicted",
            "normalized_predicted",
            "calibrated_predicted",
            "prompt_rest",
        ):
            if text := getattr(item, field):
                structs.force_setattr(item, field, sys.intern(text))
    return run


def _caveats(
    plan: StudyPlan, runs: Sequence[Run], planned: int, devices: dict[int, set[str]]
) -> Iterator[str]:
    if missing := planned - len(runs):
        yield f"Unfinished: this lacks {missing:,} of its {count(planned, 'run')}."
    for at, own in devices.items():
        if len(own) > 1:
            kinds = " and on ".join(sorted(own))
            yield f"The cells of {plan.models[at].title} ran on {kinds}, which round differently."
    versions: dict[str, set[str]] = {}
    for run in runs:
        for package, version in run.versions.items():
            versions.setdefault(package, set()).add(version)
    for package, own in versions.items():
        if len(own) > 1:
            yield f"The cells ran on different versions of {package}: {', '.join(sorted(own))}."
