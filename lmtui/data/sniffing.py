"""Telling a file of conversations from a text or a task's table, by its first keys."""

import re
from contextlib import suppress
from pathlib import Path

from lmtui.util.files import user_path

_OPENING_BYTES = 1_000_000
_FORMS = (
    ("role", "content"),
    ("from", "value"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
)


def holds_conversations(name: str | Path) -> bool:
    """Returns whether a JSON file has the keys of messages, or of one of the forms of a row."""
    with suppress(OSError, ValueError):
        if (path := user_path(name)).is_file():
            with path.open("rb") as file:
                text = file.read(_OPENING_BYTES).replace(b"\0", b"")  # UTF-16 has them
            if text.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith((b"{", b"[")):
                keys = {key.decode() for key in re.findall(rb'"(\w+)"\s*:', text)}
                return any(map(keys.issuperset, _FORMS))
    return False
