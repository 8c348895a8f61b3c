"""Jobs, which are the one way to ask for work, and the loaded model that runs them.

A job is a struct of a feature's options, with a generator `run`. The API, the commands and the app
all build the same job, and the app sends it to the model process as JSON. The app imports the
module of each job, so an engine or NumPy is imported inside `run`.
"""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, get_args

from msgspec import Struct, structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.models.options import ModelOptions
from lmtui.result import Provenance, measured
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from lmtui.backends.loading import LocalModel
    from lmtui.decoding.runner import Runner

Event = TypeVar("Event")
Value = TypeVar("Value")


class BaseJob(Struct, Generic[Event], frozen=True, kw_only=True):
    """Work that gives events. The type's parameter is what they are."""

    out_of_band: ClassVar[bool] = False
    """Whether it runs between the events of the job in progress, and so waits for none."""

    @classmethod
    def event_type(cls) -> Any:
        (event,) = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]
        return event


class Job(BaseJob[Event], Generic[Event], frozen=True, kw_only=True):
    """Work for a model that is already loaded."""

    intervention: Intervention = UNCHANGED
    """The steering and ablations under which `run` gets the model."""

    def run(self, model: "LoadedModel") -> Iterator[Event | None]:
        """Does the work. None is no event, but a point at which the app can cancel."""
        raise NotImplementedError

    @property
    def id_vocabulary(self) -> str:
        """The vocabulary of the token ids that it holds, in a `request` or of its own."""
        return str(getattr(getattr(self, "request", self), "vocabulary", ""))


class StandaloneJob(BaseJob[Event], Generic[Event], frozen=True, kw_only=True):
    """Work that loads the models that it needs, if any."""

    def run(self, report: Report) -> Iterator[Event | None]:
        raise NotImplementedError

    def events(self, report: Report = ignore) -> Iterator[Event | None]:
        """Runs it, and adds the warnings to each result."""
        return measured(self.run(report))

    def result(self, report: Report = ignore) -> Event:
        """Runs it to the end, and returns its last event."""
        return _last(self.events(report))


class LoadedModel:
    """A model that runs jobs, here or behind a server. Use it from one thread at a time."""

    def __init__(
        self, options: ModelOptions, report: Report = ignore, runner: "Runner | None" = None
    ) -> None:
        """Loads what the options name, unless it is given the runner."""
        self._runner: Runner | None = runner or _open(options, report)
        self._attached: dict[object, Any] = {}
        self.options, self.report = options, report
        self.info, self.tokenizer = self._runner.info, self._runner.tokenizer
        self.intervention = UNCHANGED
        """What `runner` adds to every request. Work on `local` must pass it on."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None
        self._attached.clear()

    @property
    def runner(self) -> "Runner":
        return self._plain_runner.with_intervention(self.intervention)

    @property
    def local(self) -> "LocalModel":
        """The backend and the tokenizer, for work on whole rows of logits."""
        from lmtui.backends.loading import NEEDS_LOGITS
        from lmtui.decoding.runner import LocalRunner

        if not isinstance(runner := self._plain_runner, LocalRunner):
            raise LmtuiError(NEEDS_LOGITS)
        return runner.model

    def events(self, job: Job[Event]) -> Iterator[Event | None]:
        """Runs a job under its intervention. Each result gets its provenance and warnings."""
        self.info.check_reads(job.id_vocabulary)
        if not job.out_of_band:
            self.catch_up()
            self._plain_runner.start_job()
        model = self._intervened(job.intervention)
        return measured(job.run(model), default=Provenance.of(model.info))

    def catch_up(self) -> None:
        """Takes over what a script has changed in its model object. Each job starts with this."""
        runner = self._plain_runner
        if runner.catch_up():
            self._attached.clear()
        if runner.info.in_memory:
            self.info = runner.info.with_applied(self.intervention)
            self.options = structs.replace(self.options, model=runner.info.name)

    def result(self, job: Job[Event]) -> Event:
        """Runs a job to the end, and returns its last event."""
        return _last(self.events(job))

    def save_cache(self, session: str | Path) -> None:
        """Saves the KV cache of the last text, if that is long, so that no later process reads it
        again. `session` is the file that holds the text."""
        if not (path := user_path(session).absolute()).is_file():
            raise LmtuiError(f"There is no file at {path}. Name the one that holds the text.")
        self._plain_runner.assign_cache(path, [])
        self._plain_runner.save_cache()

    def attached(self, key: object, make: Callable[[], Value]) -> Value:
        """Returns a value that is made once and lives as long as the model, such as its hooks."""
        if key not in self._attached:
            self._attached[key] = make()
        value: Value = self._attached[key]
        return value

    def detach(self, key: object) -> Any:
        """Forgets an attached value, and returns it, or None."""
        return self._attached.pop(key, None)

    @property
    def _plain_runner(self) -> "Runner":
        if self._runner is None:
            raise LmtuiError("This model was closed. Load it again.")
        return self._runner

    def _intervened(self, intervention: Intervention) -> Self:
        if intervention == UNCHANGED:
            return self
        model = copy.copy(self)
        model.intervention, model.info = intervention, self.info.with_applied(intervention)
        return model


def _open(options: ModelOptions, report: Report) -> "Runner":
    if options.capabilities.is_remote:
        from lmtui.remote.runner import ServerRunner

        return ServerRunner(options, report)
    from lmtui.backends.loading import load
    from lmtui.decoding.runner import LocalRunner

    return LocalRunner(load(options, report), report)


def _last(events: Iterator[Event | None]) -> Event:
    last = None
    for event in events:
        last = last if event is None else event
    assert last is not None, "the job gave no event"
    return last
