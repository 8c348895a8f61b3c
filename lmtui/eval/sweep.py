"""An experiment over its models, from its first part to the saving of its results."""

from collections.abc import Callable, Iterator, Sequence

from lmtui.backends.head_means import HeadMeans
from lmtui.eval import checkpoint, store
from lmtui.eval.design import Design
from lmtui.eval.experiment import Experiment
from lmtui.eval.rescoring import scored_by
from lmtui.eval.results import Results, Run
from lmtui.eval.run_prompts import RunPrompts
from lmtui.inspection.job import inspected
from lmtui.jobs import Job, LoadedModel, StandaloneJob
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import Progress, Report


class RunExperiment(Job[Run], frozen=True, dict=True):
    """Runs an experiment on one model, and gives each of its runs in parts."""

    design: Design

    def run(self, model: LoadedModel) -> Iterator[Run]:
        return self.prepare(model.report).run(model.runner, means_on(model))

    def prepare(self, report: Report) -> Experiment:
        """Reads and checks the data, once. Call it to see mistakes before a model loads."""
        if "experiment" not in vars(self):
            vars(self)["experiment"] = Experiment(self.design, report)
        experiment: Experiment = vars(self)["experiment"]
        return experiment


class RunExperimentOn(StandaloneJob[Run], frozen=True):
    """Loads a model, and runs an experiment on it."""

    design: Design
    options: ModelOptions

    def run(self, report: Report) -> Iterator[Run | None]:
        job = RunExperiment(self.design)
        job.prepare(report)
        with LoadedModel(self.options, report) as model:
            yield from model.events(job)


class Sweep:
    """Gathers the parts that `RunExperiment` gives on each model, and saves the results."""

    def __init__(self, design: Design, models: Sequence[ModelOptions]) -> None:
        self.design = design
        self.results = Results()
        self.done = 0
        self.total = 0
        """Both count items. The total is known once the first part has come."""
        self._models = list(models)
        self._planned: dict[ModelInfo, int] = {}
        self._finished: set[tuple[ModelInfo, int]] = set()

    @property
    def progress(self) -> Progress:
        return Progress("Running the experiment", self.done, self.total, "items")

    def add(self, part: Run) -> None:
        self.done += part.done
        self._planned[part.model] = part.planned
        to_come = len(self._models) - len(self._planned)
        self.total = sum(self._planned.values()) + to_come * part.planned
        key = (part.model, part.number)
        if key in self._finished:  # one model, named twice, would seem not to vary between runs
            return
        run = self.results.add(part)
        if run.done == run.total:
            self._finished.add(key)

    def finish(self, keep: bool = True) -> store.SavedExperiment:
        """Returns the whole experiment. It has an id if it was kept."""
        self.results.tally()
        if function := self.design.functions.get("metric"):
            self.results = scored_by(function, str(self.design.metric), self.results)
        saved = store.SavedExperiment(
            design=self.design, runs=self.results.runs, models=self._models
        )
        try:
            return store.keep(saved) if keep else saved
        except LmtuiError as error:
            warn(f"The experiment is not kept. {error}")
            return saved

    def discard_checkpoints(self) -> None:
        """Deletes the checkpoints.

        Call it once the results are safe. Until then, running the design again costs nothing.
        """
        used = {_engine(run.model) for run in self.results.runs}
        checkpoint.discard(self.design, lambda model: _engine(model) in used)


def means_on(model: LoadedModel) -> Callable[[RunPrompts], HeadMeans]:
    """Returns what measures the means of this model's heads over a run's prompts."""
    return lambda prompts: prompts.head_means(inspected(model), model.report)


def _engine(model: ModelInfo) -> tuple[str, ...]:
    return model.name, model.short_name, model.engine
