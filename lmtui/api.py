"""The Python API. The commands and the app's model process are thin layers over it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec import structs

from lmtui.analysis import comparison, contrast, perplexity
from lmtui.analysis.race import race as run_race
from lmtui.analysis.results import Comparison, Continuation, Ladder, Score, Side
from lmtui.backends import loading
from lmtui.decoding.events import BeamStep, Done, Draft, Next, Token
from lmtui.decoding.generation import TOP
from lmtui.decoding.runner import LocalRunner, Runner
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError, needing
from lmtui.fewshot import logbook
from lmtui.fewshot.design import Design
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.prompts import Question, build_prompt
from lmtui.fewshot.results import Results
from lmtui.fewshot.starter import open_task
from lmtui.fewshot.task import Task
from lmtui.fewshot.task_file import load_task, with_shots
from lmtui.inspection.results import Anatomy, Split
from lmtui.inspection.tokens import split_text
from lmtui.models.options import DEFAULT_MODEL, QUANTS, ModelOptions
from lmtui.progress import Progress, Report, ignore
from lmtui.text.prompt import Message, Prompt
from lmtui.tuning.plan import Outcome, Plan, Step, Tuned

if TYPE_CHECKING:
    from lmtui.backends.llama.conversion.pipeline import GgufFile
    from lmtui.inspection.inspector import Inspector

ModelName = str | Path | ModelOptions


class Model:
    """A loaded model. Use it from one thread at a time."""

    def __init__(self, options: ModelOptions, report: Report = ignore) -> None:
        self._runner: Runner | None
        if options.backend == "server":
            from lmtui.remote.runner import ServerRunner

            self._runner = ServerRunner(options, report)
        else:
            self._runner = LocalRunner(loading.load(options, report), report)
        self.options, self.report = options, report
        self.info, self.tokenizer = self._runner.info, self._runner.tokenizer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise LmtuiError("This model was closed. Load it again.")
        return self._runner

    @property
    def local(self) -> loading.Loaded:
        """The backend and the tokenizer, for work on whole rows of logits."""
        if not isinstance(runner := self.runner, LocalRunner):
            raise LmtuiError(loading.NEEDS_LOGITS)
        return runner.model

    def prompt(
        self,
        text: str,
        *,
        history: Sequence[Message] = (),
        system: str = "",
        chat: bool | None = None,
        template: Task | str | Path | None = None,
        shots: int | None = None,
        special_tokens: bool = False,
    ) -> Prompt:
        """Exactly what the model is given for `text`."""
        task = load_task(template) if isinstance(template, str | Path) else template
        question = Question(
            text=text,
            history=tuple(history),
            system=system,
            chat=chat,
            template=task and with_shots(task, shots),
            special_tokens=special_tokens,
        )
        return build_prompt(self.tokenizer, question)

    def next(
        self,
        prompt: str | Prompt,
        settings: Settings | None = None,
        *,
        top: int = TOP,
        **changes: Any,
    ) -> Next:
        """The likeliest next tokens. Keyword arguments change single settings."""
        draft, settings = self._start(prompt, settings, changes, top)
        prediction = self.runner.predict(draft, settings, top)
        return Next(**structs.asdict(prediction), prompt_ids=draft.ids)

    def generate(
        self,
        prompt: str | Prompt,
        settings: Settings | None = None,
        *,
        top: int = TOP,
        **changes: Any,
    ) -> Iterator[Token | Done]:
        """A `Token` for each token as it is drawn, then one `Done`."""
        events = self.runner.resume(*self._start(prompt, settings, changes, top), top)
        return (event for event in events if not isinstance(event, BeamStep))

    def score(
        self, text: str, *, window: int | None = None, stride: int | None = None, tokens: int = 0
    ) -> Score:
        """The perplexity of a text, with the details of its first `tokens` tokens."""
        return perplexity.score(self.local, text, window, stride, tokens, self.report)

    def contrast(self, text: str, *, seed: int = 0) -> list[Continuation]:
        """A text beside the greedy, beam and sampled continuations of its opening."""
        return list(contrast.contrast(self.local, text, seed, self.report))

    def evaluate(self, task: Task | str | Path, **design: Any) -> Results:
        """Run a few-shot experiment. The keyword arguments are the fields of `Design`."""
        return run_experiment(_design(task, design), [self], self.report)

    def _start(
        self, prompt: str | Prompt, settings: Settings | None, changes: dict[str, Any], top: int
    ) -> tuple[Draft, Settings]:
        if top < 1:
            raise LmtuiError(f"top must be at least 1, not {top}.")
        settings = (settings or Settings()).replace(**changes).seeded()
        prompt = self.prompt(prompt) if isinstance(prompt, str) else prompt
        return Draft(ids=prompt.ids, answer_start=len(prompt.ids), stop=prompt.stop), settings


def load(model: str | Path = DEFAULT_MODEL, *, report: Report = ignore, **options: Any) -> Model:
    """Download, convert and load a model. The options are the fields of `ModelOptions`."""
    return Model(ModelOptions(model=str(model), **options), report)


def convert(
    model: str | Path = DEFAULT_MODEL,
    output: str | Path | None = None,
    *,
    report: Report = ignore,
    **options: Any,
) -> "GgufFile":
    """A model as a GGUF file: in our cache, and also at `output` if that is given."""
    wanted = ModelOptions(model=str(model), **options)
    if wanted.is_gguf:
        raise LmtuiError(f"{model} is a GGUF already. Give the model that it was made from.")
    path = loading.gguf_of(*loading.open_checkpoint(wanted, report), wanted, report)

    from lmtui.backends.llama.conversion.pipeline import copy_whole, describe

    if output is None:
        return describe(path)
    target = Path(output).expanduser()
    target = target / path.name if target.is_dir() else target
    copy_whole(path, target)
    return describe(target)


def evaluate(
    task: Task | str | Path, models: Sequence[ModelName], *, report: Report = ignore, **design: Any
) -> Results:
    """`Model.evaluate` on several models, loaded one after the other."""
    return run_experiment(_design(task, design), list(map(_options, models)), report)


def run_experiment(
    design: Design, models: Sequence[Model | ModelOptions], report: Report
) -> Results:
    experiment, results = Experiment(design), Results()
    total, done = len(experiment.test) * design.size * len(models), 0
    for each in models:
        model = each if isinstance(each, Model) else Model(each, report)
        try:
            for part in experiment.run(model.runner):
                results.add(part)
                report(Progress("Running the experiment", done := done + part.done, total, "items"))
        finally:
            if model is not each:
                model.close()
    logbook.discard(design)
    results.tally()
    return results


def compare(
    text: str,
    first: ModelName,
    second: ModelName,
    *,
    window: int | None = None,
    stride: int | None = None,
    report: Report = ignore,
) -> Comparison:
    """How two models differ on the same tokens. They are loaded one after the other."""
    (result,) = comparison.compare(
        text, _options(first), [_options(second)], (window, stride), report
    )
    return result


def race(
    prompt: str, first: Side, second: Side, *, chat: bool | None = None, report: Report = ignore
) -> tuple[list[Token], list[Token]]:
    """What two sides write from one prompt, with the same random draws."""
    written: tuple[list[Token], list[Token]] = ([], [])
    for step in run_race(prompt, first, second, chat, report):
        written[step.side].append(step.token)
    return written


def ladder(
    text: str,
    model: ModelName,
    quants: Sequence[str] = QUANTS,
    *,
    window: int | None = None,
    stride: int | None = None,
    report: Report = ignore,
) -> Ladder:
    """What each quantization of a model costs on a text, against the model on PyTorch."""
    return Ladder(list(comparison.ladder(text, _options(model), quants, report, (window, stride))))


def tokens(
    text: str, models: Sequence[ModelName] = (DEFAULT_MODEL,), *, report: Report = ignore
) -> list[Split]:
    """A text as each model's tokens, then as words and as characters. No weights are loaded."""
    return split_text(text, list(map(_options, models)), report)


def inspect(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> "Inspector":
    """Load a causal or a masked model on PyTorch, to look inside it."""
    with needing("torch"):
        from lmtui.inspection.inspector import Inspector
    return Inspector.open(_options(model), report)


def anatomy(model: ModelName = DEFAULT_MODEL, *, report: Report = ignore) -> Anatomy:
    """A model's shape and its parameters by part. No weights are loaded."""
    with needing("torch"):
        from lmtui.inspection.anatomy import anatomy
    return anatomy(_options(model), report)


def tune(model: ModelName, plan: Plan, *, report: Report = ignore) -> Tuned:
    """Fine-tune a model into the plan's output folder."""
    events = list(tuning_events(_options(model), plan, report))
    return Tuned(
        path=str(Path(plan.output).expanduser().resolve()),
        table=[each for each in events if isinstance(each, Outcome)],
        steps=[each for each in events if isinstance(each, Step)],
    )


def tuning_events(options: ModelOptions, plan: Plan, report: Report) -> Iterator[Step | Outcome]:
    report(Progress("Starting PyTorch"))
    with needing("torch"):
        from lmtui.tuning.training import train
    return train(options, plan, report)


def _options(model: ModelName) -> ModelOptions:
    return model if isinstance(model, ModelOptions) else ModelOptions(model=str(model))


def _design(task: Task | str | Path, fields: dict[str, Any]) -> Design:
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    return Design(task=task if isinstance(task, Task) else open_task(task), **fields)
