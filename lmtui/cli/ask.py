"""`ask`: a question in a pipeline. Only the answer is printed, and the run is a session."""

import os
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.cli import options as flags
from lmtui.cli.output import Reporter, note, opened, printing, show_bytes, show_json, warn
from lmtui.cli.prompting import (
    check_fits,
    file_flag,
    for_images,
    read_mentioned,
    show_notes,
    take_conversation,
    take_prompt_options,
)
from lmtui.cli.resuming import going_on, resumed
from lmtui.cli.writing import total_of
from lmtui.data.conversations import parse_conversation
from lmtui.decoding.events import ENDINGS, Done, Token
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.sessions.branch import Branch
from lmtui.sessions.conversations import add_conversation, record_answer
from lmtui.sessions.journal import Journal
from lmtui.sessions.store import find_session
from lmtui.sessions.tree import Session
from lmtui.tasks.building import Question, requested_settings
from lmtui.text.attachments import PIPED, AttachedFile, images_in, joined, read_piped, unknown_paths
from lmtui.text.prompt import Message, Prompt, ToolCall
from lmtui.text.replies import parse_reply
from lmtui.text.thinking import opens_thinking
from lmtui.text.visible import prose
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, shortened

if TYPE_CHECKING:
    from lmtui.api.model import Model


@click.command()
@click.argument("words", nargs=-1, metavar="[PROMPT]")
@click.option("-c", "--continue", "goes_on", is_flag=True, help="Go on from the last `ask`.")
@click.option("--session", help="Go on from this session: its id, or its file.")
@file_flag
@flags.image_flags
@flags.conversation_flags
@flags.prompt_options
@flags.top_flag(10)
@flags.json_flag
@flags.model_options()
@flags.intervention_options
@flags.settings_options
def ask(
    options: ModelOptions,
    settings: Settings,
    intervention: Intervention,
    goes_on: bool,
    session: str | None,
    top: int,
    as_json: bool,
    **given: Any,
) -> None:
    """Answer PROMPT, with the text that is piped in and the files that it names with @.

    Only the answer is printed. Each run is a session, which `lmtui --resume` opens with its bars.
    """
    if given["messages"] and (goes_on or session):
        raise click.UsageError("--messages starts a conversation, so it cannot go on from another.")
    text, files = _read_message(given)
    asked = take_conversation(given)
    if conversation := asked.get("messages"):
        settings = flags.under_flags(requested_settings(conversation))
        conversation = flags.with_flags(conversation)
    question = Question(
        text=text,
        images=images_in(files),
        conversation=conversation,
        tools=asked.get("tools", ()),
        date=date.today().isoformat(),
        **take_prompt_options(given),
    )
    if goes_on or session:
        journal = Journal.open(find_session(session) if session else _last_asked())
    else:
        journal = Journal(Session())
    if journal.session.head:
        options, intervention = resumed(journal.session, options, intervention)
        last = journal.session.last_settings() or Settings()
        settings = flags.under_flags(last.replace(seed=None, **flags.NO_CONSTRAINT))
        branch = Branch(journal.session, journal.session.head)
        question = _after(branch, question)
        if calls := branch.open_calls():
            question, files = _as_result(calls, question, files), []
    images = [image for each in question.whole.messages for image in each.images]
    with opened(for_images(options, images)) as (model, reporter):
        prompt = _render(model, question, files, settings)
        settings = settings.seeded()
        turn = _add_question(journal.session, question, files, prompt, model.info)
        events = model.generate(
            prompt,
            settings,
            top=top,
            steer=intervention.steering,
            ablate=intervention.ablated,
            adapter=intervention.adapter,
        )
        shown = _clearing(events, reporter)
        with closing(_saved(shown, journal, turn, model.info, settings, intervention)) as saved:
            if as_json:
                for event in saved:
                    show_json(event)
            else:
                _print(saved, prompt)
        if journal.path.exists():
            model.save_cache(journal.path)


def _read_message(given: dict[str, Any]) -> tuple[str, list[AttachedFile]]:
    """Returns the typed text and its files. A mention in piped text is never followed."""
    text = " ".join(word for word in given["words"] if word != "-")
    is_taken = "-" in (*given["files"], *given["images"], given["messages"], given["tools"])
    files = read_mentioned(text, given["files"], given["images"], given["tiles"])
    for name in unknown_paths(text, [file.name for file in files]):
        raise LmtuiError(
            f"No file is named {shortened(name)}. "
            f"To send it as text, put it in backticks: `@{shortened(name)}`"
        )
    if not is_taken and ("-" in given["words"] or not stat.S_ISCHR(os.fstat(0).st_mode)):
        files = read_piped(len(joined(files, text))) + files
    if not text.strip() and [file.name for file in files] == [PIPED]:
        return files[0].text, []
    if not (text.strip() or files or given["messages"]):
        raise click.UsageError("There is nothing to ask. Give a PROMPT, or pipe text in.")
    return text, files


def _last_asked() -> Path:
    """Returns the session of the last `ask`. The app and the server may have newer ones."""
    pointer = paths.last_ask_file()
    if not pointer.exists():
        raise LmtuiError("There is no earlier `ask` to go on from. Leave -c out to start one.")
    path = Path(os.fsdecode(pointer.read_bytes()))
    if not path.is_file():
        raise LmtuiError("The last `ask` has been deleted. Name a session with --session.")
    return path


def _after(branch: Branch, question: Question) -> Question:
    if not branch.question.chat or question.chat is False:
        raise LmtuiError(
            "Only a chat can go on, and this is raw text. Use a model that has a chat template."
        )
    earlier = structs.replace(branch.as_conversation(), settings={}, tool_choice="auto")
    return structs.replace(going_on(question, branch.question), conversation=earlier)


def _as_result(calls: list[ToolCall], question: Question, files: list[AttachedFile]) -> Question:
    """Makes what was sent the result of the tool that the last answer called."""
    if len(calls) > 1:
        raise LmtuiError(
            f"The last answer waits for the results of {len(calls)} calls. "
            "Give them in the app, with `lmtui --resume`."
        )
    assert question.conversation is not None
    result = Message(
        "tool", joined(files, question.text), question.images, tool_call_id=calls[0].id
    )
    messages = (*question.conversation.messages, result)
    conversation = structs.replace(question.conversation, messages=messages)
    return structs.replace(question, text="", images=(), conversation=conversation)


def _render(
    model: "Model", question: Question, files: list[AttachedFile], settings: Settings
) -> Prompt:
    def render(files: list[AttachedFile]) -> Prompt:
        return model.render(structs.replace(question, text=joined(files, question.text)))

    prompt = render(files)
    check_fits(prompt, files, render, model.info, settings)
    show_notes(prompt)
    return prompt


def _add_question(
    session: Session, question: Question, files: list[AttachedFile], prompt: Prompt, info: ModelInfo
) -> int:
    """Adds what was asked to the session, and returns the turn of its answer."""
    if question.conversation and not (session.head and (question.text or files)):
        whole = structs.replace(question, text=joined(files, question.text)).whole
        return add_conversation(
            session, whole, prompt, info, thinking=question.thinking, date=question.date
        )
    branch = Branch(session, session.head)
    if session.head and branch.model.name != info.name:
        warn(f"{branch.model.short_name} wrote the last answer, and {info.short_name} goes on.")
    session.add_question(
        session.head,
        branch.ids() if session.head and branch.model.shares_ids_with(info) else [],
        question,
        prompt,
        info,
        dropped=branch.question.dropped if session.head else 0,
        files=files,
    )
    return session.head


def _clearing(events: Iterable[Token | Done], reporter: Reporter) -> Iterator[Token | Done]:
    for event in events:
        reporter.clear()
        yield event


def _saved(
    events: Iterable[Token | Done],
    journal: Journal,
    turn: int,
    info: ModelInfo,
    settings: Settings,
    intervention: Intervention,
) -> Generator[Token | Done, None, None]:
    """Passes the events on, and saves the answer as far as it got, even if the pipe closes."""
    tokens: list[Token] = []
    message: Message | None = None
    try:
        for event in events:
            if isinstance(event, Token):
                tokens.append(event)
            elif event.calls:
                message = parse_conversation([event.message]).messages[0]
            yield event
    finally:
        if tokens:
            record_answer(journal.session, turn, tokens, info, settings, intervention, message)
            journal.close()
            storage.write_bytes(paths.last_ask_file(), os.fsencode(journal.path.absolute()), True)


def _print(events: Iterable[Token | Done], prompt: Prompt) -> None:
    """Prints the answer as it comes, without its thoughts, and each tool call as a line of JSON."""
    text, shown, opened = "", "", opens_thinking(prompt.text)
    for event in events:
        if isinstance(event, Token):
            text += event.text
            reply = parse_reply(
                text, prompt.tools, prompt.call_format, opened=opened, finished=False
            )
            content = reply.message.content
        else:
            content = event.message.get("content") or ""
        with printing():
            print(prose(content[len(shown) :]), end="", flush=True)
        shown = max(shown, content, key=len)
        if isinstance(event, Done):
            _print_ending(event, ends_line=not shown or shown.endswith("\n"))


def _print_ending(done: Done, ends_line: bool) -> None:
    if not ends_line:
        show_bytes(b"\n")
    for call in done.message.get("tool_calls", ()):
        show_json(call)
    if done.given:
        note(total_of(done))
    elif done.reason in ("max_tokens", "context_full", "content_filter"):
        warn(f"{ENDINGS[done.reason]}, so the answer is cut short.")
