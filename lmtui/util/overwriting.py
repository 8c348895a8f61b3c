"""Outputs at a path of the user's choice: their marks, and the guard on what they may replace."""

import csv
import hashlib
import os
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal, get_args

import msgspec

from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, check_utf8, shortened
from lmtui.util.files import STDIN, user_path
from lmtui.util.tables import as_csv, as_json
from lmtui.util.upgrades import VERSION

ResultKind = Literal["experiment", "harness", "score", "comparison"]
Output = Literal[ResultKind, "export", "figure", "table", "gguf", "vector", "means", "task"]
"""What lmtui writes at a path of the user's choice."""
Kind = Output | Literal["model", "session", "settings", "data", "text", "binary"]

FIGURE_MARK = "A figure by lmtui"
CAPTION_MARK = "# A caption by lmtui"
TABLE_MARKS = ("% A table by lmtui", "<!-- A table by lmtui -->")

_DESCRIPTIONS: dict[Kind, str] = {
    "experiment": "an experiment's results",
    "harness": "the results of lm-eval's tasks",
    "score": "a text's scores",
    "comparison": "a comparison",
    "export": "an exported session",
    "figure": "a figure",
    "table": "a table",
    "gguf": "a GGUF model",
    "vector": "a steering vector",
    "means": "the means of a model's heads",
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
    ("table", {"engine", "runs", "item_error", "prompt_spread"}),
    ("table", {"notes", "warnings", "measured_on"}),
)
"""A result with no mark is known by these columns of its CSV, or these keys of its JSON."""
_FIGURE_STARTS = (b"<?xml", b"\x89PNG", b"%PDF-1.4\n%\xac\xdc \xab\xba")
"""As matplotlib writes them. A paper with a figure in it holds the mark, but starts otherwise."""
MODEL_FILES = (
    *("config.json", "*_config.json", "tokenizer.*", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.*", "merges.txt", "chat_template.*", "*.index.json"),
    *("*.safetensors", "*.bin", "*.model", "*.tiktoken", "*.py"),
)
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_MOST_BYTES = 1_000_000_000
_MOST_FIGURE_BYTES = 20_000_000
_MOST_RECEIPTS = 2_000


class OutputMark(msgspec.Struct, frozen=True):
    """What an output is. JSON holds it under the key `lmtui`."""

    kind: Output
    version: int


class _Marked(msgspec.Struct):
    lmtui: OutputMark


class _Receipt(OutputMark, frozen=True):
    """The mark of a text that people edit, kept apart from it. An edit makes the text theirs."""

    sha256: str


def check_output(
    path: str | Path, kind: Output, reads: Iterable[str | Path | None] = (), asks: bool = False
) -> Path:
    """Refuses a path at which writing would lose something, or would fail. Returns it expanded.

    `reads` names all that the job reads: files, `-`, and models by their folder or Hub id.
    What may be replaced is lmtui's own output of the same kind, or a file with nothing in it.
    If the caller `asks` the user first, it may also be someone else's file of that kind.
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
    if found is not None and found != kind:
        raise LmtuiError(
            f"{path} is {_DESCRIPTIONS[found]}, and lmtui does not replace that with "
            f"{_DESCRIPTIONS[kind]}. Choose another name, or remove the file first."
        )
    if found is not None and not asks and not _is_ours(target, kind):
        raise LmtuiError(
            f"{path} is {_DESCRIPTIONS[found]} that lmtui did not write, or that was edited, and "
            "lmtui does not replace that. Choose another name, or remove the file first."
        )
    if kind in get_args(ResultKind) and target.suffix.lower() not in (".json", ".csv"):
        raise LmtuiError(
            f"End the name of {shortened(str(target))} in .json or .csv, for its format."
        )
    storage.check_writable(target)
    return target


def write_output(path: str | Path, kind: Output, data: str | bytes, asked: bool = False) -> Path:
    """Writes an output atomically, if the guard allows it. Returns the path expanded."""
    if isinstance(data, str):
        check_utf8(data, f"The text for {user_path(path)}")
        data = data.encode()
    target = check_output(path, kind, asks=asked)
    storage.write_bytes(target, data)
    if kind in ("export", "task") and target.is_file():
        receipt = _Receipt(kind, VERSION, hashlib.sha256(data).hexdigest())
        # Without a receipt, the file is only the safer.
        with suppress(LmtuiError), storage.editing_records(paths.outputs_file(), _Receipt) as all_:
            all_[:] = [*(each for each in all_ if each != receipt), receipt][-_MOST_RECEIPTS:]
    return target


def write_result(
    path: str | Path,
    kind: ResultKind,
    document: object,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
) -> Path:
    """Writes a result as marked JSON or as CSV, whichever the file's name asks for."""
    is_json = user_path(path).suffix.lower() == ".json"
    return write_output(path, kind, marked(kind, document) if is_json else as_csv(header, rows))


def marked(kind: Output, document: object) -> str:
    """Encodes a struct or a dict as JSON that begins with its mark."""
    fields = msgspec.json.decode(msgspec.json.encode(document), type=dict[str, msgspec.Raw])
    return as_json({"lmtui": OutputMark(kind, VERSION), **fields})


def mark_of(data: bytes | str) -> OutputMark | None:
    try:
        return msgspec.json.decode(data, type=_Marked).lmtui
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _is_ours(path: Path, kind: Output) -> bool:
    """Tells lmtui's tasks, vectors and GGUF files from those of people and of other programs."""
    if kind == "task":
        return _by_receipt(path) == kind
    if kind == "vector":
        return b"lmtui.model" in _start_of(path)
    return kind != "gguf" or b"general.type" not in _start_of(path)  # llama.cpp's scripts write it


def _start_of(path: Path, size: int = 65_536) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _by_receipt(path: Path) -> Output | None:
    receipts = {r.sha256: r.kind for r in storage.read_records(paths.outputs_file(), _Receipt)}
    if not receipts or path.stat().st_size > _MOST_BYTES:
        return None
    with path.open("rb") as file:
        return receipts.get(hashlib.file_digest(file, "sha256").hexdigest())


def _is_read(target: Path, source: str | Path) -> bool:
    """Tells whether the target is a source. It compares inodes, so that no link hides one."""
    with suppress(OSError, LmtuiError):  # a source that is no file, such as a Hub id
        if not target.is_file():
            return False
        if (path := user_path(source)) == STDIN:
            return os.path.samestat(target.stat(), os.fstat(0))
        files = filter(_is_part_of_model, path.iterdir()) if path.is_dir() else [path]
        return any(file.exists() and target.samefile(file) for file in files)
    return False


def _is_part_of_model(path: Path) -> bool:
    """Tells whether a model reads this file, or would if it existed, as with tokenizer.json."""
    configs = ("config.json", "adapter_config.json")
    is_model = any(path.with_name(name).exists() for name in configs) if path.name else False
    return is_model and any(fnmatch(path.name.lower(), pattern) for pattern in MODEL_FILES)


def _kind_of(path: Path) -> Kind | None:
    """Returns what a file holds, judged by its contents. None if there is nothing to lose."""
    try:
        found = _by_contents(path) if path.is_file() else None
        is_result = found in (*get_args(ResultKind), "export")
        if not is_result and (_is_part_of_model(path) or _is_part_of_model(path.resolve())):
            return "model"
    except OSError as error:
        raise LmtuiError(
            f"Could not see what {path} holds: {error.strerror}. Choose another name."
        ) from None
    return found


def _by_contents(path: Path) -> Kind | None:
    start = _start_of(path)
    suffix = path.resolve().suffix.lower() or path.suffix.lower()
    text = start.decode("utf-8-sig", errors="replace").strip()
    first_line = text.partition("\n")[0]
    if text in ("", "{}", "[]") and path.stat().st_size == len(start):
        return None
    if start.startswith(b"GGUF"):
        return "vector" if b"controlvector.model_hint" in start else "gguf"
    is_picture = start.startswith(_FIGURE_STARTS)
    if is_picture and FIGURE_MARK.encode() in _start_of(path, _MOST_FIGURE_BYTES):
        return "figure"
    if text.startswith(CAPTION_MARK):
        return "figure"
    if text.startswith(TABLE_MARKS):
        return "table"
    if "\0" in text:
        return "data" if suffix in _TABLES else "binary"
    if {"type", "format", "created"} <= _keys(first_line.encode()):
        return "session"
    if text.startswith("{") and path.stat().st_size < _MOST_BYTES:
        whole = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if mark := mark_of(whole):
            return mark.kind
        fields = _keys(whole)
    else:
        fields = set(next(csv.reader(first_line.splitlines()[:1]), []))
    for kind, wanted in _FIELDS:
        if wanted <= fields:
            return kind
    if written := _by_receipt(path):
        return written
    if suffix == ".toml" or _is_task(text):
        return "task" if _is_task(path.read_text("utf-8-sig", "replace")) else "settings"
    if text.startswith(('{"', '[{"')) or (suffix in _TABLES and ("\n" in text or "," in text)):
        return "data"
    return "text"


def _keys(data: bytes) -> set[str]:
    try:
        return set(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return set()


def _is_task(text: str) -> bool:
    try:
        keys = {key.lower(): value for key, value in tomllib.loads(text).items()}
    except (ValueError, RecursionError):
        return False
    return {"example", "answer"} <= keys.keys() or isinstance(keys.get("include"), str)
