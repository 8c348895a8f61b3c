"""The command that asks what a change would have done to an answer: `replay`."""

from typing import Any

import click
from msgspec import structs

import lmtui
from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import note, reporting, show_json, show_lines, width
from lmtui.cli.prompting import for_images, prompt_argument, shown_in
from lmtui.cli.resuming import as_it_was
from lmtui.comparison.replay import TOP, Replay
from lmtui.data.conversations import read_conversation
from lmtui.decoding import notation
from lmtui.decoding.presets import apply_preset
from lmtui.decoding.settings import PARAMETERS, Settings, is_list
from lmtui.models.capabilities import CAPABILITIES
from lmtui.models.options import QUANTS, ModelOptions
from lmtui.render import replay as views
from lmtui.render.lines import paragraph
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import read_session
from lmtui.sessions.store import find_session
from lmtui.text.figures import count

_NONE = "none"
_OF_THE_ANSWER = (
    *("prompt", "files", "images", "messages", "tools", "system", "chat", "thinking", "template"),
    *("shots", "special_tokens", "answer", "turn", "steer", "ablate", "preset", *PARAMETERS),
)
"""The parameters whose values a session has of its own."""

_change_flags = flags.stack(
    click.option("--vs-prompt", help="Other text for the prompt, or for the user's last message."),
    click.option("--vs-system", help="Another system prompt; empty for none."),
    click.option("--vs-messages", metavar="FILE", help="Another conversation, as for --messages."),
    click.option("--vs-model", help="Another model with the same vocabulary."),
    click.option("--vs-adapter", metavar="FOLDER", help=f"Another adapter, or {_NONE}."),
    click.option(
        "--vs-backend",
        **flags.one_of(*(name for name, able in CAPABILITIES.items() if able.full_logits)),
        help="Another backend.",
    ),
    click.option("--vs-quant", **flags.one_of(*QUANTS), help="Another quantization."),
    click.option(
        "--vs-steer",
        multiple=True,
        metavar="FILE.gguf[@LAYERS][:STRENGTH]",
        help=f"Steering in the place of --steer, or {_NONE}. Repeat it to mix several.",
    ),
    click.option(
        "--vs-ablate",
        multiple=True,
        metavar="LAYER.HEAD",
        help=f"Heads in the place of --ablate, or {_NONE}. Repeat it for more.",
    ),
    click.option("--vs-preset", help="Another preset."),
    # One for each setting would double the help, so --vs-temperature stands for them all.
    *(
        click.option(
            f"--vs-{name.replace('_', '-')}",
            multiple=is_list(name),
            hidden=name != "temperature",
            metavar="VALUE",
            help="Another temperature. Every setting has such a flag, as in --vs-top-p.",
        )
        for name in PARAMETERS
    ),
)


@click.command()
@click.option("--session", help="Replay the last answer of this session: its id, its file or last.")
@click.option("--answer", help="Replay this text, in the place of an answer that the model writes.")
@click.option(
    "--turn",
    type=click.IntRange(0),
    help="How many earlier answers the prompt goes on from. Each turn has noise of its own.",
)
@_change_flags
@flags.top_flag(TOP)
@flags.json_flag
@prompt_argument
@flags.model_options()
@flags.intervention_options
@flags.settings_options
def replay(
    options: ModelOptions,
    settings: Settings,
    intervention: Intervention,
    prompt: str,
    asked: dict[str, Any],
    session: str | None,
    answer: str | None,
    turn: int | None,
    top: int,
    as_json: bool,
    **given: Any,
) -> None:
    """Mark the tokens of an answer that a change would have made different.

    The model answers PROMPT, and each draw is then made again under the change, with the same
    noise. If --messages end with an answer, that one is replayed.
    """
    changes = _changes(given)
    if session is None:
        options = for_images(options, shown_in(asked))
        source = {"prompt": prompt, "answer": answer, "turn": turn, "settings": settings, **asked}
        source |= {"steer": intervention.steering, "ablate": intervention.ablated}
    elif flags.is_typed(*_OF_THE_ANSWER):
        raise click.UsageError(
            "A session has its own prompt, answer and settings. To change one, use a flag such as "
            "--vs-prompt."
        )
    else:
        path = find_session(session)
        saved = read_session(path)
        if saved.head:
            options = as_it_was(options, Branch(saved, saved.head).model)
        source = {"session": path}
    changes["vs_model"] = _other_model(options, given)
    with reporting() as report:
        result = lmtui.replay(options, top=top, report=report, **source, **changes)
    if as_json:
        show_json(result)
    else:
        _show(result)


def _changes(given: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords of `lmtui.replay`. A mistake in them shows before the model loads."""
    settings = {
        name: (notation.parse_items if is_list(name) else notation.parse)(name, value)
        for name in PARAMETERS
        if (value := given[f"vs_{name}"]) not in (None, ())
    }
    Settings().replace(**settings)
    if given["vs_preset"]:
        apply_preset(Settings(), given["vs_preset"])
    changes = {f"vs_{name}": value for name, value in settings.items()}
    changes |= {name: given[name] for name in ("vs_prompt", "vs_system", "vs_preset")}
    if given["vs_messages"]:
        changes["vs_messages"] = flags.with_flags(read_conversation(given["vs_messages"]))
    steer, ablate = (
        [each for each in given[n] if each != _NONE] for n in ("vs_steer", "vs_ablate")
    )
    applied = Intervention.of(steer, ablate)
    changes["vs_steer"] = applied.steering if given["vs_steer"] else None
    changes["vs_ablate"] = applied.ablated if given["vs_ablate"] else None
    return changes


def _other_model(first: ModelOptions, given: dict[str, Any]) -> ModelOptions | None:
    model, adapter, backend, quant = (
        given[f"vs_{name}"] for name in ("model", "adapter", "backend", "quant")
    )
    if not (model or adapter or backend or quant):
        return None
    if quant and backend and not CAPABILITIES[backend].quantizes:
        raise click.UsageError("--vs-quant is for llama.cpp. Leave out one of it and --vs-backend.")
    second = structs.replace(
        first.with_model(model or first.model),
        # On a command line, these are given for both of the models that it names.
        trust_remote_code=first.trust_remote_code,
        allow_pickle=first.allow_pickle,
    )
    if adapter:
        second = structs.replace(second, adapter=None if adapter == _NONE else adapter)
    if quant and second.is_gguf:
        raise click.UsageError("A GGUF has its own quantization. Name another with --vs-model.")
    if backend is None and (quant or second.is_gguf):
        backend = "llama"
    second = second.on(backend or first.backend, quant)
    second.check_backend()
    return second


def _show(result: Replay) -> None:
    room, bars = min(width(), 100), []
    if result.first is not None and result.changed:
        bars = views.before_and_after(result.tokens[result.first], min(room, 72))
    summary = paragraph(views.summary(result), room, "title")
    if about_noise := views.about_noise(result):
        summary += paragraph(about_noise, room)
    show_lines(views.marked_text(result, room), summary, bars, views.most_moved(result, room))
    turn = f" · turn {result.turn}" if result.turn else ""
    note(f"{count(len(result.tokens), 'token')} · {result.provenance.summary}{turn}")
