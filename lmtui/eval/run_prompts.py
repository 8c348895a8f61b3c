"""One run's prompts, for work that looks inside the model while it reads them."""

import random
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from lmtui.eval.design import sample_places
from lmtui.eval.encoding import Encoder
from lmtui.eval.grading import Query
from lmtui.eval.shots import Draw, input_key
from lmtui.tasks.task import Row
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.backends.head_means import HeadMeans
    from lmtui.inspection.network import InspectedModel

_MEAN_PROMPTS = 16


class RunPrompts(NamedTuple):
    draw: Draw
    encoder: Encoder
    pool: list[Row]
    """The rows that shots come from."""
    test_file: list[Row]
    """Every test row, whether or not the run's sample has it."""
    hashes: dict[str, str]
    total: int
    ask: Callable[[int], Query | None]
    """Returns one of the run's `total` queries as it is scored, or None if it does not fit."""

    def head_means(self, network: "InspectedModel", report: Report) -> "HeadMeans":
        """Measures the heads' means, on prompts that hold no test row's answer.

        The prompts have the run's shots. Their queries come from the pool if that has enough, and
        do not depend on the sample of test rows.
        """
        from lmtui.inspection.means import MeanPrompts, measure_means

        draw, task = self.draw, self.draw.task
        tested = {input_key(task, row) for row in self.test_file}
        has_spares = len(self.pool) >= len(draw.places) + _MEAN_PROMPTS
        rows = self.pool if has_spares else self.test_file
        prompts, relabelled = [], set[int]()
        for turn, at in enumerate(sample_places(len(rows), _MEAN_PROMPTS)):
            places = draw.for_item(rows[at])
            hidden = {place for place in places if input_key(task, self.pool[place]) in tested}
            shots = [self._disguised(p) if p in hidden else draw.shown(p) for p in places]
            if encoded := self.encoder.fit(shots, rows[at], network.limit):
                options = encoded.labels if task.options(rows[at]) else [[]]
                prompts.append(encoded.ids + options[turn % len(options)])
                relabelled |= hidden
        if not prompts:
            raise LmtuiError(
                f"A mean is taken over prompts of up to {network.limit:,} tokens, and those of "
                f"'{task.name}' are longer, even with no shots."
            )
        over = MeanPrompts(prompts, task.name, len(draw.places), len(relabelled))
        return measure_means(network, over, report)

    def _disguised(self, place: int) -> Row:
        """Returns a shot with an answer that depends on no row's.

        It is an option at random, or where there are none, the last word of the shot's input.
        """
        task, row, chance = self.draw.task, self.pool[place], random.Random(f"mean {place}")
        answer = chance.choice(task.stored_values(row) or row[task.inputs[-1]].split()[-1:] or [""])
        return row | {task.answer_key: answer} | {key: "" for key in [task.reasoning_key] if key}
