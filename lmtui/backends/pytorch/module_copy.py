"""A copy of a PyTorch model that shares its weights, and a hash that tells when it is out of date.

The copy has modules and configs of its own. So its mode, its attention and its hooks can be
changed, and the original never knows.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator
from functools import partial, update_wrapper, wraps
from types import MethodType
from typing import Any

import torch
from torch.nn import Module
from transformers import PreTrainedConfig

_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")
_LIBRARIES = ("torch", "transformers", "peft", "accelerate")
_NO_EFFECT = {
    *vars(Module()).keys() - {"_parameters", "_buffers"},
    *("_output_capturing_hooks_installed", "gradient_checkpointing", "generation_config"),
    *("_gradient_checkpointing_func", "_require_grads_hook", "_require_grads_hooks"),
}
"""Attributes that change no pass in evaluation mode, or that the hash covers in another way."""
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}
_HASHED_WHOLE = 1 << 16
"""The most numbers of a tensor that leave its device to be hashed."""


def copy_sharing_weights(model: Module) -> Any:
    """Returns the copy, in evaluation mode. The user's hooks run in it, and get the user's
    modules."""
    copies: dict[int, Any] = {id(each): object.__new__(type(each)) for each in model.modules()}
    configs: dict[int, Any] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, PreTrainedConfig):
            return copy.deepcopy(value, configs)
        if isinstance(value, MethodType) and id(value.__self__) in copies:
            return MethodType(value.__func__, copies[id(value.__self__)])
        if _is_bound(value) and isinstance(value, partial):
            rebound = partial(value.func, *map(moved, value.args), **value.keywords)
            return update_wrapper(rebound, getattr(value, "__wrapped__", value.func))
        if isinstance(value, dict | list | set):
            return copy.copy(value)
        return copies.get(id(value), value) if isinstance(value, Module) else value

    for module in model.modules():
        own = vars(copies[id(module)])
        own.update({name: moved(value) for name, value in vars(module).items()}, training=False)
        own.pop("_compiled_call_impl", None)  # it runs the original
        own["_modules"] = {name: moved(child) for name, child in module._modules.items()}
        for table in _HOOK_TABLES:
            for key, hook in own[table].items():
                if _is_users(hook):
                    own[table][key] = partial(_call_with, hook, module)
        if "_original_forward" in own:  # accelerate has put mixed precision around it
            own["forward"] = own["_original_forward"]
        if "forward" in own and not _is_bound(own["forward"]):
            own["forward"] = _in_evaluation_mode(module, own["forward"])
    return copies[id(model)]


def users_hooks(model: Module) -> list[object]:
    """Returns the hooks and the replaced `forward` methods that no library put there. What they do
    can change unseen."""
    found: list[object] = []
    for module in model.modules():
        found += [hook for table in _HOOK_TABLES for hook in getattr(module, table).values()]
        own = vars(module)
        found += [own.get("_original_forward", own["forward"])] if "forward" in own else []
    return list(filter(_is_users, found))


def fingerprint(model: Module) -> str:
    """Hashes the weights, the configs and the modules' settings, such as an adapter's scale.

    It reads the weights themselves, since PyTorch keeps no count of changes to a tensor's `data`.
    """
    digest, seen = hashlib.sha256(), set[int]()
    with torch.no_grad():
        for name, module in model.named_modules():
            settings = {key: each for key, each in vars(module).items() if key not in _NO_EFFECT}
            for part in _parts([name, type(module).__name__, settings], seen):
                digest.update(part)
    digest.update(repr(list(map(id, users_hooks(model)))).encode())
    return digest.hexdigest()


def _parts(value: Any, seen: set[int], depth: int = 0) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor | PreTrainedConfig):
        if id(value) not in seen:  # tied weights and a config are met many times
            seen.add(id(value))
            is_tensor = isinstance(value, torch.Tensor)
            yield from _checksums(value) if is_tensor else _parts(vars(value), seen)
    elif isinstance(value, dict | list | tuple | set) and depth < 4:
        for each in value.items() if isinstance(value, dict) else [(each,) for each in value]:
            for part in each:
                yield from _parts(part, seen, depth + 1)
    elif isinstance(value, str | int | float | None):
        yield repr(value).encode()
    else:
        yield str(id(value)).encode()


def _checksums(tensor: torch.Tensor) -> Iterator[bytes]:
    """Reduces a tensor on its own device. Sums of its bits show the smallest change, and products
    show what leaves sums alone, such as a swap or a change of sign."""
    yield repr((tensor.shape, tensor.dtype, tensor.device)).encode()
    parts = [tensor.data]
    if tensor.numel() > _HASHED_WHOLE and tensor.ndim > 1:
        rows = tensor.data.flatten(0, -2)
        bits = rows.view(_INTEGERS.get(rows.element_size(), torch.int64))
        if rows.is_floating_point() and rows.element_size() > 1:
            across = rows @ torch.arange(1, rows.shape[1] + 1, device=rows.device).sin().to(rows)
        else:
            across = bits.sum(0, dtype=bits.dtype)
        parts = [bits.sum(1, dtype=bits.dtype), across]
    for part in parts:
        yield part.reshape(-1).contiguous().view(torch.uint8).cpu().numpy().tobytes()


def _is_users(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__module__", "")).partition(".")[0] not in _LIBRARIES


def _is_bound(function: Any) -> bool:
    """Returns whether a function is given its module, so that it can be given the copy instead."""
    if isinstance(function, partial):
        return any(isinstance(each, Module) for each in function.args)
    return isinstance(getattr(function, "__self__", None), Module)


def _call_with(hook: Callable[..., Any], original: Module, copied: Module, *rest: Any) -> Any:
    return hook(original, *rest)


def _in_evaluation_mode(original: Module, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function that was put in the place of `forward`, and may call the original's
    parts."""

    @wraps(forward)
    def run(*arguments: Any, **named: Any) -> Any:
        training = [each for each in original.modules() if each.training]
        try:
            for each in training:
                each.training = False
            return forward(*arguments, **named)
        finally:
            for each in training:
                each.training = True

    return run
