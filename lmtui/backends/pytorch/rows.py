"""Rows of logits that stay on the model's device while they are reduced."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from lmtui.backends.rows import Logits, Rows, Summary


class TensorRows(Rows):
    def __init__(self, logits: torch.Tensor) -> None:
        self._tensor = logits

    def __len__(self) -> int:
        return len(self._tensor)

    def numpy(self) -> Logits:
        return _to_numpy(self._tensor)

    def last(self) -> Logits:
        return _to_numpy(self._tensor[-1])

    def log_softmax(self) -> Logits:
        return _to_numpy(self._normalized)

    def logprobs(self, places: Sequence[int], tokens: Sequence[int]) -> list[float]:
        return list(self._normalized[list(places), list(tokens)].tolist())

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
        width = min(first.shape[1], self._tensor.shape[1])
        p = torch.tensor(first[:, :width], device=self._tensor.device)
        return list((p.exp() * (p - self._normalized[:, :width])).sum(1).clamp(min=0).tolist())

    @cached_property
    def _normalized(self) -> torch.Tensor:
        return self._tensor.log_softmax(1, dtype=torch.float32)


def _to_numpy(tensor: torch.Tensor) -> Logits:
    return np.asarray(tensor.to("cpu", torch.float32, copy=True).numpy())
