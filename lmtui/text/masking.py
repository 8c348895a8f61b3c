"""Keeps outside text literal on its way through a chat template.

A mask goes inside each control token that the text spells, so the tokenizer does not see it. The
stretches that hold a mask are then encoded again without it, as plain text.
"""

import json
import re
import secrets
from itertools import groupby, pairwise
from typing import Any

from lmtui.text.tokenizer import Tokenizer


def random_digits() -> str:
    """Returns a marker that no text holds, and that no filter of a template changes."""
    return str(10**23 + secrets.randbelow(9 * 10**23))


MASK = random_digits()


class Masking:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        spellings = [tokenizer.decode([token]) for token in tokenizer.special_ids]
        spellings = sorted((text for text in spellings if len(text) > 1), key=len)
        choices = "|".join(map(re.escape, spellings)) or "(?!)"
        firsts = "".join({re.escape(text[0]) for text in spellings}) or " "
        # A lookahead finds spellings that overlap. Some templates change a text's case.
        self._spelled = re.compile(f"(?=[{firsts}])(?=({choices}))", re.IGNORECASE)

    def text(self, text: str) -> str:
        """Masks each control token, before its last character."""
        cuts = sorted({match.end(1) - 1 for match in self._spelled.finditer(text)})
        return MASK.join(text[start:end] for start, end in pairwise([0, *cuts, len(text)]))

    def value(self, value: Any) -> Any:
        """Masks every string in a JSON value."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self._key(key): self.value(each) for key, each in value.items()}
        return list(map(self.value, value)) if isinstance(value, list | tuple) else value

    def json(self, text: str) -> str:
        """Masks a JSON text, whose escapes may spell a control token too."""
        try:
            value = json.loads(text)
            masked = self.value(value)
        except (ValueError, RecursionError):
            return self.text(text)
        return text if masked == value else json.dumps(masked, ensure_ascii=False)

    def encode(self, text: str) -> list[int]:
        """Returns the ids of a rendered text, in which only unmasked control tokens count."""
        tokenizer = self._tokenizer
        ids = tokenizer.encode(text, special=True)
        if MASK not in text:
            return ids
        result = []
        for _, group in groupby(ids, tokenizer.special_ids.__contains__):
            run = list(group)
            if MASK in (spelled := tokenizer.decode(run)):
                run = tokenizer.encode_continuation(spelled.replace(MASK, ""))
            result += run
        return result

    def _key(self, key: Any) -> Any:
        """Some templates write a key as an XML tag, which must not become a control token."""
        if not isinstance(key, str):
            return key
        return self.text(f"</{self.text(f'<{key}>')[1:-1]}>")[2:-1]
