"""Caches of tensors as plain bytes in main memory, and back."""

from typing import Any

import torch

_PLAIN = (bool, int, float, str, type(None))


def to_bytes(tensor: torch.Tensor) -> bytearray:
    part = bytearray(tensor.nbytes)
    from_bytes(part, tensor.dtype, tensor.shape).copy_(tensor)
    return part


def from_bytes(part: bytearray, dtype: torch.dtype, shape: Any) -> torch.Tensor:
    """Returns a tensor that shares its memory with `part`."""
    if not part:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(part, dtype=dtype).view(shape)


def describe(value: Any, tensors: list[torch.Tensor]) -> Any:
    """Returns a cache layer's attributes as JSON values, and adds its tensors to `tensors`.

    Raises TypeError for what it could not rebuild.
    """
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        dtype = describe(value.dtype, tensors)
        return ["tensor", len(tensors) - 1, dtype, list(value.shape), str(value.device)]
    if isinstance(value, torch.dtype):
        return ["dtype", str(value).removeprefix("torch.")]
    if isinstance(value, torch.device):
        return ["device", str(value)]
    if isinstance(value, dict):
        return ["dict", [[describe(part, tensors) for part in item] for item in value.items()]]
    if isinstance(value, _PLAIN):
        return value
    raise TypeError(f"a cache holds a {type(value).__name__}")


def rebuild(layout: Any, parts: list[bytearray]) -> Any:
    """Undoes `describe`, given the bytes of its tensors."""
    match layout:
        case ["tensor", place, dtype, shape, device]:
            return from_bytes(parts[place], rebuild(dtype, parts), shape).to(device, copy=True)
        case ["dtype", name]:
            return getattr(torch, name)
        case ["device", name]:
            return torch.device(name)
        case ["dict", items]:
            return {rebuild(key, parts): rebuild(value, parts) for key, value in items}
    return layout
