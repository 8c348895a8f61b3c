"""Contrasting pairs: from a data file, from one of our own sets, or from a script."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from lmtui.data.reading import read_table
from lmtui.util.errors import LmtuiError, check_utf8, shortened
from lmtui.util.files import STDIN, user_path

MAX_PAIRS = 2_000
ABOUT_SETS = {
    "mood": "from sad to happy",
    "formality": "from casual to formal",
    "brevity": "from wordy to brief",
}
SETS = {name: Path(__file__).parent / "sets" / f"{name}.csv" for name in ABOUT_SETS}
"""A language model wrote their pairs."""
_SIDES = ("positive", "negative")


class ContrastPair(Struct, frozen=True):
    """Two texts that differ in the wanted way. A strength above zero steers towards the first."""

    positive: str
    negative: str
    prompt: str = ""
    """What both are answers to, if anything."""


Pairs = str | Path | Iterable[ContrastPair | Sequence[str]]


def pairs_path(source: str | Path) -> Path:
    """Returns the file of pairs. A file of that name wins over our set of that name."""
    path = user_path(source)
    if path == STDIN or (path.exists() and not path.is_dir()):
        return path
    if str(source) not in SETS:
        raise LmtuiError(
            f"There is no file {shortened(str(source))}. Give a data file with the columns "
            f"positive and negative, or one of: {', '.join(SETS)}."
        )
    return SETS[str(source)]


def read_pairs(source: Pairs) -> list[ContrastPair]:
    if isinstance(source, str | Path):
        path = pairs_path(source)
        found: Iterable[tuple[str, ContrastPair]] = (
            (
                f"{path}, {where}",
                ContrastPair(*(str(row.get(key, "")) for key in ContrastPair.__struct_fields__)),
            )
            for where, row in read_table(path, _SIDES)
        )
    else:
        found = ((f"Pair {number}", _as_pair(each)) for number, each in enumerate(source, 1))
    pairs = []
    for where, pair in found:
        check_pair(where, pair)
        pairs.append(pair)
        if len(pairs) > MAX_PAIRS:
            raise LmtuiError(f"There are more than {MAX_PAIRS:,} pairs. A few dozen are plenty.")
    if not pairs:
        raise LmtuiError("Give at least one pair of a positive and a negative text.")
    return pairs


def parse_typed(text: str) -> list[ContrastPair]:
    """Reads one pair a line, as `positive | negative`, or with a tab as a spreadsheet pastes it."""
    pairs = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        sides = line.split("\t" if "\t" in line else "|")
        if len(sides) != 2:
            raise LmtuiError(f"Line {number} needs one | between its two texts.")
        pairs.append(ContrastPair(sides[0].strip(), sides[1].strip()))
        check_pair(f"Line {number}", pairs[-1])
    return read_pairs(pairs)


def check_pair(where: str, pair: ContrastPair) -> None:
    check_utf8(pair.positive + pair.negative + pair.prompt, where)
    for side, text in zip(_SIDES, (pair.positive, pair.negative), strict=True):
        if not text.strip():
            raise LmtuiError(f"{where} has no {side} text. A pair needs both.")
    if pair.positive.strip() == pair.negative.strip():
        raise LmtuiError(f"{where} has the same text twice. The two must differ.")


def _as_pair(given: object) -> ContrastPair:
    if isinstance(given, ContrastPair):
        return given
    is_row = isinstance(given, tuple | list) and len(given) in (2, 3)
    if is_row and isinstance(given, tuple | list) and all(isinstance(each, str) for each in given):
        return ContrastPair(*given)
    raise LmtuiError(f"Give each pair as (positive, negative), not {shortened(repr(given))}.")
