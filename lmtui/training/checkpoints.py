"""The folder of a training run: its checkpoints, and the state from which a stopped run goes on."""

import hashlib
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from lmtui.training.results import NotSavedError
from lmtui.util import paths, storage, upgrades
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.files import user_path
from lmtui.util.tables import as_json

Event = TypeVar("Event", bound=msgspec.Struct)
STATE = "resume.state"
"""A safetensors file, under a name that no loader takes for a model's weights."""


@contextmanager
def claimed(name: str) -> Iterator[Path]:
    """Locks a folder that is new, is empty or holds an unfinished run, for this run alone."""
    folder = user_path(name)
    if _is_taken(folder):
        raise LmtuiError(f"{folder} exists already. Choose another folder, or remove that one.")
    storage.check_writable(folder / STATE)
    is_new = not folder.exists()
    with storage.writing(folder):
        storage.make_folder(folder)
        lock = storage.Lock.take(folder)
    if lock is None:
        raise LmtuiError(f"Another run is training in {folder}. Stop it, or choose another folder.")
    with lock:
        try:
            yield folder
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()  # only if nothing was saved


def digest(data: object) -> str:
    return hashlib.sha256(msgspec.json.encode(data)).hexdigest()


def history_path(step: int) -> str:
    """Returns where in its folder a run that keeps all its checkpoints has this one."""
    return f"checkpoints/step-{step}"


class _Header(msgspec.Struct):
    step: int
    settings: dict[str, Any]
    digests: dict[str, str]
    events: list[Any]
    version: int = 1


def stopped_steps(folder: Path) -> int | None:
    """Returns how many steps the run that stopped in this folder was to take, if one did."""
    return _read_header(folder).settings.get("steps") if (folder / STATE).exists() else None


def _read_header(folder: Path) -> _Header:
    try:
        with safe_open(folder / STATE, "pt") as file:
            return msgspec.json.decode((file.metadata() or {}).get("run", ""), type=_Header)
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise LmtuiError(
            f"{folder / STATE} is damaged ({error}), so that run cannot go on. "
            "Choose another folder."
        ) from None


class TrainingRun(Generic[Event]):
    """How far a run has come, and where it is saved.

    A stopped run goes on only with the same `settings` and the same `digests` of its inputs.
    A checkpoint that cannot be written in the folder goes to a spare one in the data folder.
    """

    def __init__(
        self,
        title: str,
        folder: Path,
        kind: Any,
        settings: Mapping[str, Any],
        digests: Mapping[str, str],
        keeps_history: bool = False,
    ) -> None:
        self.title, self.folder, self.digests = title, folder, dict(digests)
        self.step = 0
        self.events: list[Event] = []
        """All that the run has reported. `kind` is their type, for msgspec."""
        self.record: dict[str, Any] = {}
        """What each checkpoint says of the run, in tuning.json or pretraining.json."""
        self.is_upgraded = False
        """Whether an earlier version of lmtui began it."""
        self._settings, self._keeps_history = dict(settings), keeps_history
        self._spare = paths.tuned_dir() / f"{folder.name[:40]}-{secrets.token_hex(4)}"
        self._latest: tuple[Path, int] | None = None
        self._problem = ""
        """Why the latest checkpoint is not in the run's own folder."""
        if (folder / STATE).exists() and (saved := _read_header(folder)).step:
            self.is_upgraded = saved.version < upgrades.TRAINING_VERSION
            saved.settings = upgrades.training_settings(saved.version, saved.settings)
            self._check_same(saved)
            self.step, self.events = saved.step, msgspec.convert(saved.events, list[kind])
            self._latest = (folder, saved.step)

    @property
    def model_path(self) -> str:
        """The folder of the latest checkpoint, if any was written."""
        return str(self._latest[0].resolve()) if self._latest else ""

    @property
    def what_is_saved(self) -> str:
        if self._latest is None:
            return "The model was not saved."
        folder, step = self._latest
        return f"The checkpoint of step {step:,} stays in {folder}."

    def path_of(self, step: int) -> str:
        """Returns the folder of an earlier checkpoint, in a run that keeps them all."""
        own, spare = (each / history_path(step) for each in (self.folder, self._spare))
        return str((spare if spare.is_dir() else own).resolve())

    def restore(self, optimizer: torch.optim.Optimizer) -> None:
        """Loads the weights that the optimizer trains, its moments, and dropout's random state."""
        if not self.step:
            return
        tensors, whole = load_file(self.folder / STATE), optimizer.state_dict()
        weights = _weights_of(optimizer)
        set_random_state(weights, tensors)
        for name, tensor in tensors.items():
            if name.startswith("random"):
                continue
            number, part = name.split(".")
            if part == "weight":
                weights[int(number)].data.copy_(tensor)
            else:
                whole["state"].setdefault(int(number), {})[part] = tensor
        optimizer.load_state_dict(whole)

    def save_checkpoint(
        self, step: int, save_model: Callable[[Path], None], optimizer: torch.optim.Optimizer
    ) -> None:
        """Saves the model and the state. If that fails, it warns, and the run goes on."""
        self.step, had_problem = step, bool(self._problem)
        try:
            self._write(self.folder, save_model, optimizer)
        except (OSError, SafetensorError) as error:
            cause = getattr(error, "strerror", None) or error
            self._problem = f"Could not write {self.folder}: {cause}."
            with suppress(OSError, SafetensorError):  # `finish` tells where the latest one is
                self._write(self._spare, save_model, optimizer)
            if not had_problem and step < self._settings["steps"]:
                warn(f"{self._problem} {self.title} goes on, and tries again at each checkpoint.")
        else:
            self._problem = ""
            if not self._keeps_history:
                shutil.rmtree(self._spare, ignore_errors=True)

    def finish(self) -> None:
        """Removes the state of a run that is over. Raises if its model is not in its folder."""
        if self._latest and self._latest[1] == self.step:
            storage.remove(self._latest[0] / STATE)
        elif self._problem:
            self._problem += " Once that is mended, the same command goes on."
        if self._problem:
            raise NotSavedError(f"{self._problem} {self.what_is_saved}", self.model_path)

    def _write(
        self, folder: Path, save_model: Callable[[Path], None], optimizer: torch.optim.Optimizer
    ) -> None:
        if self._keeps_history and not (folder / STATE).exists():
            with _replacing(folder) as partial:  # so that a kill leaves a folder known as a run's
                self._save_state(partial, optimizer)
        with _replacing(folder) as partial:
            save_model(partial)
            record = as_json({"step": self.step, **self.record})
            (partial / f"{self.title.lower()}.json").write_text(record, "utf-8")
            if self._keeps_history:
                with _replacing(folder / history_path(self.step)) as copy:
                    shutil.copytree(partial, copy, dirs_exist_ok=True)
            self._save_state(partial, optimizer)
        self._latest = (folder, self.step)

    def _save_state(self, folder: Path, optimizer: torch.optim.Optimizer) -> None:
        tensors = random_state(_weights_of(optimizer))
        for number, weight in enumerate(_weights_of(optimizer)):
            for part, tensor in {"weight": weight, **optimizer.state.get(weight, {})}.items():
                tensors[f"{number}.{part}"] = tensor.detach().contiguous()
        version = upgrades.TRAINING_VERSION
        header = _Header(self.step, self._settings, self.digests, self.events, version)
        save_file(tensors, folder / STATE, {"run": msgspec.json.encode(header).decode()})

    def _check_same(self, saved: _Header) -> None:
        if saved.version > upgrades.TRAINING_VERSION:
            raise LmtuiError(f"A newer lmtui began the run in {self.folder}. Go on with that one.")
        if saved.settings.keys() != self._settings.keys():
            differences = ["another kind of training"]
        else:
            differences = [
                f"{name.replace('_', ' ')} {'at its default' if value is None else value}"
                for name, value in saved.settings.items()
                if value != self._settings[name]
            ] or [
                f"a different {name}"
                for name, value in saved.digests.items()
                if value != self.digests.get(name)
            ]
        if differences:
            raise LmtuiError(
                f"{self.folder} holds a run that stopped at step {saved.step:,}, with "
                f"{', '.join(differences)}. Give the same to go on, or choose another folder."
            )


def random_state(weights: Iterable[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns the states of the CPU's random generator and of those of the weights' GPUs."""
    return {"random": torch.get_rng_state()} | {
        name: torch.get_device_module(device.type).get_rng_state(device)
        for name, device in _gpus_of(weights).items()
    }


def set_random_state(weights: Iterable[torch.Tensor], state: Mapping[str, torch.Tensor]) -> None:
    """Restores a `random_state`, as far as it was taken on the same kind of device."""
    torch.set_rng_state(state["random"])
    for name, device in _gpus_of(weights).items():
        if name in state:
            torch.get_device_module(device.type).set_rng_state(state[name], device)


def _gpus_of(weights: Iterable[torch.Tensor]) -> dict[str, torch.device]:
    """Names the GPUs by the order of the weights on them, since a run may go on with others."""
    devices = dict.fromkeys(each.device for each in weights if each.device.type != "cpu")
    return {f"random {device.type} {number}": device for number, device in enumerate(devices)}


def _replacing(folder: Path) -> AbstractContextManager[Path]:
    """Replaces the state first, so that a folder which a kill leaves half filled is a run's."""
    return storage.replacing_folder(folder, first=STATE)


def _weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _is_taken(folder: Path) -> bool:
    if not folder.is_dir():
        return folder.exists() or folder.is_symlink()
    try:
        names = {each.name for each in folder.iterdir()} - {storage.PARTIAL}  # left by a kill
    except OSError as error:
        raise LmtuiError(f"Could not read {folder}: {error.strerror}.") from None
    return bool(names) and STATE not in names
