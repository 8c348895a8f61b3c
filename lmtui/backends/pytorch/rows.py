"""Rows of logits that stay on the model's device while they are reduced."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from lmtui.backends.noise import random_bits
from lmtui.backends.noise_key import SPAN
from lmtui.backends.rows import Filters, Logits, Rows, Sampled, Summary

SAMPLING_DEVICES = ("cuda",)
_SLICE = 32
"""The rows that are reduced at once. Each step makes a copy, and a block can take a gigabyte."""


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
        return sample(self.tensor, filters, top, usable)

    def log_softmax(self) -> Logits:
        found = np.empty(self.tensor.shape, np.float32)
        for start, rows in self._normalized():
            found[start : start + len(rows)] = _to_numpy(rows)
        return found

    def logprobs(self, places: Sequence[int], tokens: Sequence[int]) -> list[float]:
        wanted, own = torch.tensor([places, tokens], dtype=torch.long, device=self.tensor.device)
        found = torch.zeros(len(wanted), device=wanted.device)
        for start, rows in self._normalized():
            picked = rows[(wanted - start).clamp(0, len(rows) - 1), own]
            found = torch.where(wanted >= start, picked, found)  # until its own slice has come
        return list(found.tolist())

    def argmax(self) -> list[int]:
        return list(self.tensor.max(1).indices.tolist())

    def summary(self, places: Sequence[int], tokens: Sequence[int], top: int) -> Summary:
        found = Summary([], [], [], [], [])
        for start in range(0, len(places), _SLICE):
            part = slice(start, start + _SLICE)
            rows = self.tensor[list(places[part])].log_softmax(1, dtype=torch.float32)
            own = rows.gather(1, torch.tensor(tokens[part], device=rows.device)[:, None])
            best = rows.topk(min(top, rows.shape[1]))
            found.logprobs.extend(own[:, 0].tolist())
            found.ranks.extend(((rows > own).sum(1, dtype=torch.int32) + 1).tolist())
            found.entropies.extend(rows.exp().mul_(rows).nansum(1).neg().tolist())
            found.top_ids.extend(best.indices.tolist())
            found.top_logprobs.extend(best.values.tolist())
        return found

    def divergence_from(self, first: Logits) -> list[float]:
        width, found = min(first.shape[1], self.tensor.shape[1]), []
        for start, rows in self._normalized():
            p = torch.tensor(first[start : start + len(rows), :width], device=rows.device)
            found += (p.exp() * (p - rows[:, :width])).sum(1).clamp(min=0).tolist()
        return found

    def _normalized(self) -> Iterator[tuple[int, torch.Tensor]]:
        """Yields the log-probabilities a slice at a time, each with the place of its first row."""
        for start in range(0, len(self), _SLICE):
            yield start, self.tensor[start : start + _SLICE].log_softmax(1, dtype=torch.float32)


def _to_numpy(tensor: torch.Tensor) -> Logits:
    return np.asarray(tensor.to("cpu", torch.float32).numpy())


def sample(
    logits: torch.Tensor, filters: Sequence[Filters], top: int, usable: int
) -> list[Sampled]:
    """Draws a token from each row. `logits` is (rows, vocabulary). Ids from `usable` on are
    padding, and are never drawn."""
    width, device = logits.shape[1], logits.device
    top = min(top, width)
    numbers = [(f.temperature, f.top_k, f.top_p, f.min_p, *f.key.stream) for f in filters]
    settings = torch.tensor(numbers, dtype=torch.float64, pin_memory=device.type == "cuda")
    temperature, top_k, top_p, min_p, *stream = settings.to(device, non_blocking=True).T[:, :, None]
    scores, ids = logits.float().sort(dim=1, descending=True, stable=True)

    shifted = scores - scores[:, :1]
    raw = shifted.exp()
    total = raw.sum(1, keepdim=True)
    mean = (raw * shifted).sum(1, keepdim=True) / total

    if usable < width:
        is_usable = ids < usable
        counts = is_usable.cumsum(1)
        scores_left = shifted.masked_fill(~is_usable, -torch.inf)
        scores_left = scores_left - scores_left.amax(1, keepdim=True)
        after_k = torch.searchsorted(counts, top_k.long().contiguous()) + 1
    else:
        scores_left, after_k = shifted, top_k.long()
    weights = (scores_left / temperature.float()).exp()  # the likeliest has 1
    mass = weights.cumsum(1, dtype=torch.float64)

    after_k = after_k.clamp(max=width)
    wanted = (top_p * mass.gather(1, after_k - 1)).clamp(min=1e-300)
    after_p = torch.where(top_p < 1, torch.searchsorted(mass, wanted) + 1, after_k)
    likely = (weights >= min_p).sum(1, keepdim=True)
    if usable < width:
        likely = torch.searchsorted(counts, likely) + 1
    after_min_p = torch.minimum(after_p, likely).clamp(min=1)
    totals = weights.log() + gumbel(ids, *stream)
    is_cut = torch.arange(width, device=device) >= after_min_p
    place = totals.masked_fill(is_cut, -torch.inf).argmax(1, keepdim=True)
    kept = counts.gather(1, after_min_p - 1) if usable < width else after_min_p

    places = torch.cat([torch.arange(top, device=device).expand(len(ids), top), place], dim=1)
    parts = [
        ids.gather(1, places),
        shifted.gather(1, places) - total.log(),
        weights.gather(1, places) / mass.gather(1, after_min_p - 1),
        *(total.log() - mean, place, after_k, after_p, after_min_p, kept),
    ]
    results = []
    for row in torch.cat(parts, dim=1).tolist():  # the one wait for the device
        listed, logprobs, sampled = (row[n * (top + 1) : (n + 1) * (top + 1)] for n in range(3))
        entropy, drawn, *cuts, left = row[3 * (top + 1) :]
        results.append(
            Sampled(
                ids=list(map(int, listed)),
                logprobs=logprobs,
                p_sampled=sampled,
                entropy=entropy,
                place=int(drawn),
                cuts=list(map(int, cuts)),
                kept=int(left),
            )
        )
    return results


def gumbel(ids: torch.Tensor, step: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    """Computes `noise.gumbel` for a key's `stream`."""
    bits: torch.Tensor = random_bits(ids, step.long(), start.long())
    return -(-((bits.double() + 0.5) / -SPAN).log1p()).log()
