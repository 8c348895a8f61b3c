"""An exchange in OpenAI's form: whole, or as the chunks of a stream."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, ClassVar

from lmtui.decoding.events import Candidate, Done, Token
from lmtui.server.exchange import Exchange, ServedAnswer
from lmtui.text.replies import parse_reply
from lmtui.text.thinking import opens_thinking
from lmtui.text.tokenizer import decode_piece, spell_piece

Json = dict[str, Any]

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for the logarithm of zero, which JSON cannot hold."""
_FINISH_REASONS = {
    "max_tokens": "length",
    "context_full": "length",
    "content_filter": "content_filter",
    "tool_calls": "tool_calls",
}


class ReplyWriter(ABC):
    _PREFIX: ClassVar[str]
    _OBJECT: ClassVar[str]
    _CHUNK: ClassVar[str]

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._asked = exchange, exchange.asked

    def whole(self) -> Json:
        choices = [self._choice(at, each) for at, each in enumerate(self._exchange.choices)]
        return self._envelope(self._OBJECT, choices) | {"usage": self._usage()}

    def chunks(self, event: Token | Done) -> list[Json]:
        """Returns what an event adds to the stream."""
        at = event.sample or 0
        parts = self._parts(at, self._exchange.choices[at], event)
        return [self._envelope(self._CHUNK, [part]) for part in parts]

    def last_chunks(self) -> list[Json]:
        if not self._asked.stream_usage:
            return []
        return [self._envelope(self._CHUNK, []) | {"usage": self._usage()}]

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        exchange = self._exchange
        assert exchange.model is not None
        return {
            "id": f"{self._PREFIX}-{exchange.id}",
            "object": kind,
            "created": int(exchange.arrived),
            "model": exchange.model.name,
            "choices": choices,
        }

    def _usage(self) -> Json:
        prompt, completion = self._exchange.prompt_tokens, self._exchange.completion_tokens
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self._exchange.cached_tokens},
        }

    def _listed(self, token: Token) -> list[Candidate]:
        return [each for each in token.candidates if 0 < each.rank <= (self._asked.logprobs or 0)]

    @abstractmethod
    def _choice(self, at: int, choice: ServedAnswer) -> Json: ...

    @abstractmethod
    def _parts(self, at: int, choice: ServedAnswer, event: Token | Done) -> Iterator[Json]: ...


class ChatReply(ReplyWriter):
    """In a stream, thoughts and text come as they are written, and each tool call comes whole."""

    _PREFIX, _OBJECT, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._written: dict[int, str] = {}
        self._sent: dict[tuple[int, str], int] = defaultdict(int)

    def _choice(self, at: int, choice: ServedAnswer) -> Json:
        assert choice.done is not None
        return {
            "index": at,
            "message": self._message(choice.done),
            "logprobs": self._logprobs(choice.tokens),
            "finish_reason": _finish_reason(choice.done),
        }

    def _parts(self, at: int, choice: ServedAnswer, event: Token | Done) -> Iterator[Json]:
        def part(delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
            return {"index": at, "delta": delta, "logprobs": logprobs, "finish_reason": reason}

        if at not in self._written:
            self._written[at] = ""
            yield part({"role": "assistant", "content": ""})
        if isinstance(event, Token):
            self._written[at] += event.text
            delta = self._news(at, self._so_far(choice, self._written[at]))
            logprobs = self._logprobs([event])
            if delta or (logprobs and logprobs["content"]):
                yield part(delta, logprobs)
            return
        message = self._message(event)
        if delta := self._news(at, message):
            yield part(delta)
        for number, call in enumerate(message.get("tool_calls", ())):
            yield part({"tool_calls": [{"index": number} | call]})
        yield part({}, reason=_finish_reason(event))

    def _so_far(self, choice: ServedAnswer, text: str) -> Json:
        request = choice.request
        tools = () if request.settings.tool_choice == "none" else request.tools
        opened = opens_thinking(b"".join(choice.prompt.pieces[-16:]).decode(errors="replace"))
        written_in = choice.prompt.call_format
        message, _ = parse_reply(text, tools, written_in, opened=opened, finished=False)
        return {"reasoning_content": message.thinking, "content": message.content}

    def _news(self, at: int, message: Json) -> Json:
        """Returns what a message holds that has not been sent."""
        delta = {}
        for key in ("reasoning_content", "content"):
            if fresh := (message.get(key) or "")[self._sent[at, key] :]:
                delta[key] = fresh
                self._sent[at, key] += len(fresh)
        return delta

    def _message(self, done: Done) -> Json:
        if self._asked.one_call and "tool_calls" in done.message:
            return done.message | {"tool_calls": done.message["tool_calls"][:1]}
        return done.message

    def _logprobs(self, tokens: list[Token]) -> Json | None:
        """As OpenAI's, they leave out the end token."""
        if self._asked.logprobs is None:
            return None

        def entry(token: Token, candidate: Candidate) -> Json:
            logprob = _logprob(token, candidate)
            return {"token": candidate.text, "logprob": logprob, "bytes": list(candidate.piece)}

        return {
            "content": [
                entry(token, token.candidate)
                | {"top_logprobs": [entry(token, each) for each in self._listed(token)]}
                for token in tokens
                if token.finish != "end"
            ]
        }


class CompletionReply(ReplyWriter):
    _PREFIX, _OBJECT, _CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._offsets: dict[int, tuple[int, bytes]] = {}
        """For each choice: the characters so far, and the bytes of one that is incomplete."""
        self._sent: dict[int, int] = defaultdict(int)

    def _choice(self, at: int, choice: ServedAnswer) -> Json:
        assert choice.done is not None
        text, rows = self._opening(at, choice)
        rows += [self._row(at, token) for token in choice.tokens]
        return self._part(at, text + choice.done.text, rows, _finish_reason(choice.done))

    def _parts(self, at: int, choice: ServedAnswer, event: Token | Done) -> Iterator[Json]:
        if at not in self._offsets:
            text, rows = self._opening(at, choice)
            if self._asked.echo:
                yield self._part(at, text, rows)
        if isinstance(event, Token):
            self._sent[at] += len(event.text)
            yield self._part(at, event.text, [self._row(at, event)])
        else:
            yield self._part(at, event.text[self._sent[at] :], [], _finish_reason(event))

    def _opening(self, at: int, choice: ServedAnswer) -> tuple[str, list[tuple[Any, ...]]]:
        """Returns the echo, if one was asked for. Offsets count from the prompt's start."""
        prompt = choice.prompt
        if choice.echoed is None:
            self._offsets[at] = (len(prompt.message), b"")
            return prompt.message if self._asked.echo else "", []
        # The model may read a start token or a space before the client's text.
        self._offsets[at] = (len(prompt.message) - len(prompt.text), b"")
        first = (spell_piece(prompt.pieces[0])[0], None, None, self._offset(at, prompt.pieces[0]))
        return prompt.message, [first, *(self._row(at, token) for token in choice.echoed)]

    def _row(self, at: int, token: Token) -> tuple[Any, ...]:
        if self._asked.logprobs is None:
            return ()
        own = token.candidate
        # Two tokens may have one spelling, and the likelier then keeps it.
        top: dict[str, float] = {}
        for each in (*self._listed(token), own):
            top.setdefault(each.text, _logprob(token, each))
        return own.text, _logprob(token, own), top, self._offset(at, own.piece)

    def _offset(self, at: int, piece: bytes) -> int:
        offset, pending = self._offsets[at]
        text, pending = decode_piece(pending, piece)
        self._offsets[at] = (offset + len(text), pending)
        return max(offset, 0)

    def _part(
        self, at: int, text: str, rows: list[tuple[Any, ...]], reason: str | None = None
    ) -> Json:
        logprobs = None
        if self._asked.logprobs is not None:
            names = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
            logprobs = {name: [row[column] for row in rows] for column, name in enumerate(names)}
        return {"index": at, "text": text, "logprobs": logprobs, "finish_reason": reason}


def _logprob(token: Token, candidate: Candidate) -> float:
    if candidate.id == token.id and token.logprob is not None:
        return max(token.logprob, _IMPOSSIBLE)
    return math.log(candidate.p) if candidate.p > 0 else _IMPOSSIBLE


def _finish_reason(done: Done) -> str:
    return _FINISH_REASONS.get(done.reason, "stop")
