"""Recognizes a prompt that a chat template has already rendered."""

from collections import Counter

from lmtui.text.tokenizer import Tokenizer


def rendered_marks(tokenizer: Tokenizer, text: str) -> list[str]:
    """Returns the control tokens that a rendered prompt spells, commonest first.

    A rendered prompt begins with one and holds another. Any other text, such as a question about
    those tokens, gives none.
    """
    ids = tokenizer.encode(text.lstrip(), special=True)
    marks = [token for token in ids if token in tokenizer.special_ids]
    if len(marks) < 2 or tokenizer.decode(ids[: ids.index(marks[0])]).strip():
        return []
    return [tokenizer.decode([token]) for token, _ in Counter(marks).most_common()]
