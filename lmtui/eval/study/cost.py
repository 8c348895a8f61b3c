"""What a study still has to do."""

from collections.abc import Sequence

from msgspec import Struct

from lmtui.eval.study.folder import FINISHED, StudyFolder
from lmtui.eval.study.plan import StudyCell, StudyPlan

_TIMED_CELLS = 4


class ModelCost(Struct, frozen=True, kw_only=True):
    model: str
    cells: int
    """How many are to run."""
    items: int
    tokens: int
    """About how many it will read, at four characters a token."""
    download: int
    """In bytes."""
    seconds: float | None
    """At the speed of its finished cells, if it has any. Loading is not counted."""
    problem: str = ""
    """Why it cannot run here."""


class StudyCost(Struct, frozen=True, kw_only=True):
    cells: int
    """All of the study's. Runs with the very same prompts are one cell."""
    finished: int
    to_run: int
    """Of a shard, only its own."""
    models: list[ModelCost]
    """Those that have cells to run."""


class _Timed(Struct):
    seconds: float


def cost_of(plan: StudyPlan, shard: tuple[int, int] = (1, 1)) -> StudyCost:
    folder = StudyFolder(plan.folder)
    finished, every = folder.keys(FINISHED), plan.left(())
    left: dict[int, list[StudyCell]] = {}
    done: dict[int, list[StudyCell]] = {}
    for cell in plan.left(finished, shard):
        left.setdefault(cell.model, []).append(cell)
    for cell in every:
        if cell.key in finished:
            done.setdefault(cell.model, []).append(cell)
    models, fetched = [], set[str]()
    for at, cells in left.items():
        model, tokens = plan.models[at], sum(cell.tokens for cell in cells)
        pace = _seconds_per_token(folder, done.get(at, []))
        models.append(
            ModelCost(
                model=model.title,
                cells=len(cells),
                items=sum(cell.rows for cell in cells),
                tokens=tokens,
                download=0 if model.address in fetched else model.download,
                seconds=None if pace is None else pace * tokens,
                problem=model.problem,
            )
        )
        fetched.add(model.address)
    return StudyCost(
        cells=len(every),
        finished=sum(map(len, done.values())),
        to_run=sum(map(len, left.values())),
        models=models,
    )


def _seconds_per_token(folder: StudyFolder, cells: Sequence[StudyCell]) -> float | None:
    timed = cells[:: max(len(cells) // _TIMED_CELLS, 1)]
    seconds = sum(folder.read(cell.key, _Timed).seconds for cell in timed)
    return seconds / (sum(cell.tokens for cell in timed) or 1) if timed else None
