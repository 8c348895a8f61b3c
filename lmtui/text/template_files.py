"""Chat templates that take the place of a model's own: a file, or one that lmtui ships."""

import hashlib
from pathlib import Path
from typing import Any, TypeVar

from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, shortened, warn
from lmtui.util.files import read_text, user_path

Swapped = TypeVar("Swapped", bound=Tokenizer)

SHIPPED = {path.stem: path for path in (Path(__file__).parent / "templates").glob("*.jinja")}


def read_chat_template(name: str | Path) -> str:
    """Returns the Jinja source of a shipped template, or else of a file."""
    path = SHIPPED.get(str(name)) or user_path(name)
    if not path.is_file():
        raise LmtuiError(
            f"There is no chat template '{shortened(str(name))}'. "
            f"Give a Jinja file, or one of lmtui's own: {', '.join(SHIPPED)}."
        )
    source = read_text(path, megabytes=1)
    if path.suffix.lower() == ".json" or "messages" not in source:
        raise LmtuiError(
            f"{path} is not a chat template. Give a Jinja file that loops over `messages`, "
            "such as a model's chat_template.jinja."
        )
    return source


def swapped(tokenizer: Swapped, name: str | None) -> Swapped:
    """Returns the tokenizer with the named template, if a name is given."""
    if not name:
        return tokenizer
    tokenizer = tokenizer.with_chat_template(read_chat_template(name))
    if not tokenizer.chat.ends_turns:
        warn(
            f"The chat template {name} does not end a turn with one of this model's end tokens, "
            "so answers may run on. It may be meant for another family of models."
        )
    return tokenizer


def template_record(name: str | None, tokenizer: Tokenizer) -> dict[str, Any]:
    """Returns the fields of `ModelInfo` that record a swapped template."""
    if not name:
        return {}
    return {
        "chat_template": name if name in SHIPPED else str(user_path(name).resolve()),
        "chat_template_sha256": hashlib.sha256(str(tokenizer.chat_template).encode()).hexdigest(),
    }
