"""The models that this machine has cached, or that a server lists."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from lmtui.models.gguf_files import files_of_quant, model_files, quant_in_name
from lmtui.models.options import QUANTS
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.storage import is_locked, lock_file

_CONVERTER_VERSION = 2
"""Raised when the converter's output changes, so that older files are not reused."""
SCRATCH = "partial"
"""Beside a revision's files: the folder that a conversion writes in, under its lock."""
DECLINED = "declined"
"""Takes the quantization's place in the name of the file that says why a model does not convert."""


class CachedModel(Struct, frozen=True):
    name: str
    size: int
    converted: tuple[str, ...] = ()
    """The quantizations that need no conversion."""


class ServedModel(Struct, frozen=True):
    name: str
    fact: str = ""
    """That it is a LoRA, or whether a router has it loaded."""


class ConvertedFile(Struct, frozen=True):
    name: str
    bytes: int
    path: str


def converted_files() -> list[ConvertedFile]:
    """Lists the converted files, the refusals, and what a killed conversion has left behind."""
    files = [*paths.gguf_dir().glob("*/*.gguf"), *paths.gguf_dir().glob(f"*/*-{DECLINED}.json")]
    for scratch in paths.gguf_dir().glob(f"*/{SCRATCH}"):
        if not is_locked(lock_file(scratch)):
            files += scratch.glob("*")
    found = []
    for file in sorted(files, key=lambda file: file.name.lower()):
        with suppress(FileNotFoundError):  # another instance removed it
            found.append(ConvertedFile(file.name, file.stat().st_size, str(file)))
    return found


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
    """Returns the causal models, adapters and GGUF files in the Hub's cache."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repos = scan_cache_dir().repos
    except CacheNotFound:
        return []
    found = []
    for repo in repos:
        if repo.repo_type != "model" or not (revision := repo.refs.get("main")):
            continue
        name, folder = repo.repo_id, revision.snapshot_path
        sizes = {str(f.file_path.relative_to(folder)): f.size_on_disk for f in revision.files}
        for quant in sorted({quant_in_name(file) or "" for file in model_files(sizes)} - {""}):
            size = sum(sizes[part] for part in files_of_quant(sizes, quant))
            found.append(CachedModel(f"{name}:{quant}", size))
        weights = sum(size for file, size in sizes.items() if file.endswith(".safetensors"))
        ready = tuple(q for q in QUANTS if converted_path(name, revision.commit_hash, q).exists())
        if (weights or ready) and ("adapter_config.json" in sizes or _is_causal(folder)):
            found.append(CachedModel(name, weights, ready))
    return sorted(found, key=lambda model: model.name.lower())


def _is_causal(folder: Path) -> bool:
    """Judges by its config alone whether a model is causal, since importing transformers takes
    seconds."""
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
