"""What each job does that needs no loaded model."""

from collections.abc import Iterator
from functools import singledispatch

from lmtui import api
from lmtui.analysis import comparison
from lmtui.analysis.race import race
from lmtui.api.evaluation import rescored
from lmtui.api.training import pretraining_events
from lmtui.fewshot import store
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.reports.saving import save_report
from lmtui.host import jobs
from lmtui.inspection.drift import drift
from lmtui.models.catalog import cached_models
from lmtui.models.options import QUANTS
from lmtui.progress import Report


@singledispatch
def run_standalone(job: object, report: Report) -> Iterator[object]:
    raise NotImplementedError(f"{type(job).__name__} needs a loaded model")


@run_standalone.register
def _(job: jobs.SplitText, report: Report) -> Iterator[object]:
    yield api.tokens(job.text, job.models, report=report)


@run_standalone.register
def _(job: jobs.Summarize, report: Report) -> Iterator[object]:
    yield api.anatomy(job.options, report=report)


@run_standalone.register
def _(job: jobs.RunExperimentOn, report: Report) -> Iterator[object]:
    experiment = Experiment(job.design, report)
    with api.Model(job.options, report) as model:
        yield from experiment.run(model.runner)


@run_standalone.register
def _(job: jobs.Rescore, report: Report) -> Iterator[object]:
    yield store.keep(rescored(store.read(job.id), job.metric, job.extract)).id


@run_standalone.register
def _(job: jobs.SaveReport, report: Report) -> Iterator[object]:
    yield str(save_report(job.runs, job.method, job.path))


@run_standalone.register
def _(job: jobs.Compare, report: Report) -> Iterator[object]:
    yield from comparison.compare(
        job.text, job.first, [job.second], (None, None), report, job.ids, job.vocabulary
    )


@run_standalone.register
def _(job: jobs.CompareLayers, report: Report) -> Iterator[object]:
    yield drift(job.text, job.first, job.second, report)


@run_standalone.register
def _(job: jobs.QuantizationSweep, report: Report) -> Iterator[object]:
    yield from comparison.ladder(job.text, job.side, QUANTS, report)


@run_standalone.register
def _(job: jobs.Race, report: Report) -> Iterator[object]:
    yield from race(job.prompt, job.first, job.second, None, report)


@run_standalone.register
def _(job: jobs.Tune, report: Report) -> Iterator[object]:
    yield from api.tuning_events(job.options, job.plan, report)


@run_standalone.register
def _(job: jobs.Pretrain, report: Report) -> Iterator[object]:
    yield from pretraining_events(job.plan, report)


@run_standalone.register
def _(job: jobs.PreviewCheckpoint, report: Report) -> Iterator[object]:
    # With no report, since training has the status line.
    yield api.preview(job.folder, job.prompt, seed=job.seed, excerpt=job.excerpt)


@run_standalone.register
def _(job: jobs.MeasureGains, report: Report) -> Iterator[object]:
    yield api.gains(job.prompt, job.options, None, job.settings, report=report)


@run_standalone.register
def _(job: jobs.ListModels, report: Report) -> Iterator[object]:
    yield cached_models()


@run_standalone.register
def _(job: jobs.ListServedModels, report: Report) -> Iterator[object]:
    from lmtui.remote.connecting import served_models

    yield served_models(job.url, report)
