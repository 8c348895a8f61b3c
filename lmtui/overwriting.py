"""The one guard on what a command or the app may write over."""

import csv
import os
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

import msgspec

from lmtui.errors import LmtuiError
from lmtui.files import STDIN, user_path
from lmtui.storage import check_table_path, check_writable

Output = Literal["experiment", "harness", "score", "comparison", "export", "gguf", "vector", "task"]
"""What lmtui writes at a path of the user's choice."""
Kind = Output | Literal["model", "session", "settings", "data", "text", "binary"]

_DESCRIPTIONS: dict[Kind, str] = {
    "experiment": "an experiment's results",
    "harness": "the results of lm-eval's tasks",
    "score": "a text's scores",
    "comparison": "a comparison",
    "export": "an exported session",
    "gguf": "a GGUF model",
    "vector": "a steering vector",
    "task": "a task",
    "model": "a part of a model",
    "session": "a session",
    "settings": "settings",
    "data": "data",
    "text": "a text",
    "binary": "something other than text",
}
_FIELDS: tuple[tuple[Kind, set[str]], ...] = (
    ("experiment", {"design", "summary", "runs"}),
    ("experiment", {"shots_sha256", "gold", "predicted"}),
    ("harness", {"lm_eval_version", "scores"}),
    ("harness", {"task", "metric", "filter", "stderr"}),
    ("score", {"perplexity", "scored_tokens", "stride"}),
    ("comparison", {"first", "second", "mismatches"}),
    ("comparison", {"first", "second", "divergence"}),
    ("comparison", {"rungs"}),
    ("comparison", {"first", "second", "tokens", "layers"}),
    ("comparison", {"layer", "error", "own_error", "cosine"}),
    ("comparison", {"index", "id", "kl", "same_top"}),
    ("comparison", {"precision", "mean_kl", "top1_agreement"}),
    ("comparison", {"side", "index", "id", "logprob", "diverged"}),
    ("export", {"format", "messages", "nodes"}),
    ("export", {"turn", "role", "hex", "origin"}),
    ("score", {"index", "id", "logprob", "rank", "entropy_bits"}),
)
"""A result is known by these keys of its JSON, or these columns of its CSV."""
_MODEL_FILES = (
    *("config.json", "*_config.json", "tokenizer.*", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.*", "merges.txt", "chat_template.*", "*.index.json"),
    *("*.safetensors", "*.bin", "*.model", "*.tiktoken", "*.py"),
)
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_MOST_BYTES = 1_000_000_000


def check_output(path: str | Path, kind: Output, reads: Iterable[str | Path | None] = ()) -> Path:
    """Refuses a path at which writing would lose something, or would fail. Returns it expanded.

    `reads` names all that the job reads: files, `-`, and models by their folder or Hub id.
    What may be replaced is an earlier output of the same kind, or a file with nothing in it.
    """
    target = user_path(path)
    for source in filter(None, reads):
        if _is_read(target, source):
            name = "standard input" if Path(source) == STDIN else source
            also = "" if str(name) == str(path) else f" (as {name})"
            raise LmtuiError(
                f"{path} is also an input{also}, and writing would destroy it. Choose another name."
            )
    found = _kind_of(target)
    # A session that was exported as text, Markdown or HTML cannot be told from other text.
    if found not in (None, kind) and (kind, found) != ("export", "text"):
        assert found is not None
        raise LmtuiError(
            f"{path} is {_DESCRIPTIONS[found]}, and lmtui does not replace that with "
            f"{_DESCRIPTIONS[kind]}. Choose another name, or remove the file first."
        )
    if kind in ("experiment", "harness", "score", "comparison"):
        check_table_path(target)
    else:
        check_writable(target)
    return target


def _is_read(target: Path, source: str | Path) -> bool:
    """Files are compared by inode, so that no link or other spelling hides one."""
    with suppress(OSError, LmtuiError):  # a source that is no file, such as a Hub id
        if not target.is_file():
            return False
        if (path := user_path(source)) == STDIN:
            return os.path.samestat(target.stat(), os.fstat(0))
        files = filter(_is_part_of_model, path.iterdir()) if path.is_dir() else [path]
        return any(file.exists() and target.samefile(file) for file in files)
    return False


def _is_part_of_model(path: Path) -> bool:
    """Even one that is missing: a new tokenizer.json, say, would change the model."""
    configs = ("config.json", "adapter_config.json")
    is_model = any(path.with_name(name).exists() for name in configs) if path.name else False
    return is_model and any(fnmatch(path.name.lower(), pattern) for pattern in _MODEL_FILES)


def _kind_of(path: Path) -> Kind | None:
    """What a file holds, judged by its contents. None if there is nothing to lose."""
    try:
        found = _by_contents(path) if path.is_file() else None
        is_result = found in ("experiment", "harness", "score", "comparison", "export")
        if not is_result and (_is_part_of_model(path) or _is_part_of_model(path.resolve())):
            return "model"
    except OSError as error:
        raise LmtuiError(
            f"Could not see what {path} holds: {error.strerror}. Choose another name."
        ) from None
    return found


def _by_contents(path: Path) -> Kind | None:
    with path.open("rb") as file:
        start = file.read(65_536)
    suffix = path.resolve().suffix.lower() or path.suffix.lower()
    text = start.decode("utf-8-sig", errors="replace").strip()
    first_line = text.partition("\n")[0]
    if text in ("", "{}", "[]"):
        return None
    if start.startswith(b"GGUF"):
        return "vector" if b"controlvector.model_hint" in start else "gguf"
    if "\0" in text:
        return "data" if suffix in _TABLES else "binary"
    if {"type", "format", "created"} <= _keys(first_line.encode()):
        return "session"
    if text.startswith("{") and path.stat().st_size < _MOST_BYTES:
        fields = _keys(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    else:
        fields = set(next(csv.reader(first_line.splitlines()[:1]), []))
    for kind, wanted in _FIELDS:
        if wanted <= fields:
            return kind
    if suffix == ".toml" or _is_task(text):
        return "task" if _is_task(path.read_text("utf-8-sig", "replace")) else "settings"
    if text.startswith(('{"', '[{"')) or (suffix in _TABLES and ("\n" in text or "," in text)):
        return "data"
    return None if suffix in (*_TABLES, ".gguf") else "text"


def _keys(data: bytes) -> set[str]:
    try:
        return set(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return set()


def _is_task(text: str) -> bool:
    try:
        return {"example", "answer"} <= {key.lower() for key in tomllib.loads(text)}
    except (ValueError, RecursionError):
        return False
