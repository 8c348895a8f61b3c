"""A checkpoint's tokenizer in GGUF's terms, so that the file also works on its own."""

import json
import re
from typing import Any

import gguf
import tokenizers

from lmtui.backends.llama.native import GgufModel
from lmtui.backends.llama.tokenizer import SPACE_KEY, GgufTokenizer
from lmtui.text.checkpoint_tokenizer import BYTE_TOKEN, CheckpointTokenizer
from lmtui.util.errors import UnsupportedModelError

# llama.cpp has its splitting rules built in, and picks one by name. Each is known here by how it
# cuts one string.
_RULE_PROBE = "I'LL pay 90817.\n\n1 myWord"
_RULES = {
    "I|'|LL| pay| 90817|.|\n|\n|1| myWord": "gpt-2",
    "I|'|LL| pay| |9|0|8|1|7|.|\n\n|1| myWord": "smollm",
    "I|'LL| pay| |9|0|8|1|7|.\n\n|1| myWord": "qwen2",
    "I|'LL| pay| |908|17|.\n\n|1| myWord": "llama-bpe",
    "I|'LL| pay| |9|0|8|1|7|.\n\n|1| my|Word": "tekken",
    "I'LL| pay| |908|17|.\n\n|1| my|Word": "gpt-4o",
}
_CHECKS = (
    _RULE_PROBE,
    "a  1\tb   c",
    "Steps:\n\n1. Mix [it] (well)!",
    "naïve 鬱 日本語 🦦, isn't it?",
)
_PHI3 = re.compile(r"(phi)-?(3)", re.IGNORECASE)
_PHI3_TOKENS = ("<unk>", "<s>", "</s>", "<|endoftext|>")


def has_known_form(tokenizer: CheckpointTokenizer) -> bool:
    """Returns whether `Vocabulary` can write this kind of tokenizer."""
    return isinstance(tokenizer.core.model, tokenizers.models.BPE)


def check_token_ids(model: GgufModel, tokenizer: CheckpointTokenizer) -> None:
    written = GgufTokenizer(model)
    for text in _CHECKS:
        if written.encode(text) != tokenizer.encode(text):
            raise UnsupportedModelError(f"llama.cpp would tokenize {text!r} differently")


class Vocabulary:
    def __init__(self, tokenizer: CheckpointTokenizer, rule: str | None = None) -> None:
        """`rule` is llama.cpp's name for the tokenizer's way of splitting, if that is known."""
        self._tokenizer = tokenizer
        self._model: dict[str, Any] = json.loads(tokenizer.core.to_str())["model"]
        if not has_known_form(tokenizer):
            raise UnsupportedModelError(f"its tokenizer is of the {self._model['type']} kind")
        self._rule = None if self._model["byte_fallback"] else rule or self._splitting_rule()

    def model_name(self, name: str) -> str:
        """Returns the name to write in the file. In a file named for Phi-3, llama.cpp makes control
        tokens swallow the space after them.

        It then fails without Phi-3's tokens, so the name must say so only if the tokenizer does.
        """
        tokenizer = self._tokenizer
        has_tokens = all(tokenizer.core.token_to_id(each) is not None for each in _PHI3_TOKENS)
        if not has_tokens or not any(token.rstrip for token in tokenizer.added.values()):
            return _PHI3.sub(r"\1 \2", name)
        return name if _PHI3.search(name) else f"{name} (phi-3)"

    def describe(self, writer: gguf.GGUFWriter, rows: int) -> None:
        """Writes the vocabulary. `rows` is the height of the embedding table, which may be
        padded."""
        tokenizer = self._tokenizer
        names = [tokenizer.core.id_to_token(token) for token in range(rows)]
        writer.add_token_list([name or f"[PAD{token}]" for token, name in enumerate(names)])
        writer.add_token_types([self._kind(token, name) for token, name in enumerate(names)])
        merges = self._model["merges"]
        if self._rule:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(self._rule)
            writer.add_token_merges([" ".join(pair) for pair in merges])
        else:
            # SentencePiece merges by score, so a piece scores by its earliest merge.
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
            writer.add_tokenizer_model("llama")
            writer.add_token_scores([-float(ranks.get(name, len(merges))) for name in names])
            self._describe_spaces(writer)

        if tokenizer.bos_id is not None and tokenizer.bos_id < rows:
            writer.add_bos_token_id(tokenizer.bos_id)
        writer.add_add_bos_token(bool(tokenizer.start_ids))
        # The tokenizer's own end token comes first: it is the one that chat templates print.
        own = tokenizer.core.token_to_id(tokenizer.named_tokens.get("eos_token", ""))
        ends = sorted(tokenizer.end_ids, key=lambda token: (token != own, token))
        slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add, token in zip(slots, ends, strict=False):
            add(token)
        if tokenizer.chat_template:
            writer.add_chat_template(tokenizer.chat_template)

    def _describe_spaces(self, writer: gguf.GGUFWriter) -> None:
        """Writes where spaces are added. Other programs know only llama.cpp's own switch, which is
        set to get chats right."""
        tokenizer = self._tokenizer
        scheme = self._prepend_scheme() if tokenizer.adds_space else None
        if scheme:
            writer.add_string(SPACE_KEY, scheme)
        spoils_chats = scheme == "first" and tokenizer.chat_template is not None
        writer.add_add_space_prefix(tokenizer.adds_space and not spoils_chats)

    def _prepend_scheme(self) -> str:
        tokenizer = self._tokenizer
        if tokenizer.decode(tokenizer.encode(" a")) == "  a":
            return "legacy"
        controls = [tokenizer.decode([token]) for token in sorted(tokenizer.special_ids)[:1]]
        after_control = tokenizer.encode("".join(controls) + "a", special=True)
        return "always" if tokenizer.decode(after_control).endswith(" a") else "first"

    def _splitting_rule(self) -> str:
        splitter = self._tokenizer.core.pre_tokenizer
        words = splitter.pre_tokenize_str(_RULE_PROBE) if splitter else []
        rule = _RULES.get("|".join(_RULE_PROBE[start:end] for _, (start, end) in words))
        if rule is None:
            raise UnsupportedModelError("its tokenizer splits text by a rule that we do not know")
        # Llama 3 takes a word that is in the vocabulary whole. OLMo 2 splits alike, but merges it.
        if rule == "llama-bpe" and not self._model.get("ignore_merges"):
            return "dbrx"
        return rule

    def _kind(self, token: int, name: str | None) -> gguf.TokenType:
        if name is None or token in self._tokenizer.gaps:
            return gguf.TokenType.UNUSED
        if token in self._tokenizer.special_ids:
            return gguf.TokenType.CONTROL
        if not self._rule and BYTE_TOKEN.fullmatch(name):
            return gguf.TokenType.BYTE
        # Gemma lists its runs of spaces as added tokens, but text reaches them by merging.
        if token in self._tokenizer.added and self._tokenizer.piece(token) == name.encode():
            return gguf.TokenType.USER_DEFINED
        return gguf.TokenType.NORMAL
