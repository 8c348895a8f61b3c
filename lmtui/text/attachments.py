"""Files that go into a prompt."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from lmtui.text.images import ImageFile, is_image, read_image
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS
from lmtui.util.errors import LmtuiError
from lmtui.util.files import STDIN, read_text, user_path

MAX_MEGABYTES = 8
PIPED = "Standard input"

_CODE_OR_MENTION = re.compile(
    r'```.*?(?:```|\Z)|`[^`\n]*`|(?<![^\s(])@(?:"(?P<quoted>[^"\n]+)"|(?P<bare>\S+))', re.DOTALL
)
_PUNCTUATION = ".,;:!?)'\""
_LONGEST_PATH = 1024
_MOST_MENTIONS = 64


class AttachedFile(Struct, frozen=True, omit_defaults=True):
    name: str
    text: str = ""
    image: ImageFile | None = None
    """In place of a text."""

    @property
    def block(self) -> str:
        """The file as it stands in a prompt: under its name, if it has one."""
        return self.text if self.name == PIPED else f"{self.name}:\n{self.text}"


def read_files(names: Sequence[str | Path], length: int = 0) -> list[AttachedFile]:
    """Reads text files. `-` is standard input. `length` is the number of characters that the prompt
    has besides."""
    files = []
    for each in names:
        text = read_text(each, MAX_MEGABYTES).removesuffix("\n")
        name = PIPED if Path(each) == STDIN else str(each)
        if not text.strip():
            raise LmtuiError(f"{name} is empty, so it would add nothing to the prompt.")
        if (length := length + len(text)) > MAX_PROMPT_CHARACTERS:
            raise LmtuiError(
                f"{name} takes the prompt past its limit of {MAX_PROMPT_CHARACTERS:,} characters. "
                "Use a part of it."
            )
        files.append(AttachedFile(name, text))
    return files


def read_attachment(name: str, tiled: bool = True) -> AttachedFile:
    """Reads a text or an image."""
    if is_image(name):
        return AttachedFile(name, image=read_image(name, tiled=tiled))
    return read_files([name])[0]


def images_in(files: Sequence[AttachedFile]) -> tuple[ImageFile, ...]:
    return tuple(file.image for file in files if file.image)


def joined(files: Sequence[AttachedFile], text: str) -> str:
    """Joins the files and the text, which comes last, for a raw model to continue."""
    return "\n\n".join(filter(None, [*(file.block for file in files if file.text), text]))


def attached_files(
    files: Sequence[str | Path | AttachedFile], length: int = 0
) -> list[AttachedFile]:
    """Reads those of the files that are given by name, as `read_files` does."""
    read = iter(read_files([each for each in files if not isinstance(each, AttachedFile)], length))
    return [each if isinstance(each, AttachedFile) else next(read) for each in files]


def mentions(text: str, known: Sequence[str] = ()) -> list[str]:
    """Returns the paths after `@` that exist or are `known`. In code, and in `me@host`, it is only
    text."""
    if "@" not in text:
        return []
    spellings: list[tuple[str, ...]] = []
    for match in _CODE_OR_MENTION.finditer(text):
        if match["quoted"]:
            spellings.append((match["quoted"],))
        elif match["bare"]:
            spellings.append((match["bare"].rstrip(_PUNCTUATION), match["bare"]))
    found = []
    for names in list(dict.fromkeys(spellings))[:_MOST_MENTIONS]:
        if name := next((name for name in names if name in known or _is_there(name)), None):
            found.append(name)
    return list(dict.fromkeys(found))


def unknown_paths(text: str, found: Sequence[str]) -> list[str]:
    """Returns what follows an `@` and looks like a file's path, but names none."""
    names = (
        match["quoted"] or (match["bare"] or "").rstrip(_PUNCTUATION)
        for match in _CODE_OR_MENTION.finditer(text)
    )
    return [name for name in names if name not in found and re.search(r"/|\.\w{1,4}$", name)]


def _is_there(name: str) -> bool:
    """Returns whether a file exists. A folder does not count: `@tests` is likelier to be a word, or
    a path that is half typed."""
    if len(name) <= _LONGEST_PATH and Path(name) != STDIN:
        with suppress(LmtuiError):
            path = user_path(name)
            return path.exists() and not path.is_dir()
    return False
