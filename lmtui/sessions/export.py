"""A session in other formats. JSON holds every branch; the others hold the current one.

None holds anything of a deleted branch, or the path of a model or a vector.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from lmtui.backends.intervention import Intervention, MeanHead
from lmtui.decoding.settings import Settings
from lmtui.models.options import ModelInfo
from lmtui.sessions.branch import Branch, Passage
from lmtui.sessions.notes import out_of_view, view_note
from lmtui.sessions.records import FORMAT, ROOT, Node, TokenNode, Turn
from lmtui.sessions.tree import Session, title_of
from lmtui.text.doubt import SURPRISE_STEPS, doubt
from lmtui.text.figures import percent
from lmtui.text.openai_form import as_openai
from lmtui.text.tokenizer import decode_piece, leftover
from lmtui.text.visible import prose, token_label
from lmtui.util.errors import LmtuiError, did_you_mean, warn
from lmtui.util.tables import as_csv, as_json

_MOST_STEPS = 3
_SPEAKERS = {"user": "You", "system": "System", "tool": "Tool"}
_OPENAI_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "response_format", "logit_bias", "stop"),
    *("temperature", "top_p", "max_tokens", "seed", "presence_penalty", "frequency_penalty"),
}


def export(session: Session, kind: str, with_answer: bool = True) -> str:
    """Returns a session in one of `FORMATS`. A request can leave its last answer off."""
    if not with_answer:
        if kind != "openai":
            raise LmtuiError("Only a request can leave its last answer off. Add -f openai.")
        return _openai(Branch(session, session.head), with_answer=False)
    if kind not in FORMATS:
        raise LmtuiError(f"There is no export format '{kind}'. {did_you_mean(kind, FORMATS)}")
    return FORMATS[kind](Branch(session, session.head))


def format_of(path: Path) -> str:
    if path.name.lower().endswith(".openai.json"):
        return "openai"
    suffix = path.suffix.lower().removeprefix(".")
    kind = {"txt": "text", "md": "markdown", "htm": "html"}.get(suffix, suffix)
    if kind not in FORMATS:
        raise LmtuiError(
            f"End the name of {path} in .txt, .md, .json, .csv or .html, for its format, "
            "or in .openai.json for a request."
        )
    return kind


class _Block(NamedTuple):
    speaker: str
    passages: list[Passage]
    note: str
    """What the model could no longer see from here on."""


def _blocks(branch: Branch) -> Iterator[_Block]:
    """Yields the blocks. A raw prompt and its continuation are one text."""
    passages = branch.passages
    turns = [each.turn for each in passages]
    for at, turn in enumerate(turns):
        model, note = branch.session.models[turn.model].short_name, view_note(turns[:at], turn)
        shown = passages[at : at + 1] if turn.chat else passages[at : at + 2]
        model += _applied_to(branch.session, shown[-1])
        if turn.chat:
            yield _Block(
                _SPEAKERS.get(turn.role, "Assistant" if turn.given else model), shown, note
            )
        elif turn.role == "user":
            yield _Block(f"You, continued by {model}", shown, note)


def _title(branch: Branch, others: Iterable[Node] = ()) -> str:
    """Returns the title. A title that was made of a message which is left out gives way to the
    first that is not."""

    def titles(nodes: Iterable[Node]) -> list[str]:
        turns = (each for each in nodes if isinstance(each, Turn) and each.role == "user")
        return [title_of(turn.text, turn.files) for turn in turns]

    session = branch.session
    shown = titles([*(each.turn for each in branch.passages), *others])
    if session.title in shown or session.title not in titles(session.nodes.values()):
        return session.title
    return shown[0] if shown else ""


def _without_paths(model: ModelInfo) -> ModelInfo:
    names = {field: getattr(model, field) for field in ("name", "adapter", "base", "chat_template")}
    whole = {field: name for field, name in names.items() if name and Path(name).is_absolute()}
    return structs.replace(model, **{field: Path(name).name for field, name in whole.items()})


def _by_file_name(applied: Intervention) -> Intervention:
    heads = (
        structs.replace(each, path=Path(each.path).name) if isinstance(each, MeanHead) else each
        for each in applied.ablated
    )
    return applied.with_ablated(heads).with_steering(
        structs.replace(each, path=Path(each.path).name) for each in applied.steering
    )


def _applied_to(session: Session, passage: Passage) -> str:
    """Returns what steered an answer, to stand after the model's name."""
    summaries = [session.intervention_of(node).summary for node in passage.tokens]
    if not any(summaries):
        return ""
    steps = [summary or "plain" for summary, _ in groupby(summaries)]
    if len(steps) > _MOST_STEPS:
        steps[1:-1] = ["…"]
    return f" [{' → '.join(steps)}]"


def _text_of(passages: list[Passage]) -> str:
    return prose(_image_notes(passages) + "".join(map(_whole_text, passages)))


def _whole_text(passage: Passage) -> str:
    return passage.text + _left_out_of(passage)


def _left_out_of(passage: Passage) -> str:
    """Returns what a message said that its tokens lack, because the chat template ignored it."""
    turn, text = passage.turn, passage.text
    lines = [f"{call.name}({call.arguments})" for call in turn.tool_calls if call.name not in text]
    if text:
        return "".join(f"\n{line}" for line in lines)
    return "\n".join(filter(None, [turn.message, *lines]))


def _image_notes(passages: list[Passage]) -> str:
    return "".join(f"[{each.name}, {each.size}]\n" for each in passages[0].turn.images)


def _text(branch: Branch) -> str:
    parts = []
    for speaker, passages, note in _blocks(branch):
        if note:
            parts.append(f"({note}.)")
        label = f"{prose(speaker)}: " if passages[0].turn.chat else ""
        parts.append(label + _text_of(passages))
    return "\n\n".join(parts) + "\n"


def _markdown(branch: Branch) -> str:
    """Writes Markdown. An answer keeps its formatting. Raw text and attached files are fenced."""
    from lmtui.sessions.inert_markdown import escaped, fenced, inert

    def one_line(text: str) -> str:
        return escaped(" ".join(prose(text).split()))

    parts = [f"# {one_line(_title(branch))}"]
    for speaker, passages, note in _blocks(branch):
        if note:
            parts.append(f"*{note}.*")
        parts.append(f"**{one_line(speaker)}**")
        parts.append(one_line(_image_notes(passages)))
        turn, text, done = passages[0].turn, "".join(map(_whole_text, passages)), 0
        if not turn.chat:
            parts.append(fenced(prose(text)))
            continue
        for file in (each for each in turn.attachments if each.start < each.end):
            parts += [
                inert(prose(text[done : file.start])),
                fenced(prose(text[file.start : file.end])),
            ]
            done = file.end
        parts.append(inert(prose(text[done:])))
    return "\n\n".join(filter(None, parts)) + "\n"


def _json(branch: Branch) -> str:
    """Nodes keep their ids. Models and settings are numbered anew, without those that go unused."""
    session, deleted = branch.session, set(branch.session.deleted)
    kept: dict[int, Node] = {}
    for node in session.nodes.values():
        if node.id not in deleted and (node.parent in kept or node.parent == ROOT):
            kept[node.id] = node
    tokens = (node for node in kept.values() if isinstance(node, TokenNode))
    models = _places(node.model for node in kept.values())
    settings = _places(node.settings for node in tokens if node.settings is not None)
    setups = _places([0, *(node.setup for node in kept.values() if isinstance(node, Turn))])

    def renumbered(node: Node) -> Node:
        if isinstance(node, Turn):
            return structs.replace(node, model=models[node.model], setup=setups[node.setup])
        if node.settings is None:
            return structs.replace(node, model=models[node.model])
        return structs.replace(node, model=models[node.model], settings=settings[node.settings])

    return as_json(
        {
            "format": FORMAT,
            "title": _title(branch, kept.values()),
            "messages": [
                {"role": each.turn.role, "text": _whole_text(each)} for each in branch.passages
            ],
            "head": session.head,
            "out_of_view": sorted(out_of_view([each.turn for each in branch.passages])),
            "models": [_without_paths(session.models[at]) for at in models],
            "settings": [session.settings[at] for at in settings],
            "interventions": [_by_file_name(session.interventions[at]) for at in settings],
            "setups": [session.setups[at] for at in setups],
            "replies": [reply for node, reply in session.replies.items() if node in kept],
            "names": {node: name for node, name in session.names.items() if node in kept},
            "deleted": [],
            "nodes": list(map(renumbered, kept.values())),
        }
    )


def _openai(branch: Branch, with_answer: bool = True) -> str:
    """Writes a chat completions request, and warns of what a server will not repeat."""
    conversation = branch.as_conversation()
    messages = conversation.messages
    if not with_answer and messages and messages[-1].role == "assistant":
        messages = messages[:-1]
    if not messages:
        raise LmtuiError("This session has no message to put in a request.")
    settings = {"temperature": Settings().temperature} | conversation.settings  # servers' differ
    thinking = branch.question.thinking_switch
    sent = structs.replace(conversation, messages=messages, settings=settings, thinking=thinking)
    request = {"model": _without_paths(branch.model).name} | as_openai(sent)
    if others := [name for name in request if name not in _OPENAI_FIELDS]:
        warn(f"OpenAI's own API has no {', '.join(others)}. Remove what your server refuses.")
    if branch.question.template:
        warn(f"The request lacks the instruction and the shots of {branch.question.template}.")
    if applied := branch.session.last_intervention().summary:
        warn(f"A request cannot hold what was applied to the model: {applied}.")
    return as_json(request)


def _places(numbers: Iterable[int]) -> dict[int, int]:
    return {number: at for at, number in enumerate(sorted(set(numbers)))}


def _csv(branch: Branch) -> str:
    header = "turn role id text hex origin p logprob rank entropy_bits model backend precision"
    rows = []
    number, before = 1, ""
    for turn, tokens in branch.passages:
        number, before = number + (before == "assistant"), turn.role
        for node in tokens:
            model = _without_paths(branch.session.models[node.model])
            p = None if node.logprob is None else math.exp(node.logprob)
            token = (node.token, prose(node.text), node.piece.hex(), node.origin)
            scores = (p, node.logprob, node.rank or None, node.entropy_bits)
            applied = branch.session.intervention_of(node).summary
            engine = (model.name, model.backend, model.precision)
            rows.append((number, turn.role, *token, *scores, *engine, applied))
    return as_csv([*header.split(), "applied"], rows)


def _html(branch: Branch) -> str:
    import jinja2

    def shown(passage: Passage) -> Iterator[tuple[TokenNode, str]]:
        pending = b""
        for node in passage.tokens:
            text, pending = decode_piece(pending, b"" if node.finish == "end" else node.piece)
            yield node, prose(text + (leftover(pending) if node is passage.tokens[-1] else ""))

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "percent": percent,
        "label": token_label,
        "doubt": doubt,
        "prose": prose,
    }
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    used = {node.model for node in branch.session.lineage(branch.session.head)}
    return page.render(
        title=_title(branch),
        models=[branch.session.models[at] for at in sorted(used)],
        blocks=_blocks(branch),
        shown=shown,
        left_out_of=_left_out_of,
        steps=SURPRISE_STEPS,
    )


FORMATS: dict[str, Callable[[Branch], str]] = {
    "text": _text,
    "markdown": _markdown,
    "json": _json,
    "csv": _csv,
    "html": _html,
    "openai": _openai,
}
