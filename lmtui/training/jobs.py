"""The jobs of this package."""

from collections.abc import Iterator

from lmtui.decoding.settings import Settings
from lmtui.jobs import StandaloneJob
from lmtui.models.options import ModelOptions
from lmtui.training.plan import Plan, Pretraining
from lmtui.training.results import Gains, Outcome, Pretrained, Preview, Setup, Snapshot, Step, Tuned
from lmtui.util.progress import Report


class Tune(StandaloneJob[Step | Outcome | Tuned], frozen=True):
    options: ModelOptions
    plan: Plan

    def run(self, report: Report) -> Iterator[Step | Outcome | Tuned]:
        from lmtui.api.training import tuning_events

        yield from tuning_events(self.options, self.plan, report)


class Pretrain(StandaloneJob[Setup | Snapshot | Pretrained], frozen=True):
    plan: Pretraining

    def run(self, report: Report) -> Iterator[Setup | Snapshot | Pretrained]:
        from lmtui.api.training import pretraining_events

        yield from pretraining_events(self.plan, report)


class PreviewCheckpoint(StandaloneJob[Preview], frozen=True):
    folder: str
    prompt: str
    seed: int
    excerpt: str

    def run(self, report: Report) -> Iterator[Preview]:
        from lmtui.api.training import preview

        # With no report, since training has the status line.
        yield preview(self.folder, self.prompt, seed=self.seed, excerpt=self.excerpt)


class MeasureGains(StandaloneJob[Gains], frozen=True):
    prompt: str
    options: ModelOptions
    settings: Settings

    def run(self, report: Report) -> Iterator[Gains]:
        from lmtui.api.training import gains

        yield gains(self.prompt, self.options, None, self.settings, report=report)
