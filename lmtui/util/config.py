"""The user's config file."""

from typing import Any

import msgspec
from msgspec import Struct

from lmtui.util import paths
from lmtui.util.errors import LmtuiError, check_keys
from lmtui.util.files import plain_key, read_text, read_toml, user_path
from lmtui.util.storage import locked, write_text


class Config(Struct, frozen=True, kw_only=True):
    """Each plain value stands in for the flag of its name, if that and its variable are absent."""

    model: str | None = None
    backend: str | None = None
    quant: str | None = None
    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    context: int | None = None
    url: str | None = None
    preset: str | None = None
    theme: str | None = None
    link: str | None = None
    ascii: bool | None = None
    idle_minutes: float | None = None
    record: bool | None = None
    record_mb: float | None = None
    presets: dict[str, dict[str, Any]] = {}
    keys: dict[str, str] = {}


def read_config() -> Config:
    path = user_path(paths.config_file())
    table = read_toml(path) if path.exists() else {}
    values = {plain_key(key): value for key, value in table.items()}
    check_keys(path, values, Config.__struct_fields__)
    try:
        return msgspec.convert(values, Config, strict=False)
    except msgspec.ValidationError as error:
        raise LmtuiError(f"{path} has a value of the wrong kind. {error}.") from None


def save_to_config(key: str, value: Any, table: str | None = None) -> None:
    """Set one key. The file's comments and other keys stay as they are."""
    import tomlkit

    with locked(path := user_path(paths.config_file())):
        read_config()  # a file that cannot be read must not be written over
        document = tomlkit.parse(read_text(path, megabytes=5) if path.exists() else "")
        spelled = {plain_key(each): each for each in document}
        if table is None:
            document[spelled.get(key, key)] = value
        else:
            document.setdefault(spelled.get(table, table), tomlkit.table(True))[key] = value
        write_text(path, tomlkit.dumps(document))
