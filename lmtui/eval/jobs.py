"""The jobs of this package."""

from collections.abc import Iterator

from lmtui.eval.design import Design
from lmtui.eval.harness.plan import HarnessPlan, HarnessResults
from lmtui.eval.prompt_analysis import PromptAnalysis
from lmtui.eval.results import Method, Run
from lmtui.eval.search.plan import Found, Search, Trial
from lmtui.jobs import Job, LoadedModel, StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.tasks.task import Row, Task
from lmtui.util.progress import Report


class Probe(Job[PromptAnalysis], frozen=True):
    task: Task
    row: Row
    chat: bool | None
    thinking: bool | None = None
    max_tokens: int | None = None

    def run(self, model: LoadedModel) -> Iterator[PromptAnalysis]:
        from lmtui.eval.probe import probe

        runner = model.runner
        yield from probe(runner, self.task, self.row, self.chat, self.thinking, self.max_tokens)


class RunHarness(Job[HarnessResults], frozen=True):
    plan: HarnessPlan

    def run(self, model: LoadedModel) -> Iterator[HarnessResults]:
        from lmtui.api.lm_eval_tasks import run_harness

        yield run_harness(self.plan, model, model.report)


class RunExperiment(Job[Run], frozen=True):
    design: Design

    def run(self, model: LoadedModel) -> Iterator[Run]:
        from lmtui.eval.experiment import Experiment

        yield from Experiment(self.design, model.report).run(model.runner)


class Optimize(Job[Trial | Found], frozen=True):
    search: Search

    def run(self, model: LoadedModel) -> Iterator[Trial | Found]:
        from lmtui.eval.search.optimizer import Optimizer

        yield from Optimizer(self.search).run(model.runner, model.report)


class RunExperimentOn(StandaloneJob[Run], frozen=True):
    design: Design
    options: ModelOptions

    def run(self, report: Report) -> Iterator[Run]:
        from lmtui.api.model import Model
        from lmtui.eval.experiment import Experiment

        experiment = Experiment(self.design, report)
        with Model(self.options, report) as model:
            yield from experiment.run(model.runner)


class Rescore(StandaloneJob[str], frozen=True):
    """Keeps a kept experiment again, graded anew, and gives the new one's id."""

    id: str
    metric: str
    extract: str

    def run(self, report: Report) -> Iterator[str]:
        from lmtui.api.evaluation import rescored
        from lmtui.eval import store

        yield store.keep(rescored(store.read(self.id), self.metric, self.extract)).id


class SaveReport(StandaloneJob[str], frozen=True):
    """A figure or a table, by the file's name."""

    runs: list[Run]
    method: Method
    path: str

    def run(self, report: Report) -> Iterator[str]:
        from lmtui.eval.reports.saving import save_report

        yield str(save_report(self.runs, self.method, self.path))
