"""The tokenizer and chat template that a GGUF file carries."""

import ctypes
from itertools import groupby

import llama_cpp

from lmtui.backends.llama.native import GgufModel
from lmtui.text.tokenizer import Tokenizer, encode_after_anchor
from lmtui.util.errors import LmtuiError

SPACE_KEY = "lmtui.prepend_scheme"
"""Says in a file that we converted where SentencePiece puts a space before text:

- legacy: at the start and after each added token, which is all that llama.cpp can do;
- always: in the same places, unless the text has a space there;
- first: at the start alone, unless the text has a space there.
"""
_ADDED = (
    llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
    | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
    | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
)


class GgufTokenizer(Tokenizer):
    def __init__(self, model: GgufModel) -> None:
        self._model = model  # it owns the vocabulary
        self._vocab = vocab = model.vocab
        self._pieces: dict[int, bytes] = {}
        if llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise LmtuiError("This GGUF file has no tokenizer. Choose one that includes it.")
        self.size = llama_cpp.llama_vocab_n_tokens(vocab)
        ids = range(self.size)
        self.end_ids = frozenset(t for t in ids if llama_cpp.llama_vocab_is_eog(vocab, t))
        self.special_ids = frozenset(t for t in ids if llama_cpp.llama_vocab_is_control(vocab, t))

        named = {
            "bos_token": llama_cpp.llama_vocab_bos(vocab),
            "eos_token": llama_cpp.llama_vocab_eos(vocab),
        }
        self.named_tokens = {name: self.decode([t]) for name, t in named.items() if t in ids}
        self.bos_id = named["bos_token"] if named["bos_token"] in ids else None
        adds_bos = llama_cpp.llama_vocab_get_add_bos(vocab)
        self.start_ids = [self.bos_id] if adds_bos and self.bos_id is not None else []
        template = llama_cpp.llama_model_chat_template(model.pointer, None)
        self.chat_template = template.decode() if template else None
        is_sentencepiece = llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_SPM
        self._prepends = is_sentencepiece and self.join(self._tokenize("a")) == b" a"
        self._scheme = model.metadata(SPACE_KEY)

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        ids = self._tokenize(text, special)
        if not self._prepends and not self._scheme:
            return ids
        mended: list[int] = []
        for is_added, group in groupby(ids, self._is_added):
            run = list(group)
            if not is_added:
                own = self.decode(run).removeprefix(" " * self._prepends)
                wanted = self._wants_space(own, is_first=not mended)
                if wanted != self._prepends:
                    run = encode_after_anchor(self._tokenize, " " * wanted + own)
            mended += run
        return mended

    def _wants_space(self, text: str, is_first: bool) -> bool:
        """Returns whether a stretch of text between added tokens gets a space before it.

        A ready-made file does not say which scheme its model has. A chat template that writes a
        space after a control token was made for a tokenizer that adds none, so it gets no second.
        """
        scheme = self._scheme or ("legacy" if is_first else "always")
        if scheme == "legacy":
            return True
        return not text.startswith(" ") and (is_first or scheme == "always")

    def _is_added(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_get_attr(self._vocab, token) & _ADDED)

    def _tokenize(self, text: str, special: bool = False) -> list[int]:
        data = text.encode()
        # At worst a token per byte, where a space has become the three bytes of U+2581.
        ids = (llama_cpp.llama_token * (3 * len(data) + 8))()
        count = llama_cpp.llama_tokenize(
            self._vocab, data, len(data), ids, len(ids), False, special
        )
        return list(ids[:count])

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            self._pieces[token] = self._spell(token) if 0 <= token < self.size else b""
        return self._pieces[token]

    def _spell(self, token: int, room: int = 32) -> bytes:
        buffer = ctypes.create_string_buffer(room)
        length = llama_cpp.llama_token_to_piece(self._vocab, token, buffer, room, 0, True)
        return buffer.raw[:length] if length >= 0 else self._spell(token, -length)
