"""What a request applies to the model."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import Struct, structs

from lmtui.errors import LmtuiError, shortened
from lmtui.files import user_path

MAX_STRENGTH = 1e4
_MAX_VECTOR_BYTES = 64 << 20
"""Several times a vector for the largest model. A model's own GGUF is refused unread."""


class Head(NamedTuple):
    """An attention head. Both numbers count from 1."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.head}"

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.strip().split(".")
        if len(parts) != 2 or not all(part.isdecimal() and len(part) < 7 for part in parts):
            raise LmtuiError(f"Name a head as LAYER.HEAD, such as 10.7, not '{shortened(text)}'.")
        if not all(map(int, parts)):
            raise LmtuiError(f"There is no head {text.strip()}: layers and heads count from 1.")
        return cls(*map(int, parts))


class Steering(Struct, frozen=True, kw_only=True):
    """A control vector, and what it is multiplied by."""

    name: str
    path: str
    digest: str
    """The SHA-256 of the file. A file that has changed since is refused."""
    strength: float = 1.0

    def __post_init__(self) -> None:
        if not math.isfinite(self.strength) or abs(self.strength) > MAX_STRENGTH:
            raise LmtuiError(
                f"The strength of {self.name} must be from {-MAX_STRENGTH:,.0f} to "
                f"{MAX_STRENGTH:,.0f}, not {self.strength}."
            )

    def __str__(self) -> str:
        return f"{self.name} {self.strength:+g}"

    @classmethod
    def of(cls, path: str | Path, strength: float = 1.0) -> Self:
        file = user_path(path).absolute()
        digest = hashlib.sha256(read_vector_file(file)).hexdigest()
        return cls(name=file.stem, path=str(file), digest=digest, strength=float(strength))

    @classmethod
    def parse(cls, text: str) -> Self:
        """`FILE[:STRENGTH]`. A file's own name may hold a colon."""
        path, colon, number = text.rpartition(":")
        if not colon or user_path(text).is_file():
            return cls.of(text)
        try:
            strength = float(number)
        except ValueError:
            if not user_path(path).is_file():
                return cls.of(text)
            raise LmtuiError(
                f"The strength after {path} must be a number, such as -0.5, "
                f"not '{shortened(number)}'."
            ) from None
        return cls.of(path, strength)

    def at(self, strength: float) -> Self:
        return structs.replace(self, strength=strength)


class Intervention(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that changes the logits besides the ids belongs here, since caches are keyed on it."""

    adapter: bool = True
    """Whether the model's LoRA adapter applies, if it was loaded with one."""
    long_rope: bool = False
    """Whether a model with LongRoPE uses its long factors. `Backend.resolve` sets it."""
    steering: tuple[Steering, ...] = ()
    """Their sum is added to the residual stream at every position, the prompt's too."""
    ablated: tuple[Head, ...] = ()
    """The heads whose output is zeroed, at every position."""

    @property
    def summary(self) -> str:
        """The vectors and the heads, in a few words. Empty if there are none."""
        parts = [str(each) for each in self.steering]
        if self.ablated:
            noun = "head" if len(self.ablated) == 1 else "heads"
            parts.append(f"{noun} {' '.join(map(str, self.ablated))} off")
        return ", ".join(parts)

    def with_steering(self, steering: Iterable[Steering]) -> Self:
        return structs.replace(self, steering=tuple(each for each in steering if each.strength))

    def with_ablated(self, heads: Iterable[Head]) -> Self:
        return structs.replace(self, ablated=tuple(sorted(set(heads))))


UNCHANGED = Intervention()
"""The model as it was loaded."""


def read_vector_file(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise LmtuiError(
                f"There is no steering vector at {shortened(str(path))}. Check the path, or make "
                "one with `lmtui vector`."
            )
        if path.stat().st_size > _MAX_VECTOR_BYTES:
            raise LmtuiError(f"{path} is too large for a steering vector. Is it a model?")
        data = path.read_bytes()
    except OSError as error:
        raise LmtuiError(f"Cannot read {shortened(str(path))}: {error.strerror}.") from None
    if not data.startswith(b"GGUF"):
        raise LmtuiError(
            f"{path} is not a GGUF file. To make a steering vector from pairs, use `lmtui vector`."
        )
    return data
