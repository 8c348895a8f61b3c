"""The tasks on the workbench, each with its edits. All of it is kept between runs."""

import os
from pathlib import Path
from typing import Self

from msgspec import Struct, structs

from lmtui.data.hub_data import is_hub_name
from lmtui.tasks.task_file import WholeTask
from lmtui.util.errors import warn

_MOST_UNDOS = 50


def source_name(source: Path) -> str:
    return str(source if is_hub_name(source) else source.resolve())


class Bench(Struct, frozen=True, kw_only=True):
    """One task. Undo stays within it, so it never brings one task back over another's rows."""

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
        return cls(source=source_name(source), saved=whole, history=[whole])

    @property
    def now(self) -> WholeTask:
        return self.history[-1]

    @property
    def is_edited(self) -> bool:
        return self.now != self.saved

    @property
    def has_file(self) -> bool:
        is_file = os.path.isfile(self.source)  # noqa: PTH113 (pathlib's raises if it may not look)
        return is_file or is_hub_name(self.source)

    def changed(self, whole: WholeTask) -> Self:
        """The first state is never dropped, so undo always leads back to the file's."""
        first, *later = self.history
        return structs.replace(self, history=[first, *[*later, whole][-_MOST_UNDOS:]])

    def undone(self) -> Self:
        return structs.replace(self, history=self.history[:-1] or self.history)

    def reopened(self, whole: WholeTask) -> Self:
        """A file that was changed elsewhere wins, and the edits made here are one undo away."""
        if whole == self.saved:
            return self
        if not self.is_edited:
            return structs.replace(self, saved=whole, history=[whole])
        return structs.replace(self.changed(whole), saved=whole)

    def merged(self, older: Self) -> Self:
        """The same task as two instances left it. If both edited it, undo leads to the other's."""
        if not older.is_edited or older.now in self.history:
            return self
        if not self.is_edited:
            return older
        warn(f"Two apps edited '{self.now.task.name}'. Undo leads back to the earlier one's edits.")
        first, *later = self.history
        half = _MOST_UNDOS // 2
        return structs.replace(self, history=[first, *older.history[1:][-half:], *later[-half:]])

    def saved_as(self, path: Path, whole: WholeTask) -> Self:
        """`whole` is what the file now gives: the same task under the file's name."""
        own = {"name": whole.task.name, "source": whole.task.source}
        earlier = [WholeTask(structs.replace(each.task, **own), each.off) for each in self.history]
        source = str(path.resolve())
        return structs.replace(self, source=source, saved=whole, history=[*earlier[:-1], whole])


class Benches(Struct, frozen=True, kw_only=True):
    current: Bench | None = None
    others: list[Bench] = []
    """Those that were left with edits that no file has. The newest is last."""
    chat: bool | None = None
    thinking: bool | None = None

    def find(self, source: str) -> Bench | None:
        benches = filter(None, (self.current, *self.others))
        return next((each for each in benches if each.source == source), None)

    def merged(self, older: Self) -> Self:
        """With the edits that another instance left. The task that was edited last is current."""
        benches: dict[str, Bench] = {}
        for each in filter(None, (*older.others, older.current, *self.others, self.current)):
            earlier = benches.pop(each.source, None)
            benches[each.source] = each.merged(earlier) if earlier else each
        currents = [benches[each.source] for each in (self.current, older.current) if each]
        current = max(currents, key=lambda each: each.is_edited, default=None)
        others = [each for each in benches.values() if each.is_edited and each is not current]
        return structs.replace(self, current=current, others=others)

    def with_current(self, bench: Bench) -> Self:
        left = list(self.others)
        if self.current and self.current.is_edited:
            left.append(self.current)
        others = [each for each in left if each.source != bench.source]
        return structs.replace(self, current=bench, others=others)
