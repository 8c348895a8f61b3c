"""Telling a model's GGUF file from other files."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_COMPANION = re.compile(
    r"(?i:mmproj|imatrix|^(mtp|eagle3|dflash|dspark)-)|(mtp|eagle3|dflash|dspark)-"
)
"""An image encoder, a quantizer's statistics or a drafting head. `X-MTP-Q4_0` is a model."""
_PART = r"(?:-(\d+)-of-\d+)?\.gguf$"
_QUANT = re.compile(rf"(?:^|[-./])((?:UD-)?[A-Z]\w+){_PART}", re.IGNORECASE)


def has_gguf_magic(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # reading a pipe would wait, and eat what it holds
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return False


def model_files(files: Iterable[str]) -> list[str]:
    """Returns those of a repository's GGUF files that hold a model or a part of one."""
    return [f for f in files if f.endswith(".gguf") and not _COMPANION.search(Path(f).name)]


def quant_in_name(file: str) -> str | None:
    match = _QUANT.search(file)
    return match[1].upper() if match else None


def files_of_quant(files: Iterable[str], quant: str) -> list[str]:
    """Returns the file whose name ends in `quant`, or all its parts in order. The shortest name
    wins."""
    label = re.escape(quant.removesuffix(".gguf"))
    ending = re.compile(rf"(?:^|[-._/]){label}{_PART}", re.IGNORECASE)
    parts: dict[tuple[str, bool], list[str]] = {}
    for file in sorted(model_files(files)):
        if match := ending.search(file):
            parts.setdefault((file[: match.start()], bool(match[1])), []).append(file)
    if not parts:
        return []
    return parts[min(parts, key=lambda each: (len(Path(each[0]).name), len(each[0]), each))]
