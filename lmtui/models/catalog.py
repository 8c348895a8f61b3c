"""The models that this machine has cached."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from lmtui import paths
from lmtui.errors import LmtuiError
from lmtui.models.options import QUANTS

_CONVERTER_VERSION = 1
"""Raised when the converter's output changes, so that older files are not reused."""


class CachedModel(Struct, frozen=True):
    name: str
    size: int
    converted: tuple[str, ...] = ()
    """The quantizations that need no conversion."""


class ConvertedFile(Struct, frozen=True):
    name: str
    bytes: int
    path: str


def converted_files() -> list[ConvertedFile]:
    files = sorted(paths.gguf_dir().glob("*/*.gguf"), key=lambda file: file.name.lower())
    return [ConvertedFile(file.name, file.stat().st_size, str(file)) for file in files]


def remove_converted(files: Iterable[ConvertedFile]) -> None:
    for file in files:
        try:
            Path(file.path).unlink(missing_ok=True)
        except OSError as error:
            raise LmtuiError(f"Could not remove {file.path}: {error.strerror}.") from None


def converted_path(name: str, revision: str, quant: str) -> Path:
    stem = re.sub(r"[^\w.-]", "_", Path(name).name) or "model"
    return paths.gguf_dir() / f"{revision[:16]}-v{_CONVERTER_VERSION}" / f"{stem}-{quant}.gguf"


def cached_models() -> list[CachedModel]:
    """The causal models and GGUF files in the Hub's cache."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repos = scan_cache_dir().repos
    except CacheNotFound:
        return []
    found = []
    for repo in repos:
        if repo.repo_type != "model" or not (revision := repo.refs.get("main")):
            continue
        name, sizes = repo.repo_id, {file.file_name: file.size_on_disk for file in revision.files}
        for file, size in sizes.items():
            if quant := re.search(r"[-.]([A-Za-z]\w+)(-0+1-of-\d+)?\.gguf$", file):
                found.append(CachedModel(f"{name}:{quant[1].upper()}", size))
        weights = sum(size for file, size in sizes.items() if file.endswith(".safetensors"))
        ready = tuple(q for q in QUANTS if converted_path(name, revision.commit_hash, q).exists())
        if (weights or ready) and _is_causal(revision.snapshot_path):
            found.append(CachedModel(name, weights, ready))
    return sorted(found, key=lambda model: model.name.lower())


def _is_causal(folder: Path) -> bool:
    """Judged by its config alone, since importing transformers takes seconds."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        config = json.loads((folder / "config.json").read_bytes())
        architecture: str = config["architectures"][0]
        if architecture.endswith(("ForCausalLM", "LMHeadModel")):
            return True
        # T5 and Whisper have this ending too, but only a multimodal model wraps a text config.
        is_wrapper = architecture.endswith("ForConditionalGeneration") and (
            "text_config" in config or "vision_config" in config
        )
        return is_wrapper and not config.get("is_encoder_decoder")
    return False
