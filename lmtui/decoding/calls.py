"""An answer that has ended, read as a message: its tool calls, and what is wrong with them."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from lmtui.decoding.events import CallReport, Done
from lmtui.decoding.request import Request
from lmtui.decoding.round_trip import find_mismatch, mismatch_warning
from lmtui.text.call_checks import Step, check_call, closest_rival
from lmtui.text.call_formats import READERS, call_format
from lmtui.text.openai_form import as_openai
from lmtui.text.replies import parse_reply
from lmtui.text.tokenizer import Tokenizer, decode_piece, encode_after_anchor
from lmtui.util.errors import LmtuiError, warn

if TYPE_CHECKING:
    from lmtui.decoding.sequence import SequenceState


def call_marker(tokenizer: Tokenizer, request: Request) -> int | None:
    """Returns the token that opens a call, if there is one and the request rules calls out."""
    if not request.tools or request.settings.tool_choice != "none":
        return None
    marker, _ = READERS.get(
        call_format(request.chat_template or tokenizer.chat_template), ("", None)
    )
    ids = encode_after_anchor(partial(tokenizer.encode, special=True), marker)
    return ids[0] if len(ids) == 1 else None


def with_message(done: Done, sequence: "SequenceState", text: str, opened: bool) -> Done:
    """Adds the parsed message to a `Done`, and warns of its faults. `text` is the whole answer."""
    request = sequence.request
    if not request.tools or request.settings.tool_choice == "none":
        return structs.replace(done, message=as_openai(parse_reply(text, opened=opened).message))
    written_in = call_format(request.chat_template or sequence.tokenizer.chat_template)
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
    mismatch = None
    # With stand-in ids, only the server has the real template.
    if is_whole and not warnings and not sequence.model.stand_in_ids:
        source, tokenizer = request.chat_template, sequence.tokenizer
        template = (tokenizer.with_chat_template(source) if source else tokenizer).chat
        pieces = [step[0] for step in steps]
        try:
            mismatch = find_mismatch(template.with_tools(request.tools), message, text, pieces)
        except LmtuiError as error:
            warnings.append(f"The answer cannot be rendered again. {error}")
        warnings += [mismatch_warning(mismatch)] if mismatch else []
    for warning in warnings:
        warn(warning)
    return structs.replace(
        done,
        reason="tool_calls" if calls and is_whole else done.reason,
        message=as_openai(message),
        calls=calls,
        mismatch=mismatch,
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
