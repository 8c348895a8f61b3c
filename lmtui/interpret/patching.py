"""Activation patching: the corrupt text's logit difference, with one activation from the clean."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from time import monotonic
from typing import NamedTuple

import numpy as np
from msgspec import structs

from lmtui.inspection.network import InspectedModel, Text, Word
from lmtui.inspection.view import HookedModel, Patch, Point, Site
from lmtui.interpret.heads import choose_pair, require_heads
from lmtui.interpret.results import PartialMap, Patching
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError, did_you_mean, warn
from lmtui.util.progress import Progress, Report

KINDS = ("head", "position")
_SECONDS_BETWEEN_RESULTS = 0.1


class _Cell(NamedTuple):
    row: list[float | None]
    column: int
    patch: Patch


def patch(
    network: InspectedModel,
    clean: Text,
    corrupt: Text,
    answer: Word,
    versus: Word,
    by: Sequence[str],
    rounding: float,
    report: Report,
) -> Iterator[Patching]:
    """The maps as they fill in. The last is complete."""
    by = [by] if isinstance(by, str) else by
    for kind in by:
        if kind not in KINDS:
            raise LmtuiError(f"There is no patching by '{kind}'. {did_you_mean(kind, KINDS)}")
    network.require_next_token()
    clean, corrupt = network.ids_of(clean), network.ids_of(corrupt)
    _check_pair(network, clean, corrupt)
    view, start = network.view, common_prefix(clean, corrupt)
    (right,), (wrong,) = view.run(clean), view.run(corrupt)
    first, second = choose_pair(network, clean, (answer, right), (versus, wrong))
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
        rounding=rounding,
        engine=network.engine,
    )
    if abs(result.clean - result.corrupt) <= rounding:
        warn(
            "The two texts' logit differences are equal within rounding: there is no gap to close."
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
    """An empty map. Its cells are added to `cells`."""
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
    """Before `start` the texts are the same, and so are their activations."""
    rows: PartialMap = []
    points = [Point(Site.RESIDUAL, layer) for layer in range(view.layers + 1)]
    masks = np.eye(len(clean), dtype=bool)[:, :, None]
    for point, source in zip(points, view.read(clean, points), strict=True):
        rows.append([unchanged if at < start else None for at in range(len(clean))])
        for position in range(start, len(clean)):
            cells.append(_Cell(rows[-1], position, Patch(point, source, masks[position])))
    return rows
