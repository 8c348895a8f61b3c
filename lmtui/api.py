"""The Python API. The commands and the app's model process are thin layers over it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec import structs

from lmtui.backends import loading
from lmtui.decoding import beams, generation, inquiry
from lmtui.decoding.answer import Answer
from lmtui.decoding.events import BeamStep, Done, Draft, Next, Origin, Prediction, Token
from lmtui.decoding.generation import TOP
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError
from lmtui.fewshot.prompts import Question, build_prompt
from lmtui.fewshot.task import Task
from lmtui.fewshot.task_file import load_task, with_shots
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.progress import Report, ignore
from lmtui.text.prompt import Message, Prompt

if TYPE_CHECKING:
    from lmtui.backends.llama.conversion.pipeline import GgufFile


class Model:
    """A loaded model. Use it from one thread at a time."""

    def __init__(self, options: ModelOptions, report: Report = ignore) -> None:
        self._local: loading.Loaded | None = loading.load(options, report)
        self.options = options
        self.info = self._local.info
        self.tokenizer = self._local.tokenizer
        self.report = report

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._local:
            self._local.backend.close()
        self._local = None

    @property
    def local(self) -> loading.Loaded:
        """The backend and the tokenizer, for work on logits."""
        if self._local is None:
            raise LmtuiError("This model was closed. Load it again.")
        return self._local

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
        return Next(**structs.asdict(self.predict(draft, settings, top)), prompt_ids=draft.ids)

    def generate(
        self,
        prompt: str | Prompt,
        settings: Settings | None = None,
        *,
        top: int = TOP,
        **changes: Any,
    ) -> Iterator[Token | Done]:
        """A `Token` for each token as it is drawn, then one `Done`."""
        events = self.resume(*self._start(prompt, settings, changes, top), top)
        return (event for event in events if not isinstance(event, BeamStep))

    def resume(
        self, draft: Draft, settings: Settings, top: int = TOP
    ) -> Iterator[BeamStep | Token | Done]:
        """Go on from any ids. A beam search also reports each of its steps."""
        run = beams.generate_by_beams if settings.beams > 1 else generation.generate
        return run(self.local, draft, settings, top, self.report)

    def predict(
        self, draft: Draft, settings: Settings, top: int = TOP, also: int | None = None
    ) -> Prediction:
        """The distribution after any ids. It lists the token `also`, whatever its rank."""
        return inquiry.weigh(self.local, draft, settings, self.report).predict(top, also)

    def follow(
        self, draft: Draft, settings: Settings, tokens: list[int], origin: Origin, top: int = TOP
    ) -> Iterator[Token]:
        """Go on with given tokens, each with the distribution at its place."""
        answer = Answer(self.local, draft, settings)
        return generation.follow(self.local, answer, tokens, origin, top, self.report)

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
    from lmtui.backends.llama.conversion.pipeline import copy_whole, describe

    wanted = ModelOptions(model=str(model), **options)
    if wanted.is_gguf:
        raise LmtuiError(f"{model} is a GGUF already. Give the model that it was made from.")
    path = loading.gguf_of(*loading.open_checkpoint(wanted, report), wanted, report)
    if output is None:
        return describe(path)
    target = Path(output).expanduser()
    target = target / path.name if target.is_dir() else target
    copy_whole(path, target)
    return describe(target)
