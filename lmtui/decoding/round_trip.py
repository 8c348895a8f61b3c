"""Whether an answer comes back as it was written, once it is parsed and rendered again.

An application sends the parsed message with its next request. If the template then writes it
otherwise, the model reads what it never wrote, and a server's cache is of no use from there on.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from lmtui.decoding.events import Mismatch
from lmtui.text.prompt import Message
from lmtui.text.tokenizer import shared_length

if TYPE_CHECKING:
    from lmtui.text.chat import ChatTemplate

_ASK = Message("user", "The question that was asked.")
_SHOWN = 24


def find_mismatch(
    template: "ChatTemplate", message: Message, text: str, pieces: Sequence[str]
) -> Mismatch | None:
    """Compares an answer's `text` with its `message` in the next prompt, where the tools' results
    or the user's next message follow it. `pieces` are the texts of its tokens."""
    results = [Message("tool", "0", tool_call_id=c.id, name=c.name) for c in message.tool_calls]
    messages = template.prepared(
        [_ASK, message, *(results or [Message("user", "0")])], special=True
    )
    thinking = template.thinking_for(message, None)
    header = template.render([_ASK], thinking).partition(_ASK.content)[2]
    again = template.render(messages, thinking, generation_prompt=False).partition(_ASK.content)[2]
    if text in again:
        return None
    lost_thoughts = message.thinking not in again
    kept = bisect_left(range(len(text)), True, key=lambda at: text[: at + 1] not in again)
    start = again.find(text[:kept], shared_length(header, again))
    if start < 0:
        start = again.find(text[:kept])
    ends = list(accumulate(map(len, pieces)))
    token = bisect_right(ends, kept)
    at = ends[token - 1] if token else 0
    return Mismatch(
        token=token,
        written=text[at:][:_SHOWN],
        rendered=again[start + at :][:_SHOWN],
        lost_thoughts=lost_thoughts,
    )


def mismatch_warning(mismatch: Mismatch) -> str:
    what = f"{mismatch.written!r} returns as {mismatch.rendered!r}"
    if mismatch.lost_thoughts:
        what = "the chat template leaves out its thoughts"
    where = f"from its token {mismatch.token + 1} on"
    return f"The answer changes when it is parsed and rendered again, {where}: {what}."
