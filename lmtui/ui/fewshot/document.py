"""The task on the workbench, with its test rows and its stored edits."""

import os
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Self

from msgspec import Struct, structs

from lmtui.data.header import UnclearColumnsError
from lmtui.data.hub_data import hub_name, is_hub_name
from lmtui.eval.study.file import is_study
from lmtui.tasks.starter import is_data_file, open_task, with_data
from lmtui.tasks.task import Row, Task
from lmtui.tasks.task_file import (
    BUILT_IN,
    WholeTask,
    find_task,
    is_benchmark,
    load_whole,
    read_rows,
    split_subset,
)
from lmtui.ui.context import AppContext
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.files import user_path

_MOST_UNDOS = 50
_FIRST_TASK = BUILT_IN / "sentiment.toml"


class LoadedTask(NamedTuple):
    path: Path
    whole: WholeTask

    @classmethod
    def of_data(cls, source: str, task: Task) -> Self:
        return cls(user_path(hub_name(source) or source), WholeTask(task))


def read_source(source: str) -> LoadedTask:
    """Reads a task file, a template by its name, a data file or a data set on the Hub."""
    if is_data_file(source):
        return LoadedTask.of_data(source, open_task(source))
    path = find_task(source)
    return LoadedTask(path, load_whole(path))


def task_to_open(source: str) -> LoadedTask | str:
    """Reads `--task`. A benchmark, a study or unclear data stays a name, for the app to open."""
    if is_benchmark(source) or is_study(source):
        return source
    try:
        return read_source(source)
    except UnclearColumnsError:
        return source


class TaskDraft(Struct, frozen=True, kw_only=True):
    """A task with its edits. Undo stays within it, so it never brings back another task."""

    source: str
    """The task file or the data file that it came from."""
    saved: WholeTask
    """As that file gave it."""
    history: list[WholeTask]
    """The newest is last."""
    place: int | None = 0
    """Which test row is the query, unless one is typed."""
    typed: str = ""

    @classmethod
    def opened(cls, source: Path, whole: WholeTask) -> Self:
        name = str(source if is_hub_name(source) else source.resolve())
        return cls(source=name, saved=whole, history=[whole])

    @property
    def now(self) -> WholeTask:
        return self.history[-1]

    @property
    def is_edited(self) -> bool:
        return self.now != self.saved

    @property
    def has_file(self) -> bool:
        file = split_subset(self.source)[0]
        is_file = os.path.isfile(file)  # noqa: PTH113 (pathlib's raises if it may not look)
        return is_file or is_hub_name(self.source)

    def changed(self, whole: WholeTask) -> Self:
        """Adds an edit. The first state is never dropped, so undo leads back to the file's."""
        first, *later = self.history
        return structs.replace(self, history=[first, *[*later, whole][-_MOST_UNDOS:]])

    def undone(self) -> Self:
        return structs.replace(self, history=self.history[:-1] or self.history)

    def reopened(self, whole: WholeTask) -> Self:
        """Takes what the file gives now. The edits made here are then one undo away."""
        if whole == self.saved:
            return self
        if not self.is_edited:
            return structs.replace(self, saved=whole, history=[whole])
        return structs.replace(self.changed(whole), saved=whole)

    def merged(self, older: Self) -> Self:
        """Merges in another instance's draft. If both have edits, undo leads to the other's."""
        if not older.is_edited or older.now in self.history:
            return self
        if not self.is_edited:
            return older
        warn(f"Two apps edited '{self.now.task.name}'. Undo leads back to the earlier one's edits.")
        first, *later = self.history
        half = _MOST_UNDOS // 2
        return structs.replace(self, history=[first, *older.history[1:][-half:], *later[-half:]])

    def saved_as(self, path: Path, whole: WholeTask) -> Self:
        """Moves it to a file. `whole` is what that gives: the same task under the file's name."""
        own = {"name": whole.task.name, "source": whole.task.source}
        earlier = [WholeTask(structs.replace(each.task, **own), each.off) for each in self.history]
        source = str(path.resolve())
        return structs.replace(self, source=source, saved=whole, history=[*earlier[:-1], whole])


class TaskDrafts(Struct, frozen=True, kw_only=True):
    """All that is stored of the workbench."""

    current: TaskDraft | None = None
    others: list[TaskDraft] = []
    """Those that were left with edits that no file has. The newest is last."""
    chat: bool | None = None
    thinking: bool | None = None

    def find(self, source: str) -> TaskDraft | None:
        drafts = filter(None, (self.current, *self.others))
        return next((each for each in drafts if each.source == source), None)

    def merged(self, older: Self) -> Self:
        """Merges in another instance's drafts. The task that was edited last is current."""
        drafts: dict[str, TaskDraft] = {}
        for each in filter(None, (*older.others, older.current, *self.others, self.current)):
            earlier = drafts.pop(each.source, None)
            drafts[each.source] = each.merged(earlier) if earlier else each
        currents = [drafts[each.source] for each in (self.current, older.current) if each]
        current = max(currents, key=lambda each: each.is_edited, default=None)
        others = [each for each in drafts.values() if each.is_edited and each is not current]
        return structs.replace(self, current=current, others=others)

    def with_current(self, draft: TaskDraft) -> Self:
        left = list(self.others)
        if self.current and self.current.is_edited:
            left.append(self.current)
        others = [each for each in left if each.source != draft.source]
        return structs.replace(self, current=draft, others=others)


class TaskChange(Enum):
    PROMPT = auto()
    """The prompt is another, and the test rows are the same."""
    ROWS = auto()
    """An edit has changed the test rows too."""
    TASK = auto()
    """Another task was opened."""


class TaskDocument:
    """The open task, which every view of the screen works on."""

    def __init__(self, context: AppContext, task: LoadedTask | str | None) -> None:
        """`task` is a string for a benchmark or a data file that has to be asked about."""
        self._context = context
        self._drafts = context.store.persist("workbench", TaskDrafts, TaskDrafts())
        self._listeners: list[Callable[[TaskChange], None]] = []
        self.rows: list[Row] = []
        self.problem = ""
        """Why the test rows could not be read."""
        self.unopened = task if isinstance(task, str) else None
        """A data file from the command line, until the user has been asked about its columns."""
        self.draft = TaskDraft.opened(_FIRST_TASK, load_whole(_FIRST_TASK))
        last = self.drafts.current
        if isinstance(task, LoadedTask):
            self._put(self._draft_of(task))
        elif task and (known := self.drafts.find(str(user_path(task).resolve()))):
            self._put(known)
            self.unopened = None
        elif last and (last.is_edited or last.has_file):
            self._put(self.refreshed(last))
        self._read_rows()

    @property
    def drafts(self) -> TaskDrafts:
        return self._drafts.value

    @property
    def task(self) -> Task:
        """The task with only the shots that are on."""
        return self.draft.now.in_use

    @property
    def whole(self) -> Task:
        """The task with all of its shots."""
        return self.draft.now.task

    @property
    def off(self) -> frozenset[int]:
        return self.draft.now.off

    @property
    def chat(self) -> bool | None:
        return self.drafts.chat

    @property
    def thinking(self) -> bool | None:
        return self.drafts.thinking

    def listen(self, on_change: Callable[[TaskChange], None]) -> None:
        self._listeners.append(on_change)

    def open(self, loaded: LoadedTask, test: str | None = None) -> None:
        """Opens a task. If its test rows cannot be read, this raises and the present one stays.

        With `test`, that data takes the place of the task's own, as an edit.
        """
        draft = self._draft_of(loaded)
        whole = WholeTask(with_data(draft.now.task, test), draft.now.off)
        if whole != draft.now:
            first = structs.replace(draft, history=[whole])  # so that no undo starts a download
            draft = draft.changed(whole) if draft.is_edited else first
        self.rows, self.problem = _rows_of(draft.now.task), ""
        self._put(draft)
        if self.chat:  # it overrode the last task's `raw`
            self._drafts.set(structs.replace(self.drafts, chat=None))
        self._notify(TaskChange.TASK)

    def resume(self, draft: TaskDraft) -> None:
        """Opens a draft, even if its data has gone."""
        self._put(draft)
        self._read_rows()
        self._notify(TaskChange.TASK)

    def adopt(self, task: Task, chat: bool | None, thinking: bool | None) -> bool:
        """Opens a prompt as an edit of the task that it came from. Returns whether it differs."""
        whole = WholeTask(task)
        fresh = TaskDraft.opened(Path(task.source or task.test or task.name), whole)
        draft = self.drafts.with_current(self.draft).find(fresh.source) or fresh
        self._drafts.set(structs.replace(self.drafts, chat=chat, thinking=thinking))
        self.resume(draft if draft.now == whole else draft.changed(whole))
        return draft.now != whole

    def refreshed(self, draft: TaskDraft) -> TaskDraft:
        """Reads a draft's task file again, since it may have changed."""
        if draft.has_file and not is_data_file(draft.source):
            try:
                return self._draft_of(read_source(draft.source))
            except LmtuiError as error:
                self._context.warn(f"{error} The workbench has the task as it was before.")
        return draft

    def edit(self, task: Task, off: frozenset[int] | None = None) -> None:
        """Replaces the task, as a step that can be undone. Raises if the test rows do not fit."""
        whole = WholeTask(task, self.off if off is None else off)
        if whole == self.draft.now:
            return
        if has_other_rows := _data_key(task) != _data_key(self.whole):
            self.rows, self.problem = _rows_of(task), ""
        self._put(self.draft.changed(whole))
        self._notify(TaskChange.ROWS if has_other_rows else TaskChange.PROMPT)

    def undo(self) -> None:
        if len(self.draft.history) == 1:
            raise LmtuiError("This task has no change to undo.")
        before = _data_key(self.whole)
        self._put(self.draft.undone())
        if has_other_rows := _data_key(self.whole) != before:
            self._read_rows()
        self._notify(TaskChange.ROWS if has_other_rows else TaskChange.PROMPT)

    def set_query(self, place: int | None, typed: str = "") -> None:
        self._put(structs.replace(self.draft, place=place, typed=typed))

    def set_switches(self, chat: bool | None, thinking: bool | None) -> None:
        self._drafts.set(structs.replace(self.drafts, chat=chat, thinking=thinking))
        self._notify(TaskChange.PROMPT)

    def mark_saved(self, path: Path) -> None:
        """Gives the edits to that file, and takes them from the one that they were made on."""
        self.draft = self.draft.saved_as(path, load_whole(path))
        others = [each for each in self.drafts.others if each.source != self.draft.source]
        self._drafts.set(structs.replace(self.drafts, current=self.draft, others=others))

    def _draft_of(self, loaded: LoadedTask) -> TaskDraft:
        fresh = TaskDraft.opened(*loaded)
        if (known := self.drafts.find(fresh.source)) is None:
            return fresh
        if known.is_edited and known.saved != loaded.whole:
            self._context.warn(
                f"{loaded.path.name} now gives another task than the one that you edited here. "
                "This is the new one; undo brings back yours."
            )
        return known.reopened(loaded.whole)

    def _put(self, draft: TaskDraft) -> None:
        self.draft = draft
        self._drafts.set(self.drafts.with_current(draft))

    def _read_rows(self) -> None:
        try:
            self.rows, self.problem = _rows_of(self.whole), ""
        except LmtuiError as error:
            self.rows, self.problem = [], str(error)

    def _notify(self, change: TaskChange) -> None:
        for listener in self._listeners:
            listener(change)


def _rows_of(task: Task) -> list[Row]:
    return read_rows(Path(task.test), task) if task.test else []


def _data_key(task: Task) -> tuple[object, ...]:
    """All that decides how a task's test rows are read, and which of their fields are the query."""
    files = (task.test, task.test_labels, task.columns)
    fields = (task.fields, task.pattern_fields, task.inputs, task.answer_key)
    return *files, *fields, task.labels, task.choices
