"""Lens and Circuits over the workbench's task, in place of a text."""

from typing import Any, Generic, TypeVar

from msgspec import structs

from lmtui.backends.head_means import HeadMeans
from lmtui.backends.intervention import AblatedHead, Head, Intervention, MeanHead
from lmtui.eval.design import Design
from lmtui.interpret.averaged.jobs import (
    LookThroughTaskLens,
    MapTaskHeads,
    MeasureMeans,
    PatchTask,
    TaskAverage,
    TaskHeads,
    TaskJob,
    TaskLens,
    TaskPatching,
    one_run,
)
from lmtui.render import averages as views
from lmtui.render.circuits import Measure, PatchedBy
from lmtui.render.display import Display
from lmtui.render.layer_map import LayerMap
from lmtui.render.lines import Line, paragraph, plain
from lmtui.result import sha256
from lmtui.ui.inspect.circuits import MapPanel
from lmtui.ui.inspect.panel import Panel
from lmtui.ui.messages import CurrentSwitches, CurrentTask
from lmtui.ui.views import InspectView
from lmtui.util import paths
from lmtui.util.errors import LmtuiError

Average = TypeVar("Average", bound=TaskAverage)


class TaskPanel(Panel[Average], Generic[Average]):
    """An average takes long, so it is kept until its task, its model or the steering changes.

    It also stays while heads go off, so that several can be picked from one map.
    """

    FIELD = ""

    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self._finished: list[tuple[object, Average, Intervention]] = []
        self._under = Intervention()
        """What the shown result was measured under."""
        self._means: HeadMeans | None = None
        self._means_of: object = None

    @property
    def subject(self) -> object:
        ask, steering = self._context.app.reply_to, self._context.applied.intervention.steering
        return (self.VIEW, self._measured, ask(CurrentTask()), ask(CurrentSwitches()), steering)

    @property
    def display_key(self) -> object:
        return (super().display_key, self._context.applied.intervention)

    @property
    def _measured(self) -> str:
        """Which of its results the view shows."""
        return ""

    def _job(self, design: Design) -> TaskJob[Average]:
        raise NotImplementedError

    def title(self) -> str:
        return f"{views.title(self.found[0])}: {plain([views.odds(self.found[0])])}"

    def open(self) -> None:
        self.problem = ""

    def run(self) -> None:
        self._finished = [each for each in self._finished if each[1] not in self.found]
        super().run()

    async def measure(self) -> None:
        key = (self.subject, await self._local_model())
        chat, thinking = self._context.app.reply_to(CurrentSwitches())
        design = one_run(self._context.app.reply_to(CurrentTask()), chat=chat, thinking=thinking)
        kept = next((each for each in self._finished if each[0] == key), None)
        self.found = [kept[1]] if kept else []
        if self._needs_means and self._means_of != key:
            self._means, self._means_of = await self._context.engine.ask(MeasureMeans(design)), key
        if kept:
            self._under = kept[2]
            return
        self._under = self._context.applied.intervention
        job = structs.replace(self._job(design), intervention=self._under)
        async for so_far in self._context.engine.run(job):
            self.found = [so_far]
        self._finished = [*self._finished[-5:], (key, self.found[0], self._under)]

    @property
    def _needs_means(self) -> bool:
        """Whether a head that is switched off here goes to its mean."""
        return False

    def _at_mean(self, head: Head) -> AblatedHead:
        """The means get a file, which a command can name."""
        if not (self._needs_means and self._means):
            return head
        folder = self._context.scratch or paths.inputs_dir()
        path = self._means.save(folder / f"means-{sha256(self._means)[:12]}.json")
        return MeanHead.of(head, self._means, str(path))

    def _notice(self, width: int) -> list[Line]:
        if self._under == self._context.applied.intervention:
            return []
        key = self._context.app.key_of("run")
        return paragraph(f"Heads have gone off or on since this. {key} measures it again.", width)


class TaskLensPanel(TaskPanel[TaskLens]):
    VIEW = InspectView.LENS

    def _job(self, design: Design) -> TaskJob[TaskLens]:
        return LookThroughTaskLens(design)

    def display(self, width: int, height: int) -> Display:
        lines = [*self._notice(width), *paragraph(views.LENS_MEANING, width)]
        return Display(lines, views.lens_table(self.found[0], width))


class _TaskMapPanel(TaskPanel[Average], MapPanel[Average, Any], Generic[Average]):
    KINDS = (*Measure, *PatchedBy)

    def display(self, width: int, height: int) -> Display:
        notice = self._notice(width)
        shown = super().display(width, height - len(notice))
        return shown._replace(lines=[*shown.lines, *notice])

    def _ablated(self, head: Head) -> AblatedHead:
        return self._at_mean(head)

    def set_answers(self, text: str) -> None:
        raise LmtuiError("Over a task, each row has its own answers.")


class TaskHeadsPanel(_TaskMapPanel[TaskHeads]):
    VIEW = InspectView.HEADS
    kind = Measure.DIRECT

    @property
    def _measured(self) -> str:
        return views.EFFECT_OF.get(self.kind, "")

    @property
    def _needs_means(self) -> bool:
        return self.kind is Measure.MEAN

    @property
    def map(self) -> LayerMap | None:
        off = self._context.applied.intervention.ablated
        return views.head_map(self.found[0], self.kind, off) if self.found else None

    def _job(self, design: Design) -> TaskJob[TaskHeads]:
        return MapTaskHeads(design, (self._measured,) if self._measured else ())


class TaskPatchingPanel(_TaskMapPanel[TaskPatching]):
    VIEW = InspectView.PATCHING
    kind = PatchedBy.HEAD

    @property
    def _measured(self) -> str:
        return str(self.kind.name.lower())

    @property
    def _needs_means(self) -> bool:
        return self.kind is PatchedBy.HEAD

    @property
    def map(self) -> LayerMap | None:
        if not self.found:
            return None
        found, off = self.found[0], self._context.applied.intervention.ablated
        return views.patched_heads(found, off) if found.heads else views.patched_positions(found)

    def _job(self, design: Design) -> TaskJob[TaskPatching]:
        return PatchTask(design, (self._measured,))
