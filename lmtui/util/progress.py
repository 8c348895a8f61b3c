"""How long jobs say where they are, and how they are cancelled."""

from collections.abc import Callable

from msgspec import Struct


class Progress(Struct, frozen=True, tag_field="event", tag="progress"):
    """A step of a long job. A `total` of zero means that its length is unknown."""

    label: str
    done: int = 0
    total: int = 0
    unit: str = ""

    @property
    def size(self) -> str:
        return file_size(self.total) if self.unit == "bytes" else f"{self.total:,} {self.unit}"

    @property
    def amount(self) -> str:
        done = file_size(self.done) if self.unit == "bytes" else f"{self.done:,}"
        return f"{done} of {self.size}" if self.total else ""


PULSE = Progress("")
"""An empty report, which only gives the caller a chance to cancel the job."""

Report = Callable[[Progress], None]
"""Called between the steps of a job. Raising from it cancels the job, and leaves no damage."""


def ignore(progress: Progress) -> None:
    """The `Report` of a caller who does not watch."""


def file_size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
