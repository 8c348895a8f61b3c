"""Rows of logits that stay on the model's device while they are reduced."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from lmtui.backends.pytorch import sampling
from lmtui.backends.rows import Filters, Logits, Rows, Sampled, Summary

SAMPLING_DEVICES = ("cuda",)


class TensorRows(Rows):
    def __init__(self, logits: torch.Tensor) -> None:
        self.tensor = logits

    def __len__(self) -> int:
        return len(self.tensor)

    def numpy(self) -> Logits:
        return _to_numpy(self.tensor)

    @property
    def width(self) -> int:
        return self.tensor.shape[1]

    def row(self, place: int) -> "TensorRows":
        return TensorRows(self.tensor[place : place + 1])

    def last(self) -> "TensorRows":
        return TensorRows(self.tensor if len(self) == 1 else self.tensor[-1:].clone())

    def sample(self, filters: Sequence[Filters], top: int, usable: int) -> list[Sampled] | None:
        if self.tensor.device.type not in SAMPLING_DEVICES:
            return None
        return sampling.sample(self.tensor, filters, top, usable)

    def log_softmax(self) -> Logits:
        return _to_numpy(self._normalized)

    def logprobs(self, places: Sequence[int], tokens: Sequence[int]) -> list[float]:
        return list(self._normalized[list(places), list(tokens)].tolist())

    def argmax(self) -> list[int]:
        return list(self.tensor.max(1).indices.tolist())

    def summary(self, places: Sequence[int], tokens: Sequence[int], top: int) -> Summary:
        rows = self._normalized[list(places)]
        own = rows.gather(1, torch.tensor(tokens, device=rows.device)[:, None])
        best = rows.topk(min(top, rows.shape[1]))
        return Summary(
            logprobs=own[:, 0].tolist(),
            ranks=((rows > own).sum(1, dtype=torch.int32) + 1).tolist(),
            entropies=rows.exp().mul_(rows).nansum(1).neg().tolist(),
            top_ids=best.indices.tolist(),
            top_logprobs=best.values.tolist(),
        )

    def divergence_from(self, first: Logits) -> list[float]:
        width = min(first.shape[1], self.tensor.shape[1])
        p = torch.tensor(first[:, :width], device=self.tensor.device)
        return list((p.exp() * (p - self._normalized[:, :width])).sum(1).clamp(min=0).tolist())

    @cached_property
    def _normalized(self) -> torch.Tensor:
        return self.tensor.log_softmax(1, dtype=torch.float32)


def _to_numpy(tensor: torch.Tensor) -> Logits:
    return np.asarray(tensor.to("cpu", torch.float32).numpy())
