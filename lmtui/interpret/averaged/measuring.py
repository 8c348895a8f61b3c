"""The passes behind the averages. Rows are read in blocks, and only running means are kept."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from time import monotonic

import numpy as np

from lmtui.backends.intervention import AblatedHead, Head, MeanHead
from lmtui.inspection.view import HookedModel, Patch, Point, Site
from lmtui.interpret.averaged.cases import Case, TaskCases, log_sum_exp
from lmtui.interpret.averaged.corruption import Corrupter
from lmtui.interpret.averaged.estimates import EstimateMap, RunningMap, RunningMean
from lmtui.interpret.averaged.jobs import (
    EFFECTS,
    PARTS,
    TaskHeads,
    TaskLens,
    TaskLensRow,
    TaskPatching,
    rounding_of,
)
from lmtui.interpret.direct import NotLinearError, direct_effects
from lmtui.interpret.heads import attention_scores, require_heads
from lmtui.interpret.lens import residual_stream
from lmtui.text.tokenizer import common_prefix
from lmtui.util.progress import PULSE, Progress

_BLOCK = 32
_TO = {"zero": "zero", "mean": "its mean"}
_SECONDS_BETWEEN_RESULTS = 0.2
_NO_GAP = (
    "The corrupt prompts' log odds are not clearly below the clean ones': there is no gap to close."
)


class _Pace:
    """Reports progress, and says when a result is due."""

    def __init__(self, cases: TaskCases, steps_a_row: int) -> None:
        self._cases, self._steps_a_row = cases, steps_a_row
        self._steps, self._shown = 0, -np.inf

    def step(self, label: str, steps: int = 1) -> bool:
        cases = self._cases
        self._steps += steps
        total = (cases.prompts.total - cases.skipped) * self._steps_a_row
        cases.report(Progress(label, self._steps, total, "cells"))
        if is_due := monotonic() > self._shown + _SECONDS_BETWEEN_RESULTS:
            self._shown = monotonic()
        return bool(is_due)


def map_heads(cases: TaskCases, effects: Sequence[str], top: int) -> Iterator[TaskHeads]:
    network, view = cases.network, cases.network.view
    heads, declined = _heads_of(view), ""
    maps = {effect: _head_map(view) for effect in EFFECTS if effect in effects}
    ablations: dict[str, Sequence[AblatedHead]] = {"zero": heads} if "zero" in maps else {}
    if "mean" in maps:
        ablations["mean"] = [MeanHead.of(head, cases.means) for head in heads]
    induction, previous = attention_scores(network, network.intervention)
    pace = _Pace(cases, max(len(maps) * len(heads), 1))

    def result(is_complete: bool = False) -> TaskHeads:
        found = {effect: each.estimates() for effect, each in maps.items()}
        ranked = next(reversed(found), "")
        best = _best(found.get(ranked, []), rounding_of(ranked, cases.rounding), top)
        return TaskHeads(
            **cases.facts(is_complete, declined),
            direct=found.get("direct"),
            declined=declined,
            zero=found.get("zero"),
            mean=found.get("mean"),
            induction=induction,
            previous_token=previous,
            ablate=[f"{head}:mean" if ranked == "mean" else str(head) for head in best],
        )

    for block in _blocks(cases):
        whole = []
        for case in block:
            (logits,) = view.run(case.ids)
            whole.append(cases.measured(case, logits))
            if "direct" in maps:
                try:
                    share = partial(case.share, logits)
                    found = direct_effects(view, case.ids, share, lambda _: cases.report(PULSE))
                except NotLinearError as error:
                    declined = f"There are no direct effects. {error} Ablation works."
                    del maps["direct"]
                else:
                    for head in heads:
                        _cell(maps["direct"], head).add(found[head.layer - 1][head.head - 1])
            if pace.step("Reading the rows", len(heads) * ("direct" in effects)):
                yield result()
        for effect, ablated in ablations.items():
            passes = view.replaced([case.ids for case in block], ablated)
            for head, rows in zip(heads, passes, strict=True):
                _cell(maps[effect], head).add(*(np.array(whole) - _log_odds(block, rows)).tolist())
                if pace.step(f"Ablating each head to {_TO[effect]}", len(block)):
                    yield result()
    yield result(is_complete=True)


def patch(
    cases: TaskCases, by: Sequence[str], corruption: str | None, top: int
) -> Iterator[TaskPatching]:
    view, corrupter = cases.network.view, Corrupter(cases, corruption)
    heads = _heads_of(view) if "head" in by else []
    by_head = _head_map(view) if heads else None
    by_part = RunningMap([len(PARTS)] * (view.layers + 1)) if "position" in by else None
    corrupt, gap, first_prompt = RunningMean(), RunningMean(), ""
    pace = _Pace(cases, max(len(heads) + (by_part.size if by_part else 0), 1))

    def result(is_complete: bool = False) -> TaskPatching:
        found, closable = by_head.estimates() if by_head else None, gap.estimate()
        has_gap = closable.mean > 0 and closable.is_effect(cases.rounding)
        best = _best(found or [], cases.rounding, top) if has_gap else []
        return TaskPatching(
            **cases.facts(is_complete, _NO_GAP if is_complete and not has_gap else ""),
            corruption=corrupter.kind,
            corrupt_prompt=first_prompt,
            corrupt=corrupt.estimate(),
            gap=closable,
            heads=found,
            positions=by_part.estimates() if by_part else None,
            ablate=[f"{head}:mean" for head in best],
        )

    corrupted: dict[int, list[int]] = {}  # by the row's place in its file, until its block is read

    def paired() -> Iterator[Case]:
        for case in cases:
            if ids := corrupter.ids_for(case):
                corrupted[case.query.turn] = ids
                yield case

    for block in _blocks(paired()):
        prompts, lowered = [corrupted.pop(case.query.turn) for case in block], []
        for case, ids in zip(block, prompts, strict=True):
            first_prompt = first_prompt or cases.network.tokenizer.decode(ids)
            clean = cases.measured(case, view.run(case.ids)[0])
            lowered.append(low := case.log_odds(view.run(ids)[0]))
            corrupt.add(low)
            gap.add(clean - low)
            if by_part:
                _patch_parts(cases, case, ids, corrupter.query_start(case), low, by_part)
            if pace.step("Reading the rows", by_part.size if by_part else 0):
                yield result()
        if by_head:
            passes = view.replaced(prompts, heads, [case.ids for case in block])
            for head, rows in zip(heads, passes, strict=True):
                _cell(by_head, head).add(*(np.array(_log_odds(block, rows)) - lowered).tolist())
                if pace.step("Patching each head", len(block)):
                    yield result()
    yield result(is_complete=True)


def lens(cases: TaskCases) -> Iterator[TaskLens]:
    view, pace = cases.network.view, _Pace(cases, cases.network.view.layers + 1)
    layers = [(RunningMean(), RunningMean(), RunningMean()) for _ in range(view.layers + 1)]

    def result(is_complete: bool = False) -> TaskLens:
        size = len(layers)
        rows = [
            TaskLensRow(layer, odds.estimate(size), p.probability(size), leads.share(size))
            for layer, (odds, p, leads) in enumerate(layers)
        ]
        return TaskLens(**cases.facts(is_complete), layers=rows)

    for case in cases:
        logits = view.unembed(residual_stream(cases.network, case.ids))
        cases.measured(case, logits[-1])
        for row, (odds, p, leads) in zip(logits, layers, strict=True):
            odds.add(case.log_odds(row))
            p.add(float(np.exp(row[case.answer] - log_sum_exp(row), dtype=np.float64)))
            leads.add(float(row[case.answer] > case.against(row).max()))
        if pace.step("Reading each layer", len(layers)):
            yield result()
    yield result(is_complete=True)


def _patch_parts(
    cases: TaskCases, case: Case, corrupt: list[int], query: int, low: float, into: RunningMap
) -> None:
    """Adds one row's effects of the residual stream, by layer and by part of the prompt."""
    view, places = cases.network.view, np.arange(len(corrupt))[:, None]
    start, last = common_prefix(case.ids, corrupt), len(corrupt) - 1
    parts = (places < query, (query <= places) & (places < last), places == last)
    masks = [part & (places >= start) for part in parts]  # before it, the two passes agree
    points = [Point(Site.RESIDUAL, layer) for layer in range(view.layers + 1)]
    patches, cells = [], []
    for point, source in zip(points, view.read(case.ids, points), strict=True):
        for mask, cell in zip(masks, into.cells[point.layer], strict=True):
            if mask.any():
                patches.append(Patch(point, source, mask))
                cells.append(cell)
            else:
                cell.add(0.0)
    waiting = iter(cells)
    for logits in view.patched(corrupt, patches, start):
        cases.report(PULSE)
        for value in case.log_odds(logits):
            next(waiting).add(value - low)


def _blocks(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Gives a few rows at a time that have the same shots, which are then read only once."""
    source = iter(cases)
    while some := list(islice(source, _BLOCK)):
        groups: dict[str, list[Case]] = {}
        for case in some:
            groups.setdefault(repr(case.query.shots), []).append(case)
        yield from groups.values()


def _heads_of(view: HookedModel) -> list[Head]:
    require_heads(view)
    return [Head(layer, n) for layer, count in view.heads.items() for n in range(1, count + 1)]


def _head_map(view: HookedModel) -> RunningMap:
    return RunningMap([view.heads.get(layer, 0) for layer in range(1, view.layers + 1)])


def _cell(cells: RunningMap, head: Head) -> RunningMean:
    return cells.cells[head.layer - 1][head.head - 1]


def _log_odds(block: list[Case], logits: np.ndarray) -> list[float]:
    return [case.log_odds(row) for case, row in zip(block, logits, strict=True)]


def _best(found: EstimateMap, rounding: float, top: int) -> list[Head]:
    """Returns the heads with the largest effects above zero, of those that are clear."""
    clear = {
        Head(layer, head): cell.mean
        for layer, row in enumerate(found, 1)
        for head, cell in enumerate(row, 1)
        if cell and cell.mean > 0 and cell.is_effect(rounding)
    }
    return sorted(clear, key=clear.__getitem__, reverse=True)[:top]
