"""A task file's text in sections, so that it can be changed without losing its comments.

tomlkit keeps comments, but gives one that stands above a table to the table before. A shot that
is moved must take its own along, so each shot is edited as a document of its own.
"""

import re
from collections import Counter
from typing import NamedTuple

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\\n])*"''' + r"""|'''.*?'{3,5}|'[^'\n]*'"""
_HEADER = r"""(?:^[ \t]*\#[^\n]*\n)*+^[ \t]*\[\[?[ \t"']*(?P<name>examples|labels)[ \t"']*\]"""
_TOKEN = re.compile(rf"{_HEADER}|{_STRING}|\#[^\n]*", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_COMMENT = re.compile(rf"{_STRING}|(\#[^\n]*)", re.DOTALL)


class Sections(NamedTuple):
    head: str
    """The keys and [labels]."""
    shots: list[str]
    """Each [[examples]] table, with the comments just above it."""


def split(text: str) -> Sections:
    headers = [match for match in _TOKEN.finditer(text) if match["name"]]
    ends = [*(match.start() for match in headers), len(text)]
    head, shots = text[: ends[0]], []
    for header, end in zip(headers, ends[1:], strict=True):
        section = text[header.start() : end]
        if header["name"].lower() == "examples":
            shots.append(section)
        else:
            head += section
    return Sections(head, shots)


def join(sections: Sections, old: str) -> str:
    """The comments of `old` that have lost their place, with a deleted shot say, go last."""
    parts = [part.strip("\n") for part in (sections.head, *sections.shots)]
    lost = _comments(old) - _comments("\n".join(parts))
    parts.append("\n".join(lost.elements()))
    return "\n\n".join(filter(None, parts)) + "\n"


def _comments(text: str) -> Counter[str]:
    return Counter(filter(None, _COMMENT.findall(text)))
