"""What a study knows of a model without loading it: which weights it has, wherever they lie."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from lmtui.jobs import LoadedModel
from lmtui.models.gguf_files import files_of_quant
from lmtui.models.options import ModelOptions
from lmtui.result import sha256
from lmtui.text.template_files import read_chat_template
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError
from lmtui.util.files import user_path
from lmtui.util.overwriting import MODEL_FILES
from lmtui.util.progress import Progress, Report

if TYPE_CHECKING:
    from lmtui.models.source import ModelSource

_FIRST_PART = re.compile(r"(.+)-00001(-of-\d+\.gguf)")
_BLOCK = 1 << 26


class Weights(Struct, frozen=True, omit_defaults=True):
    """Names a model's files by their commit on the Hub, or else by a hash of what they hold."""

    revision: str
    adapter: str = ""
    chat_template: str = ""


def find_weights(options: ModelOptions, report: Report) -> tuple[Weights, int]:
    """Returns a model's weights, and how many bytes of them are still to be downloaded."""
    from lmtui.models.checkpoint import (  # the Hub's client is slow to import
        Checkpoint,
        open_adapter,
    )
    from lmtui.models.hub import Repo

    options.check_backend()
    adapter, download = None, 0
    if options.capabilities.is_remote:
        with LoadedModel(options, report) as served:
            revision = served.info.revision
    elif options.hub_gguf:
        repo = Repo(options.hub_gguf[0], report, options.revision, options.refresh)
        parts = files_of_quant(repo.sizes, options.hub_gguf[1])
        revision, adapter = repo.commit, open_adapter(options, report)
        download = sum(repo.sizes[each] for each in parts if not (repo.folder / each).exists())
    elif options.is_gguf:
        revision, adapter = _digest(_parts(options.model), report), open_adapter(options, report)
    else:
        source = Checkpoint.of(options, report)
        revision, adapter = _revision(source, report), source.adapter
        stored = (each for each in source.files if fnmatch(each, "model*.safetensors"))
        download = sum(source.size_of(f) for f in stored if not (source.folder / f).exists())
    template = sha256(read_chat_template(options.chat_template)) if options.chat_template else ""
    return Weights(revision, _revision(adapter, report) if adapter else "", template), download


def _revision(source: "ModelSource", report: Report) -> str:
    if not source.is_local:
        return source.revision_of(())
    own = (name for name in source.files if any(fnmatch(name, each) for each in MODEL_FILES))
    return _digest((source.folder / name for name in own), report)


def _parts(name: str) -> list[Path]:
    if not (path := user_path(name)).is_file():
        raise LmtuiError(f"There is no file at {name}. Check the path.")
    if not (split := _FIRST_PART.fullmatch(path.name)):
        return [path]
    files = sorted(path.parent.iterdir())
    return [f for f in files if f.name.startswith(f"{split[1]}-") and f.name.endswith(split[2])]


def _digest(given: Iterable[Path], report: Report) -> str:
    """Hashes what files hold. The hash is remembered until one of them is written or moved."""
    from lmtui.models.source import fingerprint

    files = list(given)
    try:
        remembered = paths.digests_dir() / fingerprint(files)
        if remembered.is_file():
            return remembered.read_text()
        digest, done, total = hashlib.sha256(), 0, sum(each.stat().st_size for each in files)
        for path in files:
            with path.open("rb") as file:
                while block := file.read(_BLOCK):
                    digest.update(block)
                    if (done := done + len(block)) >= _BLOCK:
                        report(Progress(f"Hashing {path.parent.name}", done, total, "bytes"))
    except OSError as error:
        raise LmtuiError(f"Could not read {error.filename}: {error.strerror}.") from None
    with suppress(LmtuiError):  # it only saves time
        storage.write_text(remembered, digest.hexdigest()[:40])
    return digest.hexdigest()[:40]
