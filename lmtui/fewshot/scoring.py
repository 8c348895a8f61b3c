"""Label probabilities, their calibration, and the matching of generated answers."""

import math
import unicodedata
from collections.abc import Sequence

from lmtui.decoding.runner import Runner
from lmtui.fewshot.encoding import Encoded, Encoder
from lmtui.fewshot.results import shares
from lmtui.prompts.task import Row

CONTENT_FREE = ("N/A", "", "[MASK]")


def label_logprobs(runner: Runner, queries: Sequence[Encoded]) -> list[list[float]]:
    """For each query, the log-probability of each whole label."""
    wanted = [(each.ids + label, len(each.ids)) for each in queries for label in each.labels]
    values = iter(runner.logprobs(wanted) if wanted else ())
    return [[next(values) for _ in each.labels] for each in queries]


def label_bias(runner: Runner, encoder: Encoder, shots: Sequence[Row]) -> list[float]:
    """Contextual calibration (Zhao et al. 2021): the labels' shares when the query says nothing."""
    rows = [dict.fromkeys(encoder.task.inputs, text) for text in CONTENT_FREE]
    rows = [row for row in rows if shots or encoder.task.query(row).strip()]
    queries = filter(None, (encoder.fit(shots, row, runner.info.context) for row in rows))
    vectors = label_logprobs(runner, list(queries)) or [[0.0] * len(encoder.task.labels)]
    top = max(map(max, vectors))
    totals = [sum(math.exp(v - top) for v in label) for label in zip(*vectors, strict=True)]
    return shares([math.log(max(total, 1e-300)) for total in totals])


def normalize(answer: str) -> str:
    """The form in which answers are matched: see NORMALIZATION in `results`."""
    words = unicodedata.normalize("NFKC", answer).casefold().split()
    return " ".join(words).rstrip(".!?,;: ")
