"""The filters, tests and methods that an expression may call. Nothing else can be called.

Each takes the budget first. The caller charges for the arguments and the result, so a function
charges only where its work can be more than linear in those.
"""

import string
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import regex
from jinja2 import filters as jinja

from lmtui.tasks.expressions.budget import ITEM, Budget, ExpressionError, size
from lmtui.tasks.expressions.values import (
    MissingValueError,
    as_items,
    as_number,
    as_string,
    charge_widths,
    compare,
    equal,
    item_of,
    percent_format,
)
from lmtui.tasks.patterns import check_pattern
from lmtui.util.errors import did_you_mean, shortened

Function = Callable[..., Any]

_PATTERN_SECONDS = 1.0
_COST_OF_A_SECOND = 5_000_000
_MOST_DECIMALS = 20
_TEXT_METHODS = """
    capitalize casefold count endswith find index isalnum isalpha isdigit islower isnumeric isspace
    istitle isupper lower lstrip partition removeprefix removesuffix rfind rindex rpartition rsplit
    rstrip split splitlines startswith strip swapcase title upper center ljust rjust zfill
"""


def named(table: Mapping[str, Function], kind: str, name: Any) -> Function:
    if name not in table:
        advice = did_you_mean(str(name), sorted(table)).removesuffix(".")
        raise ExpressionError(f"there is no {kind} '{shortened(str(name))}'. {advice}")
    return table[name]


def _text_method(name: str, budget: Budget, value: Any, /, *arguments: Any, **options: Any) -> Any:
    if isinstance(value, list) and name in ("index", "count"):
        return getattr([equal(each, *arguments) for each in value], name)(True)
    if isinstance(value, list | dict):
        raise ExpressionError(f"{name} is for text, not for {shortened(as_string(value))}")
    text = as_string(value)
    if name in ("center", "ljust", "rjust", "zfill"):
        budget.charge(arguments[0])
    elif arguments:  # a text to look for, or several
        first, *rest = arguments
        first = str(first) if isinstance(first, int | float) else first
        arguments = (tuple(first) if isinstance(first, list) else first, *rest)
        budget.charge(len(text) * size(first) // 100)
    budget.charge(len(text) * size(options) // 100)
    result = getattr(text, name)(*arguments, **options)
    return list(result) if isinstance(result, tuple) else result


def _replace(budget: Budget, value: Any, old: Any, new: Any, count: int | None = None) -> str:
    text, old, new = map(as_string, (value, old, new))
    budget.charge(text.count(old) * len(new))
    return text.replace(old, new, -1 if count is None else count)


def _regex_replace(budget: Budget, value: Any, pattern: str, repl: str, count: int = 0) -> str:
    """Replaces as `re.sub` does. It has the name and the arguments of lm-eval's filter."""

    def replacement(match: Any) -> str:
        budget.charge(ITEM + len(repl))
        if "\\" not in repl:
            return repl
        budget.charge(repl.count("\\") * max(end - start for start, end in match.regs))
        return str(match.expand(repl))

    started = time.thread_time()
    try:
        text: str = _compiled(pattern).sub(
            replacement, as_string(value), count=count, timeout=_PATTERN_SECONDS
        )
    except TimeoutError:
        raise ExpressionError(
            f"the pattern '{shortened(pattern)}' took over {_PATTERN_SECONDS:g} s. It can match in "
            "too many ways, as a repeat inside a repeat does"
        ) from None
    except regex.error as error:
        raise ExpressionError(str(error)) from None
    budget.charge(int((time.thread_time() - started) * _COST_OF_A_SECOND))
    return text


@lru_cache(maxsize=16)
def _compiled(pattern: str) -> Any:
    check_pattern(pattern, f"'{shortened(pattern)}'")
    return regex.compile(pattern, cache_pattern=False)


def _join(budget: Budget, value: Any, d: Any = "", attribute: Any = None) -> str:
    items = [as_string(_at(budget, each, attribute)) for each in as_items(value)]
    budget.charge(len(items) * len(between := as_string(d)))
    return between.join(items)


class _Formatter(string.Formatter):
    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not field_name.isidentifier() and not field_name.isdecimal():
            raise ExpressionError(f"format takes plain names, not {{{shortened(field_name)}}}")
        return self._budget.paid(super().get_field(field_name, args, kwargs)[0]), field_name

    def format_field(self, value: Any, format_spec: str) -> Any:
        charge_widths(self._budget, format_spec)
        return format(value, format_spec)


def _at(budget: Budget, value: Any, attribute: Any) -> Any:
    """Follows a path such as question.stem."""
    for key in () if attribute is None else str(attribute).split("."):
        budget.charge(size(value))
        value = item_of(value, key)
    return value


def _map(budget: Budget, value: Any, *arguments: Any, **options: Any) -> list[Any]:
    if not arguments:
        return [_at(budget, each, options["attribute"]) for each in as_items(value)]
    function, rest = named(FILTERS, "filter", arguments[0]), arguments[1:]
    budget.charge(len(items := as_items(value)) * (size(list(rest)) + size(options)))
    return [budget.paid(function(budget, each, *rest, **options)) for each in items]


def _select(keeps: bool, budget: Budget, value: Any, *arguments: Any) -> list[Any]:
    return _select_by(keeps, budget, value, None, *arguments)


def _select_by(
    keeps: bool, budget: Budget, value: Any, attribute: Any, test: str = "", *arguments: Any
) -> list[Any]:
    passes = named(TESTS, "test", test) if test else bool
    budget.charge(len(items := as_items(value)) * size(list(arguments)))
    return [each for each in items if passes(_at(budget, each, attribute), *arguments) == keeps]


def _sort_key(value: Any) -> Any:
    """Jinja's filters ignore case."""
    return value.lower() if isinstance(value, str) else value


def _sort(budget: Budget, value: Any, reverse: bool = False, *, attribute: Any = None) -> list[Any]:
    items = as_items(value)
    return sorted(items, key=lambda each: _sort_key(_at(budget, each, attribute)), reverse=reverse)


def _unique(value: Any) -> list[Any]:
    found: dict[str, Any] = {}
    for each in as_items(value):
        found.setdefault(as_string(each).lower(), each)
    return list(found.values())


def _round(value: Any, precision: int = 0, method: Any = "common") -> float:
    if abs(precision) > _MOST_DECIMALS:
        raise ExpressionError(f"round takes at most {_MOST_DECIMALS} places")
    return jinja.do_round(float(value), precision, method)


def _int(value: Any, default: int | None = None) -> int:
    """Reads a whole number. Jinja's would give 0 for any other text, and so a wrong answer."""
    try:
        return int(number if isinstance(number := as_number(value), int) else float(number))
    except (TypeError, ValueError):
        if default is None:
            raise ExpressionError(f"'{shortened(as_string(value))}' is not a number") from None
        return default


def _get(value: Any, key: Any, default: Any = None) -> Any:
    try:
        return item_of(value, key)
    except MissingValueError:
        return default


def _range(budget: Budget, *arguments: Any) -> list[int]:
    numbers = range(*map(as_number, arguments))
    budget.charge(len(numbers) * ITEM)
    return list(numbers)


def _linear(function: Function) -> Function:
    return lambda budget, /, *arguments, **options: function(*arguments, **options)


def _length(value: Any) -> int:
    return len(value if isinstance(value, list | dict) else as_string(value))


def _items(value: Any) -> list[list[Any]]:
    return list(map(list, dict.items(value)))


_LINEAR_FILTERS: dict[str, Function] = {
    "abs": lambda value: abs(as_number(value)),
    "count": _length,
    "first": lambda value: item_of(value, 0),
    "float": float,
    "int": _int,
    "items": _items,
    "last": lambda value: item_of(value, -1),
    "length": _length,
    "list": as_items,
    "max": lambda value: max(as_items(value), key=_sort_key),
    "min": lambda value: min(as_items(value), key=_sort_key),
    "reverse": lambda value: (value if isinstance(value, list) else as_string(value))[::-1],
    "round": _round,
    "string": as_string,
    "sum": lambda value: sum(map(as_number, value)),
    "title": lambda value: jinja.do_title(as_string(value)),
    "unique": _unique,
    "wordcount": lambda value: jinja.do_wordcount(as_string(value)),
}
FILTERS: dict[str, Function] = {
    **{name: _linear(function) for name, function in _LINEAR_FILTERS.items()},
    **{name: partial(_text_method, name) for name in ("capitalize", "center", "lower", "upper")},
    "format": lambda budget, text, *values, **keys: percent_format(budget, text, keys or [*values]),
    "join": _join,
    "map": _map,
    "regex_replace": _regex_replace,
    "reject": partial(_select, False),
    "rejectattr": partial(_select_by, False),
    "replace": _replace,
    "select": partial(_select, True),
    "selectattr": partial(_select_by, True),
    "sort": _sort,
    "trim": partial(_text_method, "strip"),
}
METHODS: dict[str, Function] = {
    **{name: partial(_text_method, name) for name in _TEXT_METHODS.split()},
    "format": lambda budget, text, *values, **keys: _Formatter(budget).vformat(text, values, keys),
    "get": _linear(_get),
    "items": _linear(_items),
    "join": lambda budget, between, items: _join(budget, items, between),
    "keys": _linear(lambda value: list(dict.keys(value))),
    "replace": _replace,
    "values": _linear(lambda value: list(dict.values(value))),
}
GLOBALS: dict[str, Function] = {"range": _range}
_COMPARISONS = {"eq": "eq", "equalto": "eq", "ne": "ne", "in": "in", "lt": "lt", "gt": "gt"}
TESTS: dict[str, Function] = {
    **{name: partial(compare, own) for name, own in _COMPARISONS.items()},
    "even": lambda value: _int(value) % 2 == 0,
    "ge": partial(compare, "gteq"),
    "le": partial(compare, "lteq"),
    "mapping": lambda value: isinstance(value, dict),
    "none": lambda value: value is None,
    "number": lambda value: isinstance(as_number(value), int | float),
    "odd": lambda value: _int(value) % 2 == 1,
    "string": lambda value: isinstance(value, str),
}
