"""Ids for a server that gives none. Each spells its own bytes, so any process can read it."""

import re

from lmtui.text.tokenizer import Tokenizer

_WORD = re.compile(r" ?\w{1,16}| ?[^\w\s]{1,8}|\s{1,16}")
_CONTROL = 255
_ENDS = (
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "</s>"),
    *("<end_of_turn>", "<turn|>", "<eos>", "<|return|>", "<｜end▁of▁sentence｜>"),
)
"""How the common families spell their end tokens, which such a server lists as plain text."""


def synthetic_id(piece: bytes, duplicate: int = 0) -> int:
    """Returns a token's id: negative, unlike any real one. `duplicate` tells apart tokens that the
    server spells alike."""
    return -int.from_bytes(bytes([1 + duplicate]) + piece)


def control(spelling: str) -> int:
    """Returns a marker of our own, which no text and no server's token can be taken for."""
    return synthetic_id(spelling.encode(), _CONTROL - 1)


class SyntheticTokenizer(Tokenizer):
    """Cuts text into words. The server cuts it anew, into tokens that we never learn."""

    def __init__(self, controls: tuple[str, ...] = ()) -> None:
        self.size, self.bos_id, self.start_ids = 0, None, []
        self.chat_template, self.named_tokens = None, {}
        self.special_ids = frozenset(map(control, controls))
        self.end_ids = frozenset(synthetic_id(spelling.encode()) for spelling in _ENDS)
        self._controls = re.compile(f"({'|'.join(map(re.escape, controls)) or '(?!)'})")

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        ids = []
        for at, part in enumerate(self._controls.split(text) if special else [text]):
            if at % 2:
                ids.append(control(part))
            else:
                ids += [synthetic_id(word.encode()) for word in _WORD.findall(part)]
        return ids

    def piece(self, token: int) -> bytes:
        return abs(token).to_bytes((token.bit_length() + 7) // 8)[1:]
