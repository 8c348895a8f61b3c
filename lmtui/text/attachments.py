"""Files that go into a prompt."""

from collections.abc import Sequence
from pathlib import Path

from lmtui.errors import LmtuiError
from lmtui.files import STDIN, read_text
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS

MAX_MEGABYTES = 8


def with_files(text: str, files: Sequence[str | Path]) -> str:
    """Each file under its name, then `text`. That comes last, for a raw model to continue.

    `-` is standard input, which has no name.
    """
    parts, length = [], len(text)
    for file in files:
        body = read_text(file, MAX_MEGABYTES).removesuffix("\n")
        is_piped = Path(file) == STDIN
        name = "Standard input" if is_piped else file
        if not body.strip():
            raise LmtuiError(f"{name} is empty, so it would add nothing to the prompt.")
        if (length := length + len(body)) > MAX_PROMPT_CHARACTERS:
            raise LmtuiError(
                f"{name} takes the prompt past its limit of {MAX_PROMPT_CHARACTERS:,} characters. "
                "Use a part of it."
            )
        parts.append(body if is_piped else f"{file}:\n{body}")
    return "\n\n".join(filter(None, [*parts, text]))
