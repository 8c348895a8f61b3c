"""The command that repeats Write's last answer, or the latest question about that answer."""

import msgspec
from msgspec import structs

from lmtui.comparison.replay import Change, ReplayAnswer
from lmtui.decoding.jobs import Generate
from lmtui.decoding.settings import Settings
from lmtui.interpret.attribution.attribute import Attribute
from lmtui.interpret.confidence import MeasureConfidence
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.sessions.branch import Branch, Passage
from lmtui.tasks.building import Render
from lmtui.ui.context import AppContext
from lmtui.ui.job_log import as_it_ran
from lmtui.ui.messages import CurrentSession
from lmtui.ui.shell_command import ShellCommand
from lmtui.util.errors import LmtuiError


def repeat_answer(command: ShellCommand, context: AppContext) -> None:
    session = context.app.reply_to(CurrentSession())
    branch = Branch(session, session.head)
    if not (answer := branch.answer) or not answer.tokens or answer.is_prompt:
        raise LmtuiError("The model has written no answer here yet. Send a message first.")
    asked, last = Branch(session, answer.turn.id), answer.tokens[-1]
    settings, applied, ids = _settings_of(branch, answer), session.last_intervention(), asked.ids()
    logged = context.jobs.latest(Generate, Attribute, MeasureConfidence, ReplayAnswer)
    _prompt(command, asked, context)
    options = _options_of(session.models[last.model], context.engine.options)
    match logged[0].job if logged else None:
        case Attribute(subject, how) if subject.ids[: len(ids)] == ids:
            command.named("attribute").flags(answer=answer.text, by=how.by)
            command.flags(question=asked.question.text if asked.question.attachments else None)
            options, applied = logged[0].options, subject.intervention
            if how.within or len(subject.answer) < len(answer.tokens) - 1:
                command.notes.append("The command weighs the whole prompt, for the whole answer.")
        case MeasureConfidence(request=request) as job if request.ids == ids:
            command.named("confidence").fields(job, ("samples", "agreement", "answer"))
            command.settings(request.settings)
            options, applied = logged[0].options, request.intervention
        case job:
            command.named("generate").flags(turn=branch.turn or None).settings(settings)
            if isinstance(job, ReplayAnswer) and job.answer.request.ids == ids:
                _change(command.named("replay"), job.change, settings)
            if len({(each.settings, each.model) for each in answer.tokens}) > 1 or any(
                each.origin == "chosen" or session.intervention_of(each) != applied
                for each in answer.tokens
            ):
                command.notes.append(
                    "You changed this answer on the way. The command writes it anew, with the "
                    "settings of its last token."
                )
    command.model(options).intervention(applied)


def _settings_of(branch: Branch, answer: Passage) -> Settings:
    """Returns the answer's settings, with a limit at which it ends where it does here."""
    settings, length = branch.session.last_settings() or Settings(), len(answer.tokens)
    if answer.tokens[-1].finish in (None, "max_tokens") or length > settings.max_tokens:
        return settings.replace(max_tokens=length)
    return settings


def _options_of(model: ModelInfo, loaded: ModelOptions) -> ModelOptions:
    """Returns the options of the model that wrote a token, which may not be the loaded one."""
    bare = structs.replace(loaded, adapter=None, revision=None, chat_template=None, bits=None)
    return as_it_ran(bare.as_loaded(model), model)


def _prompt(command: ShellCommand, asked: Branch, context: AppContext) -> None:
    """Adds the last message as the prompt, and all that comes before it as a file."""
    turn, whole = asked.question, asked.as_conversation()
    earlier = whole.messages[bool(turn.system) :]
    if turn.role == "user" and not turn.images:
        earlier = earlier[:-1]
        command.text(turn.text if turn.template else turn.message)
    if earlier or whole.tools:
        kept = structs.replace(whole, messages=earlier, settings={})
        if earlier:
            command.flags(messages=command.saved_chats([kept]))
        else:
            command.flags(tools=command.saved_rows("tools.json", [list(whole.tools)]))
    if turn.template:
        tasks = [each.job.question.template for each in context.jobs.latest(Render)]
        if task := next((each for each in tasks if each and each.name == turn.template), None):
            command.flags(template=command.task_file(task))
        else:
            command.flags(template=turn.template, shots=turn.shots)
    command.flags(system=turn.system, thinking=turn.thinking_switch)
    command.flags(chat=None if turn.chat else False, special_tokens=turn.rendered or None)


def _change(command: ShellCommand, change: Change, settings: Settings) -> None:
    other = msgspec.convert(change.settings, Settings, str_keys=True)
    if names := [n for n in change.settings if getattr(other, n) != getattr(settings, n)]:
        command.flags(**{f"vs_{n}": "off" for n in names if getattr(other, n) in (None, "")})
        command.settings(other, names, "vs_")
    if change.question:
        command.flags(vs_messages=command.saved_chats([change.question.whole]))
    command.steering(change.steering or (), change.ablated or (), "vs_")
    command.flags(vs_steer="none" if change.steering == () else None)
    command.flags(vs_ablate="none" if change.ablated == () else None)
    if model := change.model:
        backend = None if model.backend == "auto" else model.backend
        command.flags(vs_model=model.model, vs_backend=backend, vs_quant=model.quant)
        command.flags(vs_adapter=model.adapter or "none")
    elif change.adapter is False:
        command.flags(vs_adapter="none")
