"""Going on from a saved session, with the model and the switches that it had."""

from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.cli.options import is_typed
from lmtui.models.options import QUANTS, ModelInfo, ModelOptions
from lmtui.sessions.records import Turn
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question


def resumed(
    session: Session, options: ModelOptions, intervention: Intervention
) -> tuple[ModelOptions, Intervention]:
    """Returns what the session's last answer was written with, except where flags are typed."""
    options = as_it_was(options, session.models[session.nodes[session.head].model])
    if not is_typed("steer", "ablate"):
        intervention = session.last_intervention()
    return options, intervention


def going_on(asking: Question, last: Turn) -> Question:
    """Keeps a reopened session's system prompt and switches, unless flags set them."""
    chat = False if asking.chat is None and not last.chat else asking.chat
    thinking = last.thinking_switch if asking.thinking is None else asking.thinking
    return structs.replace(
        asking, system=asking.system or last.system, chat=chat, thinking=thinking
    )


def as_it_was(options: ModelOptions, model: ModelInfo) -> ModelOptions:
    """Returns the options of a session's own model, unless the command line names another."""
    if model.capabilities.is_remote or (is_typed("model") and options.model != model.name):
        return options
    # Flags such as --trust-remote-code were given for the session's model, not the default one.
    options = structs.replace(options, model=model.name).as_loaded(model)
    if model.asked_context and not is_typed("context"):
        options = structs.replace(options, context=model.asked_context)
    if is_typed("model", "backend", "quant", "device", "url"):
        return options
    quant = model.precision if model.precision in QUANTS else None
    return structs.replace(options.on(model.backend), quant=quant)
