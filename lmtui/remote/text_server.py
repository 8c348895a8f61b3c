"""A server that takes text, and gives tokens by their spelling, each with its top candidates."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from lmtui.decoding.events import Reason
from lmtui.decoding.settings import Settings
from lmtui.remote import probing
from lmtui.remote.client import BrokenStreamError, RefusedError
from lmtui.remote.dialect import MOST_LOGPROBS, SPARE_TOKENS, Dialect, Draws, Scored
from lmtui.remote.synthetic_ids import synthetic_id
from lmtui.util.errors import LmtuiError, shortened

_LOST = "\N{REPLACEMENT CHARACTER}".encode()
"""What a server sends for a byte that is only part of a character."""
_UNKNOWN = -9999.0
"""What OpenAI sends for the log-probability of a token outside its top 20."""

Entry = dict[str, Any]
"""A token in the OpenAI API's form: `token`, `bytes`, `logprob` and `top_logprobs`."""


class Chunk(NamedTuple):
    text: str
    entries: list[Entry]
    ending: Reason | None = None
    is_thought: bool = False


Chunks = Generator[Chunk, None, None]


class TextServer(Dialect):
    has_ids = False
    hottest = 1.0
    """The temperature that is likeliest to draw something other than an end token."""

    @abstractmethod
    def chunks(self, ids: list[int], settings: Settings, top: int) -> Chunks: ...

    def sample(self, ids: list[int], settings: Settings, top: int) -> Draws:
        settings = settings.replace(
            max_tokens=min(settings.max_tokens + SPARE_TOKENS, self.context)
        )
        held: list[Entry] = []
        alignment = _Alignment(self.tokenizer.join(ids))
        with closing(self.chunks(ids, settings, min(top, self.most_candidates))) as chunks:
            for chunk in chunks:
                held += chunk.entries
                alignment.said += b"" if chunk.is_thought else chunk.text.encode(errors="replace")
                pieces = [_piece(entry) for entry in held]
                if held and (chunk.text or not any(map(_is_lost, pieces))):
                    for piece, entry in alignment.place(_restored(pieces, chunk.text), held):
                        yield from [_scored(entry, piece)] if entry else self._unscored(piece)
                    held = []
                if chunk.ending:
                    yield from self._unscored(alignment.rest())
                    yield chunk.ending
                    return
        raise BrokenStreamError("it stopped before the answer's end")

    def predict(self, ids: list[int], top: int, also: int | None) -> Scored:
        """Predicts a token. It reports a position only if it writes a token there, and an end token
        is not one."""
        for seed, temperature in enumerate((1.0, *[self.hottest] * 3)):
            settings = Settings(temperature=temperature, max_tokens=1, seed=seed)
            for drawn in probing.draw(self, ids, settings, MOST_LOGPROBS):
                if not (ranked := sorted(drawn.top, key=lambda pair: -pair[1])):
                    continue
                token = also if also in dict(ranked) else ranked[0][0]
                return Scored(token, dict(ranked)[token], ranked[:top])
        raise LmtuiError(
            f"{self.client.host} gives no probabilities here. It has none for an answer's end, "
            "and it may have none for a character of several tokens."
        )

    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        """Scores a text by cutting it anew: each time, the longest candidate that it starts with is
        taken."""
        piece, found = self.tokenizer.piece, []
        before, rest = ids[:given], self.tokenizer.join(ids[given:])
        if _is_lost(rest):
            raise LmtuiError(f"{self.client.host} does not tell which bytes that token has.")
        while rest:
            ranked = self.predict(before, MOST_LOGPROBS, None).top
            fitting = [
                pair for pair in ranked if piece(pair[0]) and rest.startswith(piece(pair[0]))
            ]
            if not fitting:
                raise LmtuiError(
                    f"{self.client.host} scores only its top {len(ranked)} candidates, and none "
                    f"starts '{shortened(rest.decode(errors='replace'))}'. Take a listed one."
                )
            token, logprob = max(fitting, key=lambda pair: len(piece(pair[0])))
            found.append(Scored(token, logprob, ranked[:top]))
            before, rest = [*before, token], rest.removeprefix(piece(token))
        return found

    def check_scoring(self) -> None:
        raise LmtuiError(
            f"{self.client.host} gives probabilities only for what it writes, so it cannot score "
            "labels, options or a prompt. llama-server, vLLM and SGLang can, and so can "
            "--backend torch or llama."
        )

    def check_settings(self, settings: Settings) -> None:
        if settings.bias or settings.ban:
            raise LmtuiError(
                f"{self.client.host} gives no token ids, so no token can be banned or biased."
            )

    @property
    def limits(self) -> list[str]:
        return ["no label scoring", "no bias or ban"]

    def text_of(self, ids: list[int]) -> str:
        try:
            return self.tokenizer.join(ids).decode()
        except UnicodeDecodeError:
            raise LmtuiError(
                f"{self.client.host} takes only whole characters, so it cannot go on from inside "
                "one. Take a token before it."
            ) from None

    def no_logprobs(self) -> LmtuiError:
        return RefusedError(
            f"{self.client.host} answers, but sends no log-probabilities for {self.model}, and "
            "lmtui draws its bars from them. Update the server, or choose another model."
        )

    def _unscored(self, text: bytes) -> list[Scored]:
        words = self.tokenizer.encode(text.decode(errors="replace"))
        return [Scored(word, math.nan, []) for word in words]


class _Alignment:
    """Matches a server's tokens with its text, to find the text that came without tokens."""

    def __init__(self, prompt: bytes) -> None:
        self.said = b""
        """The text that no token has been matched with yet."""
        self._unsaid = b""
        """The tokens whose text has not come. A server holds some back, and leaves out markers."""
        self._prompt = prompt

    def place(self, pieces: list[bytes], entries: list[Entry]) -> list[tuple[bytes, Entry | None]]:
        """Returns the tokens, and with no entry the text before and between them."""
        whole, tokens = b"".join(pieces), zip(pieces, entries, strict=True)
        placed: list[tuple[bytes, Entry | None]] = []
        if whole and self.said.endswith(whole):
            self.said = self.said.removesuffix(whole)
            placed = [(self.rest(), None), *tokens]
        elif self.said.strip() in self._unsaid + whole:
            placed, self.said, self._unsaid = [*tokens], b"", self._unsaid + whole
        else:  # the text is what counts, so a token that it does not hold is left out
            self.said = self.rest()
            for piece, entry in tokens:
                if piece and piece in self.said:
                    before, _, self.said = self.said.partition(piece)
                    placed += [(before, None), (piece, entry)]
        self._prompt = b""
        return placed

    def rest(self) -> bytes:
        """Takes the text that has no tokens. Some servers repeat an answer's given start."""
        said, unsaid, self.said, self._unsaid = self.said, self._unsaid, b"", b""
        bare = said.strip() or said
        if bare in unsaid or self._prompt.rstrip().endswith(bare):
            return b""
        return said.removeprefix(unsaid)


def _piece(entry: Entry) -> bytes:
    return bytes(entry.get("bytes") or b"") or str(entry["token"]).encode(errors="replace")


def _is_lost(piece: bytes) -> bool:
    return not piece or _LOST in piece


def _restored(pieces: list[bytes], text: str) -> list[bytes]:
    """Restores tokens' bytes. Tokens that split a character come without their bytes, but the text
    has them."""
    whole = text.encode(errors="replace")
    if b"".join(pieces) == whole or not any(map(_is_lost, pieces)):
        return pieces
    lengths = [len(piece.replace(_LOST, b"?")) for piece in pieces]
    if sum(lengths) != len(whole):  # where they split it is unknown, so the last gets it all
        lengths = [0] * (len(pieces) - 1) + [len(whole)]
    source = iter(whole)
    return [bytes(islice(source, length)) for length in lengths]


def _is_known(entry: Entry) -> bool:
    return entry["logprob"] is not None and entry["logprob"] > _UNKNOWN


def _is_last_piece(entry: Entry, listed: list[Entry]) -> bool:
    """Returns whether the entry spells a whole character, but has the numbers of its last token
    alone.

    llama-server, and so Ollama, sends nothing for a token that ends inside a character. The
    candidates give it away: they are the ways to finish one.
    """
    piece = _piece(entry)
    if piece.isascii() or _is_inside(piece) or piece in map(_piece, listed):
        return False
    duplicates = [each for each in listed if each["logprob"] == entry["logprob"]]
    return any(_is_inside(_piece(each)) for each in duplicates or listed[:1])


def _is_inside(piece: bytes) -> bool:
    """Returns whether it starts inside a character."""
    return piece.startswith(_LOST) or b"\x80" <= piece[:1] <= b"\xbf"


def _scored(entry: Entry, piece: bytes) -> Scored:
    """Reads an entry. `piece` holds the drawn token's true bytes."""
    listed = sorted(filter(_is_known, entry["top_logprobs"] or ()), key=lambda e: -e["logprob"])
    if _is_last_piece(entry, listed):
        return Scored(synthetic_id(piece), math.nan, [])
    own, top = None, []
    duplicates: Counter[bytes] = Counter()
    for each in listed[:MOST_LOGPROBS]:
        is_own = own is None and (_piece(each), each["logprob"]) == (
            _piece(entry),
            entry["logprob"],
        )
        spelling = piece if is_own else _piece(each)
        top.append((synthetic_id(spelling, duplicates[spelling]), each["logprob"]))
        duplicates[spelling] += 1
        if is_own:
            own = top[-1][0]
    if own is None:
        own = synthetic_id(piece, duplicates[piece] if _is_lost(piece) else 0)
    return Scored(own, entry["logprob"] if _is_known(entry) else dict(top).get(own, math.nan), top)
