"""Activation patching: the corrupt text's logit difference, with one activation from the clean."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from math import nan
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from lmtui.inspection.job import InspectionJob, Text, Word
from lmtui.interpret.heads import choose_pair, require_heads
from lmtui.models.rounding import rounding
from lmtui.result import Result
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError, did_you_mean, warn
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import HookedModel, Patch


KINDS = ("head", "position")
_LEAST_GAP = 0.5
"""In nats. Any change of a word moves a logit difference by about as much."""
_SECONDS_BETWEEN_RESULTS = 0.1
PartialMap = list[list[float | None]]
"""None is a cell that is still to be measured."""


class Patching(Result, frozen=True, kw_only=True):
    """Each cell is the corrupt text's logit difference with one activation from the clean one."""

    model: str
    tokens: list[str]
    corrupt_tokens: list[str]
    answer: str
    versus: str
    answer_id: int
    versus_id: int
    clean: float
    """The logit difference on the clean text."""
    corrupt: float
    """The logit difference on the corrupt text."""
    heads: PartialMap | None = None
    """[layer][head], patched at every position."""
    positions: PartialMap | None = None
    """[layer][position] of the residual stream. Here the first row is layer 0, the embeddings."""
    rounding: float = 0.0
    """A cell that is nearer than this to `corrupt` may differ from it by rounding alone."""
    engine: str = ""

    @property
    def has_gap(self) -> bool:
        """Whether the two texts' logit differences are far enough apart to take shares of."""
        return abs(self.clean - self.corrupt) >= max(_LEAST_GAP, 3 * self.rounding)

    def restored(self, difference: float) -> float:
        """Rescales a logit difference so that 0 is the corrupt text's and 1 the clean one's.

        With no gap between those, it is NaN.
        """
        return (difference - self.corrupt) / (self.clean - self.corrupt) if self.has_gap else nan


class _Cell(NamedTuple):
    row: list[float | None]
    column: int
    patch: Patch


class PatchActivations(InspectionJob[Patching], frozen=True):
    """Runs the corrupt text with one activation at a time from the clean one.

    It gives the maps as they fill in, and the last is complete.
    """

    clean: Text
    corrupt: Text
    answer: Word = None
    """By default, the clean text's likeliest next token."""
    versus: Word = None
    """By default, the corrupt text's."""
    by: str | tuple[str, ...] = "head"
    """Any of `KINDS`."""

    def inspect(self, network: InspectedModel, report: Report) -> Iterator[Patching]:
        by = [self.by] if isinstance(self.by, str) else self.by
        for kind in by:
            if kind not in KINDS:
                raise LmtuiError(f"There is no patching by '{kind}'. {did_you_mean(kind, KINDS)}")
        network.require_next_token()
        clean, corrupt = network.ids_of(self.clean), network.ids_of(self.corrupt)
        _check_pair(network, clean, corrupt)
        view, start = network.view, common_prefix(clean, corrupt)
        (right,), (wrong,) = view.run(clean), view.run(corrupt)
        first, second = choose_pair(network, clean, (self.answer, right), (self.versus, wrong))
        result = Patching(
            model=network.name,
            tokens=list(map(network.name_of, clean)),
            corrupt_tokens=list(map(network.name_of, corrupt)),
            answer=network.name_of(first),
            versus=network.name_of(second),
            answer_id=first,
            versus_id=second,
            clean=float(right[first] - right[second]),
            corrupt=float(wrong[first] - wrong[second]),
            rounding=rounding(network.info),
            engine=network.engine,
            provenance=network.provenance(self.clean, self.corrupt),
        )
        if not result.has_gap:
            gap = abs(result.clean - result.corrupt)
            warn(
                f"The two texts' logit differences are only {gap:.2f} apart: there is no gap to "
                "close. The map has changes, and not shares."
            )
        cells: list[_Cell] = []
        if "head" in by:
            result = structs.replace(result, heads=_by_head(view, clean, cells))
        if "position" in by:
            positions = _by_position(view, clean, start, result.corrupt, cells)
            result = structs.replace(result, positions=positions)
        yield deepcopy(result)
        done, shown = 0, monotonic()
        for logits in view.patched(corrupt, [cell.patch for cell in cells], start):
            for difference in (logits[:, first] - logits[:, second]).tolist():
                cells[done].row[cells[done].column] = difference
                done += 1
            report(Progress("Patching", done, len(cells), "activations"))
            if done == len(cells) or monotonic() > shown + _SECONDS_BETWEEN_RESULTS:
                yield deepcopy(result)
                shown = monotonic()


def _check_pair(network: InspectedModel, clean: list[int], corrupt: list[int]) -> None:
    if clean == corrupt:
        raise LmtuiError("The two texts are the same. Change a word in the corrupt one.")
    if len(clean) != len(corrupt):
        start = common_prefix(clean, corrupt)
        one, other = ("|".join(map(network.name_of, ids[start:][:4])) for ids in (clean, corrupt))
        raise LmtuiError(
            f"The clean text has {len(clean):,} tokens and the corrupt one {len(corrupt):,}, but "
            f"patching pairs them by position. They part at {one!r} and {other!r}."
        )


def _by_head(view: HookedModel, clean: list[int], cells: list[_Cell]) -> PartialMap:
    """Returns an empty map, and adds its cells to `cells`."""
    import numpy as np

    from lmtui.inspection.view import Patch, Point, Site

    require_heads(view)
    rows: PartialMap = [[None] * view.heads.get(at, 0) for at in range(1, view.layers + 1)]
    points = [Point(Site.HEADS, layer) for layer in view.attending]
    for point, source in zip(points, view.read(clean, points), strict=True):
        row = rows[point.layer - 1]
        for head, mask in enumerate(np.eye(len(row), dtype=bool)):
            everywhere = np.broadcast_to(mask[:, None], source.shape)
            cells.append(_Cell(row, head, Patch(point, source, everywhere)))
    return rows


def _by_position(
    view: HookedModel, clean: list[int], start: int, unchanged: float, cells: list[_Cell]
) -> PartialMap:
    """Returns an empty map, and adds its cells.

    Before `start` the texts are the same, and so are their activations.
    """
    import numpy as np

    from lmtui.inspection.view import Patch, Point, Site

    rows: PartialMap = []
    points = [Point(Site.RESIDUAL, layer) for layer in range(view.layers + 1)]
    masks = np.eye(len(clean), dtype=bool)[:, :, None]
    for point, source in zip(points, view.read(clean, points), strict=True):
        rows.append([unchanged if at < start else None for at in range(len(clean))])
        for position in range(start, len(clean)):
            cells.append(_Cell(rows[-1], position, Patch(point, source, masks[position])))
    return rows
