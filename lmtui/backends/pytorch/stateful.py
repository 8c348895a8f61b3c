"""Passes for recurrent and hybrid models, and any other whose sequences cannot be packed.

Each sequence has a state of its own, and several run as the rows of a left-padded batch.
"""

import copy
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache, cache_utils
from transformers.cache_utils import DynamicLayer, LinearAttentionLayer

from lmtui.backends.prefix_files import CacheSnapshot
from lmtui.backends.pytorch.cache import leading_finite
from lmtui.backends.pytorch.forward import Forward
from lmtui.backends.pytorch.snapshots import describe, rebuild
from lmtui.backends.rows import Logits
from lmtui.backends.states import Checkpoints, Forks
from lmtui.backends.token_tree import Tail

_HYBRID = cache_utils.LinearAttentionAndFullAttentionLayer
_KNOWN_LAYERS = (DynamicLayer, LinearAttentionLayer, _HYBRID, cache_utils.DummyLayer)

_STEP_COST = 8
"""About how many tokens of a prefill take as long as one single step."""
_SCORED_AT_ONCE = 512
"""The most rows of logits, padding included, in a batch that scores several continuations."""


class _State(NamedTuple):
    """One row of a cache. Nothing changes that cache any more."""

    cache: Any
    row: int
    ids: Tail


_Step = tuple[_State, Tail]
"""A state, and the tokens to read after it."""


class StatefulPasses:
    """The backend switches off what a model turns out not to support."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._cache = self._new_cache()
        layers = {type(layer) for layer in getattr(self._cache, "layers", [None])}
        self.can_rewind = layers == {DynamicLayer}
        self.can_batch = layers <= set(_KNOWN_LAYERS)
        self.can_continue = forward.cache_argument is not None
        """Whether a pass of several tokens starts from the state. Mamba's does not."""
        self.checkpoints: Checkpoints[Any] = Checkpoints()
        self._forks: Forks[_State] | None = None

    def extend(self, ids: list[int], tokens: list[int], keep: int, **images: Any) -> torch.Tensor:
        if ids and len(tokens) > 1 and not self.can_rewind and self._cache is not None:
            self.checkpoints.add(len(ids), lambda: copy.deepcopy(self._cache))
        logits, self._cache = self._run(self._cache, ids, tokens, keep, **images)
        return logits

    def branch(self, ids: list[int], tails: list[Tail]) -> torch.Tensor:
        if self._forks is None:
            self._forks = Forks(_State(self._cache, 0, tuple(ids)), self._extend_copies)
        stems = _stems(tails)
        if all(len(end) - len(stem) < 2 for end, stem in stems.items()):
            return torch.from_numpy(self._forks.grow(tails))
        # Continuations are being scored. A pass reads each whole, and keeps no state of it.
        starts = list(dict.fromkeys(stems.values()))
        rows = dict(zip(starts, torch.from_numpy(self._forks.grow(starts)), strict=True))
        jobs = [
            (self._forks.state_of(stem), end[len(stem) :])
            for end, stem in stems.items()
            if end != stem
        ]
        for batch in self._batches_to_score(jobs):
            logits = self._run_batch(batch, is_scored=True)[0].float().cpu()
            for (state, tokens), own in zip(batch, logits, strict=True):
                stem = state.ids[len(ids) :]
                rows |= {stem + tokens[: at + 1]: own[at] for at in range(len(tokens))}
        return torch.stack([rows[tail] for tail in tails])

    def _batches_to_score(self, jobs: list[_Step]) -> list[list[_Step]]:
        """Groups jobs of similar lengths. Their padding must not pass the model's last position."""
        forward = self._forward
        room = min(forward.context, forward.short_rope_limit or forward.context)
        batches: list[list[_Step]] = []
        for job in sorted(jobs, key=lambda job: len(job[1])):
            joined, width = [*batches[-1], job] if batches else [], len(job[1])
            fits = all(len(state.ids) + width <= room for state, _ in joined)
            if self.can_batch and joined and fits and len(joined) * width <= _SCORED_AT_ONCE:
                batches[-1] = joined
            else:
                batches.append([job])
        return batches

    def truncate(self, ids: list[int], length: int) -> int:
        self._forks = None
        if length and length == len(ids):
            return length
        if length and self.can_rewind:  # NaN in what stays may have come from what goes
            last = self._cache.layers[-1]
            length = leading_finite([last.keys[:, :, :length], last.values[:, :, :length]])
        if length and self.can_rewind:
            self._cache.crop(length - len(ids))
            return length
        length, cache = self.checkpoints.go_back(length)
        self._cache = copy.deepcopy(cache) if length else self._new_cache()
        return length

    def contents(self, length: int) -> tuple[list[torch.Tensor], Any, tuple[int, ...]]:
        """Returns the tensors of the cache and of its latest checkpoint, their layout, and the
        lengths that they stand for. Raises TypeError for a cache of the model's own kind."""
        caches = self.checkpoints.latest | {length: self._cache}
        tensors: list[torch.Tensor] = []
        layout = [_layout_of(cache, tensors) for cache in caches.values()]
        return tensors, layout, () if self.can_rewind else tuple(caches)

    def restore(self, snapshot: CacheSnapshot, ids: list[int]) -> None:
        caches = [self._new_cache() for _ in snapshot.layout]
        for cache, layout in zip(caches, snapshot.layout, strict=True):
            for part, attributes in zip((cache, *cache.layers), layout, strict=True):
                vars(part).update(rebuild(attributes, snapshot.parts))
        if len(caches) > 1:
            self.checkpoints.add(snapshot.stops[0], lambda: caches[0])
        self._cache = caches[-1]

    def ignores_its_state(self) -> bool:
        """Returns whether NaN in a recurrent state fails to reach the logits of a pass of several
        tokens.

        Comparing logits would miss a state that has little effect on a short text.
        """
        _, cache = self._run(self._new_cache(), [], [1, 2], 1)
        layers = getattr(cache, "layers", ())
        tables = [getattr(layer, "recurrent_states", {}) for layer in layers]
        if not (states := [s for table in tables for s in table.values() if s is not None]):
            return False
        for state in states:
            state.fill_(torch.nan)
        logits, _ = self._run(cache, [1, 2], [3, 4], 1)
        return not logits.isnan().any()

    def free(self) -> None:
        self.truncate([], 0)

    def _new_cache(self) -> Any:
        """Makes a cache that keeps what leaves a sliding window, so that its rows can be cut and
        padded."""
        model = self._forward.model
        if not self._forward.cache_argument or not model._supports_default_dynamic_cache():
            return None  # the model makes its own
        cache = DynamicCache(config=model.config)
        for at, layer in enumerate(cache.layers):
            if type(layer) is cache_utils.DynamicSlidingWindowLayer:
                cache.layers[at] = DynamicLayer()
        return cache

    def _run(
        self, cache: Any, ids: list[int], tokens: list[int], keep: int, **images: Any
    ) -> tuple[torch.Tensor, Any]:
        if ids and not self.can_continue and (len(tokens) > 1 or cache is None):
            if cache is not None and _STEP_COST * len(tokens) < len(ids):
                rows = []
                for token in tokens:
                    row, cache = self._run(cache, ids, [token], 1)
                    rows.append(row)
                return torch.cat(rows[-keep:]), cache
            cache, tokens = self._new_cache(), ids + tokens
        batch = torch.tensor([tokens], device=self._forward.device)
        logits, cache = self._forward(batch, cache, keep, **images)
        return logits[0], cache

    def _extend_copies(self, jobs: list[_Step]) -> tuple[list[_State], Logits]:
        """Jobs with equally many tokens share a pass, since padding would enter a state."""
        groups: dict[Any, list[int]] = {}
        for number, (state, tokens) in enumerate(jobs):
            key = (len(tokens), bool(state.ids)) if self.can_batch else number
            groups.setdefault(key, []).append(number)
        results = {}
        for numbers in groups.values():
            logits, cache = self._run_batch([jobs[number] for number in numbers])
            last = logits[:, -1].float().cpu()
            for row, (number, values) in enumerate(zip(numbers, last, strict=True)):
                state, tokens = jobs[number]
                results[number] = (_State(cache, row, state.ids + tokens), values.numpy())
        states, rows = zip(*(results[number] for number in range(len(jobs))), strict=True)
        return list(states), np.stack(rows)

    def _run_batch(self, jobs: list[_Step], is_scored: bool = False) -> tuple[torch.Tensor, Any]:
        """Returns the logits, (jobs, kept, vocabulary), and the cache after them.

        Jobs that are scored keep every row. They are padded on the right, which spoils the cache.
        """
        count = max(len(tokens) for _, tokens in jobs)
        states, device = [state for state, _ in jobs], self._forward.device
        if not states[0].ids:
            cache = self._new_cache()
        else:
            cache = _batch_of(states) if self.can_batch else copy.deepcopy(states[0].cache)
        if len(jobs) == 1:
            keep = count if is_scored else 1
            logits, cache = self._run(cache, list(states[0].ids), list(jobs[0][1]), keep)
            return logits[None], cache
        padded = [own + own[-1:] * (count - len(own)) for _, own in jobs]
        tokens = torch.tensor(padded, device=device)
        lengths = torch.tensor([[len(state.ids)] for state in states], device=device)
        longest = max(len(state.ids) for state in states)
        has_keys = any(isinstance(layer, DynamicLayer) for layer in cache.layers)
        is_padded = has_keys and any(len(state.ids) < longest for state in states)
        size = count if self.can_continue or not longest else 1
        keep, kept = size if is_scored else 1, []
        for done in range(0, count, size):
            options = {}
            if is_padded:
                places = torch.arange(longest + done + size, device=device)
                options["attention_mask"] = (places >= longest - lengths).long()
                if "position_ids" in self._forward.arguments:
                    options["position_ids"] = lengths + places[done : done + size]
            logits, cache = self._forward(tokens[:, done : done + size], cache, keep, **options)
            if is_scored or done + size == count:
                kept.append(logits)
        return torch.cat(kept, dim=1), cache


def _stems(tails: list[Tail]) -> dict[Tail, Tail]:
    """Finds the runs of tails that each add a token to the one before. Returns each run's first
    tail, by its last."""
    wanted, parents, stems = set(tails), {tail[:-1] for tail in tails}, {}
    for end in (tail for tail in tails if tail not in parents):
        stem = end
        while stem[:-1] in wanted:
            stem = stem[:-1]
        stems[end] = stem
    return stems


def _layout_of(cache: Any, tensors: list[torch.Tensor]) -> list[Any]:
    """Describes the attributes of a cache, and then of each of its layers."""
    if type(cache) is not DynamicCache or not set(map(type, cache.layers)) <= set(_KNOWN_LAYERS):
        raise TypeError("the model has its own kind of cache")
    own = {name: value for name, value in vars(cache).items() if not name.startswith("layer")}
    return [describe(each, tensors) for each in (own, *map(vars, cache.layers))]


def _batch_of(states: list[_State]) -> Any:
    """Returns a new cache with a row for each state. Keys and values are padded on the left."""
    longest = max(len(state.ids) for state in states)
    sources = [
        (rows[0].cache, torch.tensor([state.row for state in rows]))
        for rows in (list(group) for _, group in groupby(states, lambda state: id(state.cache)))
    ]

    def joined(at: int, part: Callable[[Any], torch.Tensor]) -> torch.Tensor:
        return torch.cat([part(cache.layers[at])[rows] for cache, rows in sources])

    def padded(tensor: torch.Tensor) -> torch.Tensor:
        """Pads on the left, or cuts where all that stands there is padding."""
        return torch.nn.functional.pad(tensor, (0, 0, longest - tensor.shape[2], 0))

    cache = copy.copy(states[0].cache)
    cache.layers = [copy.copy(layer) for layer in cache.layers]
    for at, layer in enumerate(cache.layers):
        if isinstance(layer, DynamicLayer) and layer.is_initialized:
            layer.keys = joined(at, lambda each: padded(each.keys))
            layer.values = joined(at, lambda each: padded(each.values))
        if isinstance(layer, LinearAttentionLayer):
            for name, value in vars(layer).items():
                if isinstance(value, dict):  # by the index of a state
                    setattr(layer, name, dict(value))
            layer.cumulative_length_linear = torch.full_like(
                layer.cumulative_length_linear, longest
            )
            for name in ("conv_states", "recurrent_states"):
                table = getattr(layer, name)
                for key in [key for key in table if table[key] is not None]:
                    table[key] = joined(at, lambda each: getattr(each, name)[key])  # noqa: B023
    return cache
