"""A study's cells. Each is one run, and is named by a hash of all that decides its scores."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct, structs

from lmtui.backends.intervention import Intervention
from lmtui.eval.experiment import Experiment
from lmtui.eval.study.file import Study, crossed_models, prefixed
from lmtui.eval.study.locating import Table
from lmtui.eval.study.outline import outline
from lmtui.eval.study.weights import Weights, find_weights
from lmtui.eval.titles import model_titles
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.result import sha256
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.machine import MAX_THREADS
from lmtui.util.progress import Progress, Report

_DECIDING = ("backend", "quant", "dtype", "bits", "context", "repeatable", "vision")
"""The options that change a model's scores. The others say where it is, or how fast it runs."""
_UNKNOWN = Weights("")


class MachineOptions(Struct, frozen=True, kw_only=True):
    """What only whoever runs a study can say. None of it is saved."""

    device: str | None = None
    threads: int | None = None
    url: str | None = None
    """The server of the models whose backend is "server"."""
    trust_remote_code: bool = False
    allow_pickle: bool = False


class PlannedModel(Struct, frozen=True, kw_only=True):
    title: str
    options: ModelOptions
    intervention: Intervention
    shared: ModelOptions
    """The model as the folder's own study file names it."""
    weights: Weights
    download: int = 0
    """The bytes that loading it will fetch."""
    problem: str = ""
    """Why it cannot be loaded here."""

    @property
    def address(self) -> str:
        return _address(self.shared)


class StudyCell(Struct, frozen=True, kw_only=True, gc=False):
    key: str
    """It names the cell's file. Cells with the very same prompts on the same model share it."""
    model: int
    task: int
    number: int
    """Its place among its design's cells."""
    identity: str
    """The key's part that does not depend on the model."""
    condition: str
    """Its wording, variant and selection of shots, where the design has several."""
    shots: int
    rows: int
    tokens: int
    """About how many the model reads."""


class StudyPlan(Struct, frozen=True, kw_only=True):
    study: Study
    folder: str
    date: str
    """The day that chat templates see."""
    models: list[PlannedModel]
    cells: list[StudyCell]
    """In an order in which each model loads once."""

    def left(self, finished: Collection[str], shard: tuple[int, int] = (1, 1)) -> list[StudyCell]:
        """Returns a shard's cells that are still to run, each key once.

        Cells are dealt in turn whether or not they have run, so shards that start at different
        times agree, and each gets its share of the large models.
        """
        distinct: dict[str, StudyCell] = {}
        for cell in self.cells:
            distinct.setdefault(cell.key, cell)
        own = list(distinct.values())[shard[0] - 1 :: shard[1]]
        return [cell for cell in own if cell.key not in finished]

    def with_threads(self, cores: int) -> Self:
        """Returns the plan for a worker that has so many cores."""
        threads, models = max(1, min(cores, MAX_THREADS)), []
        for each in self.models:
            options = structs.replace(each.options, threads=each.options.threads or threads)
            models.append(structs.replace(each, options=options))
        return structs.replace(self, models=models)


def plan_models(
    study: Study,
    shared: Table,
    machine: MachineOptions,
    recorded: Mapping[str, Weights],
    report: Report,
) -> list[PlannedModel]:
    """Finds each model's weights. One that is not here has those that the folder has recorded."""
    names = [options for options, _ in crossed_models(shared)]
    found: dict[str, tuple[Weights, int, str]] = {}
    models = []
    for each in study.models:
        options, address = _on_this_machine(each.options, machine), _address(names[each.place])
        if address not in found:
            found[address] = _look_up(options, recorded.get(address), report)
        weights, download, problem = found[address]
        models.append(
            PlannedModel(
                title="",
                options=structs.replace(options, refresh=False),  # it has been looked up now
                intervention=each.intervention,
                shared=names[each.place],
                weights=weights,
                download=download,
                problem=problem,
            )
        )
    # A model that is named twice would seem not to vary between runs.
    distinct = {(each.address, _deciding_facts(each)): each for each in models}
    models = list(distinct.values())
    titles = model_titles(map(_expected_info, models))
    return [structs.replace(each, title=titles[_expected_info(each)]) for each in models]


def plan_cells(study: Study, models: Sequence[PlannedModel], report: Report) -> list[StudyCell]:
    """Reads and checks every task's data, and lists the cells."""
    unplaced, has_means = [], any(each.intervention.lacks_means for each in models)
    for task, design in enumerate(study.designs):
        report(Progress(f"Reading {design.task.name}"))
        with prefixed(design.task.name):
            experiment = Experiment(design, report)
            runs = experiment.plan(None)
        places = design.cells()
        test_file = sha256([data.test_file for data in experiment.data]) if has_means else ""
        words = [(run.cell.template.name, run.cell.variant, run.cell.selection) for run in runs]
        varying = [at for at, own in enumerate(zip(*words, strict=True)) if len(set(own)) > 1]
        for run, own in zip(runs, words, strict=True):
            outlined = outline(experiment, places[run.number])
            cell = StudyCell(
                key="",
                model=0,
                task=task,
                number=run.number,
                identity=outlined.identity,
                condition=", ".join(own[at] for at in varying if own[at]),
                shots=outlined.shots,
                rows=outlined.rows,
                tokens=outlined.tokens,
            )
            unplaced.append((cell, test_file))
    cells = []
    for at, model in enumerate(models):
        facts = _deciding_facts(model)
        for cell, test_file in unplaced:
            means_over = test_file if model.intervention.lacks_means else ""
            key = sha256(facts + cell.identity + means_over)[:20]
            cells.append(structs.replace(cell, key=key, model=at))
    return cells


def in_slices(cells: Sequence[StudyCell], count: int) -> list[list[StudyCell]]:
    """Cuts cells into at most `count` slices of about equal tokens, which keeps models together."""
    total, before = sum(cell.tokens + 1 for cell in cells), 0
    slices: list[list[StudyCell]] = [[]]
    for at, cell in enumerate(cells):
        is_full = (2 * before + cell.tokens + 1) * count > 2 * total * len(slices)
        if slices[-1] and (is_full or len(cells) - at <= count - len(slices)):
            slices.append([])
        slices[-1].append(cell)
        before += cell.tokens + 1
    return slices


def _on_this_machine(options: ModelOptions, machine: MachineOptions) -> ModelOptions:
    backend = options.backend
    if backend == "auto":  # what remains asks for a quantization
        is_pytorch = (options.bits or options.dtype) and not options.is_gguf
        backend = "torch" if is_pytorch else "llama"
    given = {name: value for name, value in structs.asdict(machine).items() if value}
    if backend != "server":
        given.pop("url", None)
    return structs.replace(options, **given).on(backend)


def _address(options: ModelOptions) -> str:
    parts = (options.model, options.revision, options.adapter, options.chat_template)
    return " ".join(filter(None, parts))


def _look_up(
    options: ModelOptions, recorded: Weights | None, report: Report
) -> tuple[Weights, int, str]:
    try:
        weights, download = find_weights(options, report)
    except LmtuiError as error:
        return recorded or _UNKNOWN, 0, str(error)
    if recorded and recorded.revision != weights.revision:
        is_on_hub = not Path(options.model).exists() and not options.capabilities.is_remote
        pin = f' To keep them, give it revision = "{recorded.revision}".' if is_on_hub else ""
        name = Path(options.model).name
        warn(f"{name} has other weights than the folder's cells ran on, so its cells are new.{pin}")
    return weights, download, ""


def _expected_info(model: PlannedModel) -> ModelInfo:
    """Describes a model as far as its options do, which is enough to give it a title."""
    options = model.shared
    precision = options.quant or options.dtype or (f"{options.bits}-bit" if options.bits else "")
    info = ModelInfo(
        name=options.model,
        revision=model.weights.revision,
        backend=model.options.backend,
        device="",
        precision=precision,
        context=options.context or 0,
        has_chat_template=False,
        branch=options.revision or msgspec.UNSET,
        adapter=options.adapter or msgspec.UNSET,
    )
    return info.with_applied(model.intervention)


def _deciding_facts(model: PlannedModel) -> str:
    options = model.options
    applied: dict[str, Any] = msgspec.to_builtins(model.intervention)
    for each in (*applied.get("steering", ()), *applied.get("ablated", ())):
        if isinstance(each, dict):  # a file counts by what it holds
            each.pop("name", None)
            each.pop("path", None)
    facts = {name: value for name in _DECIDING if (value := getattr(options, name))}
    weights = model.address if model.weights == _UNKNOWN else model.weights
    file = options.hub_gguf[1] if options.hub_gguf else ""
    return msgspec.json.encode([weights, file, facts, applied], order="sorted").decode()
