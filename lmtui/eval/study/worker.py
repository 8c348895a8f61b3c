"""Scoring a study's cells in this process, so that no score depends on which process it is."""

import os
import time
import traceback
from collections.abc import Callable, Iterator, Sequence

from msgspec import UNSET, Struct, structs

from lmtui.eval.experiment import Experiment
from lmtui.eval.results import Run
from lmtui.eval.run_scorer import SharedPriors
from lmtui.eval.study.folder import FINISHED, CellLog, StudyFolder, joined
from lmtui.eval.study.outline import outline
from lmtui.eval.study.plan import PlannedModel, StudyCell, StudyPlan
from lmtui.eval.study.sharing import shared_run, without_places
from lmtui.eval.study.weights import find_weights
from lmtui.eval.sweep import means_on
from lmtui.jobs import LoadedModel
from lmtui.models.options import DTYPE_OF_PRECISION, ModelInfo, ModelOptions
from lmtui.result import Provenance
from lmtui.util import process
from lmtui.util.clock import frozen_date
from lmtui.util.errors import LmtuiError, recording_warnings, showing_warnings
from lmtui.util.progress import Report

_WAIT_SECONDS = 0.2


class CellProgress(Struct, frozen=True, tag_field="event", tag="cell"):
    key: str
    done: int
    """How many of its rows are scored."""


class _RanOn(Struct):
    model: ModelInfo


class CellWorker:
    """Scores cells, with one model in memory at a time. It needs a process of its own."""

    def __init__(self, plan: StudyPlan, report: Report, tell: Callable[[CellProgress], None]):
        process.claim()
        # Before PyTorch starts. Otherwise its matrix products round by the number of threads.
        os.environ.setdefault("MKL_CBWR", "AUTO,STRICT")
        self._plan, self._folder = plan, StudyFolder(plan.folder)
        self._report, self._tell = report, tell
        self._model: LoadedModel | None = None
        self._loaded: ModelOptions | None = None
        self._unloadable: dict[ModelOptions, str] = {}
        self._experiment: tuple[int, Experiment, list[str]] | None = None
        self._priors: tuple[tuple[int, int], SharedPriors] = ((-1, -1), {})

    def run(self, cells: Sequence[StudyCell]) -> None:
        """Returns when all are settled. It takes over a cell whose process has ended."""
        try:
            with showing_warnings(lambda text: None), frozen_date(self._plan.date):
                while held := [cell for cell in cells if not self._settle(cell)]:
                    if len(held) == len(cells):
                        self._unload()
                        time.sleep(_WAIT_SECONDS)
                    cells = held
        finally:
            self._unload()

    def _settle(self, cell: StudyCell) -> bool:
        with self._folder.claiming(cell.key) as log:
            if log is None:
                return self._folder.is_settled(cell.key)
            self._tell(CellProgress(cell.key, log.done))
            for batch in _or_its_cause(self._batches(cell, log)):
                if isinstance(batch, str):
                    self._folder.fail(
                        cell.key, without_places(batch, self._plan.models[cell.model].options)
                    )
                    return True
                log.add(batch)
            log.finish()
        return True

    def _batches(self, cell: StudyCell, log: CellLog) -> Iterator[Run]:
        planned = self._plan.models[cell.model]
        experiment, raised = self._read(cell)
        model = self._load(planned)
        raised = [*raised, *(model.info.warnings or ())]
        if self._priors[0] != (cell.model, cell.task) or planned.intervention.lacks_means:
            self._priors = ((cell.model, cell.task), {})
        empty_cache = model.local.backend.reset if model.info.capabilities.full_logits else _stay
        facts = {"date": self._plan.date, "versions": Provenance.of(model.info).versions}
        with recording_warnings(raised):
            empty_cache()
            scorer = experiment.scorer(
                cell.number, model.runner, planned.intervention, means_on(model)
            )
            if not all(scorer.can_resume(p) and _is_alike(p.model, model.info) for p in log.parts):
                log.restart()
            while log.done < cell.rows:
                parts = []
                for part in scorer.batch(log.done, empty_cache, self._priors[1]):
                    parts.append(part)
                    self._tell(CellProgress(cell.key, log.done + sum(p.done for p in parts)))
                batch = joined(parts)
                info = structs.replace(
                    batch.model,
                    revision=planned.weights.revision,
                    adapter_revision=planned.weights.adapter or UNSET,
                )
                batch = structs.replace(batch, model=info, warnings=list(raised), **facts)
                yield shared_run(batch, planned)

    def _read(self, cell: StudyCell) -> tuple[Experiment, list[str]]:
        """Returns a cell's experiment, and what reading its data warned of."""
        if not self._experiment or self._experiment[0] != cell.task:
            self._experiment = None  # one task's rows are in memory at a time
            with recording_warnings([]) as raised:
                experiment = Experiment(self._plan.study.designs[cell.task], self._report)
            self._experiment = (cell.task, experiment, raised)
        _, experiment, raised = self._experiment
        if outline(experiment, experiment.design.cells()[cell.number]).identity != cell.identity:
            raise LmtuiError("Its data changed while the study ran. Run the study again.")
        return experiment, raised

    def _load(self, planned: PlannedModel) -> LoadedModel:
        options = planned.options
        if problem := planned.problem or self._unloadable.get(options):
            raise LmtuiError(problem)
        if self._model is None or self._loaded != options:
            self._unload()
            try:
                self._model = LoadedModel(self._as_before(options), self._report)
                if find_weights(options, self._report)[0] != planned.weights:
                    raise LmtuiError("The model changed while the study ran. Run the study again.")
            except Exception as error:
                self._unload()
                self._unloadable[options] = cause = _cause(error)
                raise LmtuiError(cause) from None
            self._loaded = options
        return self._model

    def _as_before(self, options: ModelOptions) -> ModelOptions:
        """Takes the precision of the model's finished cells, where the machine would choose one."""
        if options.dtype or not options.capabilities.uses_gpu:
            return options
        finished, models = self._folder.keys(FINISHED), self._plan.models
        for cell in self._plan.cells:
            if cell.key in finished and models[cell.model].options == options:
                precision = self._folder.read(cell.key, _RanOn).model.precision
                return structs.replace(options, dtype=DTYPE_OF_PRECISION.get(precision))
        return options

    def _unload(self) -> None:
        if self._model:
            self._model.close()
        self._model = self._loaded = None


def _or_its_cause(batches: Iterator[Run]) -> Iterator[Run | str]:
    """Ends with the cause if scoring fails. A failure to save is the caller's, and stops all."""
    try:
        yield from batches
    except Exception as error:
        yield _cause(error)


def _cause(error: Exception) -> str:
    if isinstance(error, LmtuiError):
        return str(error)
    traceback.print_exception(error)
    return f"Unexpected {type(error).__name__}: {error}."


def _is_alike(first: ModelInfo, second: ModelInfo) -> bool:
    return (first.engine, first.context) == (second.engine, second.context)


def _stay() -> None:
    """A server's cache is its own."""
