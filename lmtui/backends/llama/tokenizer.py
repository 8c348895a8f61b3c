"""The tokenizer and chat template that a GGUF file carries."""

import ctypes

import llama_cpp

from lmtui.backends.llama.native import GgufModel
from lmtui.errors import LmtuiError
from lmtui.text.tokenizer import Tokenizer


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

    def encode(self, text: str, *, special: bool = False) -> list[int]:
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
