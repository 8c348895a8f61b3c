"""What passes between the app and the model process: one JSON object on each line."""

from typing import ClassVar, Generic, Literal, TypeVar, get_args

import msgspec
from msgspec import Raw, Struct

Event = TypeVar("Event")


class Job(Struct, Generic[Event], frozen=True, tag_field="job", tag=True):
    """Work for the model process. Its type's parameter is what it sends back."""

    is_aside: ClassVar[bool] = False
    """Whether it runs between the events of the job in progress, and so waits for none."""

    @classmethod
    def decoder(cls) -> "msgspec.json.Decoder[Event]":
        (event,) = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]
        return msgspec.json.Decoder(event)


class Call(Struct, frozen=True):
    """A job to run after those before it. A call with no job cancels the one with its id."""

    id: int
    job: Raw = Raw(b"null")
    is_aside: bool = False


class Reply(Struct, frozen=True):
    """A job sends any number of events, progress reports and warnings, then an end or a failure."""

    id: int
    kind: Literal["event", "progress", "warning", "end", "error", "out_of_memory"]
    body: Raw
    """For an end, the bytes of memory in use; for a failure or a warning, its message."""


def line(message: Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))
