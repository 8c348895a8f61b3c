"""The latest job of each kind that the app has run, from which `/command` makes a command."""

from typing import Any, NamedTuple

from msgspec import structs

from lmtui.models.options import QUANTS, ModelInfo, ModelOptions


class Logged(NamedTuple):
    job: Any
    asked: ModelOptions
    info: ModelInfo | None

    @property
    def options(self) -> ModelOptions:
        """Those of the model that it ran on, unless the job names its own."""
        return as_it_ran(self.asked, self.info) if self.info else self.asked


class JobLog:
    def __init__(self) -> None:
        self._latest: dict[object, Logged] = {}

    def add(self, job: object, options: ModelOptions, info: ModelInfo | None) -> None:
        key = (type(job), getattr(job, "masked", None))
        self._latest.pop(key, None)
        self._latest[key] = Logged(job, options, info)

    def latest(self, *kinds: type) -> list[Logged]:
        """Returns the jobs of these kinds, the newest first."""
        return [each for each in reversed(self._latest.values()) if isinstance(each.job, kinds)]


def as_it_ran(options: ModelOptions, info: ModelInfo) -> ModelOptions:
    """Returns the options with the backend and the quantization that were chosen for them."""
    quant = info.precision if info.precision in QUANTS and not options.is_gguf else None
    return structs.replace(options, backend=info.backend, quant=quant)
