"""The common samplers on the model's device, so that only a few numbers a token leave it.

In descending order of logit, each of these filters keeps a prefix. So one sort and one running sum
give every cut. The draw has the same noise as on the CPU.
"""

from collections.abc import Sequence

import torch

from lmtui.backends.noise import random_bits
from lmtui.backends.noise_key import SPAN
from lmtui.backends.rows import Filters, Sampled


def sample(
    logits: torch.Tensor, filters: Sequence[Filters], top: int, usable: int
) -> list[Sampled]:
    """`logits` is (rows, vocabulary). Ids from `usable` on are padding, and are never drawn."""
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
    """`noise.gumbel`, for a key's `stream`."""
    bits: torch.Tensor = random_bits(ids, step.long(), start.long())
    return -(-((bits.double() + 0.5) / -SPAN).log1p()).log()
