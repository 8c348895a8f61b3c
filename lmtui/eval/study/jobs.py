"""A study's jobs, for the app."""

from collections.abc import Iterator

from lmtui.eval.study.cost import cost_of
from lmtui.eval.study.plan import MachineOptions, StudyPlan
from lmtui.jobs import StandaloneJob
from lmtui.util.progress import Report


class PlanStudy(StandaloneJob[StudyPlan], frozen=True):
    """Lists a study's cells, and writes nothing."""

    file: str
    machine: MachineOptions

    def run(self, report: Report) -> Iterator[StudyPlan]:
        from lmtui.eval.study.running import OpenStudy

        yield OpenStudy(self.file, None, self.machine, report).plan


class RunStudy(StandaloneJob[StudyPlan], frozen=True):
    """Gives a study's plan, runs what is missing, and writes the tables and figures."""

    file: str
    machine: MachineOptions

    def run(self, report: Report) -> Iterator[StudyPlan]:
        from lmtui.eval.study.running import OpenStudy, StudyLaunch

        opened = OpenStudy(self.file, None, self.machine, report)
        yield opened.plan
        opened.run(StudyLaunch())
        opened.outcome(cost_of(opened.plan), writes=True)
