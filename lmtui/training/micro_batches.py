"""A batch's gradient, taken in as many passes as the memory needs."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from lmtui.backends.pytorch.memory import is_out_of_memory, release_unused
from lmtui.training.checkpoints import random_state, set_random_state
from lmtui.util import machine


class RowSize(NamedTuple):
    tokens: int
    """What a pass reads for the row."""
    terms: int = 1
    """What the row counts for in the batch's mean loss."""


class MicroBatches:
    """Accumulates the gradient of a batch's mean loss.

    A batch takes one pass until memory runs out. Then the tokens of a pass are halved, and the
    step starts again. If one row is still too much, gradient checkpointing is switched on.
    """

    def __init__(self, loss: Callable[[Any], torch.Tensor], size: Callable[[Any], RowSize]) -> None:
        self._loss, self._size = loss, size
        self.tokens: int | None = None
        """The most that a pass of several rows reads, with padding. None is no limit."""
        self.is_checkpointing = False

    def backward(self, model: Any, batch: Sequence[Any]) -> float:
        """Gives the model's weights their gradients, and returns the loss."""
        sizes, state = list(map(self._size, batch)), random_state(model.parameters())
        terms = sum(each.terms for each in sizes)
        while True:
            loss = 0.0
            try:
                for part in self._split(sizes):
                    share = sum(sizes[at].terms for at in part) / terms
                    loss += self._pass(model, [batch[at] for at in part], share)
                return loss
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self._shrink([sizes[at] for at in part])):
                    raise
            model.zero_grad()
            gc.collect()  # the error held the pass's tensors until now
            release_unused(model.device)
            set_random_state(model.parameters(), state)

    def _split(self, sizes: Sequence[RowSize]) -> list[list[int]]:
        """Returns the rows of each pass. Rows of like length go together, to spare padding."""
        if self.tokens is None:
            return [list(range(len(sizes)))]
        order, parts = sorted(range(len(sizes)), key=lambda at: -sizes[at].tokens), []
        while order:
            rows = max(1, self.tokens // sizes[order[0]].tokens)
            parts.append(order[:rows])
            order = order[rows:]
        return parts

    def _pass(self, model: Any, rows: Sequence[Any], share: float) -> float:
        with _checkpointing(model) if self.is_checkpointing else nullcontext():
            # A GPU refuses what it has no room for, but the system kills a process that fills
            # the RAM. Half of that is left for the backward pass's own tensors.
            is_cpu = model.device.type == "cpu"
            with SavedTensors(model, machine.free_memory() // 2) if is_cpu else nullcontext():
                loss = share * self._loss(rows)
            loss.backward()
        return loss.item()

    def _shrink(self, failed: Sequence[RowSize]) -> bool:
        """Makes passes need less memory than the one that failed. Returns whether it could."""
        if len(failed) > 1:
            self.tokens = len(failed) * max(each.tokens for each in failed) // 2
        elif self.is_checkpointing:
            return False
        else:
            self.is_checkpointing = True
        return True


class SavedTensors(torch.autograd.graph.saved_tensors_hooks):
    """Counts the bytes that a pass saves for its gradient, and stops it at a limit."""

    def __init__(self, model: Any, limit: int) -> None:
        super().__init__(self._count, lambda tensor: tensor)
        self.bytes, self._limit = 0, limit
        self._seen = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def _count(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._seen:
            self._seen.add(storage.data_ptr())
            self.bytes += storage.nbytes()
        if self.bytes > self._limit:
            raise torch.OutOfMemoryError("The pass would fill the free memory.")
        return tensor.detach()  # or an output would hold itself


@contextmanager
def _checkpointing(model: Any) -> Iterator[None]:
    """Has each layer save only its input, and run again for its gradient.

    transformers' own switch acts only while dropout is on, and DPO trains with it off.
    """
    with ExitStack() as undo:
        for layer in model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                undo.callback(setattr, layer, "forward", layer.forward)
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        yield
