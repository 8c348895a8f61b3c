"""The mean outputs of a model's heads, which mean ablation puts in their place, and their file."""

from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.files import user_path

_MAX_BYTES = 64 << 20
"""Several times the means of the largest model."""


class MeanSource(Struct, frozen=True, kw_only=True):
    """What means were taken over: every token of some of a task's prompts."""

    model: str
    task: str
    shots: int
    prompts: int
    tokens: int
    hidden_labels: int
    """How many of the shots are test rows too, and so were shown without their answer."""
    sha256: str
    """Of the prompts' ids."""


class HeadMeans(Struct, frozen=True, kw_only=True):
    over: MeanSource
    fingerprint: bytes
    """A few of the model's embeddings, as float32. They tell it from others of its shape."""
    outputs: list[list[bytes]]
    """[layer][head], each as float32. A layer with no attention has none."""

    @classmethod
    def read(cls, path: Path) -> Self:
        name = shortened(str(path))
        advice = "Make one with `lmtui heads --task TASK --save-means FILE.json`."
        try:
            if not path.is_file():
                raise LmtuiError(f"There is no file of means at {name}. {advice}")
            if path.stat().st_size > _MAX_BYTES:
                raise LmtuiError(f"{name} is too large for a file of means. {advice}")
            return msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=cls)
        except OSError as error:
            raise LmtuiError(f"Cannot read {name}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise LmtuiError(f"{name} is not a file of heads' means. {advice}") from None

    def save(self, path: str | Path) -> Path:
        """Writes the file that `--ablate LAYER.HEAD:mean=FILE` reads."""
        from lmtui.util.overwriting import marked, write_output

        return write_output(user_path(path), "means", marked("means", self))
