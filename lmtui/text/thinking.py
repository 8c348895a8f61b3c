"""The thinking block of a reasoning model."""

OPEN, CLOSE = "<think>", "</think>"


def opens_thinking(prompt: str) -> bool:
    """Some chat templates open the block themselves, so the answer only closes it."""
    return prompt.rstrip().endswith(OPEN)


def thinking_length(answer: str, opened: bool) -> int:
    """How many characters at the start of an answer are its thinking block, tags included."""
    if not opened and not answer.lstrip().startswith(OPEN):
        return 0
    end = answer.find(CLOSE)
    return len(answer) if end < 0 else end + len(CLOSE)


def split_thinking(answer: str, opened: bool) -> tuple[str | None, str]:
    """The thoughts, if there is a block, and the answer proper. An unclosed block has no answer."""
    length = thinking_length(answer, opened)
    if not length and not opened:
        return None, answer
    thoughts = answer[:length].strip().removeprefix(OPEN).removesuffix(CLOSE)
    return thoughts.strip(), answer[length:].lstrip()
