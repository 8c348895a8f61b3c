"""An answer's rows of logits, which are kept so that other settings need no further pass."""

import tempfile
import weakref
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lmtui.backends.intervention import Intervention
from lmtui.backends.rows import Logits
from lmtui.jobs import LoadedModel
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress
from lmtui.util.storage import make_folder

MEMORY_BYTES = 128_000_000
"""Rows that take more go to a scratch file."""
MAX_BYTES = 4_000_000_000
_BLOCK = 32
"""Small, so that the job soon gives way to one that the user is waiting for."""
_KEPT = 2
"""The baseline, and the latest change."""


class LogitsKey(NamedTuple):
    """All that decides an answer's logits on one model."""

    prompt: list[int]
    tokens: list[int]
    interventions: list[Intervention]
    """One for each token."""


class KeptRows:
    """The row before each token of an answer."""

    def __init__(self, reading: LogitsKey, width: int, afresh: bool) -> None:
        """`afresh` reads the prompt into an empty cache, so that the passes have one shape whatever
        was asked before."""
        self.reading, self.afresh = reading, afresh
        self._row_bytes, self._count = 4 * width, 0
        # The file has no name, so not even a kill leaves it behind.
        folder = str(paths.scratch_dir())
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __getitem__(self, place: int) -> Logits:
        self._file.seek(place * self._row_bytes)
        return np.frombuffer(self._file.read(self._row_bytes), np.float32)

    def fill(self, model: LoadedModel) -> Iterator[None]:
        """Reads the rows that are missing, a block at a time. A cancelled job loses none."""
        backend, (prompt, tokens, interventions) = model.local.backend, self.reading
        if self.afresh and not self._count:
            backend.reset()
        end = 0
        for intervention, same in groupby(interventions):
            if (end := end + len(list(same))) <= self._count:
                continue
            ids, start = prompt + tokens[: end - 1], len(prompt) + self._count
            for block in backend.rows(ids, start, model.report, intervention, _BLOCK):
                self._append(block.numpy())
                model.report(Progress("Replaying", self._count, len(tokens), "tokens"))
                yield None

    def _append(self, rows: Logits) -> None:
        try:
            if (self._count + len(rows)) * self._row_bytes > MEMORY_BYTES:
                make_folder(paths.scratch_dir())
            self._file.seek(self._count * self._row_bytes)
            self._file.write(np.ascontiguousarray(rows, np.float32).data)
        except OSError as error:
            raise LmtuiError(
                f"Could not write a scratch file in {paths.scratch_dir()}: {error.strerror}. "
                "Free some space, or point XDG_CACHE_HOME at another disk."
            ) from None
        self._count += len(rows)


def rows_of(model: LoadedModel, reading: LogitsKey, afresh: bool) -> KeptRows:
    """Returns the rows that the model has kept for a reading, or else new ones to fill."""
    kept: list[KeptRows] = model.attached(KeptRows, list)
    found = (each for each in kept if each.reading == reading and each.afresh >= afresh)
    rows = next(found, None) or KeptRows(reading, model.local.backend.vocabulary, afresh)
    kept[:] = [*(each for each in kept if each.reading != reading), rows][-_KEPT:]
    return rows
