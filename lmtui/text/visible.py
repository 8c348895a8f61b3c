"""Forms of outside text that are safe to send to a terminal, and in which nothing hides."""

import re
import unicodedata

_SUSPECT = re.compile(r"[^\x20-\x7e\n\t]")
_NOT_PLAIN = re.compile(r"[^\x21-\x7e]")
_WHITESPACE = {" ": "·", "\n": "↵", "\t": "⇥"}
_JOINERS = "\u200c\u200d"  # emoji and several scripts need these in running text


def prose(text: str) -> str:
    """Returns running text, with control and direction codes spelled out. Newlines and tabs
    stay."""
    return _SUSPECT.sub(lambda match: _in_prose(match[0]), text)


def beginning(text: str, most: int) -> str:
    """Returns a text's first characters, with a mark if there are more."""
    return text if len(text) <= most else f"{text[:most]}…"


def token_label(piece: bytes) -> str:
    """Shows one token on one line: whitespace is drawn, and part of a character is hex."""
    if not piece:
        return "(no text)"
    text = piece.decode(errors="surrogateescape")
    label = _NOT_PLAIN.sub(lambda match: _in_label(match[0]), text)
    # A combining mark needs something to sit on.
    return "◌" + label if unicodedata.category(label[0]).startswith("M") else label


def _in_prose(char: str) -> str:
    hidden = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return _escape(char) if hidden and char not in _JOINERS else char


def _in_label(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return _WHITESPACE.get(char) or (char if char.isprintable() else _escape(char))


def _escape(char: str) -> str:
    code = ord(char)
    if code < 0x20 or code == 0x7F:
        return "^" + chr(code ^ 0x40)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
