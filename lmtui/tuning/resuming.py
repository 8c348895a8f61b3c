"""The folder of a training run, and the state from which a stopped run goes on."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from lmtui import storage, upgrades
from lmtui.errors import LmtuiError
from lmtui.files import user_path

Event = TypeVar("Event")
STATE = "resume.state"
"""A safetensors file, under a name that no loader takes for a model's weights."""


@contextmanager
def claimed(name: str) -> Iterator[Path]:
    """A folder that is new, is empty or holds an unfinished run, for this run alone."""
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


def replacing(folder: Path) -> AbstractContextManager[Path]:
    """The state goes first, so that a folder which a kill leaves half filled is still a run's."""
    return storage.replacing_folder(folder, first=STATE)


def cause_of(error: OSError | SafetensorError) -> str:
    return str(getattr(error, "strerror", None) or error)


def digest(data: object) -> str:
    return hashlib.sha256(msgspec.json.encode(data)).hexdigest()


class _Header(msgspec.Struct, Generic[Event]):
    step: int
    settings: dict[str, Any]
    digests: dict[str, str]
    events: list[Event]
    version: int = 1


class RunState(Generic[Event]):
    """How far a run has come. It goes on only with the same settings, and the same inputs."""

    def __init__(
        self, folder: Path, kind: Any, settings: Mapping[str, Any], digests: Mapping[str, str]
    ) -> None:
        self.step = 0
        self.is_upgraded = False
        """Whether an earlier version began the run."""
        self.events: list[Event] = []
        """All that the run has reported. `kind` is their type, for msgspec."""
        self._path, self._settings, self.digests = folder / STATE, dict(settings), dict(digests)
        if self._path.exists() and (saved := self._read_header()).step:
            self.is_upgraded = saved.version < upgrades.TRAINING_VERSION
            saved.settings = upgrades.training_settings(saved.version, saved.settings)
            self._check_same(saved)
            self.step, self.events = saved.step, msgspec.convert(saved.events, list[kind])

    def restore(self, optimizer: torch.optim.Optimizer) -> None:
        """The weights that the optimizer trains, its moments, and dropout's random numbers."""
        if not self.step:
            return
        tensors, whole = load_file(self._path), optimizer.state_dict()
        torch.set_rng_state(tensors.pop("random"))
        weights = _weights_of(optimizer)
        for name, tensor in tensors.items():
            number, part = name.split(".")
            if part == "weight":
                weights[int(number)].data.copy_(tensor)
            else:
                whole["state"].setdefault(int(number), {})[part] = tensor
        optimizer.load_state_dict(whole)

    def save(self, folder: Path, optimizer: torch.optim.Optimizer) -> None:
        tensors = {"random": torch.get_rng_state()}
        for number, weight in enumerate(_weights_of(optimizer)):
            for part, tensor in {"weight": weight, **optimizer.state.get(weight, {})}.items():
                tensors[f"{number}.{part}"] = tensor.detach().contiguous()
        header = _Header(
            self.step, self._settings, self.digests, self.events, upgrades.TRAINING_VERSION
        )
        save_file(tensors, folder / STATE, {"run": msgspec.json.encode(header).decode()})

    def finish(self) -> None:
        storage.remove(self._path)

    def _read_header(self) -> _Header[Any]:
        try:
            with safe_open(self._path, "pt") as file:
                return msgspec.json.decode((file.metadata() or {}).get("run", ""), type=_Header)
        except (OSError, SafetensorError, msgspec.DecodeError) as error:
            raise LmtuiError(
                f"{self._path} is damaged ({error}), so that run cannot go on. "
                "Choose another folder."
            ) from None

    def _check_same(self, saved: _Header[Any]) -> None:
        if saved.version > upgrades.TRAINING_VERSION:
            raise LmtuiError(f"A newer lmtui began the run in {self._path.parent}. Go on with it.")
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
                f"{self._path.parent} holds a run that stopped at step {saved.step:,}, with "
                f"{', '.join(differences)}. Give the same to go on, or choose another folder."
            )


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
