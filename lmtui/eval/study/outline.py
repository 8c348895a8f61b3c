"""What is known of a run before any model is: all that decides its prompts and their grading."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from lmtui.eval.design import Cell
from lmtui.eval.experiment import Experiment
from lmtui.eval.run_scorer import prompt_sizes
from lmtui.eval.shots import Draw
from lmtui.util import paths

_CHARACTERS_PER_TOKEN = 4
_LISTING = (
    *("task", "templates", "shots", "seeds", "orders", "variants", "formats", "corrupt"),
    *("patterns", "shot_rows", "balanced", "retrieve", "limit", "limit_seed", "first"),
    *("metric", "extract"),
)
"""The fields of `Design` that say which runs, rows and tasks there are. Any other one that is not
at its default counts for every run, so a new field can never be overlooked."""
_DESCRIPTIVE = ("name", "description", "columns", "examples", *paths.PATH_KEYS)
"""The fields of `Task` that change nothing, or that count through the rows that were read."""


class RunOutline(NamedTuple):
    identity: str
    shots: int
    rows: int
    tokens: int


def outline(experiment: Experiment, cell: Cell) -> RunOutline:
    design, data = experiment.design, experiment.data[cell.wording]
    draw = Draw(data.pool, cell, design.balanced, data.retriever)
    choice = [cell.variant, cell.seed, cell.order, cell.retrieve, design.balanced]
    facts = [
        _changed_fields(design, _LISTING),
        _changed_fields(draw.task, _DESCRIPTIVE),
        list(draw.task.labels),  # their order settles a tie
        [data.hashes, data.file_indices],
        [choice, draw.places, list(map(draw.shown, draw.places))] if draw.places else None,
    ]
    shared, own = prompt_sizes(draw, data, bool(cell.retrieve))
    return RunOutline(
        identity=hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:32],
        shots=len(draw.places),
        rows=len(data.test),
        tokens=round((shared + own * design.samples * len(data.test)) / _CHARACTERS_PER_TOKEN),
    )


def _changed_fields(struct: Struct, but: Collection[str]) -> dict[str, object]:
    changed = {}
    for field in structs.fields(struct):
        has_factory = field.default_factory is not msgspec.NODEFAULT
        default = field.default_factory() if has_factory else field.default
        if field.name not in but and (value := getattr(struct, field.name)) != default:
            changed[field.name] = value
    return changed
