"""A study as a grid: a row for each task, model and condition, and a column for each shot count."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from lmtui.eval.results import Results, methods_of
from lmtui.eval.study.folder import FINISHED, UNFINISHED, StudyFolder
from lmtui.eval.study.plan import StudyCell, StudyPlan


class GridRow(NamedTuple):
    task: str
    model: str
    condition: str


class Square(NamedTuple):
    """The runs that differ only in their seed, order and format."""

    planned: int
    scores: list[float]
    begun: int
    causes: list[str]
    """Of the runs that failed."""

    @property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def spread(self) -> float | None:
        return stdev(self.scores) if len(self.scores) > 1 else None


class FolderState(NamedTuple):
    scores: dict[str, float]
    begun: set[str]
    causes: dict[str, str]


class StudyGrid:
    def __init__(self, plan: StudyPlan) -> None:
        self.plan, self.state = plan, FolderState({}, set(), {})
        self._cells: dict[GridRow, dict[int, list[StudyCell]]] = {}
        for cell in sorted(plan.cells, key=lambda cell: cell.task):
            task, model = plan.study.designs[cell.task].task, plan.models[cell.model]
            row = self._cells.setdefault(GridRow(task.name, model.title, cell.condition), {})
            row.setdefault(cell.shots, []).append(cell)
        self.rows = list(self._cells)
        self.shots = sorted({cell.shots for cell in plan.cells})

    def cells_at(self, row: int, column: int) -> Sequence[StudyCell]:
        return self._cells[self.rows[row]].get(self.shots[column], ())

    def square(self, row: int, column: int) -> Square:
        keys, state = [cell.key for cell in self.cells_at(row, column)], self.state
        return Square(
            len(keys),
            [state.scores[key] for key in keys if key in state.scores],
            sum(key in state.begun and key not in state.causes for key in keys),
            [state.causes[key] for key in keys if key in state.causes],
        )

    def look(self, most: int) -> FolderState:
        """Returns the folder's state now. It reads at `most` so many cells, and each only once."""
        folder, method = StudyFolder(self.plan.folder), self.plan.study.method
        finished = folder.keys(FINISHED)
        scores = {key: score for key, score in self.state.scores.items() if key in finished}
        new = [cell for cell in self.plan.left(scores) if cell.key in finished]
        for cell in new[:most]:
            (results := Results([folder.read(cell.key)])).tally()
            (run,) = results.runs
            scores[cell.key] = run.score(method if method in methods_of(run.template) else "raw")
        return FolderState(scores, folder.keys(UNFINISHED) - scores.keys(), folder.failures())
