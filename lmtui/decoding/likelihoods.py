"""Scoring any number of continuations, in an order that lets them share what is read."""

from collections.abc import Iterator, Sequence

from lmtui.decoding.runner import Continuation, Likelihood, Runner
from lmtui.text.tokenizer import Tokenizer, common_prefix
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_BATCH = 64
_LONGEST_TAIL = 256
"""The most tokens of a request that follow the prefix which its batch shares."""


def score_all(runner: Runner, wanted: Sequence[Continuation], report: Report) -> list[Likelihood]:
    """Scores continuations. A long one goes in parts, since each of its tokens has a row of
    logits."""
    parts = [
        (at, (ids[: start + _LONGEST_TAIL], start))
        for at, (ids, given) in enumerate(wanted)
        for start in range(given, len(ids), _LONGEST_TAIL)
    ]
    parts.sort(key=lambda part: part[1])
    owners, done = iter([at for at, _ in parts]), 0
    totals = [Likelihood(0.0, True)] * len(wanted)
    for batch in _batches([continuation for _, continuation in parts]):
        report(Progress("Scoring continuations", done, len(parts), "requests"))
        for found, at in zip(runner.likelihoods(batch), owners, strict=False):
            logprob, is_greedy = totals[at]
            totals[at] = Likelihood(logprob + found.logprob, is_greedy and found.is_greedy)
        done += len(batch)
    return totals


def encode_pair(tokenizer: Tokenizer, context: str, continuation: str) -> Continuation:
    """Tokenizes a context with its continuation, as the whole text would be.

    Spaces that end the context belong to the next word, as in lm-eval. Where a token would span
    the two, each is tokenized alone.
    """
    head = context.rstrip() if continuation else context
    rest = context[len(head) :] + continuation
    given, whole = tokenizer.encode(head), tokenizer.encode(head + rest)
    if whole[: len(given)] != given:
        whole = given + tokenizer.encode_continuation(rest)
    start = tokenizer.start_ids if given else _opening(tokenizer)
    return start + whole, len(start) + len(given)


def _opening(tokenizer: Tokenizer) -> list[int]:
    """Returns what a text's first token is predicted from."""
    marks = [tokenizer.bos_id] if tokenizer.bos_id is not None else sorted(tokenizer.end_ids)[:1]
    if not (opening := tokenizer.start_ids or marks):
        raise LmtuiError("This model has no start or end token, so the context cannot be empty.")
    return opening


def _batches(ordered: Sequence[Continuation]) -> Iterator[list[Continuation]]:
    batch: list[Continuation] = []
    longest = shared = 0
    for ids, given in ordered:
        if batch:
            shared = min(shared, common_prefix(batch[0][0], ids))
            longest = max(longest, given)
            if len(batch) == _BATCH or longest - shared > _LONGEST_TAIL:
                yield batch
                batch = []
        if not batch:
            longest = shared = given
        batch.append((ids, given))
    if batch:
        yield batch
