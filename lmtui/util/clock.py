"""The date that chat templates print. A rerun pins it, so that its prompts are the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date

_frozen: ContextVar[date | None] = ContextVar("frozen_date", default=None)


def today() -> date:
    return _frozen.get() or date.today()


@contextmanager
def frozen_date(iso: str) -> Iterator[None]:
    """Makes `today` give this date, as YYYY-MM-DD. An empty one pins the date that it gives now."""
    before = _frozen.get()
    _frozen.set(date.fromisoformat(iso) if iso else today())
    try:
        yield
    finally:
        _frozen.set(before)
