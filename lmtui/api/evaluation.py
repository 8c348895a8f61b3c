"""What `evaluate` returns: an experiment's runs, with all that can be made of them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

from lmtui.eval import comparisons, export, reports, store
from lmtui.eval.axes import ReportLayout
from lmtui.eval.custom import Function
from lmtui.eval.design import Design
from lmtui.eval.figures import Chart
from lmtui.eval.pivot import Pivot, pivot, task_warnings
from lmtui.eval.rescoring import rescored
from lmtui.eval.results import Method, Results, provenance_of
from lmtui.eval.significance import Difference
from lmtui.eval.summary import Point, check_method, summarize
from lmtui.result import Provenance
from lmtui.util.errors import check_keys, warn
from lmtui.util.files import user_path
from lmtui.util.overwriting import check_output


class ResultSet(Results):
    """Runs of any tasks and models, with their tables, figures and tests.

    The keywords `layout` are the fields of `ReportLayout`.
    """

    @property
    def provenance(self) -> Provenance:
        """What it was measured on."""
        return provenance_of(self.runs)

    @property
    def warnings(self) -> list[str]:
        """All that a reader of its raw scores must know."""
        return task_warnings(self.runs, "raw")

    def comparisons(
        self, method: Method = "raw", *, across: Sequence[str] | str = ()
    ) -> list[Difference]:
        """Returns paired tests along the axes `across`.

        By default they are between its models, wordings and variants, or else its numbers of shots.
        """
        return comparisons.within(self.runs, self._checked(method), across)

    def records(
        self, method: Method = "raw", *, per: reports.Unit = "item"
    ) -> list[dict[str, Any]]:
        """Returns flat rows for `pandas.DataFrame`: one per "item", "run" or "point"."""
        return reports.records(self.runs, self._checked(method), per)

    def pivot(self, method: Method = "raw", **layout: Any) -> Pivot:
        """Returns the numbers of a pivot table."""
        return pivot(self.runs, self._checked(method), _layout(layout) or ReportLayout())

    def table(
        self, format: reports.Format = "markdown", method: Method = "raw", **layout: Any
    ) -> str:
        """Returns a pivot table, or with no layout, one experiment's summary."""
        return reports.table(self.runs, self._checked(method), format, _layout(layout))

    def tests_table(
        self,
        format: reports.Format = "markdown",
        method: Method = "raw",
        *,
        across: Sequence[str] | str = (),
    ) -> str:
        tests = self.comparisons(method, across=across)
        return reports.tests_table(tests, self.runs, method, format)

    def figure(self, method: Method = "raw", **layout: Any) -> Any:
        """Returns a matplotlib `Figure`."""
        return Chart(self.runs, self._checked(method), _layout(layout) or ReportLayout()).draw()

    def caption(self, method: Method = "raw", **layout: Any) -> str:
        """Returns that figure's caption."""
        return reports.caption(self.runs, self._checked(method), _layout(layout))

    def save(self, path: str | Path, method: Method = "raw", **layout: Any) -> Path:
        """Saves a figure as .svg, .pdf or .png, with its caption, or a table."""
        return reports.save_report(self.runs, self._checked(method), path, _layout(layout))

    def __repr__(self) -> str:
        return self.table().partition("\n\n")[2]

    def _repr_html_(self) -> str:
        return self.table("html")

    def _checked(self, method: Method) -> Method:
        check_method(self.runs, method)
        return method


class Evaluation(ResultSet, kw_only=True):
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

    def summary(self, method: Method = "raw") -> list[Point]:
        """Returns a `Point` for each model, wording, variant, selection and number of shots."""
        return summarize(self.runs, self._checked(method))

    def save(self, path: str | Path, method: Method = "raw", **layout: Any) -> Path:
        """Saves the items as .json or .csv, or else a figure or a table. With a layout, a .csv is
        that table.
        """
        if layout or user_path(path).suffix.lower() not in (".json", ".csv"):
            return super().save(path, method, **layout)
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


def _layout(fields: dict[str, Any]) -> ReportLayout | None:
    check_keys("The report", fields, ReportLayout.__struct_fields__, "argument")
    return ReportLayout(**fields) if fields else None
