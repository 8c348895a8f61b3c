"""The version of what lmtui stores, and every step that brings an older file up to it.

To change a format so that older files would be misread, raise `VERSION` and add a step to `_STEPS`.
A step works on JSON, before any type is applied. Files with no mark are of version 0.
Sessions have a format number of their own, and have needed no step.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from lmtui.util import paths
from lmtui.util.errors import LmtuiError

VERSION = 1
TRAINING_VERSION = 2
"""Of the state from which a stopped training run goes on."""

_OLD_BUILT_IN = "fewshot/templates"
"""Where the package kept its tasks when files named them by their whole path."""
_IN_OLD_BUILT_IN = re.compile(f".*/lmtui/{_OLD_BUILT_IN}/(.+)")


class NewerFormatError(LmtuiError):
    """The file is sound, and must be left as it is."""


def upgraded(kind: str, version: int, data: bytes) -> bytes:
    """Returns a stored value's JSON as this version would have written it."""
    if version > VERSION:
        raise NewerFormatError(
            f"A newer lmtui saved the {kind}, in format {version}, and this one reads up to "
            f"format {VERSION}. Update lmtui to open it. The file was left as it is."
        )
    for step in _STEPS[max(version, 0) :]:
        data = step(kind, data)
    return data


def training_settings(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a stopped training run's settings. Version 1 has no `first`."""
    return settings | {"first": None} if version < 2 and "limit" in settings else settings


def move_old_files(state: Path) -> None:
    """Moves version 0's note of an unfinished experiment into the app's state."""
    if (old := state.with_name(paths.experiments_dir().name) / "pending.json").is_file():
        with suppress(OSError):
            (folder := state / "unfinished-experiment").mkdir(0o700, parents=True, exist_ok=True)
            old.rename(folder / old.name)


def built_in_name(path: str) -> str:
    """Returns the stored name for a path into an earlier installation's tasks, or the path."""
    found = _IN_OLD_BUILT_IN.fullmatch(path)
    is_ours = found and (paths.built_in_dir() / found[1]).is_file()
    return paths.BUILT_IN_PREFIX + found[1] if found and is_ours else path


def as_first_hashed(design: dict[str, Any]) -> dict[str, Any]:
    """Spells a design's fields as version 0 did, since their hash names a checkpoint's file."""
    old = f"{Path(__file__).resolve().parents[1]}/{_OLD_BUILT_IN}/"
    for task in (design["task"], *design["templates"]):
        for key in paths.PATH_KEYS:
            if (name := paths.stored_name(task.get(key) or "")).startswith(paths.BUILT_IN_PREFIX):
                task[key] = old + name.removeprefix(paths.BUILT_IN_PREFIX)
    if "first" in design:
        design["limit"] = design.pop("first")
    return design


def _from_0(kind: str, data: bytes) -> bytes:
    """Built-in tasks get their stored names. A limit with no seed took the first rows."""
    data = paths.with_paths_changed(data, built_in_name)
    if kind == "compared":
        return _with_sources_renamed(data)
    if kind not in ("experiment", "unfinished-experiment"):
        return data
    fields = msgspec.json.decode(data, type=dict[str, Any])
    design = fields.get("design")
    if isinstance(design, dict) and design.get("limit") and design.get("limit_seed") is None:
        design["first"], design["limit"] = design["limit"], None
    return msgspec.json.encode(fields)


def _with_sources_renamed(data: bytes) -> bytes:
    """Gives Compare's sample and its texts the names and the place that they now have."""
    fields = msgspec.json.decode(data, type=dict[str, Any])
    if fields.get("source") == "our sample" and not fields.get("path"):
        fields["source"] = "model-written sample"
    continuations = fields.get("continuations")
    for each in continuations if isinstance(continuations, list) else ():
        if isinstance(each, dict) and each.get("source") == "human":
            each["source"] = "given text"
    if written := _as_continuations(fields):
        fields["continuations"] = [*(continuations or ()), *written]
    return msgspec.json.encode(fields)


def _as_continuations(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the two texts of the former view "A/B write", for the view that lists texts."""
    found = []
    with suppress(KeyError, TypeError, ValueError, ArithmeticError):  # none, or damaged
        for title, tokens in zip(fields["free_titles"], fields["free_run"], strict=True):
            texts, ids = [each["text"] for each in tokens], [each["id"] for each in tokens]
            runs = [tuple(ids[at : at + 4]) for at in range(len(ids) - 3)]
            found.append(
                {
                    "source": f"A/B write, {title}",
                    "opening": " ".join(fields["text"].split(" ")[:24]),
                    "text": "".join(texts),
                    "tokens": texts,
                    "p": [each["p"] for each in tokens],
                    "perplexity": math.exp(-fmean(each["logprob"] for each in tokens)),
                    "repetition": 1 - len(set(runs)) / len(runs) if runs else 0.0,
                }
            )
    return found


_STEPS: list[Callable[[str, bytes], bytes]] = [_from_0]
"""The step at each place takes a file from that version to the next."""
