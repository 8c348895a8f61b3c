"""Measuring the mean output of every head, for mean ablation."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lmtui.backends.ablation import fingerprint_of
from lmtui.backends.head_means import HeadMeans, MeanSource
from lmtui.inspection.network import InspectedModel
from lmtui.inspection.view import Array, Point, Site
from lmtui.result import sha256
from lmtui.util.progress import Progress, Report


class MeanPrompts(NamedTuple):
    """The prompts to take means over, with the facts that `MeanSource` records."""

    ids: list[list[int]]
    task: str
    shots: int
    hidden_labels: int


def measure_means(network: InspectedModel, prompts: MeanPrompts, report: Report) -> HeadMeans:
    """Returns each head's mean over every token of the prompts, with no steering or ablation."""
    view, tokens = network.view, sum(map(len, prompts.ids))
    totals: dict[int, np.ndarray] = {}

    def add(layer: int, outputs: Array) -> None:
        totals[layer] = totals.get(layer, 0) + outputs.sum(axis=0, dtype=np.float64)

    hooks = {Point(Site.HEADS, layer): partial(add, layer) for layer in view.attending or [1]}
    for done, ids in enumerate(prompts.ids):
        report(Progress("Measuring the heads' means", done, len(prompts.ids), "prompts"))
        view.run(ids, hooks, range(len(ids)) if view.is_trimmed(hooks) else [-1], bare=True)
    return HeadMeans(
        over=MeanSource(
            model=Path(network.name).name,
            task=prompts.task,
            shots=prompts.shots,
            prompts=len(prompts.ids),
            tokens=tokens,
            hidden_labels=prompts.hidden_labels,
            sha256=sha256(prompts.ids),
        ),
        fingerprint=fingerprint_of(network.target()),
        outputs=[
            [(total / tokens).astype(np.float32).tobytes() for total in totals.get(layer, ())]
            for layer in range(1, view.layers + 1)
        ],
    )
