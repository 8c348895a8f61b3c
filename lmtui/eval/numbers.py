"""Reading the last number of a text, however it is written."""

import unicodedata
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import NamedTuple

import regex

_LONGEST = 200
"""In characters. A longer number is matched as it is spelled."""
_UNITS = {
    **dict.fromkeys(("%", "percent", "per cent"), Fraction(1, 100)),
    "thousand": Fraction(10**3),
    "million": Fraction(10**6),
    "billion": Fraction(10**9),
    "trillion": Fraction(10**12),
    "万": Fraction(10**4),
    "亿": Fraction(10**8),
}
_SIGNS = str.maketrans("−–⁄∕٫٬٪", "--//.,%")
_RESPELLINGS = (
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(-?[\d.]+)\}\{([\d.]+)\}", r"\1/\2"),
    (r"(?<=\d)(?:\{,\}|,\\!)", ","),
    (r"(?<=\d)(?:\\,|['’_\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ""),
    (r"\\([%$])", r"\1"),
    (r"\^\{([-+−]?\d+)\}", r"^\1"),
    (r"[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>"),  # NFKC alone would turn 10² into 102, and 1½ into 11/2
    (r"(?<=\d)[¼-¾⅐-⅞]", r" \g<0>"),
)
_NUMBER = regex.compile(
    r"""
    [^\W\d](?:\^-?\d+)  # the power of a unit or a variable, which is no number of its own
    | (?P<sign>(?<![\d\p{LC})%])-[$€£¥₹]?)?
      (?: (?P<date>\d++(?P<mark>[-/])\d++(?P=mark)\d++)
        | (?P<time>\d++(?::\d++)++(?:\.\d++)?)
        | (?:(?P<whole>\d++)\ )?(?P<above>\d++(?:\.\d++)?)\ ?/\ ?(?P<below>\d++(?:\.\d++)?)
        | (?P<digits>
              \d{1,3}(?:\ [1-9]\d\d){0,9}\ 0\d\d(?:\ \d{3})*(?!\d)(?:[.,]\d++)?
            | \d++(?:[.,]\d++)*+
            | (?<![\d\p{LC}.])\.\d++
          )
          (?: (?:e|\ ?(?:[x×*·]|\\times|\\cdot)\ ?10\^)(?P<exponent>[-+]?\d{1,3})(?!\d)
            | \^(?P<power>-?\d{1,2})(?!\d)
          )?
      )
      (?:\ ?(?:(?P<unit>\L<units>)|(?P<half>[ap])\.?m)(?!\p{LC}))?
    """,
    regex.VERBOSE | regex.IGNORECASE,
    units=list(_UNITS),
)
_GROUPED = regex.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")
_GROUPED_BY_DOTS = regex.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})")


class Number(NamedTuple):
    """A number that was read from a text.

    Each value has one spelling: $1,200.50 is 1200.5, 6/8 is 0.75, and 2/6 is 1/3.
    """

    written: str
    scaled: str | None = None
    """With its unit applied, if it has one: 0.5 for 50%, and 17:30 for 5:30 pm."""

    def equals(self, other: "Number") -> bool:
        """Whether two numbers are the same.

        A unit that only one has may be understood: 50% is 50 or 0.5, but never 0.5%.
        """
        if self.scaled and other.scaled:
            return self.scaled == other.scaled
        return self.written in other or other.written in self


def last_number(text: str) -> Number | None:
    """Returns the last whole number, decimal, fraction, power, time, ratio or date in a text."""
    for pattern, replacement in _RESPELLINGS:
        text = regex.sub(pattern, replacement, text)
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    text = regex.sub(r"[^\D0-9]", lambda digit: str(unicodedata.decimal(digit[0], "")), text)
    if not (matches := [match for match in _NUMBER.finditer(text) if match.lastindex]):
        return None
    match = matches[-1]
    if len(match[0]) > _LONGEST:
        return Number(match[0])
    sign = "-" if match["sign"] else ""
    if match["date"] or match["time"]:
        written = sign + regex.sub(r"(?<![\d:.])0+(?=\d)", "", match["date"] or match["time"])
        return Number(written, _on_24_hours(written, match["half"]))
    try:
        value = _value(match) * (-1 if sign else 1)
    except (ValueError, ZeroDivisionError):  # such as 1.2.3, or 1/0
        return Number(match[0])
    if match["unit"]:
        return Number(_spelled(value), _spelled(value * _UNITS[match["unit"].casefold()]))
    return Number(_spelled(value), _on_24_hours(_spelled(value), match["half"]))


def _value(match: "regex.Match[str]") -> Fraction:
    if match["below"]:
        part = Fraction(match["above"]) / Fraction(match["below"])
        return part + int(match["whole"] or 0) if part < 1 else part
    digits = match["digits"].replace(" ", "")
    follows_a_list = regex.search(r"\d, $", match.string[: match.start()][-3:])
    if _GROUPED.fullmatch(digits):
        digits = digits.replace(",", "")
    elif _GROUPED_BY_DOTS.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    elif regex.fullmatch(r"\d+,\d+", digits) and not follows_a_list:
        digits = digits.replace(",", ".")
    value = Fraction(digits.rpartition(",")[2])  # any commas that are left part a list
    if match["power"]:
        return value ** int(match["power"])
    return value * Fraction(10) ** int(match["exponent"] or 0)


def _spelled(value: Fraction) -> str:
    """Spells a value as a decimal if it has one that ends, and otherwise in lowest terms."""
    bits = value.numerator.bit_length() + value.denominator.bit_length()
    above, below = Decimal(value.numerator), Decimal(value.denominator)
    if pow(10, bits, value.denominator):
        return f"{above:f}/{below:f}"
    with localcontext(prec=bits + 1):
        return f"{above / below:f}"


def _on_24_hours(time: str, half: str | None) -> str | None:
    hour, _, rest = time.partition(":")
    if not half or not hour.isdecimal():
        return None
    return f"{int(hour) % 12 + (12 if half.lower() == 'p' else 0)}:{rest or '00'}"
