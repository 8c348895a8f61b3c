"""Steering vectors, as llama.cpp's control-vector GGUF files.

The file's tensor `direction.N` is added after llama.cpp's layer N, which counts from 0. That is our
layer N + 1, so the format has no place for layer 1.
"""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.intervention import Steering, read_vector_file
from lmtui.util.errors import LmtuiError

Array = NDArray[np.float32]

FIRST_LAYER = 2
FINGERPRINT_TOKENS = (40, 80, 120, 160)
FINGERPRINT_WIDTH = 64
SAME_WEIGHTS = 0.7
"""The cosine of two fingerprints. A quantization or a fine-tune stays near 1, a stranger near 0."""
_ARCHITECTURE = "controlvector"
_SAME_FAMILY = {
    **dict.fromkeys(("mistral", "mistral3", "mixtral", "smollm3", "graniteswa"), "llama"),
    **{"phi": "phi2", "cohere": "commandr", "mellum": "qwen3moe", "gptbigcode": "starcoder"},
    **{"deepseekv2": "deepseek2", "deepseekv3": "deepseek2", "olmo3": "olmo2"},
}
"""Where transformers and llama.cpp have different names for one model's architecture."""


class SteeringTarget(NamedTuple):
    """The model that a vector is for. Zero or empty stands for what is not known."""

    name: str
    layers: int
    width: int
    family: str = ""
    fingerprint: tuple[float, ...] = ()
    """A corner of its embeddings. Only models that agree there share a residual stream's basis."""


class ControlVector(NamedTuple):
    directions: dict[int, Array]
    """By the layer, from 1, after which each is added."""
    target: SteeringTarget

    @property
    def is_scaled(self) -> bool:
        """Whether lmtui made it, so that it is useful at a strength of 1."""
        return bool(self.target.layers)


def offsets(steering: Sequence[Steering], target: SteeringTarget) -> dict[int, Array]:
    """Returns what the vectors together add to the residual stream, by layer from 1."""
    total: dict[int, Array] = {}
    for each in steering:
        _check_fit(each.name, _load(each.path, each.digest), target)
        for layer, direction in load(each).directions.items():
            total[layer] = total.get(layer, 0) + np.float32(each.strength) * direction
    return total


def encode(vector: ControlVector) -> bytes:
    import gguf  # slow to import

    target = vector.target
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vector.gguf"
        writer = gguf.GGUFWriter(path, _ARCHITECTURE)
        writer.add_string("controlvector.model_hint", target.family)
        writer.add_uint32("controlvector.layer_count", len(vector.directions))
        writer.add_string("lmtui.model", target.name)
        writer.add_uint32("lmtui.model_layers", target.layers)
        if target.fingerprint:
            writer.add_array("lmtui.fingerprint", list(target.fingerprint))
        for layer, direction in sorted(vector.directions.items()):
            writer.add_tensor(f"direction.{layer - 1}", direction.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def read(path: Path) -> ControlVector:
    import gguf  # slow to import

    try:
        reader = gguf.GGUFReader(path)
        keys: dict[str, Any] = {name: field.contents() for name, field in reader.fields.items()}
        tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
        target = SteeringTarget(
            name=str(keys.get("lmtui.model", "")),
            layers=int(keys.get("lmtui.model_layers", 0)),
            width=max((values.size for values in tensors.values()), default=0),
            family=str(keys.get("controlvector.model_hint", "")),
            fingerprint=tuple(map(float, keys.get("lmtui.fingerprint", ()))),
        )
    except (ValueError, IndexError, KeyError, TypeError, OverflowError, OSError):
        raise LmtuiError(f"{path} is cut off or corrupt. Get it or make it again.") from None
    if (kind := keys.get("general.architecture")) != _ARCHITECTURE or not tensors:
        what = "holds no directions" if kind == _ARCHITECTURE else f"is a GGUF of the kind '{kind}'"
        raise LmtuiError(f"{path} {what}. A steering vector is a control vector for llama.cpp.")
    directions = {}
    for name, values in tensors.items():
        if not (match := re.fullmatch(r"direction\.([1-9]\d{0,5})", name)):
            raise LmtuiError(
                f"{path} has the tensor '{name}'. A control vector's are named direction.1 and up."
            )
        if values.dtype.kind != "f" or values.shape != (target.width,):
            raise LmtuiError(f"{name} in {path} is not a row of {target.width:,} floats.")
        if not np.isfinite(values).all():
            raise LmtuiError(f"{name} in {path} holds NaN or infinity. Make the vector again.")
        directions[int(match[1]) + 1] = values.astype(np.float32)
    return ControlVector(directions, target)


def load(steering: Steering) -> ControlVector:
    """Returns the vector, in the layers that were asked for."""
    vector = _load(steering.path, steering.digest)
    if not steering.layers:
        return vector
    (first, last), whole = steering.layers, vector.directions
    if not (chosen := {layer: whole[layer] for layer in whole if first <= layer <= last}):
        raise LmtuiError(
            f"The steering vector '{steering.name}' has nothing in layers {first} to {last}. "
            f"It reaches from layer {min(whole)} to {max(whole)}."
        )
    return vector._replace(directions=chosen)


@lru_cache(maxsize=32)
def _load(path: str, digest: str) -> ControlVector:
    if hashlib.sha256(read_vector_file(Path(path))).hexdigest() != digest:
        raise LmtuiError(f"{path} has changed since it was applied. Apply it again.")
    return read(Path(path))


def _check_fit(name: str, vector: ControlVector, model: SteeringTarget) -> None:
    if reason := _misfit(vector, model):
        made_for = vector.target.name or "another model"
        raise LmtuiError(
            f"The steering vector '{name}' is for {made_for}, and does not fit {model.name}: "
            f"{reason}. Make one for this model from the same pairs."
        )


def _misfit(vector: ControlVector, model: SteeringTarget) -> str | None:
    own, last = vector.target, max(vector.directions)
    if own.width != model.width:
        return f"its width is {own.width:,}, and the model's is {model.width:,}"
    if own.layers not in (0, model.layers):
        return f"it was made on {own.layers} layers, and the model has {model.layers}"
    if last > model.layers:
        return f"it reaches layer {last}, and the model has {model.layers}"
    if own.fingerprint and len(own.fingerprint) == len(model.fingerprint):
        first, second = np.array(own.fingerprint), np.array(model.fingerprint)
        if first @ second < SAME_WEIGHTS * np.linalg.norm(first) * np.linalg.norm(second):
            return "the two have the same shape, but unrelated weights"
    elif own.family and model.family and _family(own.family) != _family(model.family):
        return f"its architecture is {own.family}, and the model's is {model.family}"
    return None


def _family(name: str) -> str:
    plain = re.sub(r"[^a-z0-9]", "", name.lower().removesuffix("_text"))
    return _SAME_FAMILY.get(plain, plain)
