"""Labels that are not in a table's column: before each line's text, or in a file of their own."""

import re
from collections.abc import Sequence
from pathlib import Path

from lmtui.data.header import ANSWER_NAMES
from lmtui.util.files import plain_key, read_text

COLUMNS = ("label", "text")
_PLAIN_LABEL = re.compile(r"[-+]?\d{1,2}|[A-Z]+:[a-z]+|__label__\S+")
"""As in the files of SST-2, TREC and fastText."""
_WORD = re.compile(r"[\w:.+-]+")
_DELIMITER = re.compile(r"\t|(?<! )[,;|]")
"""In tokenized text a comma stands between spaces, and separates no cells."""
_MOST_CLASSES = 100


def label_first_cells(text: str, names: Sequence[str]) -> list[list[str]] | None:
    """Returns two cells for each line, if it has a label, a space and a text, and is no row of a
    table.

    A label that is a word could be the text's first, so it counts only once two columns are named.
    """
    lines = [line.strip() for line in text[:200_000].split("\n")[:1000] if line.strip()]
    if len(names) not in (0, 2) or len(lines) < 2:
        return None
    if len(text) > 200_000:
        lines.pop()  # it may have been cut
    starts = [line.partition(" ")[0] for line in lines if " " in line]
    if len(starts) < 0.95 * len(lines) or len(set(starts)) > _MOST_CLASSES:
        return None
    is_plain = all(map(_PLAIN_LABEL.fullmatch, starts))
    are_words = all(map(_WORD.fullmatch, starts)) and len(set(starts)) <= len(starts) / 2
    in_table = sum(bool(_DELIMITER.search(line)) for line in lines) >= 0.8 * len(lines)
    if in_table or not (is_plain or (names and are_words)):
        return None
    parts = (line.strip().partition(" ") for line in text.split("\n"))
    return [[label.removeprefix("__label__"), rest.strip()] for label, _, rest in parts]


def read_labels(path: Path, answer: str, megabytes: int) -> list[str]:
    """Reads labels, one on each line, under the column's name or under none."""
    labels = [line.strip().strip('"') for line in read_text(path, megabytes).strip().split("\n")]
    has_header = plain_key(labels[0]) in (answer, *ANSWER_NAMES) and labels[0] not in labels[1:]
    return labels[1:] if has_header else labels


def labels_beside(path: Path) -> Path | None:
    """Returns the file with the labels of valid.jsonl, if it is named as valid-labels.lst is."""
    stem = path.name.partition(".")[0]
    name = re.compile(rf"{re.escape(stem)}[-_.]labels?(\.\w+)?", re.IGNORECASE)
    found = [each for each in path.parent.glob("*") if name.fullmatch(each.name) and each != path]
    return found[0] if len(found) == 1 else None
