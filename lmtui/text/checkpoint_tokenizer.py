"""A checkpoint's tokenizer.json, used as it is.

transformers' own tokenizer classes replace the file's splitting rules, which changes the ids.
"""

import copy
import json
import re
from typing import Any

import tokenizers

from lmtui.models.adapter import Adapter
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.source import ModelSource
from lmtui.text.declared_tokens import (
    adapter_settings,
    adapter_tokens,
    add_declared_tokens,
    named_tokens,
)
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError

BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

# Byte-level BPE spells printable bytes as themselves, and the others as U+0100 onwards.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


class CheckpointTokenizer(Tokenizer):
    def __init__(self, checkpoint: Checkpoint, core: tokenizers.Tokenizer | None = None) -> None:
        self._checkpoint = checkpoint
        self._bare_core = copy.deepcopy(core) if checkpoint.adapter else None
        self.core = core or _read(checkpoint)
        self.core.no_truncation()
        self.core.no_padding()
        settings = checkpoint.read("special_tokens_map.json")
        settings |= checkpoint.read("tokenizer_config.json")
        self.named_tokens = named_tokens(settings)
        self.gaps = add_declared_tokens(self.core, checkpoint, settings)
        """Ids below a declared token that have no token themselves."""
        if adapter := checkpoint.adapter:
            self.gaps |= add_declared_tokens(self.core, adapter, adapter_settings(adapter))
        self.size = max(self.core.get_vocab().values()) + 1
        self.added = self.core.get_added_tokens_decoder()
        self._decoder = json.loads(self.core.decoder.__getstate__()) if self.core.decoder else {}
        self._pieces: dict[int, bytes] = {}

        self.chat_template = _chat_template(checkpoint, settings)
        self.end_ids = frozenset(self._declared(checkpoint, "eos_token"))
        self.bos_id = next(iter(self._declared(checkpoint, "bos_token")), None)
        self.special_ids = frozenset(
            token for token, entry in self.added.items() if entry.special or token in self.end_ids
        )
        self._keep_literal(self.special_ids)

        marked = self.core.encode("a")
        self.start_ids = marked.ids[: [*marked.special_tokens_mask, 0].index(0)]
        if settings.get("add_bos_token") and not self.start_ids and self.bos_id is not None:
            self.start_ids = [self.bos_id]
        if adapter:
            adopt_chat_format(self, adapter)

    def without_adapter(self) -> "CheckpointTokenizer":
        """Returns the base model's own tokenizer."""
        if self._checkpoint.adapter is None:
            return self
        base = copy.copy(self._checkpoint)
        base.adapter = None
        return CheckpointTokenizer(base, self._bare_core)

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        self.core.encode_special_tokens = not special
        return list(self.core.encode(text, add_special_tokens=False).ids)

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            self._pieces[token] = self._spell(token)
        return self._pieces[token]

    def _spell(self, token: int) -> bytes:
        name: str | None = self.core.id_to_token(token)
        if name is None or token in self.gaps:
            return b""
        kinds = {step.get("type") for step in self._decoder.get("decoders", [self._decoder])}
        if token in self.added:
            # Gemma's runs of spaces are added tokens, in SentencePiece's spelling.
            if kinds & {"Metaspace", "Replace"} and not self.added[token].special:
                return name.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()
            return name.encode()
        if "ByteLevel" in kinds and set(name) <= _BYTE_OF.keys():
            return bytes(_BYTE_OF[char] for char in name)
        if "ByteFallback" in kinds and (byte := BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(byte[1])
        if "BPEDecoder" in kinds:
            return name.replace(self._decoder["suffix"], " ").encode()
        # Decoders treat a text's first token differently, so put another before this one.
        text: str = self.core.decoder.decode(["a", name]) if self._decoder else f"a {name}"
        return text[1:].encode()

    def _declared(self, checkpoint: Checkpoint, role: str) -> list[int]:
        """Returns every id that the tokenizer, the generation config or the model config gives a
        role."""
        values = [self.core.token_to_id(self.named_tokens.get(role, ""))]
        generation = checkpoint.read("generation_config.json")
        for source in (generation, checkpoint.config, checkpoint.text_config):
            value = source.get(f"{role}_id")
            values += value if isinstance(value, list) else [value]
        return [value for value in values if isinstance(value, int) and 0 <= value < self.size]

    def _keep_literal(self, ids: frozenset[int]) -> None:
        """Marks these ids as special. Some files leave an end token unmarked, and typing it would
        then end a turn."""
        if unmarked := [self.added[token] for token in ids if not self.added[token].special]:
            self.core.add_special_tokens(unmarked)


def adopt_chat_format(tokenizer: Tokenizer, adapter: Adapter) -> None:
    """Takes over an adapter's chat format. An adapter that was saved with a tokenizer was trained
    with its template and end token."""
    settings = adapter.read("tokenizer_config.json")
    named = named_tokens(settings)
    for token, text in adapter_tokens(adapter).items():
        if not tokenizer.piece(token):
            raise LmtuiError(
                f"The adapter {adapter.name} adds the token {text!r}, which this model cannot "
                "take. Use it with the checkpoint that it was made for, and not with a GGUF."
            )
    tokenizer.chat_template = _chat_template(adapter, settings) or tokenizer.chat_template
    end = named.get("eos_token")
    if ends := {token for token in tokenizer.special_ids if tokenizer.decode([token]) == end}:
        tokenizer.named_tokens["eos_token"] = named["eos_token"]
        tokenizer.end_ids |= ends


def _read(checkpoint: Checkpoint) -> tokenizers.Tokenizer:
    path = checkpoint.folder / "tokenizer.json"
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing more specific
        raise LmtuiError(f"Could not read {path}: {error}. Get the model again.") from None


def _chat_template(source: ModelSource, settings: dict[str, Any]) -> str | None:
    if "chat_template.jinja" in source.files:
        return source.read_text("chat_template.jinja")
    template = settings.get("chat_template")
    for file in ("chat_template.json", "processor_config.json"):  # of a multimodal checkpoint
        template = template or source.read(file).get("chat_template")
    if isinstance(template, list):
        template = {entry.get("name"): entry.get("template") for entry in template}
    if isinstance(template, dict):
        template = template.get("default")
    return template if isinstance(template, str) else None
