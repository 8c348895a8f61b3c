"""The commands that fine-tune a model, and show what that changed."""

import shlex
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.experiments import column_flags, open_shown
from lmtui.cli.output import note, note_kept, reporting, show_json, show_lines, width
from lmtui.cli.prompting import prompt_argument
from lmtui.comparison.windows import MAX_TEXT_MEGABYTES
from lmtui.data.conversations import read_conversations, read_tools
from lmtui.data.sniffing import holds_conversations
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelOptions
from lmtui.render import experiments, training
from lmtui.training.plan import Plan
from lmtui.training.preferences import read_preferences
from lmtui.training.results import NotSavedError, Tuned
from lmtui.util.errors import LmtuiError
from lmtui.util.files import read_text


@click.command()
@click.argument("source")
@click.option("-o", "--output", required=True, help="A new folder, or a stopped run's.")
@click.option("--text", "is_text", is_flag=True, help="SOURCE is plain text; the default for .txt.")
@click.option(
    "--preferences", is_flag=True, help="SOURCE has prompt, chosen and rejected, for DPO."
)
@click.option(
    "--messages", is_flag=True, help="SOURCE holds conversations; the default if its keys say so."
)
@click.option("--tools", metavar="FILE", help="The tools that each conversation offers.")
@click.option("--beta", type=float, help="The higher, the less DPO moves the model [0.1]")
@flags.chat_flag
@column_flags
@click.option("--steps", type=int, help="Training steps [150]")
@click.option("--batch", type=int, help="Examples in each step [16]")
@click.option("--learning-rate", type=float, help="By default, one that suits the method.")
@click.option("--seed", type=int, help="For the order of the data and the new weights [0]")
@click.option("--shots", type=int, help="For the few-shot row of the table [4]")
@click.option("--limit", type=int, help="Score a seeded sample of so many test rows [256]")
@click.option("--first", type=int, help="Score the first test rows instead, as papers do.")
@flags.json_flag
@flags.model_options(*flags.TORCH_FLAGS, "chat_template", "bits")
def tune(
    options: ModelOptions,
    source: str,
    is_text: bool,
    preferences: bool,
    messages: bool,
    tools: str | None,
    answer: str | None,
    columns: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Fine-tune on SOURCE: a task, a text, conversations or preferences."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if "first" in fields and "limit" in fields:
        raise LmtuiError("Give --limit for a sample, or --first for the first rows; not both.")
    is_other = is_text or answer or columns
    if preferences and is_other:
        raise LmtuiError("--preferences does not go with --text, --answer or --columns.")
    if messages and (preferences or is_other):
        raise LmtuiError(
            "--messages does not go with --preferences, --text, --answer or --columns."
        )
    messages = messages or (not (preferences or is_other) and holds_conversations(source))
    if not preferences and "beta" in fields:
        raise LmtuiError("--beta is for DPO. Add --preferences.")
    if not (preferences or messages) and "chat" in fields:
        raise LmtuiError("--chat and --raw are for conversations and DPO. Add --preferences.")
    if tools and not messages:
        raise LmtuiError("--tools is for a file of conversations.")
    if messages:
        chats, offered = read_conversations(source), read_tools(tools) if tools else ()
        chats = [structs.replace(each, tools=offered or each.tools) for each in chats]
        plan = Plan(conversations=chats, **fields)
    elif preferences:
        plan = Plan(preferences=read_preferences(source), **fields)
    elif is_text or source == "-" or Path(source).suffix.lower() in (".txt", ".md"):
        plan = Plan(text=read_text(source, MAX_TEXT_MEGABYTES), **fields)
    else:
        plan = Plan(task=open_shown(source, answer, columns), **fields)
    import lmtui

    try:
        with reporting() as report:
            tuned = lmtui.tune(options, plan, report=report)
    except NotSavedError as error:
        if error.tuned:
            _show(error.tuned, as_json)
        raise
    _show(tuned, as_json)
    if not as_json:
        note_kept(tuned.id)
        note(f"Saved in {tuned.path}")
        if tuned.adapter:
            folder = Path(plan.output, Path(tuned.adapter).relative_to(tuned.path))
            used = ["-m", options.model, "--adapter", str(folder)]
            used += ["--bits", str(options.bits)] if options.bits else []
            used += ["--chat-template", options.chat_template] if options.chat_template else []
            note(f"To use it: lmtui {shlex.join(used)}")


@click.command()
@prompt_argument
@click.option("--base", metavar="MODEL", help="By default, the one that the model was tuned from.")
@flags.json_flag
@flags.model_options(*flags.TORCH_FLAGS, "quant", "chat_template")
@flags.intervention_options
@flags.settings_options
def gains(
    options: ModelOptions,
    settings: Settings,
    prompt: str,
    base: str | None,
    asked: dict[str, Any],
    intervention: Intervention,
    as_json: bool,
) -> None:
    """Set a tuned model's answer beside its base's, with what each token gained or lost."""
    other = options.with_model(base) if base else None
    import lmtui

    with reporting() as report:
        found = lmtui.gains(
            prompt,
            options,
            other,
            settings,
            steer=intervention.steering,
            ablate=intervention.ablated,
            report=report,
            **asked,
        )
    if as_json:
        show_json(found)
    else:
        show_lines(training.gains(found, min(width(), 120)))
        note(found.provenance.summary)


def _show(tuned: Tuned, as_json: bool) -> None:
    if as_json:
        show_json(tuned)
    else:
        show_lines(
            training.tuning_plot(tuned.steps, min(width(), 90), 9),
            experiments.outcome_table(tuned.table, width()),
        )
        note(tuned.provenance.summary)
