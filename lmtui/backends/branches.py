"""Many continuations of one prefix as a tree, so that what they share is read once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lmtui.text.tokenizer import common_prefix

PREFIX = -1
"""The parent of a cell that follows the prefix directly."""

MAX_BRANCHES = 32


class Cell(NamedTuple):
    """One token's place in the cache, after the prefix."""

    parent: int
    token: int
    depth: int


class Branches(NamedTuple):
    """A parent always comes before its children, and the cells that are cached come first."""

    cells: list[Cell]
    reused: list[int]
    """For each cached cell, its index in the tree before this one."""
    ends: list[int]
    """The last cell of each tail. None is cached, since a cache holds no logits."""

    def lineage(self, index: int) -> Iterator[int]:
        """A cell, its parent, and so on back to the prefix."""
        while index != PREFIX:
            yield index
            index = self.cells[index].parent

    def leaves(self) -> list[int]:
        return sorted(set(self.ends).difference(cell.parent for cell in self.cells))


def plan(tails: Sequence[list[int]], before: Sequence[Cell]) -> Branches:
    """The tree of `tails`, none of them empty, given the cells that the cache holds."""
    index: dict[Cell, int] = {}
    ends = []
    for tail in tails:
        parent = PREFIX
        for depth, token in enumerate(tail):
            parent = index.setdefault(Cell(parent, token, depth), len(index))
        ends.append(parent)

    cached = {cell: at for at, cell in enumerate(before)}
    origin, wanted = {PREFIX: PREFIX}, set(ends)
    for cell, at in index.items():
        if at not in wanted and cell.parent in origin:
            twin = cached.get(cell._replace(parent=origin[cell.parent]))
            if twin is not None:
                origin[at] = twin

    cells = list(index)
    order = sorted(range(len(cells)), key=lambda at: at not in origin)
    moved = {PREFIX: PREFIX} | {at: place for place, at in enumerate(order)}
    return Branches(
        [cells[at]._replace(parent=moved[cells[at].parent]) for at in order],
        [origin[at] for at in order if at in origin],
        [moved[at] for at in ends],
    )


def packs(tails: Sequence[tuple[int, ...]], size: int) -> Iterator[list[tuple[int, ...]]]:
    """Tails in groups of about `size` tokens. What a tail shares with the one before is free."""
    pack: list[tuple[int, ...]] = []
    tokens = 0
    for tail in tails:
        fresh = len(tail) - (common_prefix(list(pack[-1]), list(tail)) if pack else 0)
        if pack and tokens + fresh > size and 2 * fresh > len(tail):
            yield pack
            pack, tokens, fresh = [], 0, len(tail)
        pack.append(tail)
        tokens += fresh
    yield pack
