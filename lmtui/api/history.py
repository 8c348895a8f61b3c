"""The results in the history that are not experiments: those of `harness` and of `tune`."""

from pathlib import Path

from lmtui.eval import store
from lmtui.eval.harness.plan import HarnessResults
from lmtui.training.results import Tuned

_TYPES: dict[str, type[HarnessResults | Tuned]] = {"harness": HarnessResults, "tune": Tuned}


def read_other(source: str | Path) -> HarnessResults | Tuned | None:
    """Returns what is kept under this id, or None if it names an experiment or a file."""
    entry = store.entry_of(source)
    return store.read_result(entry, _TYPES[entry.kind]) if entry and entry.kind in _TYPES else None
