"""Writing a figure or a table, in the format that the file's name asks for."""

from collections.abc import Sequence
from pathlib import Path

from lmtui.eval.reports import figures, tables
from lmtui.eval.results import Method, Run
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path
from lmtui.util.overwriting import check_output, write_output

FIGURES = (".svg", ".pdf", ".png")
TABLES: dict[str, tables.Format] = {".tex": "latex", ".md": "markdown", ".csv": "csv"}


def check_report_path(name: str | Path, suffixes: Sequence[str] = (*FIGURES, *TABLES)) -> Path:
    path = user_path(name)
    if path.suffix.lower() not in suffixes:
        raise LmtuiError(f"End the name of {path} in one of {', '.join(suffixes)}, for its format.")
    return check_output(path, "table" if path.suffix.lower() in TABLES else "figure")


def save_report(runs: Sequence[Run], method: Method, name: str | Path) -> Path:
    path = check_report_path(name)
    if (suffix := path.suffix.lower()) in TABLES:
        return write_output(path, "table", tables.table(runs, method, TABLES[suffix]))
    return write_output(path, "figure", figures.render(runs, method, suffix[1:]))
