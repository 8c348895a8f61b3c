"""Reads a finished answer as a message, and records its calls and its faults at their tokens."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from lmtui.decoding.events import Mismatch
from lmtui.sessions.branch import Branch, message_of
from lmtui.sessions.records import ROOT, Fault, ReplyRecord, TokenNode
from lmtui.text.call_checks import Rival, Step, check_call, closest_rival
from lmtui.text.prompt import Message
from lmtui.text.replies import parse_reply
from lmtui.text.tokenizer import decode_piece


class Review(NamedTuple):
    reply: ReplyRecord
    rival: Rival | None
    """The tool that came closest to being called in another's place."""


def record_reply(
    branch: Branch, message: Message | None = None, mismatch: Mismatch | None = None
) -> Review | None:
    """Records what there is to say about the answer at a branch's end, if anything.

    `message` is the answer as it was parsed already, whose calls keep their ids.
    """
    session, answer = branch.session, branch.answer
    if answer is None or not answer.tokens:
        return None
    (turn, tokens), setup = answer, branch.setup
    may_call = session.settings[tokens[-1].settings or 0].tool_choice != "none"
    is_whole = tokens[-1].finish in ("end", "stop", "constraint") or answer.is_prompt
    tools = setup.tools if may_call and is_whole else ()
    steps = _steps(tokens) if tools else []
    text = "".join(step[0] for step in steps)
    key = f"{turn.id} {branch.end}"
    parsed, spans = parse_reply(
        text[: len(text) - tokens[-1].trim], tools, setup.call_format, opened=turn.thinking, key=key
    )
    if answer.is_prompt:
        message = turn.as_message
    elif message is None or not message.tool_calls:
        message = parsed if spans else message_of(session, answer)
    ends = list(accumulate(len(step[0]) for step in steps))

    def token_at(offset: int) -> int:
        return tokens[min(bisect_right(ends, offset), len(tokens) - 1)].id

    faults = []
    for at, call in enumerate(message.tool_calls):
        if fault := check_call(call, setup.tools):
            faults.append(Fault(fault, token_at(spans[at].arguments[0]) if spans[at:] else ROOT))
    if mismatch:
        faults.append(Fault(_told(mismatch), tokens[min(mismatch.token, len(tokens) - 1)].id))
    if not (message.tool_calls or faults):
        return None
    rivals = filter(None, (closest_rival(steps, span.name, tools) for span in spans))
    rival = max(rivals, key=lambda each: each.p, default=None)
    choice = token_at(spans[0].name[0]) if spans else ROOT
    reply = ReplyRecord(
        branch.end,
        message,
        tuple(faults),
        tuple((token_at(span.whole[0]), token_at(span.whole[1] - 1)) for span in spans),
        tokens[rival.token].id if rival else choice,
    )
    if session.replies.get(branch.end) != reply:
        session.record(reply)
    return Review(reply, rival)


def _told(mismatch: Mismatch) -> str:
    if mismatch.lost_thoughts:
        return "The next prompt will lack these thoughts."
    return f"The next prompt will have “{mismatch.rendered}” in place of “{mismatch.written}”."


def _steps(tokens: list[TokenNode]) -> list[Step]:
    steps: list[Step] = []
    pending = b""
    for node in tokens:
        text, pending = decode_piece(pending, b"" if node.finish == "end" else node.piece)
        listed = prediction.candidates if (prediction := node.prediction) else []
        p = next((each.p for each in listed if each.id == node.token), 0.0)
        steps.append((text, p, [(each.text, each.p) for each in listed]))
    return steps
