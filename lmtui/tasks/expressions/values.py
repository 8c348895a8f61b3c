"""The operators of expressions.

A CSV does not say whether 1 is a number or a text. So where the two meet, the text is read as the
number that it spells, and an expression gives the same result for every file format.
"""

import json
import operator
import re
from collections.abc import Callable
from typing import Any

from lmtui.tasks.expressions.budget import Budget, ExpressionError, size
from lmtui.util.errors import shortened
from lmtui.util.files import plain_key

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_DIGITS = re.compile(r"\d+")
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}
_MOST_BITS = 128


class MissingValueError(ExpressionError):
    """A column, a key or an item is not there. `default` and `is defined` catch it."""


class TruthWord(str):
    """A cell of a column of true and false. It keeps its spelling, and is as true as it says."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return self.lower() == "true"


def as_number(value: Any) -> Any:
    """Returns the number that a text spells in the usual way. 007 and 1.50 stay text."""
    if isinstance(value, TruthWord):
        return bool(value)
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value)):
        number = float(value) if match[2] else int(value)
        return number if str(number) == value else value
    return value


def as_string(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def as_items(value: Any) -> list[Any]:
    return list(value if isinstance(value, list | dict) else as_string(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    if _is_number(left) or _is_number(right):
        return as_number(left), as_number(right)
    return left, right


def equal(left: Any, right: Any) -> bool:
    return bool(operator.eq(*_alike(left, right)))


def compare(name: str, left: Any, right: Any) -> bool:
    if name in ("eq", "ne"):
        return equal(left, right) == (name == "eq")
    if name in _ORDERS:
        return bool(_ORDERS[name](*_alike(left, right)))
    if isinstance(right, list | dict):
        return any(equal(left, each) for each in right) == (name == "in")
    return (as_string(left) in as_string(right)) == (name == "in")


def calculate(budget: Budget, sign: str, left: Any, right: Any) -> Any:
    if sign == "%" and isinstance(left, str) and "%" in left:
        return percent_format(budget, left, right)
    if sign == "+":
        numbers = _alike(left, right)
        if all(map(_is_number, numbers)):
            left, right = numbers
        elif isinstance(left, str) or isinstance(right, str):
            left, right = (str(each) if _is_number(each) else each for each in (left, right))
    elif sign == "*":
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | list) and isinstance(times, int):
                budget.charge((size(repeated) - size(None)) * times)
    else:
        left, right = as_number(left), as_number(right)
    is_whole_power = sign == "**" and isinstance(left, int) and isinstance(right, int)
    if is_whole_power and (abs(left).bit_length() - 1) * right > _MOST_BITS:
        raise ExpressionError("it makes a whole number above 2**64")
    if isinstance(result := _ARITHMETIC[sign](left, right), complex):
        raise ExpressionError("it takes a root of a negative number")
    return result


def percent_format(budget: Budget, pattern: str, values: Any) -> str:
    for spec in re.findall(r"[%)][-+ #\d.*]+", pattern):
        if "*" in spec:
            raise ExpressionError("a format cannot take its width from *")
        charge_widths(budget, spec)
    budget.charge(pattern.count("%") * size(values))
    return pattern % (tuple(values) if isinstance(values, list) else values)


def charge_widths(budget: Budget, spec: str) -> None:
    budget.charge(sum(map(int, _DIGITS.findall(spec))))


def item_of(value: Any, key: Any) -> Any:
    """Returns an item, or a key's value. No attribute of a Python object can be reached."""
    if isinstance(value, dict):
        if key in value:
            return value[key]
        plain = plain_key(as_string(key))
        for own, found in value.items():
            if plain_key(as_string(own)) == plain:
                return found
        keys = shortened(", ".join(map(str, value)))
        raise MissingValueError(f"there is no key '{shortened(str(key))}' among: {keys}")
    items = value if isinstance(value, list) else as_string(value)
    if not isinstance(place := as_number(key), int):
        kind = "a list" if isinstance(value, list) else f"the text '{shortened(as_string(value))}'"
        raise MissingValueError(f"{kind} has no key '{shortened(str(key))}'")
    if not -len(items) <= place < len(items):
        raise MissingValueError(
            f"there is no item {place} among the {len(items)} of {shortened(as_string(value))!r}"
        )
    return items[place]
