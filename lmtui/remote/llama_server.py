"""llama.cpp's server, through its native routes. It lends us its tokenizer too."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from lmtui.decoding.runner import Continuation
from lmtui.decoding.settings import Settings
from lmtui.remote.cards import Card, read_cards
from lmtui.remote.client import Body, Client
from lmtui.remote.dialect import SPARE_TOKENS, Dialect, Draws, Scored
from lmtui.text.tokenizer import Tokenizer, spell_piece
from lmtui.util.errors import LmtuiError

_MARKER = re.compile(r"<[^<>\s]{1,60}>|\[[A-Z_/]{2,30}\]")
_FALLBACK_TEMPLATE = "aa586b9f0ec1c258982de52e2acbd0d79d675958"
"""The SHA-1 of the ChatML template that it reports for a model with none."""


class ServerTokenizer(Tokenizer):
    def __init__(self, ask: Callable[[str, Body], Any], props: Body, size: int) -> None:
        self._ask, self.size = ask, size
        self.pieces: dict[int, bytes] = {}
        template = props.get("chat_template") or ""
        is_own = template and hashlib.sha1(template.encode()).hexdigest() != _FALLBACK_TEMPLATE
        self.chat_template = template if is_own else None
        self.named_tokens = {name: props.get(name, "") for name in ("bos_token", "eos_token")}
        bos, eos = (self.encode(text, special=True)[-1:] for text in self.named_tokens.values())
        self.bos_id, self.end_ids = next(iter(bos), None), frozenset(eos)
        self.start_ids = ask("/tokenize", {"content": "", "add_special": True})["tokens"][:1]
        # No route lists the control tokens: they are the markers that only special parsing finds.
        markers = set(_MARKER.findall(self._spell(list(range(size)))))
        text = "\n".join(sorted(markers))
        found = set(self.encode(text, special=True)).difference(self.encode(text))
        self.special_ids = frozenset(t for t in found if self.decode([t]) in markers)

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        body = {"content": text, "parse_special": special, "with_pieces": True}
        tokens = self._ask("/tokenize", body)["tokens"]
        for token in tokens:
            piece = token["piece"]
            self.pieces[token["id"]] = piece.encode() if isinstance(piece, str) else bytes(piece)
        return [token["id"] for token in tokens]

    def piece(self, token: int) -> bytes:
        if token not in self.pieces:
            self.pieces[token] = self._spell([token]).encode()
        return self.pieces[token]

    def _spell(self, ids: list[int]) -> str:
        return str(self._ask("/detokenize", {"tokens": ids})["content"])


def _loaded_card(client: Client, name: str) -> Card:
    """Waits for a loaded model's card. The router lists a model's sizes a moment after it reports
    the model as loaded."""
    retries = client.retries()
    while True:
        card = next(each for each in read_cards(client) or () if each["id"] == name)
        if card.get("meta"):
            return card
        if not retries.after_failure():
            raise LmtuiError(
                f"The router at {client.host} does not tell the size of its models' "
                "vocabularies. Update llama-server, or start it with one model."
            )


class LlamaServer(Dialect):
    engine = "llama-server"
    tokenizer: ServerTokenizer

    def __init__(self, client: Client, card: Card) -> None:
        super().__init__(client)
        self._named = {"model": card["id"]}  # in router mode, every request must name it
        props = client.ask(f"/props?{urlencode(self._named)}", patient=True)
        if not card.get("meta"):  # the router has only now loaded it
            card = _loaded_card(client, card["id"])
        self.model, self.parameters = Path(card["id"]).name, card["meta"]["n_params"]
        self.build = card["meta"].get("size")
        self.context = props["default_generation_settings"]["n_ctx"]
        self.concurrency = props["total_slots"]
        self.tokenizer = ServerTokenizer(self._ask, props, card["meta"]["n_vocab"])

    def sample(self, ids: list[int], settings: Settings, top: int) -> Draws:
        body = {
            **{
                name: getattr(settings, name) for name in ("temperature", "top_k", "top_p", "min_p")
            },
            "presence_penalty": settings.presence_penalty,
            "frequency_penalty": settings.frequency_penalty,
            "repeat_penalty": settings.repetition_penalty,
            "repeat_last_n": self.context,
            "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
            "logit_bias": [*settings.bias.items(), *((token, False) for token in settings.ban)],
            "seed": settings.seed,
            "prompt": ids,
            "n_predict": settings.max_tokens + SPARE_TOKENS,
            "n_probs": top,
            "stream": True,
        }
        sent, held, missed = 0, None, ""
        with closing(self.client.events("/completion", self._named | body)) as events:
            for event in events:
                if held and event.get("stop_type") == "eos":
                    self.tokenizer.end_ids |= {held.token}
                if held:
                    yield held
                held = None
                if event["stop"] or not event.get("completion_probabilities"):
                    continue
                if event["tokens_predicted"] > sent + 1:
                    missed = event["content"]
                    break
                scored, sent = self._scored(event["completion_probabilities"][0]), sent + 1
                ids = [*ids, scored.token]
                if event["content"]:
                    yield scored
                else:
                    held = scored  # the next event tells whether this was an end token
        # It sends nothing for a token that ends inside a character, so those are scored afresh.
        if missed:
            yield from self.score(ids + self.tokenizer.encode_continuation(missed), len(ids), top)

    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        """Scores by forcing each token. It has no prompt log-probabilities, but reports a forced
        token's raw one."""
        return [self._one(ids[:at], ids[at], top) for at in range(given, len(ids))]

    def totals(self, group: Sequence[Continuation]) -> list[float]:
        return self.totals_by_step(group)

    def _ask(self, path: str, body: Body) -> Any:
        return self.client.ask(path, self._named | body)

    def _one(self, ids: list[int], token: int, top: int) -> Scored:
        is_whole = not spell_piece(self.tokenizer.piece(token))[1]
        if is_whole and (scored := self._force(ids, token, top)):
            return scored
        for width in (200, self.tokenizer.size):  # part of a character: look it up among the rest
            wide = self._force(ids, self.tokenizer.encode("a")[-1], width)
            if wide and token in (found := dict(wide.top)):
                return Scored(token, found[token], wide.top[:top])
        raise KeyError(f"the log-probability of token {token}")

    def _force(self, ids: list[int], token: int, top: int) -> Scored | None:
        body = {"prompt": ids, "n_predict": 1, "n_probs": top, "temperature": 0}
        reply = self._ask("/completion", body | {"logit_bias": [(token, 1e4)]})
        return next(map(self._scored, reply.get("completion_probabilities", ())), None)

    def _scored(self, entry: dict[str, Any]) -> Scored:
        for each in entry["top_logprobs"]:
            if each["bytes"]:  # a control token has none here
                self.tokenizer.pieces.setdefault(each["id"], bytes(each["bytes"]))
        top = [(each["id"], each["logprob"]) for each in entry["top_logprobs"]]
        return Scored(entry["id"], entry["logprob"], top)
