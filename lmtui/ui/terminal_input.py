"""From the terminal's bytes to Textual's events, with each bracketed paste kept whole."""

import codecs
import time
from collections.abc import Iterator
from string import ascii_lowercase

from textual import events
from textual.message import Message

from lmtui.ui.textual_internals import BRACKETED_PASTE_END as END
from lmtui.ui.textual_internals import BRACKETED_PASTE_START as START
from lmtui.ui.textual_internals import XTermParser

_QUIT_KEYS = ("\x03", "\x11")
_STALLED_SECONDS = 1.0
_AFTER_ESCAPE = {letter: f"[{ord(letter)};3u" for letter in ascii_lowercase} | {"\r": "[106;5u"}
"""Alt and a letter, and Alt+Enter as Ctrl+J, respelled in the kitty protocol.

Textual takes their two bytes for the start of a longer code, and types them if more bytes follow.
"""


class InputParser:
    """Parses input. A paste is kept from Textual's parser, which reads keys inside one."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._keys = XTermParser()
        self._tail = ""
        """The last characters read, in case a paste's marker is split between two reads."""
        self._paste: list[str] | None = None
        self._last_read = 0.0
        self._is_after_escape = False

    def feed(self, data: bytes) -> Iterator[Message]:
        text, silence = self._decode(data), time.monotonic() - self._last_read
        self._last_read += silence
        if self._paste is not None and text in _QUIT_KEYS and silence > _STALLED_SECONDS:
            text = END + text  # the paste's end never came, and the user wants out
        while text:
            marker = START if self._paste is None else END
            end = self._end_of(marker, self._tail + text)
            if end is None:
                part, text = text, ""
                self._tail = (self._tail + part)[-len(marker) :]
            else:
                end -= len(self._tail)
                part, text, self._tail = text[:end], text[end:], ""
            if self._paste is None:
                yield from self._parse_keys(part)
                self._paste = None if end is None else []
            else:
                self._paste.append(part)
                if end is not None:
                    yield self._finish_paste(self._paste)

    def tick(self) -> Iterator[Message]:
        """Yields a lone escape byte as a key, once nothing has followed it for a while."""
        for message in self._keys.tick():
            self._is_after_escape = False
            yield message

    def _end_of(self, marker: str, text: str) -> int | None:
        """Returns where the marker ends. Of several end markers in a paste, the last counts."""
        at = text.find(marker)
        if at < 0:
            return None
        if marker == END:
            following = text.find(START, at)
            at = text.rfind(END, at, len(text) if following < 0 else following)
        return at + len(marker)

    def _parse_keys(self, text: str) -> Iterator[Message]:
        for character in text:
            code = _AFTER_ESCAPE.get(character, character) if self._is_after_escape else character
            self._is_after_escape = character == "\x1b"
            try:
                yield from self._keys.feed(code)
            except (ValueError, OverflowError):  # a key code that is no character
                self._keys = XTermParser()

    def _finish_paste(self, parts: list[str]) -> events.Paste:
        self._paste = None
        for _ in self._keys.feed(END):
            pass  # the parser saw the paste begin, and reports it as empty
        return events.Paste("".join(parts).removesuffix(END))
