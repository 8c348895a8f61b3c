"""A server that takes text, and gives tokens by their spelling, each with its top candidates."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from lmtui.decoding.events import Reason
from lmtui.decoding.settings import Settings
from lmtui.errors import LmtuiError, shortened, warn
from lmtui.remote import habits
from lmtui.remote.client import BrokenStreamError
from lmtui.remote.dialect import MOST_LOGPROBS, SPARE_TOKENS, Dialect, Draws, Scored
from lmtui.remote.stand_ins import stand_in

_LOST = "\N{REPLACEMENT CHARACTER}".encode()
"""What a server sends for a byte that is only part of a character."""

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
        said, spelled = "", b""
        with closing(self.chunks(ids, settings, min(top, MOST_LOGPROBS))) as chunks:
            for chunk in chunks:
                held += chunk.entries
                said += "" if chunk.is_thought else chunk.text
                pieces = [_piece(entry) for entry in held]
                if chunk.text or not any(map(_is_lost, pieces)):
                    for entry, piece in zip(held, _restored(pieces, chunk.text), strict=True):
                        spelled += piece
                        yield _scored(entry, piece)
                    held = []
                if chunk.ending:
                    self._check_spelled(said.strip(), spelled, self.tokenizer.join(ids))
                    yield chunk.ending
                    return
        raise BrokenStreamError("it stopped before the answer's end")

    def predict(self, ids: list[int], top: int, also: int | None) -> Scored:
        """It reports a position only if it writes a token there, and an end token is not one."""
        for seed, temperature in enumerate((1.0, *[self.hottest] * 3)):
            settings = Settings(temperature=temperature, max_tokens=1, seed=seed)
            for drawn in habits.draw(self, ids, settings, MOST_LOGPROBS):
                ranked = sorted(drawn.top, key=lambda pair: -pair[1])
                token = also if also in dict(ranked) else ranked[0][0]
                return Scored(token, dict(ranked)[token], ranked[:top])
        raise LmtuiError(
            f"The model ends its answer here, and {self.client.host} gives no probabilities "
            "for an ending."
        )

    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        """The text is cut anew: each time, the longest candidate that it starts with is taken."""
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
        return LmtuiError(
            f"{self.client.host} answers, but sends no log-probabilities for {self.model}, and "
            "lmtui draws its bars from them. Update the server, or choose another model."
        )

    def _check_spelled(self, said: str, spelled: bytes, prompt: bytes) -> None:
        """Some servers repeat the answer's given start, so the prompt's end counts too."""
        if said.encode() in prompt + spelled:
            return
        if not spelled:
            raise self.no_logprobs()
        warn(f"{self.client.host} wrote some text without its tokens, so it is missing here.")


def _piece(entry: Entry) -> bytes:
    return bytes(entry.get("bytes") or b"") or str(entry["token"]).encode(errors="replace")


def _is_lost(piece: bytes) -> bool:
    return not piece or _LOST in piece


def _restored(pieces: list[bytes], text: str) -> list[bytes]:
    """Tokens that split a character come without their bytes, but the text has them."""
    whole = text.encode()
    if b"".join(pieces) == whole or not any(map(_is_lost, pieces)):
        return pieces
    lengths = [len(piece.replace(_LOST, b"?")) for piece in pieces]
    if sum(lengths) != len(whole):  # where they split it is unknown, so the last gets it all
        lengths = [0] * (len(pieces) - 1) + [len(whole)]
    source = iter(whole)
    return [bytes(islice(source, length)) for length in lengths]


def _scored(entry: Entry, piece: bytes) -> Scored:
    """`piece` holds the drawn token's true bytes."""
    own, top = None, []
    twins: Counter[bytes] = Counter()
    listed = [each for each in entry["top_logprobs"] or () if each["logprob"] is not None]
    for each in sorted(listed, key=lambda each: -each["logprob"])[:MOST_LOGPROBS]:
        is_own = own is None and (_piece(each), each["logprob"]) == (
            _piece(entry),
            entry["logprob"],
        )
        spelling = piece if is_own else _piece(each)
        top.append((stand_in(spelling, twins[spelling]), each["logprob"]))
        twins[spelling] += 1
        if is_own:
            own = top[-1][0]
    if own is None:
        own = stand_in(piece, twins[piece] if _is_lost(piece) else 0)
    return Scored(own, entry["logprob"], top)
