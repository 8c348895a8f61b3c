"""What the check of a conversion found, which is kept beside the cached files."""

import importlib.metadata
import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from lmtui.backends.llama.header import is_whole
from lmtui.models.catalog import DECLINED, converted_path
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import DEFAULT_QUANT, ModelOptions
from lmtui.util import storage
from lmtui.util.errors import DeclinedError, warn

CHECK_VARIABLE = "LMTUI_CHECK_CONVERSION"
OURS, UPSTREAM = "lmtui", "llama.cpp"


class ContextLimit(Struct, frozen=True):
    tokens: int
    reason: str


class ConversionVerdict(Struct, frozen=True, kw_only=True):
    converter: str = ""
    """Whose converter makes the files. It is empty if the model is declined."""
    cause: str = ""
    """Why the model is declined, or else why its files could not be checked."""
    deviation: float | None = None
    """In nats, from PyTorch's log-probabilities. Only a conversion that passed has one."""
    limit: ContextLimit | None = None
    runs_code: bool = False
    versions: str = ""


def checks_our_own() -> bool:
    return os.environ.get(CHECK_VARIABLE) != "0"


def cached_file(checkpoint: Checkpoint, options: ModelOptions) -> Path | None:
    """Returns the converted file if it is ready to run. Raises if the model has been declined."""
    verdict = read_verdict(checkpoint, options)
    if verdict and not verdict.converter:
        raise DeclinedError(checkpoint.name, verdict.cause)
    path = converted_path(checkpoint.name, checkpoint.revision, options.quant or DEFAULT_QUANT)
    if (checks_our_own() and not verdict) or not is_whole(path):
        return None
    if verdict and verdict.cause:
        warn(f"The conversion of {checkpoint.name} is unchecked, because {verdict.cause}.")
    return path


def read_verdict(checkpoint: Checkpoint, options: ModelOptions) -> ConversionVerdict | None:
    """Returns the verdict, if it still holds. Other libraries may overturn any but a pass."""
    verdict = _stored(checkpoint)
    if verdict is None or verdict.runs_code != _runs_code(checkpoint, options):
        return None
    return verdict if not verdict.cause or verdict.versions == _versions() else None


def save_verdict(checkpoint: Checkpoint, options: ModelOptions, verdict: ConversionVerdict) -> None:
    """Saves a new verdict, and removes the files that were made otherwise than it says."""
    accepted, declined = _paths(checkpoint)
    before = _stored(checkpoint) or ConversionVerdict(converter=OURS)
    outdated = [accepted, declined]
    if (before.converter, before.limit) != (verdict.converter, verdict.limit):
        outdated = [*accepted.parent.glob("*.gguf"), *outdated]
    for file in outdated:
        file.unlink(missing_ok=True)
    code = _runs_code(checkpoint, options)
    verdict = structs.replace(verdict, runs_code=code, versions=_versions())
    storage.write_bytes(accepted if verdict.converter else declined, msgspec.json.encode(verdict))


def _stored(checkpoint: Checkpoint) -> ConversionVerdict | None:
    for path in _paths(checkpoint):
        with suppress(OSError, msgspec.MsgspecError):
            return msgspec.json.decode(path.read_bytes(), type=ConversionVerdict)
    return None


def _paths(checkpoint: Checkpoint) -> tuple[Path, Path]:
    """Returns where an acceptance is kept and where a refusal is, which `lmtui cache` lists."""
    named = converted_path(checkpoint.name, checkpoint.revision, DECLINED)
    return named.with_name("verdict.json"), named.with_suffix(".json")


def _runs_code(checkpoint: Checkpoint, options: ModelOptions) -> bool:
    if not options.trust_remote_code:
        return False
    return "auto_map" in checkpoint.config or "auto_map" in checkpoint.read("tokenizer_config.json")


def _versions() -> str:
    found = []
    for name in ("lmtui", "llama-cpp-python", "torch", "transformers"):
        with suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(found)
