"""The paths in an experiment: whole ones where lmtui keeps it, relative ones where it is shared."""

import copy
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, structs

from lmtui.eval.design import Design
from lmtui.eval.results import Run
from lmtui.util import paths
from lmtui.util.files import user_path

Change = Callable[[str], str]
_Record = TypeVar("_Record", bound=Struct)


def anchored(name: str) -> str:
    """Returns a path that holds from any folder.

    A name that is no path, such as a Hub id, stays.
    """
    path = user_path(name).absolute()
    return str(path) if path.exists() else name


def shared_from(folder: Path) -> Change:
    """Spells paths for a file in `folder`, so that they move with it and name no user."""
    home, folder = Path.home().resolve(), folder.resolve()

    def change(name: str) -> str:
        if not (path := Path(anchored(name))).is_absolute():
            return name
        path = path.parent.resolve() / path.name
        if (stored := paths.stored_name(str(path))) != str(path):
            return stored
        if path.is_relative_to(home) and not folder.is_relative_to(home):
            return f"~/{path.relative_to(home)}"
        if path.parts[:2] != folder.parts[:2]:
            return str(path)  # a place such as /data, which would not move with the file
        relative = os.path.relpath(path, folder)
        return relative if relative.startswith("../") else f"./{relative}"

    return change


def found_from(folder: Path) -> Change:
    """Undoes `shared_from`, for a file that now lies in `folder`."""

    def change(name: str) -> str:
        if not name.startswith(("./", "../", "~/")):
            return name
        return os.path.normpath(folder.resolve() / user_path(name))

    return change


def design_with(design: Design, change: Change) -> Design:
    moved = copy.copy(design)
    task, *templates = (
        changed(each, paths.PATH_KEYS, change) for each in (design.task, *design.templates)
    )
    structs.force_setattr(moved, "task", task)
    structs.force_setattr(moved, "templates", tuple(templates))
    structs.force_setattr(moved, "steer", tuple(changed(s, ["path"], change) for s in design.steer))
    return moved


def runs_with(runs: Sequence[Run], change: Change) -> list[Run]:
    return [_run_with(run, change) for run in runs]


def _run_with(run: Run, change: Change) -> Run:
    """Returns a run with its paths changed. A warning may name one of its files too."""
    warnings = run.warnings
    for name in [run.model.name, *(getattr(run.template, key) for key in paths.PATH_KEYS)]:
        if name and name.startswith("/"):
            warnings = [each.replace(name, change(name)) for each in warnings]
    template = changed(run.template, paths.PATH_KEYS, change)
    model = changed(run.model, ("name", "adapter", "base"), change)
    return structs.replace(run, template=template, model=model, warnings=warnings)


def changed(record: _Record, fields: Sequence[str], change: Change) -> _Record:
    moved = copy.copy(record)
    for field in fields:
        if name := getattr(record, field):
            structs.force_setattr(moved, field, change(name))
    return moved
