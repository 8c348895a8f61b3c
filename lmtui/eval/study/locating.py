"""The paths in a study's table: where they stand, and where they lead."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lmtui.data.hub_data import hub_name, is_hub_name
from lmtui.text.template_files import SHIPPED
from lmtui.util.files import user_path

Table = dict[str, Any]
Role = Literal["task", "data", "model", "file"]
"""What a name stands for. A "file" is a steering vector, saved means or a chat template."""
Change = Callable[[Role, str], str]

MODEL_KEYS = ("model", "adapter", "draft", "tokenizer")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("task", "templates"), "task"),
    **dict.fromkeys(("test", "train"), "data"),
    **dict.fromkeys(MODEL_KEYS, "model"),
    "chat_template": "file",
}
_HAS_SUFFIX = re.compile(r"(?i)\.[a-z]+$|\.toml:")
_VECTOR = re.compile(r"(.+?)((?:@\d+(?:-\d+)?)?(?::[^:/]*)?)", re.DOTALL)
"""A file, then any layers and strength."""


def as_list(value: Any) -> list[Any]:
    """Wherever a study takes a list, one value may stand alone."""
    return [] if value is None else value if isinstance(value, list) else [value]


def with_paths(table: Table, change: Change) -> Table:
    """Returns a checked table, or one of its entries, with every name of a file changed."""
    return {key: _changed(key, value, change) for key, value in table.items()}


def resolver(folder: Path) -> Change:
    """Makes the paths of a study in `folder` whole. A name on the Hub or a shipped one stays."""

    def resolve(role: Role, name: str) -> str:
        if not name or is_hub_name(name) or (role == "file" and name in SHIPPED):
            return name
        path = user_path(folder / user_path(name.replace("\\", "/")))
        if role == "model":
            is_path = path.exists() or (path.suffix == ".gguf" and ":" not in name)
        else:
            is_path = path.is_file() or bool(_HAS_SUFFIX.search(name)) or role == "file"
            is_path = is_path or (role == "data" and not hub_name(name))
        return os.path.normpath(path) if is_path or name.startswith((".", "/", "~")) else name

    return resolve


def _changed(key: str, value: Any, change: Change) -> Any:
    if isinstance(value, list):
        return [_changed(key, each, change) for each in value]
    if isinstance(value, dict) and key == "steer":
        return {_changed(key, name, change): strength for name, strength in value.items()}
    if isinstance(value, dict) and key in ("tasks", "models", "interventions"):
        return with_paths(value, change)
    if not isinstance(value, str):
        return value
    if key == "steer" and (vector := _VECTOR.fullmatch(value)):
        return change("file", vector[1]) + vector[2]
    if key == "ablate" and "=" in value:
        head, _, means = value.partition("=")
        return f"{head}={change('file', means)}"
    return change(_ROLES[key], value) if key in _ROLES else value
