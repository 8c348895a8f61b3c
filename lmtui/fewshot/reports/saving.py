"""Writing a figure or a table, in the format that the file's name asks for."""

from collections.abc import Sequence
from pathlib import Path

from lmtui.errors import LmtuiError
from lmtui.fewshot.reports import figures, tables
from lmtui.fewshot.results import Method, Run
from lmtui.files import user_path
from lmtui.storage import check_writable, write_text

FIGURES = (".svg", ".pdf", ".png")
TABLES: dict[str, tables.Format] = {".tex": "latex", ".md": "markdown", ".csv": "csv"}
_MOST_BYTES = 20_000_000


def check_report_path(name: str | Path, suffixes: Sequence[str] = (*FIGURES, *TABLES)) -> Path:
    """Only a report of ours is replaced: the name may be that of the paper itself."""
    path = user_path(name)
    if path.suffix.lower() not in suffixes:
        raise LmtuiError(f"End the name of {path} in one of {', '.join(suffixes)}, for its format.")
    check_writable(path)
    if path.is_file() and path.stat().st_size and not _is_report(path):
        raise LmtuiError(
            f"{path} is not a figure or a table that lmtui made, so it is not replaced. Choose "
            "another name, or remove the file first."
        )
    return path


def save_report(runs: Sequence[Run], method: Method, name: str | Path) -> Path:
    path = check_report_path(name)
    if (suffix := path.suffix.lower()) in TABLES:
        write_text(path, tables.table(runs, method, TABLES[suffix]))
        return path
    picture = figures.render(runs, method, suffix[1:])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture)
    except OSError as error:
        raise LmtuiError(f"Could not write {path}: {error.strerror}.") from None
    return path


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES)
    if path.suffix.lower() in FIGURES:
        return figures.MARK.encode() in data
    return data.decode("utf-8-sig", "replace").startswith(tables.OPENINGS)
