"""What the transcript says above a chat's message, and after an answer that was scored."""

import math
from collections.abc import Sequence

from lmtui.render.lines import fit, flat
from lmtui.sessions.records import TokenNode, Turn
from lmtui.sessions.tree import Session
from lmtui.text.figures import count
from lmtui.text.prompt import Message, Tool

_SPEAKERS = {"system": "System", "user": "You", "assistant": "Assistant", "tool": "Tool result"}
_LONGEST_LIST = 48


def heading(session: Session, earlier: Sequence[Turn], turn: Turn, number: str) -> str:
    """Returns who speaks. A message that has no tokens in the prompt is spelled out here."""
    among = f" · {number}" if number else ""
    if turn.role == "assistant" and not turn.given:
        return f"{session.models[turn.model].short_name}{among}\n"
    text = _tools_note(session, earlier, turn) + speaker(turn.as_message) + among
    if turn.id in turn.left_out:
        text += " · not in the prompt"
    children = (session.nodes[child] for child in session.children(turn.id))
    if any(isinstance(each, TokenNode) for each in children):
        return f"{text}\n"
    return f"{text}\n{spelled(turn.as_message)}"


def speaker(message: Message) -> str:
    about = message.name or ", ".join(call.name for call in message.tool_calls)
    verb = "calls " if message.tool_calls and not message.name else ""
    return _SPEAKERS[message.role] + (f" · {verb}{flat(about)}" if about else "")


def spelled(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    return "\n".join(filter(None, (message.content, *calls)))


def tool_names(tools: Sequence[Tool]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def total(tokens: Sequence[TokenNode]) -> str:
    """Returns the score of a given answer, its end token included."""
    if any(node.logprob is None for node in tokens):
        return "given, not written; the server did not score all of it"
    logprob = sum(node.logprob or 0.0 for node in tokens)
    perplexity = math.exp(min(-logprob / len(tokens), 700))
    return (
        f"given, not written: {count(len(tokens), 'token')}, "
        f"log-probability {logprob:.2f}, perplexity {perplexity:,.2f}"
    )


def _tools_note(session: Session, earlier: Sequence[Turn], turn: Turn) -> str:
    """Returns a line for the message from which other tools are offered."""
    asked = (each for each in reversed(earlier) if each.role != "assistant" or each.given)
    before = next((each.setup for each in asked), 0)
    tools = session.setups[turn.setup].tools
    if before == turn.setup or tools == session.setups[before].tools:
        return ""
    names = fit(", ".join(tool_names(tools)), _LONGEST_LIST).rstrip()
    return f"── {count(len(tools), 'tool')}: {names} ──\n" if tools else "── No tools ──\n"
