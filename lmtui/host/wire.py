"""What passes between the app and the model process: one JSON object on each line."""

from importlib import import_module
from typing import Any, Literal, Self

import msgspec
from msgspec import Raw, Struct

from lmtui.jobs import BaseJob


class Call(Struct, frozen=True):
    """A job to run after those before it. A call with no job cancels the one with its id."""

    id: int
    kind: str = ""
    """The job's class, as `module:name`."""
    job: Raw = Raw(b"null")
    out_of_band: bool = False

    @classmethod
    def of(cls, number: int, job: BaseJob[Any]) -> Self:
        kind = f"{type(job).__module__}:{type(job).__name__}"
        return cls(number, kind, raw(job), job.out_of_band)

    def decode(self) -> BaseJob[Any]:
        module, name = self.kind.split(":")
        job: BaseJob[Any] = msgspec.json.decode(self.job, type=getattr(import_module(module), name))
        return job


class WireReply(Struct, frozen=True):
    """A job sends any number of events, progress reports and warnings, then an end or a failure."""

    id: int
    kind: Literal["event", "progress", "warning", "end", "error", "out_of_memory"]
    body: Raw
    """For an end, the bytes of memory in use; for a failure or a warning, its message."""


def line(message: Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))
