"""What if? An answer under a change, with the same noise."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec import structs

from lmtui.api.model import Model, ModelName, as_options, lending
from lmtui.backends.intervention import Ablate, Intervention, Steer
from lmtui.comparison.replay import TOP, Answer, Change, Replay, ReplayAnswer, Segment
from lmtui.decoding.events import Token
from lmtui.decoding.jobs import Generate
from lmtui.decoding.presets import SAMPLING, apply_preset
from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.interpret.attribution.answers import given_answer
from lmtui.sessions.branch import Branch, join
from lmtui.sessions.journal import read_session
from lmtui.sessions.store import find_session
from lmtui.tasks.building import (
    Messages,
    Question,
    read_question,
    requested_settings,
    split_keywords,
)
from lmtui.text.attachments import AttachedFile, attached_files, joined
from lmtui.text.prompt import Message
from lmtui.util.arguments import checks_arguments
from lmtui.util.errors import LmtuiError, check_keys, recording_warnings, warn
from lmtui.util.progress import Progress, Report, ignore

_NO_QUESTION = (
    "This session's prompt cannot be built again exactly, as happens with a few-shot template, so "
    "a part of it cannot be changed. Give the whole new prompt with --vs-messages."
)


class Replayer:
    """One answer, which can be replayed under one change after another."""

    def __init__(
        self,
        model: Model,
        answer: Answer,
        question: Question | None,
        files: Sequence[AttachedFile] = (),
        warnings: Sequence[str] = (),
    ) -> None:
        """`question` made the answer's prompt, and has `files` before its last message."""
        self._model, self._answer, self._question = model, answer, question
        self._files, self._warnings = files, warnings

    @checks_arguments
    def replay(
        self,
        *,
        prompt: str | None = None,
        system: str | None = None,
        messages: Messages | None = None,
        steer: Steer | None = None,
        ablate: Ablate | None = None,
        model: Model | ModelName | None = None,
        preset: str | None = None,
        top: int = TOP,
        close_first: bool = False,
        **settings: Any,
    ) -> Replay:
        """Replays the answer with whatever is given in the place of its own.

        The other keywords are single settings. `close_first` closes the answer's model before
        `model` loads, so that the two are never in memory together.
        """
        if top < 0:
            raise LmtuiError(f"top must be at least 0, not {top}.")
        question = self._changed_question(prompt, system, messages)
        requested = _requested(question).items()
        before = _requested(self._question)
        anew = {name: value for name, value in requested if value != before.get(name)}
        names = [*anew, *(SAMPLING if preset else ()), *settings]
        values = Settings().replace(**anew)
        values = (apply_preset(values, preset) if preset else values).replace(**settings)
        applied = Intervention.of(steer or (), ablate or ())
        change = Change(
            # Another model gets the prompt in its own chat template, as it would in a rerun.
            question=question or (self._question if model else None),
            settings={name: getattr(values, name) for name in names},
            steering=None if steer is None else applied.steering,
            ablated=None if ablate is None else applied.ablated,
        )
        with lending(model):
            change = structs.replace(change, model=None if model is None else as_options(model))
            found = self._model.result(ReplayAnswer(self._answer, change, top, close_first))
        warnings = dict.fromkeys([*self._warnings, *found.warnings])
        return structs.replace(found, warnings=list(warnings))

    def _changed_question(
        self, prompt: str | None, system: str | None, messages: Messages | None
    ) -> Question | None:
        question = self._question
        if messages is not None:
            question = _with_conversation(question or Question(text=""), messages)
        elif prompt is None and system is None:
            return None
        if question is None:
            raise LmtuiError(_NO_QUESTION)
        if prompt is not None:
            question = _with_message(question, joined(self._files, prompt))
        return question if system is None else _with_system(question, system)


@checks_arguments
def replayer(
    model: Model,
    prompt: str = "",
    answer: str | None = None,
    *,
    session: str | Path | None = None,
    settings: Settings | None = None,
    turn: int | None = None,
    steer: Steer = (),
    ablate: Ablate = (),
    **keywords: Any,
) -> Replayer:
    """Prepares an answer for replays: a session's last, the given one, or the model's own.

    The other keywords are those of `Model.prompt`, and single settings.
    """
    asked, changes = split_keywords(keywords)
    if session is not None:
        if prompt or answer or settings or steer or ablate or keywords or turn is not None:
            raise LmtuiError(
                "A session has its own prompt, answer and settings. Give only what is to change."
            )
        return _of_session(model, str(session))
    with recording_warnings([]) as raised:
        files = asked["files"] = attached_files(asked.get("files", ()), len(prompt))
        question = read_question(prompt, **asked)
        built = model.render(question)
        built = built if turn is None else structs.replace(built, turn=turn)
        chosen = requested_settings(built, settings).replace(**changes)
        applied = Intervention.of(steer, ablate)
        given = built.answer
        if given and answer is not None:
            raise LmtuiError("The messages end with an answer already. Leave out one of the two.")
        if chosen.seed is None and (given or answer is not None):
            chosen = chosen.replace(seed=0)  # so that the inferred noise is the same each time
        request = model._request(built, chosen, 1, applied, unsteered=False)
        if answer is not None:
            given = given_answer(model.tokenizer, request, [], answer).answer
        is_drawn = not given and answer is None
        tokens = list(given)
        for event in model.events(Generate([request])) if is_drawn else ():
            if isinstance(event, Token):
                tokens.append(event.id)
                model.report(Progress("Writing the answer", len(tokens), unit="tokens"))
    segment = Segment(tokens, request.settings, applied, is_drawn)
    return Replayer(model, Answer(request, [segment]), question, files, raised)


@checks_arguments
def replay(
    model: Model | ModelName,
    prompt: str = "",
    answer: str | None = None,
    *,
    top: int = TOP,
    report: Report = ignore,
    **keywords: Any,
) -> Replay:
    """Finds the tokens of an answer that a change would have made different.

    A keyword that starts with `vs_` is one of `Replayer.replay`. The rest are those of `replayer`.
    """
    changes = {name: keywords.pop(name) for name in list(keywords) if name.startswith("vs_")}
    known = ("prompt", "system", "messages", "steer", "ablate", "model", "preset", *PARAMETERS)
    check_keys("replay", changes, [f"vs_{name}" for name in known], "argument")
    changes = {name.removeprefix("vs_"): value for name, value in changes.items()}
    with ExitStack() as stack:
        is_ours = not isinstance(model, Model)
        if not isinstance(model, Model):
            model = stack.enter_context(Model(as_options(model), report))
        prepared = replayer(model, prompt, answer, **keywords)
        return prepared.replay(top=top, close_first=is_ours, **changes)


def _of_session(model: Model, name: str) -> Replayer:
    session = read_session(find_session(name))
    branch = Branch(session, session.head)
    answer = Answer.of(branch, model.info)
    assert branch.answer is not None
    asked = branch.question
    question = Question(text="", thinking=asked.thinking_switch, date=asked.date, chat=asked.chat)
    if asked.chat:
        conversation = Branch(session, branch.answer.turn.parent).as_conversation()
        question = structs.replace(question, conversation=conversation)
    else:
        question = structs.replace(
            question, text=asked.message, system=asked.system, images=asked.images
        )
    files = [each for each in asked.files if not each.image]
    with recording_warnings([]) as raised:
        built = model.render(question)
        if model.info.reads(answer.request.vocabulary):
            is_exact = built.ids == answer.request.ids
            return Replayer(model, answer, question if is_exact else None, files, raised)
        if asked.template:
            raise LmtuiError(
                f"This session's prompt has a few-shot template, and {model.info.short_name} "
                f"cannot read its tokens. Replay it with {branch.model.name}."
            )
        warn(
            f"{branch.model.short_name} wrote this answer with other tokens, so "
            f"{model.info.short_name} reads its text."
        )
    last = answer.segments[-1]
    settings = last.settings.replace(bias={}, ban=(), max_tokens=model.info.context)
    request = model._request(built, settings, 1, Intervention(), unsteered=False)
    tokens = model.tokenizer.encode_continuation(join(branch.answer.tokens))
    return Replayer(model, Answer(request, [Segment(tokens, settings)]), question, files, raised)


def _requested(question: Question | None) -> dict[str, Any]:
    """Returns the settings that a question's conversation asks for."""
    if not (question and (asked := question.conversation)):
        return {}
    forced = {} if asked.tool_choice == "auto" else {"tool_choice": asked.tool_choice}
    return forced | asked.settings


def _with_conversation(question: Question, messages: Messages) -> Question:
    """Returns the question with other messages. Its `system` stays, unless they have their own."""
    new = read_question(messages=messages)
    has_system = any(each.role == "system" for each in new.whole.messages[:1])
    return structs.replace(
        new,
        system="" if has_system else question.system,
        tools=question.tools,
        thinking=question.thinking,
        special_tokens=question.special_tokens,
        chat_template=question.chat_template,
        date=question.date,
    )


def _with_message(question: Question, text: str) -> Question:
    """Returns the question with other text for the user's last message."""
    if question.conversation is None or question.text:
        return structs.replace(question, text=text)
    messages = list(question.conversation.messages)
    places = [at for at, each in enumerate(messages) if each.role == "user"]
    if not places:
        raise LmtuiError("The conversation has no message from the user to change.")
    messages[places[-1]] = structs.replace(messages[places[-1]], content=text)
    return _with_messages(question, messages)


def _with_system(question: Question, system: str) -> Question:
    """Returns the question with another system prompt, or with none if that is empty."""
    if question.conversation and not system:
        messages = list(question.conversation.messages)
        opens_with_one = bool(messages) and messages[0].role == "system"
        question = _with_messages(question, messages[opens_with_one:])
    return structs.replace(question, system=system)


def _with_messages(question: Question, messages: list[Message]) -> Question:
    assert question.conversation is not None
    conversation = structs.replace(question.conversation, messages=tuple(messages))
    return structs.replace(question, conversation=conversation)
