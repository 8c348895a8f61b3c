"""The app's own copies of vectors. They never change, so a session can reopen with its own."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from lmtui.backends.intervention import Steering, read_vector_file
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.storage import write_bytes


def store(model: str, name: str, data: bytes) -> Steering:
    digest = hashlib.sha256(data).hexdigest()
    path = _folder(model) / digest[:12] / f"{_file_name(name)}.gguf"
    write_bytes(path, data)
    return Steering(name=path.stem, path=str(path), digest=digest)


def kept(model: str, steering: Steering) -> Steering:
    """Returns the same vector, from our copy of it.

    With no room for a copy, the original serves.
    """
    with suppress(LmtuiError):
        copy = store(model, steering.name, read_vector_file(Path(steering.path)))
        if copy.digest == steering.digest:
            return structs.replace(steering, path=copy.path)
    return steering


def vectors_of(model: str) -> dict[str, Path]:
    """Returns a model's stored vectors: the newest of each name."""
    files = sorted(_folder(model).glob("*/*.gguf"), key=lambda path: path.stat().st_mtime)
    return dict(sorted({path.stem: path for path in files}.items()))


def _folder(model: str) -> Path:
    """Returns a model's folder.

    Two models may have the same last name, as `a/final` and `b/final` do.
    """
    mark = hashlib.sha256(model.encode()).hexdigest()[:6]
    return paths.vectors_dir() / f"{_file_name(Path(model).name)}-{mark}"


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:48] or "vector"
