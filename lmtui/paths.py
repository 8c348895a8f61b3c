"""The user's folders. On Linux they follow the XDG variables."""

from pathlib import Path

import platformdirs


def own_folders() -> list[Path]:
    """The folders that hold all of the others. They are private."""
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


def experiments_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "experiments"


def results_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "results"


def tuned_dir() -> Path:
    """For a tuned model whose own folder could not be written."""
    return platformdirs.user_data_path("lmtui") / "tuned"


def vectors_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "vectors"


def preferences_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "preferences"


def state_dir() -> Path:
    return platformdirs.user_data_path("lmtui") / "state"


def outputs_file() -> Path:
    return platformdirs.user_data_path("lmtui") / "outputs.jsonl"


def scratch_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "scratch"


def gguf_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "gguf"


def embeddings_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "embeddings"


def log_file() -> Path:
    return platformdirs.user_log_path("lmtui") / "model.log"


def hub_data_dir() -> Path:
    return platformdirs.user_cache_path("lmtui") / "datasets"
