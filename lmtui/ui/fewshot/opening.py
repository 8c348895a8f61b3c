"""Opening a task file or a data file on the workbench."""

from pathlib import Path
from typing import Any, NamedTuple

from lmtui.fewshot.header import UnclearColumnsError
from lmtui.fewshot.starter import is_data_file, open_task
from lmtui.fewshot.task_file import WholeTask, find_task, load_whole
from lmtui.files import check_not_a_stream, user_path
from lmtui.ui.shared import Shared


class Opened(NamedTuple):
    path: Path
    whole: WholeTask


def read_source(source: str, **about_columns: Any) -> Opened:
    """A task file, a template's name or a data file."""
    if is_data_file(source):
        return Opened(user_path(source), WholeTask(open_task(source, **about_columns)))
    path = find_task(source)
    return Opened(path, load_whole(path))


def task_to_open(source: str) -> Opened | str:
    """Before the app starts. A data file whose columns are not clear stays a name, to ask about."""
    try:
        return read_source(source)
    except UnclearColumnsError:
        return source


async def read_asking(shared: Shared, source: str) -> Opened:
    """What a data file leaves unclear about its columns is asked."""
    check_not_a_stream(source)
    about_columns: dict[str, str] = {}
    while True:
        try:
            return read_source(source, **about_columns)
        except UnclearColumnsError as error:
            if not is_data_file(source):
                raise
            missing, cells = error.missing, error.cells
        name, first = Path(source).name, " | ".join(cell[:40] for cell in cells)
        if missing == "columns":
            ways = {"It is data: name the columns": False, "It is the header": True}
            if not await shared.choose(f"The first row of {name}: {first}", ways):
                about_columns = {"columns": await _ask_names(shared, len(cells), first)}
                continue
        title = f"Which column of {name} is the answer?"
        about_columns["answer"] = await shared.choose(title, {each: each for each in cells})


async def _ask_names(shared: Shared, count: int, first: str) -> str:
    text, hint = "", f"Name all {count} in order, between commas. The first row: {first}"
    while True:
        text = await shared.front.ask("The columns", text, hint)
        if len(names := text.split(",")) == count and all(map(str.strip, names)):
            return text
