"""A loaded model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from lmtui.api.evaluation import Evaluation
from lmtui.api.measured import Conversations, what_to_measure
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.comparison.contrast import Continuation, Contrast
from lmtui.comparison.perplexity import Score, ScoreText, whole_score
from lmtui.decoding.custom import LogitsProcessors, as_processors
from lmtui.decoding.degradation import warning_of_degradation
from lmtui.decoding.events import Done, Next, Token
from lmtui.decoding.given import ScoreAnswer
from lmtui.decoding.jobs import Generate, Predict, ScoreContinuations
from lmtui.decoding.request import TOP, Request
from lmtui.decoding.settings import Settings
from lmtui.eval.search import Found
from lmtui.jobs import LoadedModel
from lmtui.models.capabilities import NOT_WITH_IMAGES
from lmtui.models.options import DEFAULT_MODEL, ModelOptions
from lmtui.remote.keys import bind_bare_key
from lmtui.result import Provenance, measured, sha256
from lmtui.tasks.building import Question, read_question, render, requested_settings, split_keywords
from lmtui.tasks.task import TaskSource
from lmtui.text.prompt import Prompt
from lmtui.util.arguments import check_type, checks_arguments, is_torch_module
from lmtui.util.errors import (
    LmtuiError,
    check_keys,
    check_utf8,
    recorded_warnings,
    recording_warnings,
)
from lmtui.util.progress import Report, ignore

if TYPE_CHECKING:
    from torch.nn import Module

    from lmtui.decoding.runner import Likelihood
    from lmtui.inspection.view import Array

MAX_SAMPLES = 10_000
_FOR_OBJECTS = {"context", "threads", "speculation", "repeatable", "chat_template"}
"""The options that can apply to a model that is loaded already."""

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
        logits_processor: LogitsProcessors = None,
        **changes: Any,
    ) -> Next:
        """Returns the likeliest next tokens.

        The other keyword arguments are those of `prompt`, and single settings.
        """
        prompt, settings = self._read(prompt, settings, changes)
        intervention = Intervention.of(steer, ablate, adapter)
        request = self._request(prompt, settings, top, intervention, True, logits_processor)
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
        logits_processor: LogitsProcessors = None,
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
            request = self._request(
                prompt, settings, top, intervention, unsteered, logits_processor
            )
            scored = self.events(ScoreAnswer(request, prompt.answer))
            return measured(
                _with_warnings(scored, [prompt]),
                self._provenance([request], intervention, seeded=False),
            )
        jobs = [(prompt, settings.next_seed(by=number)) for number in range(samples)]
        return self.generate_many(
            jobs,
            top=top,
            adapter=adapter,
            steer=steer,
            ablate=ablate,
            unsteered=unsteered,
            logits_processor=logits_processor,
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
        logits_processor: LogitsProcessors = None,
    ) -> Iterator[Token | Done]:
        """Answers several prompts in one batch, each under its own settings."""
        jobs, intervention = list(jobs), Intervention.of(steer, ablate, adapter)
        if not all(isinstance(job, tuple | list) and len(job) == 2 for job in jobs):
            raise LmtuiError("generate_many takes a list of pairs of a prompt and its settings.")
        prompts = [self.prompt(text) if isinstance(text, str) else text for text, _ in jobs]
        requests = [
            self._request(prompt, settings, top, intervention, unsteered, logits_processor)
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
    def loglikelihood(
        self,
        pairs: Iterable[tuple[str | Prompt, str]],
        *,
        steer: Steer = (),
        ablate: Ablate = (),
    ) -> list["Likelihood"]:
        """Returns the log-probability of each continuation after its context, and whether greedy
        decoding would write it.

        A context is raw text, or a `Prompt` for a chat. What several share is read once.
        """
        wanted = [self._continuation(number, pair) for number, pair in enumerate(pairs, 1)]
        return self.result(ScoreContinuations(wanted, intervention=Intervention.of(steer, ablate)))

    @checks_arguments
    def hidden_states(
        self,
        prompt: str | Prompt = "",
        layers: Iterable[int] | int | None = None,
        *,
        final_norm: bool = True,
        steer: Steer = (),
        ablate: Ablate = (),
        **asked: Any,
    ) -> "Array":
        """Returns the hidden states as (layers, tokens, width), or (tokens, width) for one number.

        As in transformers, layer 0 is the embeddings, and the last has been through the final
        norm unless `final_norm` is off. The other keyword arguments are those of `prompt`.
        """
        from lmtui.inspection.hidden_states import ReadHiddenStates

        if unknown := split_keywords(asked)[1]:
            raise LmtuiError(f"hidden_states has the unknown argument '{min(unknown)}'.")
        built, _ = self._read(prompt, None, asked)
        if built.images:
            raise LmtuiError(NOT_WITH_IMAGES)
        self.local.backend.check_length(len(ids := built.ids + built.answer))
        numbers = None
        if layers is not None:
            numbers = list(layers) if isinstance(layers, Iterable) else [layers]
        for number in numbers or ():
            check_type("Each layer", number, int)
        job = ReadHiddenStates(
            ids,
            numbers,
            final_norm,
            vocabulary=built.vocabulary,
            intervention=Intervention.of(steer, ablate),
        )
        states = self.result(job)
        return states if isinstance(layers, Iterable | None) else states[0]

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

    def _continuation(self, number: int, pair: tuple[str | Prompt, str]) -> tuple[list[int], int]:
        from lmtui.decoding.likelihoods import encode_pair

        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise LmtuiError("loglikelihood takes a list of (context, continuation) pairs.")
        context, continuation = pair
        if not isinstance(context, str | Prompt) or not isinstance(continuation, str):
            raise LmtuiError(
                f"Pair {number} must be a string or a Prompt and then a string, not "
                f"{type(context).__name__} and {type(continuation).__name__}."
            )
        check_utf8(continuation, f"The continuation of pair {number}")
        if isinstance(context, str):
            check_utf8(context, f"The context of pair {number}")
            return encode_pair(self.tokenizer, context, continuation)
        self.info.check_reads(context.vocabulary)
        if context.images or context.answer:
            raise LmtuiError(f"The Prompt of pair {number} must have no images and no answer.")
        return context.ids + self.tokenizer.encode_continuation(continuation), len(context.ids)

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
        logits_processor: LogitsProcessors = None,
    ) -> Request:
        check_type("prompt", prompt, str | Prompt)
        check_type("settings", settings, Settings)
        if top < 1:
            raise LmtuiError(f"top must be at least 1, not {top}.")
        processors = as_processors(logits_processor)
        if processors and not self.info.capabilities.full_logits:
            raise LmtuiError(
                "A server draws the tokens itself, so it cannot take a logits_processor. "
                "Load the model with backend='torch' or 'llama'."
            )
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
            processors=processors,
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


def load(
    model: "str | Path | Module" = DEFAULT_MODEL, *, report: Report = ignore, **options: Any
) -> Model:
    """Downloads, converts and loads a model. The options are the fields of `ModelOptions`.

    `model` may be a transformers model that is loaded already. `tokenizer` is then its tokenizer,
    and `name` is what results call it.
    """
    check_type("report", report, Report)
    options = {
        name: str(each) if isinstance(each, Path) else each for name, each in options.items()
    }
    if is_torch_module(model):
        return _borrow(model, report, **options)
    if not isinstance(model, str | Path):
        raise LmtuiError(
            f"model must be a name, a path or a transformers model, not {type(model).__name__}."
        )
    check_keys("load", options, ModelOptions.__struct_fields__, "argument")
    if not isinstance(options.get("tokenizer"), str | None):
        raise LmtuiError(
            "A model that is loaded by name brings its own tokenizer. To use another, pass the "
            "model as an object too."
        )
    wanted = ModelOptions(model=str(model), **options).on_its_server()
    bind_bare_key(wanted.urls)
    return Model(wanted, report)


def _borrow(
    model: Any, report: Report, tokenizer: Any = None, name: str | None = None, **options: Any
) -> Model:
    """Wraps a script's own model, which stays as it is."""
    from lmtui.backends.pytorch.borrowed import BorrowedModel
    from lmtui.decoding.runner import FollowingRunner

    check_keys("load", options, (*ModelOptions.__struct_fields__, "name"), "argument")
    check_type("name", name, str | None)
    wanted, usual = ModelOptions(**options), ModelOptions()
    for key in sorted(options.keys() - _FOR_OBJECTS):
        if (key, options[key]) not in ((key, getattr(usual, key)), ("backend", "torch")):
            raise LmtuiError(
                f"{key}= cannot apply to a model object, which runs on PyTorch just as it is. "
                "Change the object, or save it with save_pretrained and load the folder."
            )
    wanted = structs.replace(wanted, backend="torch")
    runner = FollowingRunner(BorrowedModel(model, tokenizer, name, wanted, report).current, report)
    return Model(structs.replace(wanted, model=runner.info.name), report, runner)


def as_options(model: Model | ModelName) -> ModelOptions:
    """Returns the options that a model's name stands for, or that a model was loaded with."""
    check_type("model", model, Model | ModelName)
    if isinstance(model, Model):
        return model.options
    return model if isinstance(model, ModelOptions) else ModelOptions(model=str(model))


@contextmanager
def lending(*models: object) -> Iterator[None]:
    """Lets jobs that load their own models use those among `models` that are loaded already."""
    from lmtui.backends import loading

    with ExitStack() as stack:
        for model in dict.fromkeys(each for each in models if isinstance(each, Model)):
            model.catch_up()
            stack.enter_context(loading.lending(model.options, model.local))
        yield
