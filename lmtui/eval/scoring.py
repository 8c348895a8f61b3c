"""The probabilities of whole labels."""

import math
from collections.abc import Sequence
from typing import Protocol

from lmtui.decoding.events import Done
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Continuation, Likelihood
from lmtui.eval.encoding import EncodedQuery
from lmtui.eval.results import shares
from lmtui.models.options import ModelInfo
from lmtui.text.tokenizer import Tokenizer


class GradedModel(Protocol):
    """The part of a `Runner` that grading needs."""

    info: ModelInfo
    tokenizer: Tokenizer

    def logprobs(self, continuations: Sequence[Continuation]) -> list[float]: ...

    def likelihoods(self, continuations: Sequence[Continuation]) -> list[Likelihood]: ...

    def complete(self, requests: Sequence[Request]) -> list[Done]: ...


def label_logprobs(runner: GradedModel, queries: Sequence[EncodedQuery]) -> list[list[float]]:
    """For each query, the log-probability of each whole label."""
    wanted = [(each.ids + label, len(each.ids)) for each in queries for label in each.labels]
    values = iter(runner.logprobs(wanted) if wanted else ())
    return [[next(values) for _ in each.labels] for each in queries]


def mean_shares(logprobs: Sequence[Sequence[float]]) -> list[float]:
    """Each label's mean probability over several queries, as a share of all the labels'."""
    top = max(map(max, logprobs))
    totals = [sum(math.exp(v - top) for v in label) for label in zip(*logprobs, strict=True)]
    return shares([math.log(max(total, 1e-300)) for total in totals])
