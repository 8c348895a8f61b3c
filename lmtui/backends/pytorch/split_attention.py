"""Attention for a few queries, split over the keys so that all of a GPU reads the cache.

A masked kernel gives each head of keys to one multiprocessor, which leaves most of them idle while
decoding. Here each split of the keys is a row of the kernel's batch, and the rows' outputs are
merged by the log-sum-exp of their scores. The splits are views: the cache is not copied.
"""

import torch

SPLITS = 32
_ALIGNMENT = 8
"""The CUDA kernel needs each split of the mask to start at a multiple of this."""
KERNEL_DEVICES = ("cuda",)


def can_split(key: torch.Tensor) -> bool:
    return key.shape[0] == 1 and key.shape[2] % (SPLITS * _ALIGNMENT) == 0


def split_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns the output, (1, queries, heads, width).

    `query` is (1, heads, queries, width), and `key` and `value` are (1, groups, keys, width).
    `mask` is (1, 1, queries, keys), and is added to the scores. `sinks` has a score for each head,
    which takes its share of the attention and gives nothing.
    """
    _, heads, queries, width = query.shape
    groups = key.shape[1]
    # Each is (splits, groups, ...). A group's rows are its heads times the queries.
    rows = query.reshape(1, groups, -1, width).expand(SPLITS, -1, -1, -1)
    keys, values = (each[0].unflatten(1, (SPLITS, -1)).transpose(0, 1) for each in (key, value))
    bias = mask[0].expand(heads // groups, -1, -1).flatten(0, 1)
    bias = bias.unflatten(1, (SPLITS, -1)).transpose(0, 1)[:, None]
    if softcap is None and query.device.type in KERNEL_DEVICES:
        outputs, totals = _by_kernel(rows, keys, values, bias, scale)
    else:
        outputs, totals = _by_products(rows, keys, values, bias, scale, softcap)

    # Where a row sees none of a split, the kernel's log-sum-exp is 0 and not minus infinity.
    is_unseen = bias.amax(3) <= torch.finfo(mask.dtype).min
    totals = totals.masked_fill(is_unseen, -torch.inf)
    outputs = outputs.masked_fill(is_unseen[..., None], 0)
    if sinks is not None:
        sinks = sinks.float()[:, None].expand(-1, queries).reshape(1, groups, -1)
        totals = torch.cat([totals, sinks])
    merged = (totals.softmax(0)[:SPLITS, :, :, None] * outputs).sum(0).to(query.dtype)
    return merged.reshape(1, heads, queries, -1).transpose(1, 2).contiguous()


def _by_kernel(
    rows: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, bias: torch.Tensor, scale: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns each split's output and log-sum-exp, from the kernel that `sdpa` uses with a mask.
    The public function does not give the latter."""
    outputs, totals, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        rows, keys, values, bias.expand(-1, keys.shape[1], -1, -1), True, scale=scale
    )
    return outputs, totals[:, :, : rows.shape[2]]  # it is padded


def _by_products(
    rows: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    bias: torch.Tensor,
    scale: float,
    softcap: float | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the same from plain products, which can take a soft cap."""
    scores = (rows @ keys.mT).float() * scale
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    scores = scores + bias
    return scores.softmax(3).to(values.dtype) @ values, scores.logsumexp(3)
