"""The lens of a text as it is written. It reads the passes that write it, and adds none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from lmtui.backends.intervention import Intervention
from lmtui.decoding.request import Request
from lmtui.inspection.job import inspected
from lmtui.interpret.lens import LensRow, lens_rows
from lmtui.jobs import Job, LoadedModel
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

if TYPE_CHECKING:
    from lmtui.backends.base import Backend
    from lmtui.backends.rows import Rows
    from lmtui.inspection.network import InspectedModel
    from lmtui.inspection.view import Array


SHARE_OF_TIME = 0.12
"""The most that it takes while the model writes. Frames that come sooner get nothing new."""
_LONGEST_TAP = 0.05
"""Seconds. A pass that took more extra than this was longer, as a prompt's is."""
_CACHE_BYTES = 64 << 20
_CHECKED_LOGITS = 512
_LAG = 32
"""How many tokens a frame may be behind the model. A reading further on is of another text."""
_Key = tuple[object, ...]


class TokenLens(Struct, frozen=True):
    """How one token of a text formed, in some of the layers."""

    index: int
    """The token's place among the ids."""
    id: int
    answer: str
    layers: int
    rows: list[LensRow]


class ReadLens(Job[TokenLens], frozen=True):
    """Reads how a token formed after the request's text, in `rows` of the layers."""

    request: Request
    token: int | None
    rows: int
    top: int

    def run(self, model: LoadedModel) -> Iterator[TokenLens]:
        yield _live_lens(model).at(self.request, self.token, self.rows, self.top, model.report)


class PeekLens(Job[TokenLens], frozen=True):
    """Reads a late token of a text that is being written. It may send nothing."""

    out_of_band = True

    ids: list[int]
    rows: int
    top: int
    vocabulary: str = ""

    def run(self, model: LoadedModel) -> Iterator[TokenLens | None]:
        yield _live_lens(model).peek(self.ids, self.intervention, self.rows, self.top)


class CloseLens(Job[TokenLens], frozen=True):
    """Stops reading the model's passes. It sends nothing."""

    out_of_band = True

    def run(self, model: LoadedModel) -> Iterator[TokenLens | None]:
        if lens := model.detach("live lens"):
            lens.close()
        yield None


def _live_lens(model: LoadedModel) -> LiveLens:
    return model.attached("live lens", lambda: LiveLens(inspected(model), model.local.backend))


class _Reading(NamedTuple):
    states: Array
    """(layers, width), from the first layer."""
    logits: Array
    """The first few that the same pass gave, to check the states against."""


class LiveLens:
    """Taps the backend's passes until it is closed, which slows llama.cpp a little."""

    def __init__(self, network: InspectedModel, backend: Backend) -> None:
        from lmtui.inspection.view import Point, Site

        network.require_next_token()
        self._network, self._backend, self._view = network, backend, network.view
        self._view.require(Point(Site.RESIDUAL, self._view.layers))
        self._tap = self._view.tap(backend)
        self._readings: dict[_Key, _Reading] = {}  # oldest first
        self._wanted: int | None = None
        """The length of the text whose pass `at` waits for."""
        self._is_armed = False
        """Whether a frame has asked for the next pass that is due."""
        self._fresh: tuple[int, _Key] | None = None
        """The length and the key of the text whose reading no frame has shown."""
        self._due = 0.0
        self._tap_seconds = self._pass_seconds = 0.0
        backend.observer = self._observe

    def close(self) -> None:
        self._backend.observer = None
        self._tap.close()

    def at(
        self, request: Request, token: int | None, rows: int, top: int, report: Report
    ) -> TokenLens:
        """Returns how `token` formed after the request's text. None stands for the likeliest."""
        ids, intervention = request.ids, request.intervention
        if (key := _key(ids, intervention)) not in self._readings:
            self._backend.forget_row(ids)
            self._wanted = len(ids)
            try:
                self._backend.last_row(ids, report, intervention, request.answer_start)
            finally:
                self._wanted = self._fresh = None
        self._readings[key] = self._readings.pop(key)
        return self._lens(len(ids), self._readings[key], token, rows, top)

    def peek(
        self, ids: list[int], intervention: Intervention, rows: int, top: int
    ) -> TokenLens | None:
        """Returns the lens of a late token while `ids` are being written, if there is a new one.

        It asks for the next pass to be read, and never runs one itself.
        """
        if not self._fresh:
            self._is_armed = True
            return None
        length, key = self._fresh
        if 0 <= length - len(ids) < _LAG:
            return None  # the caller has yet to hear which token it was
        self._fresh, self._is_armed = None, True
        if key != _key(ids[:length], intervention) or key not in self._readings:
            return None
        started = perf_counter()
        found = self._lens(length, self._readings[key], ids[length], rows, top)
        cost = perf_counter() - started + self._tap_seconds
        self._due = started + cost / SHARE_OF_TIME
        return found

    def _observe(self, ids: list[int], keep: int, run: Callable[[], Rows]) -> Rows:
        """Runs a pass, and taps it if one is due.

        Of several rows, only the first is sure to stay: the others follow draft tokens.
        """
        import numpy as np

        started = perf_counter()
        if len(ids) != self._wanted and not (self._is_armed and started >= self._due):
            rows = run()
            self._pass_seconds = perf_counter() - started
            return rows
        with self._tap.reading(keep) as states:
            rows = run()
        extra = perf_counter() - started - self._pass_seconds
        self._tap_seconds = min(max(extra, 0), _LONGEST_TAP)
        ids = ids[: len(ids) - keep + 1]
        key = _key(ids, self._backend.intervention)
        logits = rows.row(0).numpy()[0, :_CHECKED_LOGITS].copy()
        self._readings[key] = _Reading(np.array(states), logits)
        if len(self._readings) * self._readings[key].states.nbytes > _CACHE_BYTES:
            del self._readings[next(iter(self._readings))]
        self._is_armed, self._fresh = False, (len(ids), key)
        return rows

    def _lens(
        self, index: int, reading: _Reading, token: int | None, rows: int, top: int
    ) -> TokenLens:
        from lmtui.inspection.view import Site

        network, layers = self._network, spread(self._view.layers, rows)
        if len(reading.states) != self._view.layers:
            raise LmtuiError(f"{network.name} does not expose its layers while it writes.")
        logits = self._view.unembed(reading.states[[layer - 1 for layer in layers]])
        self._view.compare(Site.RESIDUAL, logits[-1, :_CHECKED_LOGITS], reading.logits)
        if token is None:
            token = int(logits[-1, : network.tokenizer.size].argmax())
        self._view.check_ids([token])
        found = lens_rows(network, layers, logits, token, top)
        return TokenLens(index, token, network.name_of(token), self._view.layers, found)


def spread(layers: int, rows: int) -> list[int]:
    """Picks a layer for each row. They lie closer towards the last, where answers form."""
    rows = max(min(rows, layers), 1)
    left_out, span = layers - rows, rows * rows
    return [layers - back - left_out * back * back // span for back in reversed(range(rows))]


def _key(ids: list[int], intervention: Intervention) -> _Key:
    """Returns a reading's key.

    A hash stands for the text, or the keys would take more memory than the readings.
    """
    return (
        len(ids),
        hash(tuple(ids)),
        intervention.adapter,
        intervention.steering,
        intervention.ablated,
    )
