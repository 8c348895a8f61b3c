"""Scores and comparisons as JSON or CSV files."""

from pathlib import Path

from lmtui.analysis.results import Comparison, Ladder, Score
from lmtui.files import write_table


def save_analysis(result: Score | Comparison | Ladder, path: Path) -> None:
    rows: list[tuple[object, ...]]
    if isinstance(result, Score):
        header = "index id text logprob rank entropy_bits"
        rows = [(t.index, t.id, t.text, t.logprob, t.rank, t.entropy_bits) for t in result.tokens]
    elif isinstance(result, Comparison) and result.tokens:
        header = "index id text kl same_top"
        rows = [(t.index, t.id, t.text, t.kl, t.same_top) for t in result.tokens]
    else:
        header = "model precision bits_per_weight bytes tokens_per_s perplexity bits_per_byte"
        header += " mean_kl top1_agreement"
        rungs = result.rungs if isinstance(result, Ladder) else [result]
        sides = [(rungs[0].first, None, None)] + [
            (r.second, r.mean_kl, r.top1_agreement) for r in rungs
        ]
        rows = [
            (
                *(side.model.name, side.model.precision, side.bits_per_weight, side.weight_bytes),
                *(side.decode_tokens_per_s, side.perplexity, side.bits_per_byte, *distance),
            )
            for side, *distance in sides
        ]
    write_table(path, result, header.split(), rows)
