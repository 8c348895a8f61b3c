"""Many continuations of one prefix as a tree of KV slots, so that what they share is read once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtui.backends.ids import IdSlice
from lmtui.text.tokenizer import common_prefix

Tail = tuple[int, ...]
"""The tokens of a sequence that follow the shared prefix."""
AnyTail = Tail | IdSlice
Mask = NDArray[np.bool_]

PREFIX = -1
"""The parent of a slot that follows the prefix directly."""


class Slot(NamedTuple):
    """One token's place in the KV cache, after the prefix."""

    parent: int
    token: int
    depth: int


class TreePass(NamedTuple):
    """What an engine must do to bring its cache to the tree's new state."""

    kept: list[int] | None
    """The old slots that stay, in order; None if they all do."""
    fresh: list[Slot]
    """The slots to compute, which go after those. A parent comes before its children."""
    sees: Mask
    """(fresh slots, all slots): each slot's ancestors, and itself."""
    depths: NDArray[np.int64]
    """Of all slots."""
    ends: list[int]
    """For each tail, the index in `fresh` of its last token."""


class TokenTree:
    """The tails after a prefix, as a tree. Growing each by a token costs one step for each, however
    long they are."""

    def __init__(self) -> None:
        self._slots: list[Slot] = []
        self._depths: NDArray[np.int64] = np.zeros(0, np.int64)  # with room for more slots
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        self._ends: dict[Sequence[int], int] = {}  # by the tails of the last pass
        self._sees: dict[int, Mask] = {}  # for those ends

    def grow(self, tails: Sequence[AnyTail]) -> TreePass:
        """Holds exactly these tails, none of them empty."""
        cached = len(self._slots)
        ends = [self._add(tail, cached) for tail in tails]
        sees = self._ancestry(cached)
        is_used = np.asarray(sees.any(axis=0))
        kept = None
        if not is_used.all():
            kept = np.flatnonzero(is_used[:cached]).tolist()
            sees = sees[:, is_used]
            self._prune(is_used)
        ends = [end - cached for end in ends]
        first = len(self._slots) - len(sees)
        fresh = self._slots[first:]
        if kept is not None:
            self._depths = self._depths[kept]
        if len(self._depths) < len(self._slots):
            self._depths = np.resize(self._depths, 2 * len(self._slots))
        depths = self._depths[: len(self._slots)]
        depths[first:] = [slot.depth for slot in fresh]
        self._ends = {tail: first + end for tail, end in zip(tails, ends, strict=True)}
        self._sees = {first + end: sees[end] for end in ends}
        return TreePass(kept, fresh, sees, depths, ends)

    def prepend(self, tokens: Tail) -> None:
        """Takes over the last slots of the prefix, which hold these tokens."""
        count = len(tokens)
        stem = [Slot(depth - 1, token, depth) for depth, token in enumerate(tokens)]
        moved = [Slot(slot.parent + count, slot.token, slot.depth + count) for slot in self._slots]
        self._slots = stem + moved
        self._depths = np.append(np.arange(count), self._depths + count)
        self._children = {(slot.parent, slot.token): at for at, slot in enumerate(self._slots)}
        self._ends = {(*tokens, *tail): end + count for tail, end in self._ends.items()}
        self._sees = {
            end + count: np.pad(sees, (count, 0), constant_values=True)
            for end, sees in self._sees.items()
        }

    def slots_of(self, tail: Tail) -> list[int]:
        """Returns the slots of one of the last pass's tails, in order; none for another."""
        ends = (end for each, end in self._ends.items() if tuple(each) == tail)
        return list(self._lineage(next(ends, PREFIX)))[::-1]

    def _add(self, tail: AnyTail, cached: int) -> int:
        parent = self._ends.get(tail[:-1], PREFIX)
        last = len(tail) - 1
        for depth, token in enumerate(tail) if parent == PREFIX else [(last, tail[last])]:
            slot = self._children.get((parent, token))
            # A cache holds no logits, so a last token is computed again even if it is there.
            if slot is None or (depth == last and slot < cached):
                slot = self._children[parent, token] = len(self._slots)
                self._slots.append(Slot(parent, token, depth))
            parent = slot
        return parent

    def _ancestry(self, cached: int) -> Mask:
        sees = np.zeros((len(self._slots) - cached, len(self._slots)), bool)
        for row, slot in enumerate(self._slots[cached:]):
            if slot.parent >= cached:
                sees[row] = sees[slot.parent - cached]
            elif slot.parent in self._sees:
                sees[row, :cached] = self._sees[slot.parent]
            else:
                sees[row, list(self._lineage(slot.parent))] = True
            sees[row, cached + row] = True
        return sees

    def _lineage(self, index: int) -> Iterator[int]:
        while index != PREFIX:
            yield index
            index = self._slots[index].parent

    def _prune(self, is_used: Mask) -> None:
        used = np.flatnonzero(is_used).tolist()
        moved = {PREFIX: PREFIX} | {old: new for new, old in enumerate(used)}
        slots = (self._slots[old] for old in used)
        self._slots = [Slot(moved[parent], token, depth) for parent, token, depth in slots]
        self._children = {(slot.parent, slot.token): at for at, slot in enumerate(self._slots)}


def shared_length(first: Tail, second: Tail) -> int:
    return common_prefix(list(first), list(second))


def tree_size(tails: Sequence[AnyTail]) -> tuple[int, int]:
    """Returns how many leaves and how many slots the tree of these tails has."""
    ordered = sorted(set(map(tuple, tails)))
    leaves, slots = 1, len(ordered[0])
    for before, tail in pairwise(ordered):
        shared = shared_length(before, tail)
        slots += len(tail) - shared
        if shared < len(before):
            leaves += 1
    return leaves, slots


def packs(tails: Sequence[Tail], size: int) -> Iterator[list[Tail]]:
    """Tails in groups of about `size` tokens. What a tail shares with the one before is free."""
    pack: list[Tail] = []
    tokens = 0
    for tail in tails:
        fresh = len(tail) - (shared_length(pack[-1], tail) if pack else 0)
        if pack and tokens + fresh > size and 2 * fresh > len(tail):
            yield pack
            pack, tokens, fresh = [], 0, len(tail)
        pack.append(tail)
        tokens += fresh
    yield pack
