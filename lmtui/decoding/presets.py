"""Named sets of sampler settings: ours, and those in the user's config file."""

from typing import Any

import msgspec

from lmtui.decoding.settings import PARAMETERS, Settings
from lmtui.util import paths
from lmtui.util.config import read_config, save_to_config
from lmtui.util.errors import LmtuiError, check_keys, did_you_mean
from lmtui.util.files import plain_key

BUILT_IN = {
    "greedy": Settings(temperature=0.0),
    "precise": Settings(temperature=0.3, top_p=0.9),
    "balanced": Settings(temperature=0.7, top_p=0.95),
    "creative": Settings(temperature=1.2, min_p=0.05),
}

SAMPLING = tuple(name for name, spec in PARAMETERS.items() if spec.in_presets)


def presets() -> dict[str, Settings]:
    return BUILT_IN | {name: _read(name, table) for name, table in read_config().presets.items()}


def apply_preset(settings: Settings, name: str) -> Settings:
    known = {each.lower(): preset for each, preset in presets().items()}
    if name.lower() not in known:
        raise LmtuiError(f"There is no preset '{name}'. {did_you_mean(name, known)}")
    return settings.replace(**_sampling(Settings()) | known[name.lower()].changed())


def preset_name(settings: Settings, known: dict[str, Settings]) -> str | None:
    wanted = _sampling(settings)
    return next((name for name in reversed(known) if _sampling(known[name]) == wanted), None)


def save_preset(name: str, settings: Settings) -> None:
    if not name or name.lower() in BUILT_IN:
        raise LmtuiError(f"Give the preset a name other than {', '.join(BUILT_IN)}.")
    values = {key: value for key, value in settings.changed().items() if key in SAMPLING}
    save_to_config(name, values, table="presets")


def _read(name: str, table: dict[str, Any]) -> Settings:
    where = f"The preset '{name}' in {paths.config_file()}"
    values = {plain_key(key): value for key, value in table.items()}
    check_keys(where, values, PARAMETERS)
    try:
        return msgspec.convert(values, Settings, strict=False, str_keys=True)
    except (LmtuiError, msgspec.ValidationError) as error:
        raise LmtuiError(f"{where} is wrong: {error}") from None


def _sampling(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in SAMPLING}
