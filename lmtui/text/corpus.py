"""A corpus as ids. Unlike in a prompt, an end-of-text mark in it is the model's own token."""

import re

from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import warn

END_OF_TEXT = "<|endoftext|>"
_USUAL_MARKS = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>")
"""A chat model may keep one of these from its base, and declare only its end of turn."""
_PIECE = 200_000
"""Characters to tokenize at once. The tokenizer takes a hundred times a text's size in memory."""


def encode_corpus(tokenizer: Tokenizer, text: str) -> list[int]:
    """Encodes a corpus. End-of-text marks part the documents. The spelling of any other control
    token stays text."""
    marks = _marks(tokenizer)
    if END_OF_TEXT in text and END_OF_TEXT not in marks:
        own = tokenizer.named_tokens.get("eos_token")
        advice = f" To part documents, put {own} in its place." if own in marks else ""
        warn(f"The model has no token {END_OF_TEXT}, so that mark is read as text.{advice}")
    pattern = "|".join(map(re.escape, sorted(marks, key=len, reverse=True))) or "(?!)"
    first, *rest = re.split(f"({pattern})", text)
    ids = _encode_document(tokenizer, first)
    for mark, document in zip(rest[::2], rest[1::2], strict=True):
        ids += [marks[mark], *_encode_document(tokenizer, document, after=mark)]
    return ids


def _marks(tokenizer: Tokenizer) -> dict[str, int]:
    spelled = {tokenizer.decode([token]): token for token in tokenizer.special_ids}
    return {
        text: token
        for text, token in spelled.items()
        if len(text) > 1 and (token in tokenizer.end_ids or text in _USUAL_MARKS)
    }


def _encode_document(tokenizer: Tokenizer, text: str, after: str = "") -> list[int]:
    start = _cut(text, _PIECE)
    if after:  # with its mark, since some tokenizers add or strip a space after a control token
        ids = tokenizer.encode(after + text[:start], special=True)[1:]
        if not tokenizer.special_ids.isdisjoint(ids):
            ids = tokenizer.encode_continuation(text[:start])
    else:
        ids = tokenizer.encode(text[:start])
    while start < len(text):
        end = _cut(text, start + _PIECE)
        ids += tokenizer.encode_continuation(text[start:end])
        start = end
    return ids


def _cut(text: str, near: int) -> int:
    """Returns a place where every tokenizer splits: before a single space between two letters."""
    while 0 <= (near := text.find(" ", near)) < len(text) - 1:
        if text[near - 1].isalpha() and text[near + 1].isalpha():
            return near
        near += 1
    return len(text)
