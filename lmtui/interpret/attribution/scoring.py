"""Scores an answer with sources of its prompt taken out, and turns the scores into a verdict."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from lmtui.backends.intervention import Intervention
from lmtui.decoding.runner import Continuation, Runner
from lmtui.interpret.attribution import ablation, regions
from lmtui.interpret.attribution.ablation import Masks, SourceScores
from lmtui.interpret.attribution.attribute import (
    FEW_SOURCES,
    Attribution,
    AttributionOptions,
    AttributionTarget,
    Method,
    Source,
    Verdict,
)
from lmtui.interpret.attribution.layout import PromptLayout
from lmtui.interpret.attribution.sources import Located, Splitter
from lmtui.models.rounding import rounding
from lmtui.result import Provenance, measured, sha256
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError

_HALVING = math.log(2)
_NATS_PER_TOKEN = 0.1
"""Any change of context costs a long answer a little at every token."""
_LABEL_NATS = 0.25
_POOR_FIT = 0.3
_BATCH_TOKENS = 256
"""Masks are scored together until they have this many tokens to read."""


def attribute(
    runner: Runner, subject: AttributionTarget, options: AttributionOptions
) -> Iterator[Attribution]:
    """Gives a result after each mask. The last one is final."""
    _check(runner, subject, options)
    provenance = Provenance.of(
        runner.with_intervention(subject.intervention).info,
        data={"prompt": sha256(runner.tokenizer.decode(subject.ids))},
        seeds=[subject.seed, options.seed],
    )
    return measured(_estimates(runner, subject, options), provenance)


def _estimates(
    runner: Runner, subject: AttributionTarget, options: AttributionOptions
) -> Iterator[Attribution]:
    images = subject.intervention.images
    layout = PromptLayout(runner.tokenizer, subject.ids, subject.parts, keeps_turns=bool(images))
    splitter = Splitter(layout, layout.parts, subject.question)
    if options.within and options.within.box:
        located = regions.refine(images, options.within)
    elif options.within:
        located = splitter.refine(options.within, options.by)
    elif options.by == "region":
        located = regions.split(images)
    else:
        located = splitter.split(options.by) + regions.split(images)
    scorer = _Scorer(runner, subject, layout, located)
    reporter = _Reporter(runner, subject, layout, located, is_inside=options.within is not None)

    def run(method: Method) -> Iterator[Attribution]:
        pinned = [at for at, each in enumerate(located) if each.is_question]
        estimates = ablation.estimate(
            len(located),
            scorer.measure,
            pinned=pinned,
            method=method,
            masks=options.masks,
            seed=options.seed,
        )
        return map(reporter.result, estimates)

    method = options.method or _cheaper_method(subject, located, options.masks)
    for result in run(method):
        # Leave-one-out is blind to a fact that is stated twice. Random masks are not.
        if result.verdict == "together" and method == "leave-one-out" and not options.method:
            yield from run("random masks")
        else:
            yield result


def _check(runner: Runner, subject: AttributionTarget, options: AttributionOptions) -> None:
    runner.info.check_reads(subject.vocabulary)
    if not runner.info.raw_probabilities:
        raise LmtuiError(
            "This server reports probabilities after its sampler, so they cannot show what a "
            "source adds. Have it report raw ones, or use --backend torch or llama."
        )
    if options.by == "region" and not subject.intervention.images:
        raise LmtuiError("The prompt has no image, so it has no regions. Add one with --image.")
    if not subject.answer:
        raise LmtuiError("The answer is empty, so there is nothing to explain.")
    if not subject.ids:
        raise LmtuiError("Nothing comes before the first token, so it has no sources.")
    length = len(subject.ids) + max(map(len, [subject.answer, *subject.rivals]))
    if length > runner.info.context:
        raise LmtuiError(
            f"The prompt and the answer have {length:,} tokens, but the context holds "
            f"{runner.info.context:,}. Shorten them, or raise --context."
        )


def _cheaper_method(
    subject: AttributionTarget, located: Sequence[Located], masks: int | None
) -> Method:
    """Picks the method that reads fewer tokens.

    A mask is read from its first gap on, so sources near the end are cheap to leave out.
    """
    free = [each.places for each in located if not each.is_question]
    if masks:
        return "random masks"
    # Covering one region changes few of an image's tiles, and a random mask changes them all.
    if len(free) <= FEW_SOURCES or subject.intervention.images:
        return "leave-one-out"
    length = len(subject.ids) + len(subject.answer)
    singly = sum(length - places[0] - len(places) for places in free)
    each_random = length - free[0][0] - sum(map(len, free)) / 2
    if singly <= each_random * ablation.masks_for(len(free)):
        return "leave-one-out"
    return "random masks"


class _Scorer:
    """The answer's score under each mask. One that was seen before is not read again."""

    def __init__(
        self,
        runner: Runner,
        subject: AttributionTarget,
        layout: PromptLayout,
        located: Sequence[Located],
    ) -> None:
        self._runner, self._subject, self._layout = runner, subject, layout
        self._located = located
        self._answers = [subject.answer, *subject.rivals]
        self._known: dict[bytes, float] = {}

    def measure(self, masks: Masks) -> Iterator[float]:
        keys, done = [mask.tobytes() for mask in masks], 0
        for batch, intervention in self._batches(masks):
            self._known |= zip(batch, self._score(list(batch.values()), intervention), strict=True)
            while done < len(keys) and keys[done] in self._known:
                yield self._known[keys[done]]
                done += 1
        yield from (self._known[key] for key in keys[done:])

    def _batches(self, masks: Masks) -> Iterator[tuple[dict[bytes, list[int]], Intervention]]:
        """Batches masks that share a long prefix, a few at a time so that results flow."""
        batch: dict[bytes, list[int]] = {}
        before: list[int] = []
        tokens, shared = 0, self._subject.intervention
        for mask in masks:
            if mask.tobytes() in self._known or mask.tobytes() in batch:
                continue
            removed = [self._located[at] for at in np.flatnonzero(~mask).tolist()]
            ids = self._layout.without(each.places for each in removed)
            intervention = regions.covering(shared, (each.source for each in removed))
            fresh = len(ids) - common_prefix(before, ids) + sum(map(len, self._answers))
            if batch and (tokens + fresh > _BATCH_TOKENS or intervention != shared):
                yield batch, shared
                batch, tokens = {}, 0
            batch[mask.tobytes()], before, shared = ids, ids, intervention
            tokens += fresh
        if batch:
            yield batch, shared

    def _score(self, prompts: list[list[int]], intervention: Intervention) -> list[float]:
        wanted: list[Continuation] = [
            (ids + answer, len(ids)) for ids in prompts for answer in self._answers
        ]
        logprobs = np.reshape(self._runner.logprobs(wanted, intervention), (len(prompts), -1))
        scores = logprobs[:, 0]
        if self._subject.rivals:
            scores = scores - np.logaddexp.reduce(logprobs[:, 1:], axis=1)
        return list(scores.tolist())


class _Reporter:
    """Turns an estimate into a result."""

    def __init__(
        self,
        runner: Runner,
        subject: AttributionTarget,
        layout: PromptLayout,
        located: Sequence[Located],
        is_inside: bool,
    ) -> None:
        self._subject, self._located, self._is_inside = subject, located, is_inside
        self._answer = subject.text or runner.tokenizer.decode(subject.answer)
        self._threshold = max(_HALVING, _NATS_PER_TOKEN * len(subject.answer))
        if subject.rivals:
            self._threshold = _LABEL_NATS
        self._rounding = rounding(runner.info, len(subject.answer))
        self._threshold = max(self._threshold, self._rounding)
        missing = (
            part.name
            for at, part in enumerate(subject.parts)
            if part.kind == "unknown"
            or (
                part.kind not in ("pattern", "thoughts")
                and part.text.strip()
                and not layout.has(at)
            )
        )
        self._missing = list(dict.fromkeys(missing))

    def result(self, estimate: SourceScores) -> Attribution:
        sources: list[Source] = []
        question: list[Source] = []
        for each, score in zip(self._located, estimate.scores, strict=True):
            listed = question if each.is_question else sources
            listed.append(structs.replace(each.source, score=score))
        sources.sort(key=lambda each: math.inf if each.score is None else -each.score)
        is_final = estimate.done == estimate.total
        notes = list(self._subject.notes)
        if self._missing:
            notes.append(f"Not found in the prompt, so not weighed: {', '.join(self._missing)}.")
        if is_final and estimate.r2 is not None and estimate.r2 < _POOR_FIT:
            notes.append("The fit is poor, so these scores are rough. More masks would help.")
        return Attribution(
            answer=self._answer,
            sources=sources,
            question=question,
            verdict=self._verdict(estimate, sources) if is_final and not self._is_inside else None,
            threshold=self._threshold,
            rounding=self._rounding,
            logprob=estimate.whole,
            logprob_without=estimate.bare,
            is_label=bool(self._subject.rivals),
            method=estimate.method,
            r2=estimate.r2,
            masks=estimate.done,
            total_masks=estimate.total,
            notes=notes,
            warnings=notes,
        )

    def _verdict(self, estimate: SourceScores, sources: list[Source]) -> Verdict:
        assert estimate.bare is not None
        gain = estimate.whole - estimate.bare
        scores = [each.score or 0.0 for each in sources]
        if max(scores, default=0) >= self._threshold:
            return "context"
        if gain >= self._threshold:
            return "together"
        if min(gain, *scores, 0) <= -self._threshold:
            return "against"
        return "unknown" if self._missing else "memory"
