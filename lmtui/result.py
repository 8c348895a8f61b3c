"""What every result carries: what it was measured on, and its warnings."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Self, TypeVar

from msgspec import Struct, structs

from lmtui.models.options import ModelInfo
from lmtui.util.clock import today
from lmtui.util.errors import recorded_warnings, recording_warnings, warn

_ENGINES = {"torch": ("torch", "transformers"), "llama": ("llama-cpp-python",)}


class Provenance(Struct, frozen=True, kw_only=True):
    """What a result was measured on. It is empty in a result that was saved without one."""

    models: tuple[ModelInfo, ...] = ()
    """Each with its commit, engine, precision and intervention."""
    data_sha256: dict[str, str] = {}
    """The hash of each input, by its role."""
    seeds: tuple[int, ...] = ()
    date: str = ""
    """The day of the measurement, which some chat templates print."""
    versions: dict[str, str] = {}
    """Of lmtui and of the engines, by package."""

    @classmethod
    def of(
        cls,
        *models: ModelInfo,
        data: Mapping[str, str] | None = None,
        seeds: Iterable[int | None] = (),
    ) -> Self:
        """The provenance of a measurement that is made now. `data` holds hashes: see `sha256`."""
        packages = ["lmtui", *(name for each in models for name in _ENGINES.get(each.backend, ()))]
        return cls(
            models=tuple(dict.fromkeys(models)),
            data_sha256=dict(data or {}),
            seeds=tuple(dict.fromkeys(seed for seed in seeds if seed is not None)),
            date=today().isoformat(),
            versions={name: _version(name) for name in packages},
        )

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        """The provenance of a result that is made of several."""
        parts = list(parts)
        return cls(
            models=tuple(dict.fromkeys(model for each in parts for model in each.models)),
            data_sha256={role: hash for each in parts for role, hash in each.data_sha256.items()},
            seeds=tuple(dict.fromkeys(seed for each in parts for seed in each.seeds)),
            date=max((each.date for each in parts), default=""),
            versions={name: number for each in parts for name, number in each.versions.items()},
        )

    @property
    def summary(self) -> str:
        """One line, for the foot of a view, a table or a figure."""
        parts = [
            " and ".join(f"{each.short_name} on {each.engine}" for each in self.models),
            "seed " + ", ".join(map(str, self.seeds)) if self.seeds else "",
            f"lmtui {self.versions['lmtui']}" if "lmtui" in self.versions else "",
        ]
        return " · ".join(filter(None, parts))


class Result(Struct, frozen=True, kw_only=True):
    """The base of every result. `measure` and `measured` fill it in."""

    provenance: Provenance = Provenance()
    """What it was measured on."""
    warnings: list[str] = []
    """Reasons to doubt it, and what loading and reading warned of."""

    @property
    def caveats(self) -> dict[str, str]:
        """The columns that carry the record into each row of a CSV file."""
        return {"measured_on": self.provenance.summary, "warnings": " ".join(self.warnings)}


R = TypeVar("R", bound=Result)
Event = TypeVar("Event")


def measure(compute: Callable[[], R], provenance: Provenance | None = None) -> R:
    """Computes one result, and stamps it as `measured` does."""
    (result,) = measured((compute() for _ in range(1)), provenance)
    return result


def measured(
    events: Iterable[Event], provenance: Provenance | None = None, default: Provenance | None = None
) -> Iterator[Event]:
    """Stamps each `Result` among the events with the provenance and all warnings so far.

    Those are the ones given to `warn` earlier in the command or job, while the events were made,
    and while the models loaded.
    With no provenance given, each result keeps its own, or gets `default` if it has none. In the
    end the last result's warnings are raised, if they have not been,
    so that Python, the terminal and the app all show them.
    """
    raised = recorded_warnings()
    last: Result | None = None
    source = iter(events)
    try:
        while True:
            with recording_warnings(raised):
                try:
                    event = next(source)
                except StopIteration:
                    break
            if isinstance(event, Result):
                own = event.provenance if event.provenance.models or not default else default
                last = event = _stamped(event, provenance or own, raised)
            yield event
    finally:
        with suppress(AttributeError):
            source.close()  # type: ignore[attr-defined]
    for message in last.warnings if last else ():
        if message not in raised:
            warn(message)


def sha256(data: object) -> str:
    """The hash of a text, or of any other value's `repr`."""
    text = data if isinstance(data, str) else repr(data)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _stamped(result: R, provenance: Provenance, raised: list[str]) -> R:
    at_load = [message for model in provenance.models for message in model.warnings or ()]
    warnings = list(dict.fromkeys([*at_load, *raised, *result.warnings]))
    return structs.replace(result, provenance=provenance, warnings=warnings)


@cache
def _version(package: str) -> str:
    from importlib import metadata  # slow to import, and the app never asks

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"
