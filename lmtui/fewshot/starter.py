"""A first task for a bare data file, made from its columns."""

from pathlib import Path

from lmtui.errors import LmtuiError
from lmtui.fewshot.data import read_table
from lmtui.fewshot.task_file import library, load_task
from lmtui.prompts.task import Task

_ANSWER_NAMES = ("label", "answer", "output", "target", "completion", "class", "sentiment")
_MOST_LABELS = 20


def open_task(source: str | Path) -> Task:
    """A task file, a template's name, or a data file."""
    path = Path(source).expanduser()
    if str(source) in library() or path.suffix.lower() in (".toml", ""):
        return load_task(source)
    rows = [row for _, row in read_table(path)]
    columns = [name for name in rows[0] if name not in ("id", "idx", "index") and _is_field(name)]
    if len(columns) < 2:
        raise LmtuiError(
            f"{path} needs a header that names two columns or more: an input and its answer."
        )
    answer = next((name for name in _ANSWER_NAMES if name in columns), columns[-1])
    values = {row.get(answer, "").casefold(): row.get(answer, "") for row in reversed(rows)}
    words = sorted(filter(None, values.values()))
    is_label = 2 <= len(words) <= min(_MOST_LABELS, len(rows) / 2)
    fields = [*(name for name in columns if name != answer), answer]
    return Task(
        name=path.name.partition(".")[0] or "task",
        example="\n".join(f"{name.replace('_', ' ').capitalize()}: {{{name}}}" for name in fields),
        answer=answer,
        labels={word: word for word in words} if is_label else {},
        test=str(path.resolve()),
    )


def _is_field(name: str) -> bool:
    return any(char.isalnum() for char in name) and set(name).isdisjoint("{}:\"'")
