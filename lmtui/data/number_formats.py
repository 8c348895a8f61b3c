"""A workbook's numbers and dates as text, in the formats of their cells."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache

_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_TOKEN = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_LOCAL_DATES = ("mm-dd-yy", "m/d/yy h:mm")
"""They stand for the reader's own way to write a date, which the file does not know."""


def as_shown(value: float | date | time | timedelta, number_format: str) -> str:
    """A format that is not understood gives all of a number's digits, or an ISO date."""
    sections = _sections(number_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        span = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}"
        return f"{span}:{seconds:02}" if "s" in number_format.lower() else span
    if isinstance(value, date | time):
        return _moment(value, () if number_format in _LOCAL_DATES else sections[0])
    has_own_sign = value < 0 and len(sections) > 1
    if (text := _number(abs(value), sections[has_own_sign])) is None:
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return f"-{text}" if value < 0 and not has_own_sign else text


@lru_cache
def _sections(number_format: str) -> list[tuple[str, ...]]:
    """The tokens of the format for positive numbers, and of any others."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return list(map(tuple, sections))


def _number(value: float, tokens: tuple[str, ...]) -> str | None:
    places = [at for at, token in enumerate(tokens) if token in ("0", "#", "?")]
    if not places or value >= 1e15 or not {"/", "E", "e"}.isdisjoint(tokens):
        return None
    first, last = places[0] - ("." in tokens[: places[0]][-1:]), places[-1] + 1
    if "," in tokens[last:] or any(token[:2] in ("[<", "[>", "[=") for token in tokens):
        return None  # thousands as the unit, or conditions
    whole, _, fraction = "".join(map(_literal, tokens[first:last])).partition(".")
    if fraction.strip("0#?") or len(fraction) > 10 or tokens.count("%") > 1:
        return None
    exact = Decimal(f"{value:.15g}") * (100 if "%" in tokens else 1)
    rounded = exact.quantize(Decimal(1).scaleb(-len(fraction)), ROUND_HALF_UP)
    digits, _, decimals = f"{rounded:f}".partition(".")
    digits = digits.zfill(whole.count("0"))
    if "," in whole:
        digits = f"{int(digits):,}"
    elif whole.strip("0#?"):  # as in 000-0000
        digits = _spread(digits, whole)
    if decimals := decimals.rstrip("0").ljust(fraction.count("0"), "0"):
        digits += f".{decimals}"
    return "".join([*map(_literal, tokens[:first]), digits, *map(_literal, tokens[last:])]).strip()


def _spread(digits: str, pattern: str) -> str:
    """Each digit in its place, from the right."""
    left, shown = list(digits), []
    for mark in reversed(pattern):
        shown.append(mark if mark not in "0#?" else left.pop() if left else "")
    return "".join([*left, *reversed(shown)])


def _moment(value: date | time, tokens: tuple[str, ...]) -> str:
    if isinstance(value, time):
        value = datetime.combine(date(1900, 1, 1), value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    codes = [token.lower() for token in tokens if token[0].lower() in "ymdhs"]
    if not codes:
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    has_halves = "AM/PM" in map(str.upper, tokens)
    hour = (value.hour - 1) % 12 + 1 if has_halves else value.hour
    numbers = {"d": value.day, "m": value.month, "h": hour, "s": value.second}
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
    shown, around = [], zip(["", *codes], [*codes[1:], ""], strict=False)
    for token in tokens:
        code = token.lower()
        if code[0] not in "ymdhs":
            shown.append(f"{value:%p}" if code == "am/pm" else _literal(token))
            continue
        before, after = next(around)
        if len(code) > 2 or code[0] == "y":
            shown.append(value.strftime(names.get(code[:4], "%Y")))
        elif code[0] == "m" and (before.startswith("h") or after.startswith("s")):
            shown.append(str(value.minute).zfill(len(code)))
        else:
            shown.append(str(numbers[code[0]]).zfill(len(code)))
    return "".join(shown).strip()


def _literal(token: str) -> str:
    """What a token shows: nothing for a colour or padding, and for [$€-407] its currency."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')
