"""Every use of Textual's private names. Check this file when moving to another minor release."""

from collections.abc import Iterable
from typing import Any

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.app import App
from textual.driver import Driver
from textual.drivers.linux_driver import LinuxDriver
from textual.filter import LineFilter
from textual.geometry import Region
from textual.scroll_view import ScrollView
from textual.widget import Widget
from textual.widgets._footer import FooterKey

__all__ = [
    "BRACKETED_PASTE_END",
    "BRACKETED_PASTE_START",
    "FooterKey",
    "OutsideScrollbar",
    "XTermParser",
    "add_filter",
    "driver_of",
    "has_unsent_output",
    "mark_as_failed",
    "unbound_output_queue",
]


class OutsideScrollbar(ScrollView):
    """Puts its scrollbar just past the text, whose width so never depends on its length."""

    def _arrange_scrollbars(self, region: Region) -> Iterable[tuple[Widget, Region]]:
        return super()._arrange_scrollbars(region.grow((0, 1, 0, 0)))


def add_filter(app: App[Any], line_filter: LineFilter) -> None:
    """Passes every line through a filter on its way to the terminal."""
    app._filters.append(line_filter)


def mark_as_failed(app: App[Any]) -> None:
    """Sets the exit status to 1, which Textual leaves at 0 when its input thread fails."""
    app._return_code = 1


def driver_of(app: App[Any]) -> Driver | None:
    return app._driver


def unbound_output_queue(driver: LinuxDriver) -> None:
    """Lets writes queue up without limit. A full queue would stop the whole app."""
    if driver._writer_thread:
        driver._writer_thread._queue.maxsize = 0


def has_unsent_output(driver: LinuxDriver) -> bool:
    return bool(driver._writer_thread and driver._writer_thread._queue.qsize())
