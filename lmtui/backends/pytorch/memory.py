"""A device's memory: how much is free, and how each kind of device says that it ran out."""

import re

import torch

_RAN_OUT = re.compile(
    "MPS backend out of memory|Invalid buffer size"  # Apple's
    "|CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED"  # outside PyTorch's own allocator
    "|DefaultCPUAllocator: (can't allocate|not enough) memory"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether PyTorch ran out of memory. Only CUDA's allocator has a class for that."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_RAN_OUT.search(str(error)))


def free_bytes(device: torch.device) -> int | None:
    """Returns what a pass could still take on a GPU, or None for the CPU."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return max(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory(), 0)
    return None


def release_unused(device: torch.device) -> None:
    """Gives back the memory that PyTorch holds and no tensor uses."""
    (torch.mps if device.type == "mps" else torch.cuda).empty_cache()
