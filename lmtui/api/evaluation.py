"""What `evaluate` returns: an experiment's runs, with all that can be made of them."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from lmtui.eval import comparisons, export, reports, store
from lmtui.eval.custom import Function
from lmtui.eval.design import Design
from lmtui.eval.rescoring import rescored
from lmtui.eval.results import Method, Results, provenance_of
from lmtui.eval.significance import Difference
from lmtui.eval.summary import Point, checked_method, summarize, warnings
from lmtui.result import Provenance
from lmtui.util.errors import warn
from lmtui.util.files import user_path
from lmtui.util.overwriting import check_output


class Evaluation(Results, kw_only=True):
    design: Design
    id: str = ""
    """Its name in `list_results`, if it is kept."""

    @classmethod
    def of(cls, saved: store.SavedExperiment, raised: Collection[str] = ()) -> Self:
        """Wraps a saved experiment, and raises its warnings but for those `raised` while it ran."""
        evaluation = cls(saved.runs, design=saved.design, id=saved.id)
        for each in evaluation.warnings:
            if each not in raised:
                warn(each)
        return evaluation

    @property
    def provenance(self) -> Provenance:
        """What it was measured on."""
        return provenance_of(self.runs)

    @property
    def warnings(self) -> list[str]:
        """All that a reader of its raw scores must know."""
        return warnings(self.runs, "raw")

    def summary(self, method: Method = "raw") -> list[Point]:
        """Returns a `Point` for each model, wording, variant and number of shots."""
        return summarize(self.runs, self._checked(method))

    def comparisons(self, method: Method = "raw") -> list[Difference]:
        """Returns paired tests between its models and wordings; with one of each, its variants or
        shots.
        """
        return comparisons.within(self.runs, self._checked(method))

    def records(
        self, method: Method = "raw", *, per: reports.Unit = "item"
    ) -> list[dict[str, Any]]:
        """Returns flat rows for `pandas.DataFrame`: one per "item", "run" or "point"."""
        return reports.records(self.runs, self._checked(method), per)

    def table(self, format: reports.Format = "markdown", method: Method = "raw") -> str:
        return reports.table(self.runs, self._checked(method), format)

    def figure(self, method: Method = "raw") -> Any:
        """Returns a matplotlib `Figure`."""
        return reports.draw(self.runs, self._checked(method))

    def save(self, path: str | Path, method: Method = "raw") -> Path:
        """Saves the items as .json or .csv, the figure as .svg, .pdf or .png, a table as .tex or
        .md.
        """
        if user_path(path).suffix.lower() not in (".json", ".csv"):
            return reports.save_report(self.runs, self._checked(method), path)
        path = check_output(path, "experiment", export.inputs(self.design))
        export.save_results(self.design, self, path)
        return path

    def rescore(self, metric: str | Function | None = None, extract: str | None = None) -> Self:
        """Returns the same answers under another metric or pattern.

        It needs no model, and is not kept.
        """
        return self.of(
            rescored(store.SavedExperiment(design=self.design, runs=self.runs), metric, extract)
        )

    def __repr__(self) -> str:
        return self.table().partition("\n\n")[2]

    def _repr_html_(self) -> str:
        return self.table("html")

    def _checked(self, method: Method) -> Method:
        return checked_method(self.design.task, method)
