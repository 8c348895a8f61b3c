"""A session in other formats. JSON holds every branch; the others hold the current one."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from lmtui.errors import LmtuiError, did_you_mean
from lmtui.sessions.branch import Branch, Passage
from lmtui.sessions.records import FORMAT, TokenNode
from lmtui.sessions.tree import Session
from lmtui.sessions.view import out_of_view, view_note
from lmtui.tables import as_csv, as_json
from lmtui.text.detokenizer import decode_piece, leftover
from lmtui.text.doubt import SURPRISE_STEPS, doubt
from lmtui.text.figures import percent
from lmtui.text.visible import prose, token_label

_MOST_STEPS = 3


def export(session: Session, kind: str) -> str:
    if kind not in FORMATS:
        raise LmtuiError(f"There is no export format '{kind}'. {did_you_mean(kind, FORMATS)}")
    return FORMATS[kind](Branch(session, session.head))


def format_of(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    kind = {"txt": "text", "md": "markdown", "htm": "html"}.get(suffix, suffix)
    if kind not in FORMATS:
        raise LmtuiError(
            f"End the name of {path} in .txt, .md, .json, .csv or .html, for its format."
        )
    return kind


class _Block(NamedTuple):
    speaker: str
    passages: list[Passage]
    note: str
    """What the model could no longer see from here on."""


def _blocks(branch: Branch) -> Iterator[_Block]:
    """A raw prompt and its continuation are one text."""
    passages = branch.passages
    turns = [each.turn for each in passages]
    for at, turn in enumerate(turns):
        model, note = branch.session.models[turn.model].short_name, view_note(turns[:at], turn)
        shown = passages[at : at + 1] if turn.chat else passages[at : at + 2]
        model += _applied_to(branch.session, shown[-1])
        if turn.chat:
            yield _Block("You" if turn.role == "user" else model, shown, note)
        elif turn.role == "user":
            yield _Block(f"You, continued by {model}", shown, note)


def _applied_to(session: Session, passage: Passage) -> str:
    """What steered an answer, to stand after the model's name."""
    summaries = [session.intervention_of(node).summary for node in passage.tokens]
    if not any(summaries):
        return ""
    steps = [summary or "plain" for summary, _ in groupby(summaries)]
    if len(steps) > _MOST_STEPS:
        steps[1:-1] = ["…"]
    return f" [{' → '.join(steps)}]"


def _text_of(passages: list[Passage]) -> str:
    return prose(_image_notes(passages) + "".join(passage.text for passage in passages))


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
    """An answer keeps its formatting. Raw text and attached files are fenced."""
    from lmtui.sessions.inert_markdown import escaped, fenced, inert

    def one_line(text: str) -> str:
        return escaped(" ".join(prose(text).split()))

    parts = [f"# {one_line(branch.session.title)}"]
    for speaker, passages, note in _blocks(branch):
        if note:
            parts.append(f"*{note}.*")
        parts.append(f"**{one_line(speaker)}**")
        parts.append(one_line(_image_notes(passages)))
        turn, text, done = passages[0].turn, "".join(each.text for each in passages), 0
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
    session = branch.session
    return as_json(
        {
            "format": FORMAT,
            "title": session.title,
            "messages": [{"role": each.turn.role, "text": each.text} for each in branch.passages],
            "head": session.head,
            "out_of_view": sorted(out_of_view([each.turn for each in branch.passages])),
            "models": session.models,
            "settings": session.settings,
            "interventions": session.interventions,
            "names": session.names,
            "deleted": session.deleted,
            "nodes": list(session.nodes.values()),
        }
    )


def _csv(branch: Branch) -> str:
    header = "turn role id text hex origin p logprob rank entropy_bits model backend precision"
    rows = []
    for number, (turn, tokens) in enumerate(branch.passages):
        for node in tokens:
            model = branch.session.models[node.model]
            p = None if node.logprob is None else math.exp(node.logprob)
            token = (node.token, prose(node.text), node.piece.hex(), node.origin)
            scores = (p, node.logprob, node.rank or None, node.entropy_bits)
            applied = branch.session.intervention_of(node).summary
            engine = (model.name, model.backend, model.precision)
            rows.append((number // 2 + 1, turn.role, *token, *scores, *engine, applied))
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
    return page.render(
        session=branch.session, blocks=_blocks(branch), shown=shown, steps=SURPRISE_STEPS
    )


FORMATS: dict[str, Callable[[Branch], str]] = {
    "text": _text,
    "markdown": _markdown,
    "json": _json,
    "csv": _csv,
    "html": _html,
}
