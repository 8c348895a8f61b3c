"""What a study's folder gets of its inputs: all that a rerun needs, and nothing of this machine."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import tomlkit
from msgspec import UNSET, structs

from lmtui.data.fields import Nested, column_of, untrimmed
from lmtui.data.hub_data import is_hub_name
from lmtui.data.reading import read_table
from lmtui.eval import relocating
from lmtui.eval.axes import STEP_FOLDER
from lmtui.eval.design import Design
from lmtui.eval.results import Run
from lmtui.eval.study.file import Study
from lmtui.eval.study.folder import STUDY_FILE, file_sha256
from lmtui.eval.study.locating import MODEL_KEYS, Role, Table, resolver, with_paths
from lmtui.eval.study.plan import PlannedModel
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.tasks.task import FILE_KEYS, Task
from lmtui.tasks.task_file import KEYS, read_rows
from lmtui.util import paths, storage
from lmtui.util.errors import LmtuiError, showing_warnings, warn

_OF_THIS_MACHINE = ("slurm", "keep", "device", "threads", "memory_estimate", "refresh", "compile")
_IN_THE_TASK = ("templates", "answer", "columns", "test", "train")
_FOLDERS = re.compile(r"(?<![\w.:/~-])(?:/[^\s/'\"]+)+/(?=[^\s/])")


def shared_models(table: Table, root: Path, folder: Path) -> Table:
    """Returns a study's table with its local models named as its folder's copy names them.

    Weights are too large to copy. A relative path still leads to them if the folder lies with the
    study's file, and any other becomes a place under `models/`, where a link can go.
    """
    resolve, places, names = resolver(root), dict[str, str](), set[Path]()

    def note(role: Role, name: str) -> str:
        names.add(Path(resolve(role, name)))
        return name

    def change(role: Role, name: str) -> str:
        if role != "model" or not (path := Path(resolve(role, name))).is_absolute():
            return name
        if folder.is_relative_to(root) and not name.startswith(("/", "~")):
            relative = os.path.relpath(path, folder)
            return relative if relative.startswith("../") else f"./{relative}"
        if str(path) not in places:
            is_twin = sum(each.name == path.name for each in names) > 1
            is_unclear = is_twin or STEP_FOLDER.fullmatch(path.name)
            tail = "/".join(path.parts[-2:]) if is_unclear else path.name
            places[str(path)] = _free_name("./models", tail, places.values())
        return places[str(path)]

    with_paths(table, note)
    shared = with_paths(table, change)
    for own in (shared, *shared["models"]):
        if isinstance(template := own.get("chat_template"), str):
            own["chat_template"] = Path(template).name
    return shared


class InputCopies:
    """Gathers the study's file, tasks, data and vectors under the names that its folder gives them.

    Comments, shots that are switched off and columns that no task reads are left out.
    """

    def __init__(self, root: Path, scratch: Path) -> None:
        self._resolve, self._scratch = resolver(root), scratch
        self.files: dict[str, Path] = {}
        """For each name in the folder, the file to copy there."""
        self._names: dict[tuple[str, str], str] = {}

    def add_study(self, table: Table, shared: Table, study: Study) -> None:
        """`table` is the study's own, and `shared` is what `shared_models` made of it."""
        pairs = zip(table["tasks"], study.designs, strict=True)
        tasks = [self._entry(entry, design) for entry, design in pairs]
        copy = with_paths(_without(table, ("tasks", *_IN_THE_TASK)), self._file)
        for own, renamed in zip((copy, *copy["models"]), (shared, *shared["models"]), strict=True):
            own |= {key: renamed[key] for key in MODEL_KEYS if key in renamed}
        models = [_without(each, _OF_THIS_MACHINE) for each in copy.pop("models")]
        head = {"tasks": _entries(tasks, "task"), "models": _entries(models, "model")}
        text = _as_toml(head | _without(copy, _OF_THIS_MACHINE))
        self.files[STUDY_FILE] = self._written(STUDY_FILE, text)

    def _file(self, role: Role, name: str) -> str:
        path = Path(self._resolve(role, name))
        is_own = role == "file" and path.is_absolute() and path.is_file()
        return self._add("inputs", path) if is_own else name

    def _entry(self, entry: Table, design: Design) -> Table:
        own: Table = {"task": self._task(design.task, design)}
        if Path(own["task"]).stem != design.task.name:
            own["name"] = design.task.name
        if design.templates:
            own["templates"] = [self._task(each, design) for each in design.templates]
        return own | _without(entry, ("task", "name", *_IN_THE_TASK))

    def _task(self, task: Task, design: Design) -> str:
        """Writes a task as it was opened, so that it needs no other file than its data."""
        fields = msgspec.json.decode(msgspec.json.encode(task))
        usual = {field.name: field.default for field in structs.fields(Task)}
        table = {key: fields[key] for key in KEYS if getattr(task, key) != usual[key]}
        table |= {key: fields[key] for key in ("fields", "labels", "examples") if fields[key]}
        reader = design.task if {task.test, task.train} & {design.task.test} else task
        places = {key: self._data(table[key], reader) for key in FILE_KEYS if key in table}
        name = re.sub(r"[^\w.-]", "-", task.name)[:100] + ".toml"
        inside = Path(_free_name("inputs", name, self.files)).parent
        for key, place in places.items():
            table[key] = os.path.relpath(place, inside) if place.startswith("inputs/") else place
        return self._add("inputs", self._written(name, _as_toml(table)))

    def _data(self, name: str, task: Task) -> str:
        if is_hub_name(name) or paths.stored_name(name) != name:
            return paths.stored_name(name)
        if not (path := Path(name)).is_file():  # a train file that no shot is drawn from
            return f"inputs/data/{path.name}"
        is_table = name in (task.test, task.train)
        return self._add("inputs/data", self._used_columns(path, task) if is_table else path)

    def _used_columns(self, path: Path, task: Task) -> Path:
        """Returns the file itself, or a copy without the columns that the task does not read."""
        used = {*task.pattern_fields, *task.derived().columns(task.pattern_fields)}
        used |= set(map(column_of, used))
        try:
            rows = [row for _, row in read_table(path, (), task.columns)]
        except LmtuiError:
            return path
        if all(column in used for row in rows for column in row):
            return path
        kept = ({name: _as_json(row[name]) for name in row if name in used} for row in rows)
        lines = msgspec.json.Encoder().encode_lines(kept).decode()
        trimmed = self._written(f"{path.stem}.jsonl", lines)
        moved = {key: str(trimmed) for key in ("test", "train") if getattr(task, key) == str(path)}
        with suppress(LmtuiError), showing_warnings(lambda text: None):
            if read_rows(trimmed, structs.replace(task, **moved)) == read_rows(path, task):
                return trimmed
        warn(f"The folder's copy of {path.name} keeps columns that the task does not read.")
        return path

    def _add(self, folder: str, source: Path) -> str:
        if (key := (source.name, file_sha256(source))) not in self._names:
            self._names[key] = name = _free_name(folder, source.name, self.files)
            self.files[name] = source
        return self._names[key]

    def _written(self, name: str, text: str) -> Path:
        number = len(list(self._scratch.iterdir()))
        storage.write_text(path := self._scratch / str(number) / name, text)
        return path


def without_places(text: str, options: ModelOptions) -> str:
    """Returns a message with only the last part of each whole path, and no server's address."""
    for url in options.urls:
        text = text.replace(url, "the server").replace(urlsplit(url).netloc or url, "the server")
    return _FOLDERS.sub("", text.replace(f"{Path.home()}/", "/~/"))


def shared_run(run: Run, model: PlannedModel) -> Run:
    """Returns a run as its folder holds it."""
    over = run.means_over and structs.replace(
        run.means_over, model=_last_part(run.means_over.model)
    )
    return structs.replace(
        run,
        model=structs.replace(
            named(run.model, model.shared),
            device="server" if model.options.urls else run.model.device,
            note=without_places(run.model.note, model.options),
            warnings=UNSET,  # the run repeats them
        ),
        template=relocating.changed(run.template, paths.PATH_KEYS, _last_part),
        warnings=[without_places(each, model.options) for each in run.warnings],
        means_over=over,
    )


def named(info: ModelInfo, options: ModelOptions) -> ModelInfo:
    """Returns a model's record under the names that these options give it."""
    return structs.replace(
        info,
        name=options.model,
        branch=options.revision or UNSET,
        adapter=options.adapter or UNSET,
        chat_template=options.chat_template or UNSET,
        base=_last_part(info.base) if info.base else UNSET,
    )


def _last_part(name: str) -> str:
    return Path(name).name if name.startswith("/") else name


def _as_json(value: str) -> object:
    return msgspec.Raw(value.encode()) if isinstance(value, Nested) else untrimmed(value)


def _free_name(folder: str, name: str, taken: Iterable[str]) -> str:
    """Returns `folder/name`, or `folder/2/name` and so on, since a name tells a file's format."""
    used, place, number = {each.casefold() for each in taken}, f"{folder}/{name}", 1
    while place.casefold() in used:
        place = f"{folder}/{(number := number + 1)}/{name}"
    return place


def _without(table: Table, keys: Iterable[str]) -> Table:
    return {key: table[key] for key in table if key not in set(keys)}


def _entries(entries: list[Table], own: str) -> list[object]:
    return [each[own] if len(each) == 1 else each for each in entries]


def _as_toml(table: Table) -> str:
    """Writes a table, with the entries of its lists on one line each."""
    document = tomlkit.document()
    for key, value in sorted(table.items(), key=lambda each: isinstance(each[1], dict)):
        if isinstance(value, list) and any(isinstance(each, dict) for each in value):
            entries, value = value, tomlkit.array().multiline(True)
            value.extend(entries)
        document[key] = value
    return tomlkit.dumps(document)
