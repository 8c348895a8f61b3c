"""Which device a model goes on, and in which dtype."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from lmtui.models.checkpoint import Checkpoint
from lmtui.util import machine
from lmtui.util.errors import LmtuiError, OutOfMemoryError, warn
from lmtui.util.machine import Gpu
from lmtui.util.progress import file_size

_OVERHEAD = 1_000_000_000
"""What a card needs besides the weights and the cache: CUDA itself, and a pass's activations."""

_SPREAD_MARGIN = 1.1
"""Several cards are not filled to the brim, since the estimate's error may all land on one."""
_QUANTIZED_SHARE = 0.9
"""transformers lets bitsandbytes' weights take only this much of what a card is allowed."""
_SMALL_MODEL = 1_000_000_000
"""In parameters."""


class Placement(NamedTuple):
    device: str
    """Or the first of several."""
    shares: dict[int, int] | None = None
    """For a model that is spread over several cards, the bytes that each may take."""


def candidate_devices(name: str | None) -> list[str]:
    """Returns the devices that `--device` leaves open. Of several, all are CUDA cards."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    others = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "cpu":
        _check_cuda(cards, is_required=bool(name and name.startswith("cuda")))
    if name in (None, "auto") or (name == "cuda" and cards):
        return cards or others[:1]
    if name not in cards + others:
        raise LmtuiError(
            f"The device '{name}' is not available. PyTorch sees: {', '.join(cards + others)}. "
            "Leave out --device to take the best."
        )
    return [name]


def _check_cuda(cards: list[str], is_required: bool) -> None:
    """Checks that CUDA starts. PyTorch counts cards without starting CUDA, so a driver that is too
    old shows only now."""
    if cards:
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0].partition(". ")[0]
            raise LmtuiError(
                f"PyTorch's CUDA {torch.version.cuda} could not start ({cause}). "
                f"{machine.REINSTALL_TORCH} Until then, add --device cpu."
            ) from None
    elif torch.version.cuda is None and machine.gpus():
        message = (
            f"This PyTorch was built for the CPU, so the GPU is unused. {machine.REINSTALL_TORCH}"
        )
        if is_required:
            raise LmtuiError(message)
        warn(message)


def choose_dtype(device: str) -> torch.dtype:
    """Returns bf16 where the GPU has it. It is slow on most CPUs, and fp16 overflows in some
    models."""
    if device.startswith("cuda") and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16
    if device == "mps" and torch.backends.mps.is_macos_or_newer(14, 0):
        return torch.bfloat16
    return torch.float32


def suffers_from_bf16(checkpoint: Checkpoint, parameters: int) -> bool:
    """Returns whether a model is small and was saved with more digits than bf16 has. Rounding moves
    such a model's numbers the most, and fp32 costs it little."""
    configs = (checkpoint.text_config, checkpoint.config)
    saved = [config.get(key) for config in configs for key in ("dtype", "torch_dtype")]
    return parameters <= _SMALL_MODEL and next(filter(None, saved), "float32") != "bfloat16"


def place(
    name: str,
    needed: int,
    devices: Sequence[str],
    cards: Sequence[Gpu],
    largest_part: int = 0,
    is_quantized: bool = False,
) -> Placement:
    """Returns the freest card if the model fits on it, or else the fewest cards that hold it.

    Several cards get shares in proportion to their free memory, and are to be filled in turn.
    `largest_part` is the most bytes that cannot be split between two.
    """
    usable = sorted((card for card in cards if card.device in devices), key=lambda c: -c.free)
    if not usable:
        if devices[0].startswith("cuda") or needed <= (free := machine.free_memory()):
            return Placement(devices[0])
        raise _too_large(name, needed, free, "this machine", "or a quantized one on llama.cpp")
    rooms: dict[int, int] = {}
    for card in usable:
        rooms[int(card.device.removeprefix("cuda:"))] = max(card.free - _OVERHEAD, 0)
        room = sum(rooms.values())
        if len(rooms) == 1 and needed <= room:
            return Placement(card.device)
        # A part may not fit at the end of each card, and transformers keeps room for one more.
        spread = needed + largest_part * len(rooms)
        if len(rooms) > 1 and max(spread, needed * _SPREAD_MARGIN) <= room:
            allowed = spread / (_QUANTIZED_SHARE if is_quantized else 1)
            shares = {at: int(own * allowed / room) for at, own in rooms.items()}
            return Placement(usable[0].device, shares)
    if len(rooms) > 1:
        needed = int(max(spread, needed * _SPREAD_MARGIN))
    where = " and ".join(card.device for card in usable)
    raise _too_large(name, needed, room, where, "--bits 8 or 4, or llama.cpp on the CPU")


def _too_large(name: str, needed: int, free: int, where: str, other: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"{name} needs about {file_size(needed)}, and {file_size(free)} is free on {where}. "
        f"Use a shorter --context, a smaller model, {other}. "
        "If the estimate is wrong, set it with --memory-estimate."
    )
