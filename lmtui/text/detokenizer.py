"""Text from a stream of token bytes, in which one character can span several tokens."""

import codecs


def decode_piece(pending: bytes, piece: bytes) -> tuple[str, bytes]:
    """The characters that `piece` completes, and the bytes that are still incomplete."""
    data = pending + piece
    text, used = codecs.utf_8_decode(data, "backslashreplace", False)
    return text, data[used:]


def leftover(pending: bytes) -> str:
    """Bytes whose character never arrived, as `\\xNN`."""
    return pending.decode(errors="backslashreplace")


def spell_piece(piece: bytes) -> tuple[str, str]:
    """A token as text for JSON, and its bytes in hex if that text does not give them back."""
    text = piece.decode(errors="backslashreplace")
    return text, "" if text.encode() == piece else piece.hex()
