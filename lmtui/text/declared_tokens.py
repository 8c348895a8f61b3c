"""Tokens that a checkpoint declares outside tokenizer.json, which transformers adds as it loads."""

from typing import Any

import tokenizers
from tokenizers import AddedToken

from lmtui.models.adapter import Adapter
from lmtui.models.source import ModelSource
from lmtui.util.errors import LmtuiError

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_WIDEST_GAP = 100_000


def named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """Returns `bos_token` and the like. A multimodal checkpoint has a table of further ones."""
    extra = settings.get("extra_special_tokens")
    entries = (extra if isinstance(extra, dict) else {}) | settings
    spellings = {name: _content(entry) for name, entry in entries.items()}
    return {name: text for name, text in spellings.items() if name.endswith("_token") and text}


def add_declared_tokens(
    core: tokenizers.Tokenizer, source: ModelSource, settings: dict[str, Any]
) -> frozenset[int]:
    """Gives `core` each token at its declared id. Returns the ids that were skipped to reach them.

    Where a declaration contradicts tokenizer.json, that file stands.
    """
    control = set(named_tokens(settings).values())
    for key in _LISTS:
        if isinstance(entries := settings.get(key), list):
            control.update(map(_content, entries))
    declared = _declarations(source, settings, control)
    for text in control:
        if len(text) > 1 and (token := core.token_to_id(text)) is not None:
            declared.setdefault(token, AddedToken(text, special=True, normalized=False))

    added, size = core.get_added_tokens_decoder(), max(core.get_vocab().values()) + 1
    missing: list[AddedToken] = []
    gaps: list[int] = []
    for token, entry in sorted(declared.items()):
        known_as = core.token_to_id(entry.content)
        if known_as == token and token not in added:
            missing.append(entry)  # it is in the vocabulary, but text would be split inside it
        elif known_as is None and size <= token < size + _WIDEST_GAP:
            # The library numbers new tokens in sequence, so a gap is filled with placeholders.
            skipped = range(size, token)
            missing += [AddedToken(f"[PAD{each}]", special=True) for each in skipped]
            missing.append(entry)
            gaps += skipped
            size = token + 1
    core.add_tokens(missing)
    for token, entry in declared.items():
        if entry in missing and core.token_to_id(entry.content) != token:
            raise LmtuiError(
                f"{source.name} declares the token {entry.content!r} with the id {token}, "
                "which its tokenizer.json cannot give it. Save the tokenizer again."
            )
    return frozenset(gaps)


def adapter_settings(adapter: Adapter) -> dict[str, Any]:
    """Reads its tokenizer_config.json, which here also declares the tokens of its
    tokenizer.json."""
    settings = adapter.read("special_tokens_map.json") | adapter.read("tokenizer_config.json")
    try:
        listed = adapter.read("tokenizer.json").get("added_tokens", [])
        table = (settings.get("added_tokens_decoder") or {}) | {str(e["id"]): e for e in listed}
    except (LookupError, TypeError) as error:
        raise _not_by_id(adapter, error) from None
    return settings | {"added_tokens_decoder": table}


def adapter_tokens(adapter: Adapter) -> dict[int, str]:
    """Returns the added tokens of an adapter's tokenizer, but for one that only pads training's
    batches."""
    settings = adapter_settings(adapter)
    named = named_tokens(settings)
    return {
        token: entry.content
        for token, entry in _declarations(adapter, settings, set()).items()
        if not entry.content == named.get("pad_token") != named.get("eos_token")
    }


def check_embedded(adapter: Adapter, rows: int) -> None:
    """Refuses an adapter that has a token past the `rows` of the embedding table."""
    for token, text in adapter_tokens(adapter).items():
        if token >= rows:
            raise LmtuiError(
                f"The adapter {adapter.name} adds the token {text!r}, and holds no embedding for "
                "it. Save it from PEFT again, with save_embedding_layers=True."
            )


def _declarations(
    source: ModelSource, settings: dict[str, Any], control: set[str]
) -> dict[int, AddedToken]:
    declared = {}
    table = settings.get("added_tokens_decoder") or {}
    try:
        # On the Hub the older file only repeats the table, and is not worth a download.
        if source.is_local or not table:
            for text, token in source.read("added_tokens.json").items():
                special = text in control
                declared[int(token)] = AddedToken(text, special=special, normalized=not special)
        for token, entry in table.items():
            flags = {flag: entry[flag] for flag in _FLAGS if flag in entry}
            declared[int(token)] = AddedToken(entry["content"], **flags)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise _not_by_id(source, error) from None
    return declared


def _not_by_id(source: ModelSource, error: Exception) -> LmtuiError:
    return LmtuiError(
        f"The added tokens of {source.name} are not listed by id ({error!r}). "
        "Check its tokenizer_config.json and added_tokens.json."
    )


def _content(entry: object) -> str:
    """Returns a token's text, which is written as it is or in a table."""
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else ""
