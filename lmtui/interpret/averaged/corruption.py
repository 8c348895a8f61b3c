"""The corrupt prompt of each row, which has as many tokens as the clean one."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from lmtui.interpret.averaged.cases import Case, TaskCases
from lmtui.interpret.averaged.jobs import Corruption
from lmtui.tasks.task import Row
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError

_FEW = 8
_MOST_TRIES = 500
"""How many rows are tried as the other query of one row."""


class Corrupter:
    def __init__(self, cases: TaskCases, corruption: str | None) -> None:
        self._cases, self._task, self._encoder = cases, cases.task, cases.prompts.encoder
        draw = cases.prompts.draw
        answers = {draw.shown(place)[self._task.answer_key] for place in draw.places}
        # The options of a shot are its own, so another shot's answer may name none of them.
        can_shuffle = len(answers) > 1 and (self._task.letters or not self._task.choices)
        if corruption == "labels" and not can_shuffle:
            raise LmtuiError(
                "Shuffling needs two shots whose labels or letters differ. Give more shots, or "
                "use --corruption query."
            )
        self.kind: Corruption = "labels" if can_shuffle and corruption != "query" else "query"

    def ids_for(self, case: Case) -> list[int] | None:
        """Returns a row's corrupt prompt, or counts the row as left out."""
        row, shots, encoded, _ = case.query
        if self.kind == "labels":
            tried = (self._encoder.encode(each, row).ids for each in self._shuffles(shots))
            why = "no shuffle of the shots' labels changes the prompt and keeps its length"
        else:
            tried = (self._encoder.encode(shots, each).ids for each in self._others(case))
            why = "no query with another answer has as many tokens"
        for ids in tried:
            if len(ids) == len(encoded.ids) and ids != encoded.ids:
                return ids + case.ids[len(ids) :]
        self._cases.skip(why)
        return None

    def query_start(self, case: Case) -> int:
        """Returns the position of the first token in which the rows' prompts differ."""
        _, shots, encoded, _ = case.query
        rows = (*shots[:_FEW], *self._cases.prompts.test_file[:_FEW])
        others = (self._encoder.encode(shots, each).ids for each in rows)
        return min(len(case.ids) - 1, *(common_prefix(encoded.ids, ids) for ids in others))

    def _shuffles(self, shots: list[Row]) -> Iterator[list[Row]]:
        """Gives the shots with their labels shuffled.

        Labels change places with those of as many tokens, which leaves every other token in its
        place. Only if that would leave most of them right do any change places with any.
        """
        task, key = self._task, self._task.answer_key
        sizes = [len(self._encoder.text_ids(task.word(shot))) for shot in shots]
        found = [self._shuffled(shots, sizes), self._shuffled(shots, [0] * len(shots))]
        aligned, free = (
            sum(new[key] != old[key] for new, old in zip(each, shots, strict=True))
            for each in found
        )
        for each in found if 2 * aligned >= free else reversed(found):
            if all(shot[key] in (task.stored_values(shot) or [shot[key]]) for shot in each):
                yield each

    def _shuffled(self, shots: list[Row], groups: Sequence[int]) -> list[Row]:
        """Shuffles labels within groups, so that as few as possible stay with their shot."""
        key, shuffled = self._task.answer_key, list(shots)
        chance = random.Random(f"shuffle {self._cases.seed}")
        for group in sorted(set(groups)):
            places = [at for at, own in enumerate(groups) if own == group]
            chance.shuffle(places)
            counts = Counter(shots[at][key] for at in places)
            order = {label: rank for rank, label in enumerate(counts)}
            places.sort(key=lambda at: order[shots[at][key]])
            step = max(counts.values())
            for at, donor in zip(places, places[step:] + places[:step], strict=True):
                shuffled[at] = shots[at] | {key: shots[donor][key]}
        return shuffled

    def _others(self, case: Case) -> Iterator[Row]:
        """Gives test rows in a seeded order, but for shots and rows with this one's answer."""
        row, shots, _, turn = case.query
        rows, word = self._cases.prompts.test_file, self._task.word
        chance = random.Random(f"query {self._cases.seed} {turn}")
        for other in chance.sample(rows, min(len(rows), _MOST_TRIES)):
            if word(other) != word(row) and other not in shots:
                yield other
