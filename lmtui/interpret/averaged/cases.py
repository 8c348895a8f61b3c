"""A task's rows as next-token questions: the prompt that `eval` scores, and the tokens at stake."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmtui.backends.head_means import HeadMeans
from lmtui.eval.experiment import Experiment
from lmtui.eval.grading import Query
from lmtui.eval.leaks import leak_warning
from lmtui.eval.run_prompts import RunPrompts
from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array
from lmtui.interpret.averaged.estimates import RunningMean
from lmtui.interpret.steering.layer_sweep import PatchedModel
from lmtui.models.rounding import rounding
from lmtui.result import Provenance
from lmtui.text.figures import count
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report


class Case(NamedTuple):
    query: Query
    ids: list[int]
    """The prompt, and any tokens with which all of its answers begin."""
    answer: int
    rivals: list[int] | None
    """The other options' tokens. None stands for the rest of the vocabulary."""

    def against(self, logits: Array) -> Array:
        """Returns the rivals' logits, of one row or of several."""
        if self.rivals is None:
            return np.delete(logits, self.answer, axis=-1)
        return logits[..., self.rivals]

    def log_odds(self, logits: Array) -> Any:
        """Returns a float for one row of logits, and a list for several."""
        found = logits[..., self.answer] - log_sum_exp(self.against(logits))
        if not np.isfinite(found).all():
            raise LmtuiError("The model gives logits that are not numbers. Try another dtype.")
        return found.tolist()

    def share(self, logits: Array, parts: Array) -> Array:
        """Returns what parts of `logits` add to the log odds.

        Each rival counts by its probability, which is exact where there is one.
        """
        rivals = self.against(logits)
        weights = np.exp(rivals - log_sum_exp(rivals))
        shares: Array = parts[:, self.answer] - self.against(parts) @ weights
        return shares


def log_sum_exp(logits: Array) -> Array:
    highest = logits.max(axis=-1)
    total: Array = highest + np.log(np.exp(logits - highest[..., None]).sum(axis=-1))
    return total


class TaskCases:
    """Gives a run's rows one at a time, and keeps the facts that every average reports."""

    def __init__(self, network: InspectedModel, experiment: Experiment, report: Report) -> None:
        self.network, self.report = network, report
        self.prompts = run_prompts(network, experiment, report)
        self.task, self.seed = self.prompts.draw.task, experiment.design.seed_values[0]
        self.task.check_direct("An average over rows")
        if self.task.reasoning or self.prompts.encoder.thinking == "on":
            advice = (
                "Take out its reasoning field." if self.task.reasoning else "Use --no-thinking."
            )
            raise LmtuiError(
                f"In '{self.task.name}' the model writes its thoughts before the answer, and an "
                f"average looks at the token just after the prompt. {advice}"
            )
        self.rounding = rounding(network.info)
        self.log_odds = RunningMean()
        self._first: Case | None = None
        self._skipped: Counter[str] = Counter()
        self._leak = leak_warning(self.task, experiment.test)
        self._provenance = Provenance.of(network.info, data=self.prompts.hashes, seeds=[self.seed])

    def __iter__(self) -> Iterator[Case]:
        for query in map(self.prompts.ask, range(self.prompts.total)):
            if query is None:
                self.skip("the prompt does not fit in the context")
            elif case := self.case_of(query):
                if len(case.ids) > self.network.limit:
                    raise LmtuiError(
                        f"A prompt has {len(case.ids):,} tokens, and an average takes up to "
                        f"{self.network.limit:,}. Use fewer shots."
                    )
                yield case
            else:
                self.skip("no token tells the right answer from the others")
        if self.skipped == self.prompts.total:
            raise LmtuiError(f"No row can be measured: {' or '.join(self._skipped)}.")

    @cached_property
    def means(self) -> HeadMeans:
        return self.prompts.head_means(self.network, self.report)

    @property
    def skipped(self) -> int:
        return self._skipped.total()

    @property
    def done(self) -> int:
        return self.log_odds.rows + self.skipped

    def skip(self, reason: str) -> None:
        self._skipped[reason] += 1

    def measured(self, case: Case, logits: Array) -> float:
        """Counts a row, and returns its log odds."""
        self._first = self._first or case
        self.log_odds.add(value := case.log_odds(logits))
        return float(value)

    def case_of(self, query: Query) -> Case | None:
        ids, answers = query.encoded.ids, self._answers(query)
        if len(answers) == 1:  # a space before a number says nothing yet
            blank = (not self.network.name_of(token).strip() for token in answers[0][:-1])
            shared = [*blank, False].index(False)
        else:
            shared = min(common_prefix(answers[0], other) for other in answers[1:])
        tokens = [each[shared] for each in answers if len(each) > shared]
        if len(answers[0]) <= shared or (len(answers) > 1 and len(set(tokens)) < 2):
            return None
        rivals = sorted(set(tokens) - {tokens[0]}) or None
        return Case(query, ids + answers[0][:shared], tokens[0], rivals)

    def facts(self, is_complete: bool, *warnings: str) -> dict[str, Any]:
        """Returns the fields of `TaskAverage`, once a row has been measured."""
        assert self._first
        network = self.network
        doubts = [f"{count(n, 'row')} left out: {why}." for why, n in self._skipped.items()]
        if self.task.choices and not self.task.letters:
            doubts.append("Only the first token in which a row's options differ is measured.")
        if is_complete and self.log_odds.rows == 1:
            doubts.append("One row gives no interval, so nothing is drawn as an effect.")
        return {
            "model": network.name,
            "task": self.task.name,
            "shots": len(self.prompts.draw.places),
            "seed": self.seed,
            "chat": self.prompts.encoder.chat,
            "prompt": network.tokenizer.decode(self._first.query.encoded.ids),
            "rows": self.log_odds.rows,
            "skipped": self.skipped,
            "total": self.prompts.total,
            "is_complete": is_complete,
            "log_odds": self.log_odds.estimate(),
            "means_over": self.means.over if "means" in vars(self) else None,
            "rounding": self.rounding,
            "engine": network.engine,
            "provenance": self._provenance,
            "warnings": list(filter(None, [self._leak, *doubts, *warnings])),
        }

    def _answers(self, query: Query) -> list[list[int]]:
        """Returns the right answer's tokens, and then each other option's."""
        labels = query.encoded.labels
        if not self.task.options(query.row):
            return labels or [self.prompts.encoder.text_ids(self.task.response(query.row))]
        right = self.task.gold_place(query.row)
        return [labels[right], *labels[:right], *labels[right + 1 :]]


def run_prompts(network: InspectedModel, experiment: Experiment, report: Report) -> RunPrompts:
    asked = network.intervention
    try:  # a chat model is asked whether it thinks, before any mean is known
        network.run_under(asked.with_ablated(()))
        return experiment.first_prompts(PatchedModel(network, network.info, report))
    finally:
        network.run_under(asked)
