"""The study file: its keys, and the designs and models that it crosses."""

import datetime
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct, structs

from lmtui.backends.intervention import Intervention
from lmtui.eval.axes import ReportLayout
from lmtui.eval.design import Design
from lmtui.eval.results import METHODS, Method
from lmtui.eval.study.folder import STUDY_FILE
from lmtui.eval.study.locating import Table, as_list, resolver, with_paths
from lmtui.eval.titles import Wording, template_titles
from lmtui.models.options import BITS, DTYPE_OF_PRECISION, DTYPES, QUANTS, ModelOptions
from lmtui.tasks.starter import open_task
from lmtui.util.errors import LmtuiError, check_keys, did_you_mean, shortened
from lmtui.util.files import plain_key, read_toml, user_path

MAX_RUNS = 100_000
ReportKind = Literal["tables", "figures", "tests"]
REPORT_KINDS: tuple[ReportKind, ...] = get_args(ReportKind)

FLAGS_ONLY = ("url", "trust_remote_code", "allow_pickle")
"""A file may come from anyone, so it can neither send data away nor let a model run code."""
_APPLIED = ("steer", "ablate")
_OPENING = ("answer", "columns", "test", "train")
_DESIGN_KEYS = tuple(key for key in Design.__struct_fields__ if key not in ("task", *_APPLIED))
_OPTION_KEYS = tuple(k for k in ModelOptions.__struct_fields__ if k not in ("model", *FLAGS_ONLY))
_CROSSED = ("checkpoints", "precisions", "interventions")
_TASK_KEYS = (*_DESIGN_KEYS, *_OPENING)
_MODEL_KEYS = (*_OPTION_KEYS, *_CROSSED, *_APPLIED)
_KEYS = ("tasks", "models", "method", "keep", "slurm", *REPORT_KINDS, *_TASK_KEYS, *_MODEL_KEYS)
_PRECISION_KEYS = ("quant", "dtype", "bits")
_PRECISIONS: dict[str, Table] = {
    **{name: {"dtype": name} for name in DTYPES},
    **{name: {"dtype": own} for name, own in DTYPE_OF_PRECISION.items()},
    **{name: {"quant": name} for name in QUANTS},
    **{name: {"bits": bits} for name, bits in BITS.items()},
}
_REPORT_NAME = re.compile(r"\w[\w-]{0,59}")


class StudyModel(Struct, frozen=True):
    """A model at one checkpoint and one precision, under one intervention."""

    options: ModelOptions
    intervention: Intervention
    place: int
    """That of its options in `crossed_models`."""


class StudyReport(Struct, frozen=True):
    """A table, a figure or a table of tests that the study's folder gets."""

    kind: ReportKind
    name: str
    method: Method
    layout: ReportLayout


class Study(Struct, frozen=True, kw_only=True):
    designs: list[Design]
    """One for each task, whose name no other has."""
    models: list[StudyModel]
    reports: list[StudyReport]
    method: Method
    keep: bool
    slurm: Table


def read_study_table(path: Path) -> Table:
    table = read_toml(path)
    if "example" in table and "tasks" not in table:
        raise LmtuiError(f"{path} is a task file, and not a study. `lmtui eval` runs it.")
    return table


def is_study(source: str) -> bool:
    """Whether a name is that of a study file, or of a study's folder."""
    if (path := user_path(source)).is_dir():
        return (path / STUDY_FILE).is_file()
    with suppress(LmtuiError):  # whatever opens it next says why
        is_toml = path.is_file() and path.suffix.lower() == ".toml"
        return is_toml and "tasks" in map(plain_key, read_toml(path))
    return False


def checked_table(given: Mapping[str, Any]) -> Table:
    """Checks a study's keys. In the table that it returns, each task and model is a table."""
    table = _with_known_keys("The study", given, _KEYS)
    for key, own, known in (
        ("tasks", "task", ("name", *_TASK_KEYS)),
        ("models", "model", _MODEL_KEYS),
    ):
        if not (entries := as_list(table.get(key))):
            raise LmtuiError(f'The study has no {key}. Write {key} = ["…"] above any [table].')
        table[key] = [_entry(each, own, known) for each in entries]
    for key in _converted("slurm", table.get("slurm", {}), Table):
        if key in _KEYS:
            raise LmtuiError(f"'{key}' stands under [slurm]. Move it above that line.")
    for part in (table, *table["models"]):
        if "interventions" in part:
            part["interventions"] = [
                _with_known_keys("An intervention", each, _APPLIED)
                for each in as_list(part["interventions"])
            ]
    return table


def study_of(table: Table, folder: Path) -> Study:
    """Builds the study of a checked table, whose paths are relative to `folder`."""
    table = with_paths(table, resolver(folder))
    designs = _named_apart([_design(table, entry) for entry in table["tasks"]])
    models = [
        StudyModel(options, intervention, place)
        for place, (options, interventions) in enumerate(crossed_models(table))
        for intervention in dict.fromkeys(map(_intervention, interventions))
    ]
    if (size := len(models) * sum(each.size for each in designs)) > MAX_RUNS:
        raise LmtuiError(f"The study has {size:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    method = _method(table, "raw")
    return Study(
        designs=designs,
        models=models,
        reports=[each for kind in REPORT_KINDS for each in _reports(table, kind, method)],
        method=method,
        keep=_converted("keep", table.get("keep", False), bool),
        slurm=table.get("slurm", {}),
    )


def crossed_models(table: Table) -> Iterator[tuple[ModelOptions, list[list[Table]]]]:
    """Yields each model at each checkpoint and precision, with the parts of its interventions."""
    size = 0
    for entry in table["models"]:
        given = table | entry
        fields = {key: given[key] for key in ("model", *_OPTION_KEYS) if key in given}
        with prefixed(shortened(entry["model"])):
            base = _converted("a key", fields, ModelOptions)
            checkpoints = [] if "revision" in entry else _texts(given, "checkpoints")
            is_fixed = base.is_gguf or any(key in entry for key in _PRECISION_KEYS)
            precisions = [] if is_fixed else _texts(given, "precisions")
            applied = [[table, entry, each] for each in given.get("interventions") or [{}]]
            size += max(len(checkpoints), 1) * max(len(precisions), 1) * len(applied)
            if size > MAX_RUNS:
                raise LmtuiError(f"The study has more than the limit of {MAX_RUNS:,} runs.")
            crossed = [
                _in_precision(_at_checkpoint(base, checkpoint), precision).unquantized()
                for checkpoint, precision in product(checkpoints or [""], precisions or [""])
            ]
        yield from ((options, applied) for options in crossed)


@contextmanager
def prefixed(subject: object) -> Iterator[None]:
    """Says in an error which part of the study it is about."""
    try:
        yield
    except LmtuiError as error:
        raise LmtuiError(f"{subject}: {error}") from None


def _with_known_keys(where: str, given: object, known: tuple[str, ...]) -> Table:
    if not isinstance(given, Mapping):
        raise LmtuiError(f"{where} must be a table in braces, not {shortened(repr(given))}.")
    table = {plain_key(key): value for key, value in _plain(where, given).items()}
    for key in FLAGS_ONLY:
        if key in table:
            raise LmtuiError(
                f"{where} has '{key}', which no file can set. "
                f"Give --{key.replace('_', '-')} to the command instead."
            )
    check_keys(where, table, known)
    return table


def _plain(key: object, value: Any) -> Any:
    """Returns a value as text, numbers, lists and tables. A script may have given others."""
    if isinstance(value, Path | datetime.date):
        return str(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(name, own) for name, own in value.items() if own is not None}
    if isinstance(value, list | tuple | range):
        return [_plain(key, each) for each in value]
    if not isinstance(value, str | int | float):
        raise LmtuiError(
            f"A study is saved as a file, and {key} = {shortened(repr(value))} cannot be. "
            "Give names, paths and numbers, or use `evaluate`."
        )
    return value


def _entry(given: object, own: str, known: tuple[str, ...]) -> Table:
    table = {own: given} if isinstance(given, str) else given
    entry = _with_known_keys(f"A {own} of the study", table, (own, *known))
    if not isinstance(entry.get(own), str) or not entry[own].strip():
        raise LmtuiError(f'Each {own} needs its name or its path, as in {{ {own} = "…" }}.')
    return entry


def _design(table: Table, entry: Table) -> Design:
    given = table | entry
    for one, other in (("limit", "first"), ("first", "limit"), ("first", "limit_seed")):
        if one in entry and other not in entry:  # a task's own way to choose its rows holds
            given.pop(other, None)
    with prefixed(Path(entry["task"]).name):
        opening = {key: given[key] for key in _OPENING if key in given}
        for key, value in opening.items():
            _converted(key, value, str | list[str] if key == "columns" else str)
        task = open_task(entry["task"], **opening)
        task = structs.replace(task, name=entry.get("name", task.name))
        return Design(task=task, **{key: given[key] for key in _DESIGN_KEYS if key in given})


def _named_apart(designs: list[Design]) -> list[Design]:
    tasks = [Wording.of(at, each.task) for at, each in enumerate(designs)]
    titles = template_titles(tasks)
    return [
        structs.replace(design, task=structs.replace(design.task, name=titles[task]))
        for design, task in zip(designs, tasks, strict=True)
    ]


def _intervention(parts: list[Table]) -> Intervention:
    steer, ablate = ([part[key] for part in parts if key in part] for key in _APPLIED)
    return Intervention.of(steer, ablate)


def _at_checkpoint(options: ModelOptions, checkpoint: str) -> ModelOptions:
    """A checkpoint is a revision of a model on the Hub, or lies in a model's folder."""
    if not checkpoint:
        return options
    if options.model.startswith((".", "/")):
        return structs.replace(options, model=f"{options.model}/{checkpoint}")
    return structs.replace(options, revision=checkpoint)


def _in_precision(options: ModelOptions, precision: str) -> ModelOptions:
    if not precision:
        return options
    known = {name.lower(): fields for name, fields in _PRECISIONS.items()}
    if (fields := known.get(precision.lower())) is None:
        advice = did_you_mean(precision, _PRECISIONS)
        raise LmtuiError(f"There is no precision '{shortened(precision)}'. {advice}")
    backend = "llama" if "quant" in fields else "torch"
    cleared = structs.replace(options, **dict.fromkeys(_PRECISION_KEYS))
    return structs.replace(cleared.on(backend), **fields)


def _reports(table: Table, kind: ReportKind, usual: Method) -> Iterator[StudyReport]:
    default: dict[str, Table] = {"tests" if kind == "tests" else "scores": {}}
    example = f"[{kind}.NAME]"
    for name, given in _converted(example, table.get(kind, default), dict[str, Table]).items():
        where = f"[{kind}.{shortened(name)}]"
        if not _REPORT_NAME.fullmatch(name):
            raise LmtuiError(f"{where} names a file, so use only letters, digits, _ and -.")
        fields = _with_known_keys(where, given, ("method", *ReportLayout.__struct_fields__))
        with prefixed(where):
            method = _method(fields, usual)
            fields.pop("method", None)
            yield StudyReport(kind, name, method, ReportLayout(**fields))


def _method(table: Table, usual: Method) -> Method:
    method: Method = _converted("method", table.get("method", usual), str)
    check_keys("The study", [method], METHODS, "method")
    return method


def _texts(table: Table, key: str) -> list[str]:
    texts: list[str] = _converted(key, as_list(table.get(key)), list[str])
    return list(dict.fromkeys(texts))


def _converted(name: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise LmtuiError(f"The value of {name} is of the wrong kind. {error}.") from None
