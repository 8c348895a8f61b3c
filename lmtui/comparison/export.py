"""Scores and comparisons as JSON or CSV files."""

from collections.abc import Iterator
from pathlib import Path

from lmtui.comparison.comparison import Comparison, Ladder, Measures
from lmtui.comparison.perplexity import Score
from lmtui.comparison.race import FreeRun
from lmtui.util.overwriting import write_result

Row = tuple[object, ...]


Analysis = Score | Comparison | Ladder | FreeRun


def save_analysis(result: Analysis, path: Path) -> None:
    rows: list[Row]
    if isinstance(result, Score):
        header = "index id text logprob rank entropy_bits"
        rows = [(t.index, t.id, t.text, t.logprob, t.rank, t.entropy_bits) for t in result.tokens]
    elif isinstance(result, FreeRun):
        header = "side index id text logprob rank diverged"
        rows = list(_free_rows(result))
    elif isinstance(result, Comparison) and result.tokens:
        header = "index id text kl same_top"
        rows = [(t.index, t.id, t.text, t.kl, t.same_top) for t in result.tokens]
    else:
        header = "model precision bits_per_weight bytes tokens_per_s perplexity bits_per_byte"
        header += " mean_kl top1_agreement"
        rungs = result.rungs if isinstance(result, Ladder) else [result]
        rows = [(*_side_row(rungs[0].first), None, None)]
        rows += [(*_side_row(each.second), each.mean_kl, each.top1_agreement) for each in rungs]
    if isinstance(result, Score | Comparison) and result.tokens and result.tokens[0].turn:
        header += " conversation turn"
        places = [(t.conversation, t.turn) for t in result.tokens]
        rows = [row + place for row, place in zip(rows, places, strict=True)]
    caveats = result.caveats
    write_result(
        path,
        "score" if isinstance(result, Score) else "comparison",
        result,
        [*header.split(), *caveats],
        ((*r, *caveats.values()) for r in rows),
    )


def _free_rows(result: FreeRun) -> Iterator[Row]:
    for side, tokens in (("first", result.first), ("second", result.second)):
        for index, token in enumerate(tokens):
            diverged = result.divergence is not None and index >= result.divergence
            yield side, index, token.id, token.text, token.logprob, token.rank, diverged


def _side_row(side: Measures) -> Row:
    size = (side.bits_per_weight, side.weight_bytes)
    measures = (side.decode_tokens_per_s, side.perplexity, side.bits_per_byte)
    return (side.model.name, side.model.precision, *size, *measures)
