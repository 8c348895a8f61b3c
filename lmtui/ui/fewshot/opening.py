"""Opening a task file or a data file on the workbench."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from lmtui.data.header import UnclearColumnsError
from lmtui.data.hub_data import hub_name
from lmtui.data.reading import file_of
from lmtui.data.roles import Roles, names_in
from lmtui.tasks.starter import DataFile, is_data_file, open_task
from lmtui.tasks.task import Task
from lmtui.tasks.task_file import WholeTask, find_task, load_whole
from lmtui.ui.context import AppContext
from lmtui.ui.fewshot.columns_dialog import ColumnsDialog
from lmtui.util.files import check_not_a_stream, plain_key, user_path


class Opened(NamedTuple):
    path: Path
    whole: WholeTask


def read_source(source: str) -> Opened:
    """A task file, a template's name, a data file or a data set on the Hub."""
    if is_data_file(source):
        return _opened_data(source, open_task(source))
    path = find_task(source)
    return Opened(path, load_whole(path))


def task_to_open(source: str) -> Opened | str:
    """Before the app starts. A data file whose columns are not clear stays a name, to ask about."""
    try:
        return read_source(source)
    except UnclearColumnsError:
        return source


async def read_asking(context: AppContext, source: str) -> Opened:
    """The columns of data are shown first, for the user to say which is what."""
    check_not_a_stream(source)
    if not is_data_file(source):
        return read_source(source)
    name = hub_name(source) or Path(source).name
    data = await (_fetch(context, source) if hub_name(source) else _read_data(context, source))
    try:
        guess = data.guess(Roles())
    except UnclearColumnsError:
        guess = None
    return _opened_data(source, await context.app.open(ColumnsDialog(name, data, guess)))


async def ask_columns(context: AppContext, task: Task) -> Task:
    """The task with other roles for its columns. It has no shots, since its fields differ."""
    assert task.test is not None
    roles = Roles(answer=task.answer_key, columns=task.columns, labels_file=task.test_labels)
    data = DataFile(task.test, roles)
    new: Task = await context.app.open(ColumnsDialog(Path(task.test).name, data, task))
    if new is task:
        return task
    kept = ("name", "source", "description", "instruction", "separator", "train", "train_labels")
    return structs.replace(new, **{name: getattr(task, name) for name in kept})


def _opened_data(source: str, task: Task) -> Opened:
    return Opened(user_path(hub_name(source) or source), WholeTask(task))


async def _fetch(context: AppContext, source: str) -> DataFile:
    def fetch() -> DataFile:
        data = DataFile(source, Roles())
        if data.train:
            file_of(Path(data.train))  # now, so that drawing shots need not wait for it
        return data

    context.say(f"Fetching {source} from the Hub…")
    context.app.release_input()
    data = await asyncio.to_thread(fetch)
    context.say()
    return data


async def _read_data(context: AppContext, source: str) -> DataFile:
    try:
        return DataFile(source, Roles())
    except UnclearColumnsError as error:
        cells = error.cells
    first = " | ".join(cell[:40] for cell in cells)
    ways = {"It is data: name the columns": False, "It is the header": True}
    if await context.choose(f"The first row of {Path(source).name}: {first}", ways):
        named = next(filter(None, map(plain_key, reversed(cells))))
        return DataFile(source, Roles(answer=named))  # naming one confirms the header
    return DataFile(source, Roles(columns=names_in(await _ask_names(context, len(cells), first))))


async def _ask_names(context: AppContext, count: int, first: str) -> str:
    text, hint = "", f"Name all {count} in order, between commas. The first row: {first}"
    while True:
        text = await context.app.ask("The columns", text, hint)
        if len(names := text.split(",")) == count and all(map(str.strip, names)):
            return text
