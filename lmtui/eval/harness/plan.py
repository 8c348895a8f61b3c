"""What `lmtui harness` is asked for, and what it reports. None of this needs lm-eval."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from lmtui.eval import store
from lmtui.jobs import Job, LoadedModel
from lmtui.models.options import ModelInfo
from lmtui.result import Result
from lmtui.tasks.building import check_system
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.eval.harness.running import Harness


class HarnessScore(Struct, frozen=True, kw_only=True):
    task: str
    metric: str
    filter: str
    """How the answer was taken from the text: none, or a name such as strict-match."""
    value: float
    stderr: float | None
    shots: int | None
    """None for a group of tasks."""
    rows: int | None
    """None for a group of tasks."""


class HarnessResults(Result, frozen=True, kw_only=True):
    plan: "HarnessPlan"
    model: ModelInfo
    lm_eval_version: str
    scores: list[HarnessScore]
    results: dict[str, dict[str, Any]]
    """The scores, as lm-eval itself lays them out."""
    samples: dict[str, list[dict[str, Any]]] = {}
    seconds: float
    id: str = ""
    """Its name in the history, if it is kept."""

    def kept(self) -> "HarnessResults":
        """Adds it to the history, and returns it with its id."""
        first = next(iter(self.scores), None)
        entry = store.HistoryEntry(
            kind="harness",
            task=", ".join(Path(name).stem for name in self.plan.tasks),
            models=[self.model.short_name],
            runs=len({each.task for each in self.scores if each.rows}),
            rows=max((each.rows or 0 for each in self.scores), default=0),
            metric=first.metric if first else "",
            best=first.value if first else 0.0,
            is_share=first is not None and first.metric.startswith(("acc", "exact_match")),
        )
        return store.keep_result(entry, self)


class HarnessPlan(Job[HarnessResults], frozen=True, kw_only=True, dict=True):
    """Runs tasks of lm-evaluation-harness."""

    tasks: tuple[str, ...]
    """lm-eval's names of tasks, groups or tags; or task files in its YAML."""
    shots: int | None = None
    """By default, each task's own number."""
    fixed_shots: bool = False
    """Whether every row gets the first examples, which are then read once, and not its own draw."""
    seed: int = 1234
    """For the draws of shots, and for sampling. The default is lm-eval's."""
    limit: int | None = None
    """The first so many rows of each task, as in lm-eval."""
    max_tokens: int | None = None
    chat: bool = False
    system: str = ""
    include_path: str | None = None
    """A folder of further task files."""
    keep_samples: bool = False
    """Whether the results hold each row's requests, responses and scores."""
    run_generated_code: bool = False
    """Whether a task such as HumanEval may run the code that the model writes."""
    run_task_code: bool = False
    """Whether task files other than lm-eval's own may run Python, as `!function` does."""

    def __post_init__(self) -> None:
        check_system(self.system)
        given: Any = self.tasks
        if isinstance(given, str | Path):
            given = [given]
        names = [name.strip() for each in given for name in str(each).split(",") if name.strip()]
        if not names:
            raise LmtuiError("Name one of lm-eval's tasks, such as piqa, or a task file in YAML.")
        structs.force_setattr(self, "tasks", tuple(map(_task_name, dict.fromkeys(names))))
        for name, least in (("shots", 0), ("seed", 0), ("limit", 1), ("max_tokens", 1)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise LmtuiError(f"{name} takes a whole number from {least}, not {value!r}.")
        if self.include_path is not None:
            structs.force_setattr(self, "include_path", str(user_path(self.include_path)))

    def run(self, model: LoadedModel) -> Iterator[HarnessResults]:
        tasks = self.prepare(model.report)
        trained = 0 if model.info.capabilities.is_remote else model.local.backend.trained_context
        yield tasks.run(model.runner, model.report, trained, may_cut=bool(model.options.context))

    def prepare(self, report: Report) -> "Harness":
        """Loads the tasks and their data, once. Call it to see mistakes before a model loads."""
        if self.include_path is not None and not Path(self.include_path).is_dir():
            raise LmtuiError(f"{self.include_path} is not a folder of task files.")
        for path in self.files:  # not when the plan is made: a kept one outlives its files
            if not path.is_file():
                raise LmtuiError(f"There is no task file {path}.")
        check_installed()
        from lmtui.eval.harness.running import Harness

        if "harness" not in vars(self):
            vars(self)["harness"] = Harness(self, report)
        harness: Harness = vars(self)["harness"]
        return harness

    @property
    def files(self) -> list[Path]:
        return [Path(name) for name in self.tasks if _is_file_name(name)]


class ShortContextError(LmtuiError):
    """A request fits the model, but not the context that it was loaded with by default."""

    def __init__(self, needed: int, context: int) -> None:
        super().__init__(
            f"The tasks need a context of {needed:,} tokens, and the model was loaded with "
            f"{context:,}. Load it with --context {needed}."
        )
        self.needed = needed


def check_installed() -> None:
    if find_spec("lm_eval") is None:
        raise LmtuiError("This needs lm-eval. Install it with: pip install 'lmtui[harness]'")


def _is_file_name(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _task_name(name: str) -> str:
    if name.lower().endswith(".toml"):
        raise LmtuiError(f"{name} is a task of lmtui's own. Run it with `lmtui eval`.")
    return str(user_path(name).resolve()) if _is_file_name(name) else name
