"""What a request applies to the model."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import UNSET, Struct, UnsetType, structs

from lmtui.backends.head_means import HeadMeans, MeanSource
from lmtui.text.images import ImageFile
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.files import user_path

MAX_STRENGTH = 1e4
_MAX_VECTOR_BYTES = 64 << 20
"""Several times a vector for the largest model. A model's own GGUF is refused unread."""


class Head(NamedTuple):
    """An attention head. Both numbers count from 1."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.head}"

    @property
    def name(self) -> str:
        return str(self)

    @property
    def place(self) -> Self:
        return self

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.strip().split(".")
        if len(parts) != 2 or not all(part.isdecimal() and len(part) < 7 for part in parts):
            raise LmtuiError(f"Name a head as LAYER.HEAD, such as 10.7, not '{shortened(text)}'.")
        if not all(map(int, parts)):
            raise LmtuiError(f"There is no head {text.strip()}: layers and heads count from 1.")
        return cls(*map(int, parts))


class MeanHead(Struct, frozen=True, omit_defaults=True):
    """A head whose output is replaced by its mean. Without `over`, that is still to be measured,
    on the prompts of the task that is run."""

    layer: int
    head: int
    over: MeanSource | None = None
    output: bytes = b""
    fingerprint: bytes = b""
    """Both are as in `HeadMeans`. They are held here, so that nothing needs the file again."""
    path: str = ""
    """The file that the mean was read from, if any."""

    def __str__(self) -> str:
        return f"{self.name}={self.path}" if self.path else self.name

    @property
    def name(self) -> str:
        return f"{self.place}:mean"

    @property
    def place(self) -> Head:
        return Head(self.layer, self.head)

    @classmethod
    def of(cls, place: Head, means: HeadMeans, path: str = "") -> Self:
        counts = {layer: len(row) for layer, row in enumerate(means.outputs, 1) if row}
        check_heads(means.over.model, [place], counts, len(means.outputs))
        output = means.outputs[place.layer - 1][place.head - 1]
        return cls(*place, means.over, output, means.fingerprint, path)


AblatedHead = Head | MeanHead
"""A plain `Head` is zeroed."""


def parse_ablated(text: str) -> AblatedHead:
    """Parses `LAYER.HEAD`, `LAYER.HEAD:mean` or `LAYER.HEAD:mean=FILE`."""
    name, colon, how = text.strip().partition(":")
    place, (kind, equals, file) = Head.parse(name), how.partition("=")
    if not colon or how == "zero":
        return place
    if kind != "mean":
        raise LmtuiError(
            f"A head is ablated to zero, as {place}, or to its mean, as {place}:mean. "
            f"There is no '{shortened(how)}'."
        )
    if not equals:
        return MeanHead(*place)
    path = user_path(file).absolute()
    return MeanHead.of(place, HeadMeans.read(path), str(path))


class Steering(Struct, frozen=True, kw_only=True):
    """A control vector, and what it is multiplied by."""

    name: str
    path: str
    digest: str
    """The SHA-256 of the file. A file that has changed since is refused."""
    strength: float = 1.0
    layers: tuple[int, int] | UnsetType = UNSET
    """The first and the last layer, from 1, in which it applies. By default, all that it has."""

    def __post_init__(self) -> None:
        if not math.isfinite(self.strength) or abs(self.strength) > MAX_STRENGTH:
            raise LmtuiError(
                f"The strength of {self.name} must be from {-MAX_STRENGTH:,.0f} to "
                f"{MAX_STRENGTH:,.0f}, not {self.strength}."
            )

    def __str__(self) -> str:
        return f"{self.label} {self.strength:+g}"

    @property
    def label(self) -> str:
        return self.name + ("@{}-{}".format(*self.layers) if self.layers else "")

    @classmethod
    def of(cls, path: str | Path, strength: float = 1.0) -> Self:
        """Reads a vector's file. `path` may end in the layers to steer, as in `mood.gguf@11-20`."""
        name, layers = split_layers(str(path))
        file = user_path(name).absolute()
        digest = hashlib.sha256(read_vector_file(file)).hexdigest()
        whole = cls(name=file.stem, path=str(file), digest=digest, strength=float(strength))
        return structs.replace(whole, layers=layers)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parses `FILE[@LAYERS][:STRENGTH]`. A file's own name may hold a colon."""
        path, colon, number = text.rpartition(":")
        if not colon or user_path(split_layers(text)[0]).is_file():
            return cls.of(text)
        try:
            strength = float(number)
        except ValueError:
            if not user_path(split_layers(path)[0]).is_file():
                return cls.of(text)
            raise LmtuiError(
                f"The strength after {path} must be a number, such as -0.5, "
                f"not '{shortened(number)}'. Layers go before it, as in FILE.gguf@11-20:0.5."
            ) from None
        return cls.of(path, strength)

    def at(self, strength: float) -> Self:
        return structs.replace(self, strength=strength)


Steer = str | Path | Steering | Mapping[Any, float] | Iterable[str | Path | Steering]
"""Vectors as a script gives them: "mood.gguf:0.5", {"mood.gguf": 0.5}, or a list of files."""
Ablate = str | Iterable[str | tuple[int, int] | MeanHead]
"""Heads as a script gives them: "10.7", "10.7:mean", or a list of those or of (layer, head)."""


class Intervention(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that changes the logits besides the ids. Caches are keyed on it, so nothing may be left
    out."""

    adapter: bool = True
    """Whether the model's LoRA adapter applies, if it was loaded with one."""
    long_rope: bool = False
    """Whether a model with LongRoPE uses its long factors. `Backend.resolve` sets it."""
    steering: tuple[Steering, ...] = ()
    """Their sum is added to the residual stream at every position, the prompt's too."""
    ablated: tuple[AblatedHead, ...] = ()
    """The heads whose output is zero, or its mean, at every position."""
    images: tuple[ImageFile, ...] = ()
    """Those that the ids hold placeholders for, in their order."""

    @classmethod
    def of(cls, steer: Steer = (), ablate: Ablate = (), adapter: bool = True) -> Self:
        return cls(adapter=adapter).with_steering(_vectors(steer)).with_ablated(_heads(ablate))

    @property
    def summary(self) -> str:
        """The vectors and the heads, in a few words. Empty if there are none."""
        parts = [str(each) for each in self.steering]
        groups: dict[str, list[str]] = {}
        for head in self.ablated:
            groups.setdefault(_manner(head), []).append(str(head.place))
        for manner, names in groups.items():
            parts.append(f"{'head' if len(names) == 1 else 'heads'} {' '.join(names)} {manner}")
        return ", ".join(parts)

    @property
    def lacks_means(self) -> bool:
        """Whether it holds a head whose mean is still to be measured."""
        return any(map(_lacks_mean, self.ablated))

    def with_means(self, means: HeadMeans) -> Self:
        """Gives its mean to each head that lacks one."""
        return self.with_ablated(
            MeanHead.of(each.place, means) if _lacks_mean(each) else each for each in self.ablated
        )

    def with_steering(self, steering: Iterable[Steering]) -> Self:
        return structs.replace(self, steering=tuple(each for each in steering if each.strength))

    def with_images(self, images: Iterable[ImageFile]) -> Self:
        return structs.replace(self, images=tuple(images))

    def with_ablated(self, heads: Iterable[AblatedHead]) -> Self:
        """Of two ways to ablate one head, the later holds."""
        by_place = {each.place: each for each in heads}
        return structs.replace(self, ablated=tuple(by_place[each] for each in sorted(by_place)))


UNCHANGED = Intervention()
"""The model as it was loaded."""


def check_heads(
    name: str, heads: Iterable[AblatedHead], counts: Mapping[int, int], layers: int
) -> None:
    """Refuses a head that cannot be ablated. `counts` has the number of heads of each layer in
    which they can be told apart."""
    for head in heads:
        if not 1 <= head.layer <= layers:
            reason = f"it has layers from 1 to {layers}"
        elif not counts:
            reason = "this backend finds no separate heads in it"
        elif head.layer not in counts:
            reason = f"only its layers {', '.join(map(str, counts))} have heads of their own"
        elif not 1 <= head.head <= counts[head.layer]:
            reason = f"that layer has heads from 1 to {counts[head.layer]}"
        else:
            continue
        raise LmtuiError(f"Head {head.place} of {name} cannot be switched off: {reason}.")


def heads_named(text: str, now: Iterable[AblatedHead]) -> tuple[AblatedHead, ...]:
    """Parses heads between spaces or commas. One of `now` that is named again keeps its mean."""
    known = {each.name: each for each in now}
    words = text.replace(",", " ").split()
    return UNCHANGED.with_ablated(known.get(word) or parse_ablated(word) for word in words).ablated


def split_layers(text: str) -> tuple[str, tuple[int, int] | UnsetType]:
    """Parts a vector's name from the `@FIRST-LAST` or `@LAYER` after it, if it has one."""
    match = re.fullmatch(r"(.+)@(\d{1,4})(?:-(\d{1,4}))?", text)
    if not match or user_path(text).is_file():
        return text, UNSET
    first, last = int(match[2]), int(match[3] or match[2])
    if not 1 <= first <= last:
        raise LmtuiError(
            f"Give layers from first to last, counting from 1, as in {shortened(match[1])}@11-20."
        )
    return match[1], (first, last)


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


def _lacks_mean(head: AblatedHead) -> bool:
    return isinstance(head, MeanHead) and head.over is None


def _manner(head: AblatedHead) -> str:
    """Says how a head is ablated. Saved means are told apart, since results are named by this."""
    if not isinstance(head, MeanHead):
        return "off"
    if not (head.path and head.over):
        return "at the mean"
    digest = hashlib.sha256(repr(head.over).encode()).hexdigest()
    return f"at the mean over {head.over.task} {digest[:7]}"


def _vectors(steer: Any) -> list[Steering]:
    if isinstance(steer, Mapping):
        return [Steering.of(path, strength) for path, strength in steer.items()]
    if isinstance(steer, Steering):
        return [steer]
    if isinstance(steer, str | Path):
        return [Steering.parse(str(steer))]
    if isinstance(steer, Iterable | None):
        return [vector for each in steer or () for vector in _vectors(each)]
    raise LmtuiError(f'Give steer= as "FILE.gguf:0.5" or {{"FILE.gguf": 0.5}}, not {steer!r}.')


def _heads(ablate: Any) -> list[AblatedHead]:
    """Parses `ablate=`. A float is refused, since 10.10 would be taken for 10.1."""
    if isinstance(ablate, str):
        return [parse_ablated(ablate)]
    if isinstance(ablate, AblatedHead):
        return [ablate]
    if isinstance(ablate, tuple | list) and [type(each) for each in ablate] == [int, int]:
        return [Head.parse(f"{ablate[0]}.{ablate[1]}")]
    if isinstance(ablate, Iterable | None):
        return [head for each in ablate or () for head in _heads(each)]
    raise LmtuiError(f'Give each head to ablate as "10.7" or (10, 7), not {ablate!r}.')
