"""The winner of a search, as a task file."""

from pathlib import Path

from lmtui.eval.search.plan import Found
from lmtui.tasks.task import FILE_KEYS, Task
from lmtui.tasks.task_file import WholeTask
from lmtui.tasks.task_saving import save_task
from lmtui.util.errors import LmtuiError
from lmtui.util.overwriting import check_output


def check_winner_path(task: Task, name: str | Path) -> Path:
    """Before the search. The task that it starts from is never replaced."""
    if Path(name).suffix.lower() != ".toml":
        raise LmtuiError(f"End the name of {name} in .toml, since it will be a task file.")
    return check_output(name, "task", [task.source, *(getattr(task, key) for key in FILE_KEYS)])


def save_winner(found: Found, path: Path) -> None:
    save_task(WholeTask(found.task), path)
