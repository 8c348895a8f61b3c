"""An answer that has ended, read as a message: its tool calls, and what is wrong with them."""

from typing import TYPE_CHECKING

from msgspec import structs

from lmtui.decoding.events import CallReport, Done
from lmtui.text.call_checks import Step, check_call, closest_rival
from lmtui.text.call_formats import call_format
from lmtui.text.openai_form import as_openai
from lmtui.text.replies import parse_reply
from lmtui.text.tokenizer import decode_piece
from lmtui.util.errors import warn

if TYPE_CHECKING:
    from lmtui.decoding.sequence import SequenceState


def with_message(done: Done, sequence: "SequenceState", text: str, opened: bool) -> Done:
    """Adds the parsed message to a `Done`, and warns of its faults. `text` is the whole answer."""
    request = sequence.request
    if not request.tools or request.settings.tool_choice == "none":
        return structs.replace(done, message=as_openai(parse_reply(text, opened=opened).message))
    written_in = call_format(sequence.tokenizer.chat_template)
    key = f"{done.seed} {request.ids[: request.answer_start]}"
    message, spans = parse_reply(text, request.tools, written_in, opened=opened, key=key)
    steps = _steps(sequence)
    calls = [
        CallReport(
            name=span.name,
            arguments=span.arguments,
            fault=check_call(call, request.tools),
            rival=closest_rival(steps, span.name, request.tools),
        )
        for call, span in zip(message.tool_calls, spans, strict=True)
    ]
    warnings = [call.fault for call in calls if call.fault]
    if written_in == "unknown":
        warnings.append("lmtui cannot parse this chat template's tool calls, so they stay text.")
    is_whole = done.reason in ("end", "stop", "constraint")
    for warning in warnings:
        warn(warning)
    return structs.replace(
        done,
        reason="tool_calls" if calls and is_whole else done.reason,
        message=as_openai(message),
        calls=calls,
        warnings=list(dict.fromkeys(warnings)),
    )


def _steps(sequence: "SequenceState") -> list[Step]:
    steps: list[Step] = []
    pending = b""
    for at in range(sequence.request.answer_start, len(sequence.ids)):
        token, candidates = sequence.ids[at], sequence.candidates.get(at, [])
        text, pending = decode_piece(pending, sequence.tokenizer.piece(token))
        p = next((each.p for each in candidates if each.id == token), 0.0)
        steps.append((text, p, [(each.text, each.p) for each in candidates]))
    return steps
