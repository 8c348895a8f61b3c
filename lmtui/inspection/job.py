"""The base of the jobs that look inside a model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic

from lmtui.jobs import Event, Job, LoadedModel
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.models.options import ModelOptions
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel

MAX_INSPECTED_TOKENS = 1024

Text = str | list[int]
Word = str | int | None
"""One token, by its spelling or its id. None leaves the choice to the model."""


class InspectionJob(Job[Event], Generic[Event], frozen=True, kw_only=True):
    """A job that works on hook points. An `Inspector` runs it too, on a model of its own."""

    masked: str | None = None
    """A masked model to look inside, in place of the loaded one."""
    vocabulary: str = ""
    """As in `Request`, if the job holds token ids."""

    def run(self, model: LoadedModel) -> Iterator[Event]:
        network = inspected(model, self.masked)
        if not self.masked:
            network.run_under(model.intervention)
        yield from self.inspect(network, model.report)

    def inspect(self, network: "InspectedModel", report: Report) -> Iterator[Event]:
        """Does the work, on a model to which the intervention is already applied."""
        raise NotImplementedError


def inspected(model: LoadedModel, masked: str | None = None) -> "InspectedModel":
    """Opens the loaded model for inspection, or else a masked one. Each is opened once."""
    from lmtui.inspection.network import InspectedModel

    if masked:
        device, threads = model.options.device, model.options.threads
        options = ModelOptions(model=masked, device=device, threads=threads)
        return model.attached(
            ("inspected", masked), lambda: InspectedModel.open(options, model.report)
        )
    if not model.info.capabilities.inspects:
        raise LmtuiError(NEEDS_WEIGHTS)
    return model.attached("inspected", lambda: InspectedModel.of(model.local))
