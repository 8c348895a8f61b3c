"""A loaded model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.api.evaluation import Evaluation
from lmtui.api.measured import Conversations, what_to_measure
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.comparison.contrast import Continuation, Contrast
from lmtui.comparison.perplexity import Score, ScoreText, whole_score
from lmtui.decoding.degradation import warning_of_degradation
from lmtui.decoding.events import Done, Next, Token
from lmtui.decoding.given import ScoreAnswer
from lmtui.decoding.jobs import Generate, Predict
from lmtui.decoding.request import TOP, Request
from lmtui.decoding.settings import Settings
from lmtui.eval.search import Found
from lmtui.jobs import LoadedModel
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.remote.keys import bind_bare_key
from lmtui.result import Provenance, measured, sha256
from lmtui.tasks.building import Question, read_question, render, requested_settings, split_keywords
from lmtui.tasks.task import TaskSource
from lmtui.text.prompt import Prompt
from lmtui.util.arguments import check_type, checks_arguments
from lmtui.util.errors import LmtuiError, check_keys, recorded_warnings, recording_warnings
from lmtui.util.progress import Report, ignore

MAX_SAMPLES = 10_000

ModelName = str | Path | ModelOptions


class Model(LoadedModel):
    """A loaded model. Use it from one thread at a time."""

    def prompt(self, text: str = "", *, turn: int | None = None, **asked: Any) -> Prompt:
        """Returns exactly what the model is given for `text`.

        The keyword arguments are `history`, `system`, `chat`, `template`, `shots`,
        `special_tokens`, `thinking`, `files`, `images`, `messages`, `tools` and `chat_template`.

        `messages` is a whole conversation: a list of messages, a request, a `Conversation` or a
        file. `text` is then one more message, if it is given.

        `turn` is how many answers came before, by default those in `history`. Give it if the
        history was trimmed, or if raw text goes on from an answer.
        """
        prompt = self.render(read_question(text, **asked))
        return prompt if turn is None else structs.replace(prompt, turn=turn)

    def render(self, question: Question) -> Prompt:
        return render(self, question)

    @checks_arguments
    def next(
        self,
        prompt: str | Prompt = "",
        settings: Settings | None = None,
        *,
        top: int = TOP,
        adapter: bool = True,
        steer: Steer = (),
        ablate: Ablate = (),
        **changes: Any,
    ) -> Next:
        """Returns the likeliest next tokens.

        The other keyword arguments are those of `prompt`, and single settings.
        """
        prompt, settings = self._read(prompt, settings, changes)
        intervention = Intervention.of(steer, ablate, adapter)
        request = self._request(prompt, settings, top, intervention, unsteered=True)
        with recording_warnings(recorded_warnings()) as raised:
            prediction = self.result(Predict(request))
        return Next(
            **structs.asdict(prediction),
            prompt_ids=request.ids,
            provenance=self._provenance([request], intervention, seeded=False),
            warnings=list(dict.fromkeys([*(self.info.warnings or ()), *prompt.warnings, *raised])),
        )

    @checks_arguments
    def generate(
        self,
        prompt: str | Prompt = "",
        settings: Settings | None = None,
        *,
        top: int = TOP,
        samples: int = 1,
        adapter: bool = True,
        steer: Steer = (),
        ablate: Ablate = (),
        unsteered: bool = False,
        **changes: Any,
    ) -> Iterator[Token | Done]:
        """Yields a `Token` for each token as it is drawn, then one `Done`, for each sample.

        Sample n is written with the seed plus n. The samples' events interleave. With `unsteered`,
        each candidate also has its probability without `steer` and `ablate`. The other keyword
        arguments are those of `prompt`, and single settings.

        If `messages` end with the assistant's, that answer is scored, and `Done` has its `logprob`.
        """
        if not 1 <= samples <= MAX_SAMPLES:
            raise LmtuiError(f"samples must be from 1 to {MAX_SAMPLES:,}, not {samples}.")
        prompt, settings = self._read(prompt, settings, changes)
        settings = settings.seeded()
        if prompt.answer:
            if samples > 1:
                raise LmtuiError(
                    "The conversation ends with an answer, which is scored and not written again. "
                    "To sample others, take that message out."
                )
            intervention = Intervention.of(steer, ablate, adapter)
            request = self._request(prompt, settings, top, intervention, unsteered)
            scored = self.events(ScoreAnswer(request, prompt.answer))
            return measured(
                _with_warnings(scored, [prompt]),
                self._provenance([request], intervention, seeded=False),
            )
        jobs = [(prompt, settings.next_seed(by=number)) for number in range(samples)]
        return self.generate_many(
            jobs, top=top, adapter=adapter, steer=steer, ablate=ablate, unsteered=unsteered
        )

    @checks_arguments
    def generate_many(
        self,
        jobs: Sequence[tuple[str | Prompt, Settings]],
        *,
        top: int = TOP,
        adapter: bool = True,
        steer: Steer = (),
        ablate: Ablate = (),
        unsteered: bool = False,
    ) -> Iterator[Token | Done]:
        """Answers several prompts in one batch, each under its own settings."""
        jobs, intervention = list(jobs), Intervention.of(steer, ablate, adapter)
        if not all(isinstance(job, tuple | list) and len(job) == 2 for job in jobs):
            raise LmtuiError("generate_many takes a list of pairs of a prompt and its settings.")
        prompts = [self.prompt(text) if isinstance(text, str) else text for text, _ in jobs]
        requests = [
            self._request(prompt, settings, top, intervention, unsteered)
            for prompt, (_, settings) in zip(prompts, jobs, strict=True)
        ]
        events = (
            each for each in self.events(Generate(requests)) if isinstance(each, Token | Done)
        )
        watched = warning_of_degradation(events, intervention) if intervention.steering else events
        return measured(_with_warnings(watched, prompts), self._provenance(requests, intervention))

    @checks_arguments
    def score(
        self,
        text: str | None = None,
        *,
        messages: Conversations | None = None,
        window: int | None = None,
        stride: int | None = None,
        tokens: int = 0,
        steer: Steer = (),
        ablate: Ablate = (),
    ) -> Score:
        """The perplexity of a text, with the details of its first `tokens` tokens.

        With `messages`, one conversation or many, it is that of the assistant's turns.
        """
        job = ScoreText(
            what_to_measure(text, messages),
            tokens,
            window,
            stride,
            intervention=Intervention.of(steer, ablate),
        )
        return whole_score(self.events(job))

    @checks_arguments
    def contrast(
        self, text: str, *, seed: int = 0, steer: Steer = (), ablate: Ablate = ()
    ) -> list[Continuation]:
        """A text beside the greedy, beam and sampled continuations of its opening."""
        job = Contrast(text, seed, intervention=Intervention.of(steer, ablate))
        return [each for each in self.events(job) if each]

    def evaluate(self, task: TaskSource, *, keep: bool = True, **design: Any) -> Evaluation:
        """Run a few-shot experiment. The keyword arguments are the fields of `Design`."""
        from lmtui.api.experiments import make_design, run_experiment  # it imports this module

        return run_experiment(make_design(task, design), [self], self.report, keep)

    def optimize(self, task: TaskSource, **search: Any) -> Found:
        """Search for a better prompt. The keyword arguments are those of `lmtui.optimize`."""
        from lmtui.api.experiments import optimize  # it imports this module

        return optimize(task, self, report=self.report, **search)

    def _read(
        self, prompt: str | Prompt, settings: Settings | None, keywords: dict[str, Any]
    ) -> tuple[Prompt, Settings]:
        """Builds the prompt and the settings, each with the keywords that belong to it."""
        asked, changes = split_keywords(keywords)
        if isinstance(prompt, str):
            prompt = self.prompt(prompt, **asked)
            settings = requested_settings(prompt, settings)
        elif asked:
            raise LmtuiError(f"This Prompt is built already. Give {min(asked)}= to Model.prompt.")
        return prompt, (settings or requested_settings(prompt)).replace(**changes)

    def _provenance(
        self, requests: Sequence[Request], intervention: Intervention, seeded: bool = True
    ) -> Provenance:
        """Returns the provenance of these requests, which names only the first one's seed."""
        return Provenance.of(
            self.info.with_applied(intervention),
            data={"prompt": sha256([request.ids for request in requests])},
            seeds=[request.settings.seed for request in requests[:1] if seeded],
        )

    def _request(
        self,
        prompt: Prompt,
        settings: Settings,
        top: int,
        intervention: Intervention,
        unsteered: bool,
    ) -> Request:
        check_type("prompt", prompt, str | Prompt)
        check_type("settings", settings, Settings)
        if top < 1:
            raise LmtuiError(f"top must be at least 1, not {top}.")
        return Request.after(
            prompt.ids,
            settings.seeded(),
            vocabulary=prompt.vocabulary,
            turn=prompt.turn,
            top=top,
            stop=prompt.stop,
            tools=prompt.tools,
            chat_template=prompt.chat_template,
            intervention=intervention.with_images(prompt.images),
            unsteered=unsteered,
        )


def _with_warnings(
    events: Iterator[Token | Done | None], prompts: Sequence[Prompt]
) -> Iterator[Token | Done]:
    """Adds to each `Done` the warnings of its prompt."""
    for event in filter(None, events):
        if isinstance(event, Done):
            told = [*prompts[event.sample or 0].warnings, *event.warnings]
            yield structs.replace(event, warnings=told)
        else:
            yield event


@checks_arguments
def load(model: str | Path = DEFAULT_MODEL, *, report: Report = ignore, **options: Any) -> Model:
    """Downloads, converts and loads a model. The options are the fields of `ModelOptions`."""
    check_keys("load", options, ModelOptions.__struct_fields__, "argument")
    options = {
        name: str(each) if isinstance(each, Path) else each for name, each in options.items()
    }
    wanted = ModelOptions(model=str(model), **options).on_its_server()
    bind_bare_key(wanted.urls)
    return Model(wanted, report)


def as_options(model: ModelName) -> ModelOptions:
    """Returns the options that a model's name stands for."""
    check_type("model", model, ModelName)
    return model if isinstance(model, ModelOptions) else ModelOptions(model=str(model))
