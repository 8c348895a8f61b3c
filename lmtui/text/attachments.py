"""Files that go into a prompt."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from lmtui.text.images import ImageFile, is_image, read_image
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS
from lmtui.util.errors import LmtuiError
from lmtui.util.files import STDIN, read_text, user_path

MAX_MEGABYTES = 8
MAX_FILE_MEGABYTES = 128
"""For a file on disk, of which a range of lines can be taken."""
PIPED = "Standard input"

_CODE_OR_MENTION = re.compile(
    r'```.*?(?:```|\Z)|`[^`\n]*`|(?<![^\s(])@(?:"(?P<quoted>[^"\n]+)"|(?P<bare>\S+))', re.DOTALL
)
_RANGE = re.compile(
    r"(?P<path>.+):(?P<first>\d{1,12})(?P<dash>[-–](?P<last>\d{1,12})?)?", re.DOTALL
)
_LIKE_A_PATH = re.compile(r"/|\.[^\W\d]\w{0,9}(\.\d+)?$")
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


class TooLongError(LmtuiError):
    """A file is too long for a prompt."""

    fitting = ""
    """The name of its last lines that are within the limit, if there are any."""


def read_files(names: Sequence[str | Path], length: int = 0) -> list[AttachedFile]:
    """Reads text files. `-` is standard input, and `app.log:100-200` is those lines. `length` is
    the number of characters that the prompt has besides."""
    files = []
    for each in names:
        text = _read_lines(str(each))
        name = PIPED if Path(each) == STDIN else str(each)
        if not text.strip():
            raise LmtuiError(f"{name} is empty, so it would add nothing to the prompt.")
        if length + len(text) > MAX_PROMPT_CHARACTERS:
            raise _too_long(AttachedFile(name, text), MAX_PROMPT_CHARACTERS - length)
        length += len(text)
        files.append(AttachedFile(name, text))
    return files


def read_piped(length: int = 0) -> list[AttachedFile]:
    """Reads standard input as `read_files` does, but an empty pipe gives no file."""
    file = AttachedFile(PIPED, _read_lines("-"))
    if length + len(file.text) > MAX_PROMPT_CHARACTERS:
        raise _too_long(file, MAX_PROMPT_CHARACTERS - length)
    return [file] if file.text.strip() else []


def _read_lines(name: str) -> str:
    path, first, last = _split_range(name)
    megabytes = MAX_FILE_MEGABYTES if user_path(path).is_file() else MAX_MEGABYTES
    text = read_text(path, megabytes).removesuffix("\n")
    if path == name:
        return text
    total = text.count("\n") + 1
    if not 1 <= first <= total or (last is not None and last < first):
        raise LmtuiError(f"{name} names no lines. {path} has lines 1-{total}.")
    return "\n".join(text.split("\n", last or -1)[first - 1 : last])


def _split_range(name: str) -> tuple[str, int, int | None]:
    """Splits `app.log:100-200`, `app.log:100-` or `app.log:100` into the path, the first line and
    the last, unless a file has that very name."""
    match = _RANGE.fullmatch(name)
    if not match or _is_file(name):
        return name, 1, None
    last = match["last"] if match["dash"] else match["first"]
    return match["path"], int(match["first"]), int(last) if last else None


def _too_long(file: AttachedFile, room: int) -> TooLongError:
    end = end_that_fits(file, lambda part: len(part.block) + 2 <= room)
    error = TooLongError(
        f"{file.name} takes the prompt past its limit of {MAX_PROMPT_CHARACTERS:,} characters. "
        + offer(end)
    )
    error.fitting = end.name if end and end.name != PIPED else ""
    return error


def end_that_fits(file: AttachedFile, fits: Callable[[AttachedFile], bool]) -> AttachedFile | None:
    """Returns the most lines from a file's end that fit, named by their range.

    It tries few lines first, so `fits` never sees more than twice what is returned.
    """
    path, first, _ = _split_range(file.name)
    total = file.text.count("\n") + 1
    last = first + total - 1

    def end(lines: int) -> AttachedFile:
        name = PIPED if path == PIPED else f"{path}:{last - lines + 1}-{last}"
        before = file.text.rsplit("\n", lines)[0] if lines < total else None
        return AttachedFile(name, file.text[0 if before is None else len(before) + 1 :])

    too_many = 1
    while too_many <= total and fits(end(too_many)):
        too_many *= 2
    low, high = too_many // 2 + 1, min(too_many, total + 1)
    lines = bisect_left(range(high), True, low, key=lambda lines: not fits(end(lines))) - 1
    return found if lines and (found := end(lines)).text.strip() else None


def offer(end: AttachedFile | None) -> str:
    """Returns the sentence that offers what `end_that_fits` found."""
    if end is None:
        return "Use a part of it."
    if end.name == PIPED:
        lines = end.text.count("\n") + 1
        return f"Its end fits: pipe it through `tail -n {lines}`."
    return f"Its end fits: {end.name}"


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
    known = {spelled for name in found for spelled in (name, name.rstrip(_PUNCTUATION))}
    return [name for name in dict.fromkeys(names) if name not in known and _is_like_a_path(name)]


def _is_like_a_path(name: str) -> bool:
    lines = _RANGE.fullmatch(name := name[:_LONGEST_PATH])
    return bool(_LIKE_A_PATH.search(lines["path"] if lines else name) or (lines and lines["last"]))


def _is_there(name: str) -> bool:
    return len(name) <= _LONGEST_PATH and _is_file(_split_range(name)[0])


def _is_file(name: str) -> bool:
    """Returns whether a file exists. A folder does not count: `@tests` is likelier to be a word, or
    a path that is half typed."""
    if Path(name) != STDIN:
        with suppress(LmtuiError):
            path = user_path(name)
            return path.exists() and not path.is_dir()
    return False
