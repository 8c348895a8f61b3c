"""The user's folders, which on Linux follow the XDG variables; and the built-in tasks' folder."""

import json
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs

BUILT_IN_PREFIX = "lmtui:"
"""Stands for the built-in tasks' folder in a stored path, since an upgrade can move that."""
PATH_KEYS = ("source", "train", "test", "train_labels", "test_labels")
"""The fields of a task that hold paths."""
_PATH_IN_JSON = re.compile(
    rf'("(?:{"|".join(PATH_KEYS)})":\s*)("(?:/|{BUILT_IN_PREFIX})(?:[^"\\]|\\.)*+")'.encode()
)


@cache
def built_in_dir() -> Path:
    return Path(__file__).resolve().parents[1] / "tasks" / "templates"


def stored_name(path: str) -> str:
    """Returns a path as a file stores it. Only a built-in task's and its data's change."""
    inside = path.removeprefix(f"{built_in_dir()}/")
    return path if inside == path else BUILT_IN_PREFIX + inside


def stored_path(name: str) -> str:
    """Undoes `stored_name`."""
    inside = name.removeprefix(BUILT_IN_PREFIX)
    return name if inside == name else f"{built_in_dir()}/{inside}"


def with_paths_changed(data: bytes, change: Callable[[str], str]) -> bytes:
    """Changes each whole or built-in path of the tasks in JSON, without parsing the rest."""

    def replace(found: re.Match[bytes]) -> bytes:
        return found[1] + json.dumps(change(json.loads(found[2])), ensure_ascii=False).encode()

    return _PATH_IN_JSON.sub(replace, data)


def own_folders() -> list[Path]:
    """Returns the private folders that hold all of the others."""
    return [
        platformdirs.user_data_path("lmtui"),
        platformdirs.user_config_path("lmtui"),
        platformdirs.user_cache_path("lmtui"),
        platformdirs.user_log_path("lmtui"),
    ]


def templates_dir() -> Path:
    return platformdirs.user_config_path("lmtui") / "templates"


def config_file() -> Path:
    return platformdirs.user_config_path("lmtui") / "config.toml"


def themes_dir() -> Path:
    return platformdirs.user_config_path("lmtui") / "themes"


def sessions_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "sessions"


def served_sessions_dir() -> Path:
    return sessions_dir() / "served"


def requests_file() -> Path:
    return platformdirs.user_data_path("lmtui") / "serving" / "requests.jsonl"


def live_request_file() -> Path:
    return requests_file().with_name("live.jsonl")


def servers_dir() -> Path:
    return requests_file().with_name("servers")


def experiments_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "experiments"


def results_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "results"


def tuned_dir() -> Path:
    """Returns the place for a tuned model whose own folder could not be written."""
    return platformdirs.user_data_path("lmtui") / "tuned"


def vectors_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "vectors"


def preferences_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "preferences"


def state_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "state"


def inputs_dir() -> Path:
    """Returns the folder for the inputs of the commands that `/command` shows."""
    return platformdirs.user_data_path("lmtui") / "inputs"


def last_ask_file() -> Path:
    """Returns the file that names the session which `ask -c` goes on from."""
    return platformdirs.user_data_path("lmtui") / "last-ask"


def outputs_file() -> Path:
    return platformdirs.user_data_path("lmtui") / "outputs.jsonl"


def scratch_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "scratch"


def gguf_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "gguf"


def sources_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "sources"


def environment_dir() -> Path:
    """Returns the folder for what belongs to this installation, and not to one of its users."""
    return Path(sys.prefix) / "share" / "lmtui"


def prefixes_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "prefixes"


def embeddings_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "embeddings"


def digests_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "digests"


def slurm_dir() -> Path:
    return platformdirs.user_log_path("lmtui") / "slurm"


def log_file() -> Path:
    return platformdirs.user_log_path("lmtui") / "model.log"


def hub_data_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "datasets"
