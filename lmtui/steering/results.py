"""What making a vector reports. These are also the fields of `--json`."""

from msgspec import Struct

from lmtui.models.options import ModelInfo


class Vector(Struct, frozen=True, kw_only=True):
    """A steering vector that was written to a file."""

    path: str
    layers: list[int]
    """Those after which it is added, from 1."""
    width: int
    pairs: int
    scale: float
    """What the pairs' mean difference was multiplied by, so that a strength of 1 is useful."""
    model: ModelInfo


class TaskVectorResult(Struct, frozen=True, kw_only=True):
    """Accuracies over the rows that are done."""

    task: str
    model: ModelInfo
    shots: int
    seed: int
    done: int
    total: int
    zero_shot: float
    few_shot: float
    layers: list[int]
    by_layer: list[float]
    """Of the zero-shot prompt, with the task vector put in after each of `layers`."""
    best_layer: int
