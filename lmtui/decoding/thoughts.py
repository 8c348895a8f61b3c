"""Follows an answer's thinking block token by token, and closes it when its budget is spent."""

from collections.abc import Sequence
from functools import partial

from lmtui.text.thinking import HARMONY, STYLES, Style, opened_style, skipped_style
from lmtui.text.tokenizer import Tokenizer, encode_after_anchor

_RECENT = 64
"""How many characters are kept, which is more than any marker has."""


def closing(style: Style) -> str:
    """Returns what ends thoughts. gpt-oss then still chooses between an answer and a call."""
    return style.close.partition("<|channel|>")[0] if style is HARMONY else style.close


class Thoughts:
    """How far the thoughts have come, after the `ids` of a prompt and of its answer so far."""

    def __init__(self, tokenizer: Tokenizer, ids: Sequence[int], answer_start: int) -> None:
        self._tokenizer = tokenizer
        prompt = tokenizer.decode(ids[max(0, answer_start - 16) : answer_start])
        self.style = opened_style(prompt)
        """That of the block, once one is open."""
        self.skipped = skipped_style(prompt)
        """The style of the empty block with which the prompt ends, if it does."""
        self.is_over = False
        self.tokens = 0
        """How many tokens have followed the opening marker, up to the end of the closing one."""
        self._recent = ""
        for token in ids[answer_start:]:
            self.add(token)

    @property
    def is_open(self) -> bool:
        return self.style is not None and not self.is_over

    def add(self, token: int) -> None:
        if self.is_over:
            return
        self._recent = self._recent[-_RECENT:] + self._tokenizer.decode([token])
        if self.style:
            self.tokens += 1
            self.is_over = closing(self.style) in self._recent
        else:
            text = self._recent.lstrip()
            self.style = next((s for s in STYLES if text.startswith(s.open.strip())), None)
            self.is_over = not self.style and not any(s.open.startswith(text) for s in STYLES)

    def are_past(self, budget: int | None) -> bool:
        return budget is not None and self.is_open and self.tokens >= budget

    def next_to_close(self, ids: list[int]) -> int:
        """Returns the token that goes on to close the block, which `ids` may have begun to do."""
        assert self.style
        encode = partial(encode_after_anchor, partial(self._tokenizer.encode, special=True))
        marker = encode(closing(self.style))
        for length in range(len(marker) - 1, 0, -1):
            if ids[-length:] == marker[:length]:
                return marker[length]
        is_padded = self._recent.endswith(self.style.padding)
        return marker[0] if is_padded else encode(self.style.padding)[-1]
