"""What can be said of a tool call: whether it fits its schema, and which other tool was close."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from lmtui.text.call_formats import Range
from lmtui.text.prompt import Tool, ToolCall
from lmtui.text.replies import schemas_of
from lmtui.util.errors import did_you_mean

_LONGEST_FAULT = 200

Step = tuple[str, float, Sequence[tuple[str, float]]]
"""A token's text and probability, with those of its candidates."""


class Rival(Struct, frozen=True):
    """The tool that came closest to being called in another's place."""

    name: str
    """Several are joined by "or", if the candidate starts each of their names."""
    p: float
    """The model's probability of the candidates that lead to it."""
    p_called: float
    """Its probability of the token that was written there."""
    token: int
    """Which token of the reply that is, from 0."""


def check_schema(name: str, schema: dict[str, Any]) -> str:
    """Returns what is wrong with a tool's schema, or nothing."""
    from jsonschema import Draft202012Validator, SchemaError, validators  # slow to import

    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        where = error.json_path.removeprefix("$.")
        return f"The schema of {name} is not valid at {where}: {error.message[-_LONGEST_FAULT:]}."
    return ""


def check_call(call: ToolCall, tools: Sequence[Tool]) -> str:
    """Returns what is wrong with a call, or nothing."""
    # These are slow to import.
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    schemas = schemas_of(tools)
    if call.name not in schemas:
        return f"There is no tool '{call.name}'. {did_you_mean(call.name, schemas)}".strip()
    try:
        arguments = msgspec.json.decode(call.arguments)
    except (ValueError, RecursionError) as error:
        return f"The arguments of {call.name} are not valid JSON: {error}."
    if not isinstance(arguments, dict):
        return f"The arguments of {call.name} are not a JSON object."
    schema = schemas[call.name]
    if invalid := check_schema(call.name, schema):
        return invalid
    kind = validators.validator_for(schema, Draft202012Validator)
    try:
        # With a registry of its own, it fetches no address that a schema refers to.
        fault = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(arguments))
    except (Unresolvable, RecursionError):
        return f"The schema of {call.name} has a $ref that leads to no definition inside it."
    if fault is None:
        return ""
    where = f" at {fault.json_path.removeprefix('$.')}" if fault.absolute_path else ""
    what = fault.message[-_LONGEST_FAULT:]
    return f"The call of {call.name} does not fit its schema{where}: {what}."


def closest_rival(steps: Iterable[Step], name: Range, tools: Sequence[Tool]) -> Rival | None:
    """Returns the other tool that had the most probability at any token of a call's name.

    `steps` are the reply's tokens, and `name` is a range of their joined texts.
    """
    steps, (start, end) = list(steps), name
    text = "".join(step[0] for step in steps)
    names, at = schemas_of(tools), 0
    odds: dict[tuple[str, int], float] = defaultdict(float)
    for number, (piece, _, candidates) in enumerate(steps):
        if start < at + len(piece) and at <= end:
            lead, so_far = text[at:start], text[start:at]
            for other, p in candidates:
                if other in (piece, lead) or not other.startswith(lead):
                    continue
                begun = so_far + other.removeprefix(lead)
                led_to = [each for each in names if _leads_to(begun, each)]
                if led_to and text[start:end] not in led_to:
                    odds[" or ".join(led_to), number] += p
        at += len(piece)
    rivals = (Rival(other, p, steps[number][1], number) for (other, number), p in odds.items())
    return max(rivals, key=lambda rival: rival.p, default=None)


def _leads_to(begun: str, name: str) -> bool:
    return name.startswith(begun) or bool(re.match(re.escape(name) + r"[^\w.-]", begun))
