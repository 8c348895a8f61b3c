"""Any server with the OpenAI API's chat completions or responses, such as LM Studio."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple, Self

from lmtui.decoding.events import Reason
from lmtui.decoding.settings import Settings, label
from lmtui.remote import chat_requests, probing
from lmtui.remote.cards import Card
from lmtui.remote.chat_requests import Chat, WrittenCalls
from lmtui.remote.client import Body, BrokenStreamError, Client, RefusedError
from lmtui.remote.dialect import Scored
from lmtui.remote.text_server import Chunk, Chunks, TextServer
from lmtui.text.prompt import Message
from lmtui.util.errors import LmtuiError, warn

_UNKNOWN_CONTEXT = 1_000_000
_THINKING_ROOM = 4096
_COUNT = "Count from one to five, in words."
EXTRAS = {"top_k": "top_k", "min_p": "min_p", "repetition_penalty": "repeat_penalty"}
"""Settings that the OpenAI API lacks, by the names that most servers give them."""
PENALTIES = ("presence_penalty", "frequency_penalty")
_PRECISIONS = ("fp32", "bf16", "fp16", "fp8", "int8", "fp6", "fp4", "int4")
_SAMPLER = ("temperature", "top_p", *EXTRAS, *PENALTIES)


class Route(NamedTuple):
    path: str
    streams: bool


CHAT, _RESPONSES = "/v1/chat/completions", "/v1/responses"
_ENDINGS: dict[str, Reason] = {
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "content_filter": "content_filter",
}


class OpenAiChat(TextServer):
    engine = "OpenAI API"
    concurrency = 4
    seed_doubt = "ignores the seed, so a seed does not give the same text twice."
    routes: tuple[Route, ...] = tuple(
        Route(path, streams) for streams in (True, False) for path in (CHAT, _RESPONSES)
    )
    """Servers differ in which of these carry log-probabilities. The first that does is used."""
    renames_extras = True
    also_takes = ("tool_choice",)

    def __init__(self, client: Client, card: Card) -> None:
        super().__init__(client)
        self.model = card["id"]
        self.context = card.get("max_model_len") or card.get("context_length") or _UNKNOWN_CONTEXT
        self.tokenizer = chat_requests.marking_tokenizer()
        self._is_gpu_server = card.get("owned_by") in ("vllm", "sglang")
        self._hides_thoughts = False
        self._continues = self._keeps_spaces = True
        self._find_route()
        if self._hides_thoughts:  # each answer follows other thoughts, so no two can be compared
            self.is_raw = self.is_repeatable = self._continues = False
        else:
            self._try_going_on()

    def chunks(self, ids: list[int], settings: Settings, top: int) -> Chunks:
        path, streams = self._route
        body = self._body(self._chat(ids), settings, top) | {"stream": streams}
        read = _read_chat if path == CHAT else _read_response
        calls = WrittenCalls()
        if not streams:
            if (reply := self.client.ask(path, body, patient=True)) is None:
                raise RefusedError(f"{self.client.host} has no route {path}. Check --url.")
            yield from calls.among(reply, read(self.client.checked(reply)))
            return
        with closing(self.client.events(path, body, patient=True)) as events:
            for event in events:
                yield from calls.among(event, read(event))

    def prompt(self, text: str) -> list[int]:
        return self.tokenizer.chat.encode([Message("user", text)])

    def check_settings(self, settings: Settings) -> None:
        super().check_settings(settings)
        for name in settings.changed():
            if name in EXTRAS or (name in PENALTIES and self._route.path == _RESPONSES):
                told = f"The OpenAI API has no {label(name)}, so {self.client.host} may ignore it."
                warn(told)

    @property
    def limits(self) -> list[str]:
        limits = ["chat only"]
        if self._hides_thoughts:
            limits.append("thoughts are hidden")
        if not self._continues:
            limits.append("no branching")
        return limits + super().limits

    def _chat(self, ids: list[int]) -> Chat:
        if (chat := chat_requests.read_back(ids, self.text_of)) is None:
            raise LmtuiError(
                f"{self.client.host} takes only chat messages, so it cannot continue a raw text. "
                "Leave raw mode."
            )
        messages = chat.messages
        begun = messages[-1]["content"] or ""
        if messages[-1]["role"] != "assistant":
            self.check_scoring()
        if not begun:
            return Chat(messages[:-1], chat.tools)
        if not self._continues:
            raise LmtuiError(
                f"{self.client.host} writes only whole answers, and cannot go on from the middle "
                "of one. Retry the answer instead."
            )
        if begun[-1].isspace() and not self._keeps_spaces:
            raise LmtuiError(
                f"{self.client.host} drops the white space that ends a text, so it cannot go on "
                "from here. Take a token before or after this one."
            )
        return chat

    def _body(self, chat: Chat, settings: Settings, top: int) -> Body:
        """Builds a request. A strict server refuses fields that it does not know, so only those in
        use are sent."""
        body: Body = {"model": self.model}
        body |= {"temperature": settings.temperature, "top_p": settings.top_p, "top_logprobs": top}
        for name, value in settings.changed().items():
            if name in EXTRAS or name in PENALTIES:
                renames = self.renames_extras and not self._is_gpu_server
                body[EXTRAS.get(name, name) if renames else name] = value
        most = settings.max_tokens + (_THINKING_ROOM if self._hides_thoughts else 0)
        if self._route.path == _RESPONSES:
            body |= chat.for_responses(settings.tool_choice)
            body |= {"include": ["message.output_text.logprobs"], "store": False}
            return body | {"max_output_tokens": max(most, 16)}  # it takes no fewer
        if self._is_gpu_server and chat.messages[-1]["role"] == "assistant":
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        body |= chat.for_completions(settings.tool_choice) | {"logprobs": True}
        return body | {"seed": settings.seed, "max_tokens": most}

    def _find_route(self) -> None:
        refusals = []
        for route in self.routes:
            self._route = route
            try:
                if self._has_logprobs():
                    return
            except (RefusedError, BrokenStreamError) as error:
                refusals.append(error)
        raise refusals[0] if len(refusals) == len(self.routes) else self.no_logprobs()

    def _has_logprobs(self) -> bool:
        settings = Settings(temperature=0.0, max_tokens=16, seed=0)
        self._hides_thoughts = False
        for _ in range(2):  # the second time, with room for thoughts
            with closing(self.chunks(self.prompt(_COUNT), settings, probing.FEW)) as chunks:
                for chunk in chunks:
                    if chunk.entries:
                        return bool(chunk.entries[0].get("top_logprobs"))
                    if chunk.text and chunk.is_thought:
                        self._hides_thoughts = True
            if not self._hides_thoughts:
                break
        return False

    def _try_going_on(self) -> None:
        """Probes for prefill. Given an answer's start, one server goes on from it, and another
        begins a new answer."""
        prompt, greedy = self.prompt(_COUNT), Settings(temperature=0.0, max_tokens=6, seed=0)
        answer = probing.draw(self, prompt, greedy)
        pieces = [self.tokenizer.piece(each.token) for each in answer]
        cuts = [
            at
            for at in range(1, len(answer))
            if pieces[at - 1][-1:].isalnum() and pieces[at] != pieces[0]
        ]
        if not cuts:
            self._continues = False
            return
        begun, following = prompt + [each.token for each in answer[: cuts[0]]], answer[cuts[0]]
        self._continues = self._gives(begun, following)
        if self._continues:
            self._keeps_spaces = not self._gives(begun + self.tokenizer.encode("\n"), following)

    def _gives(self, ids: list[int], wanted: Scored) -> bool:
        """Returns whether that token has about the same probability after `ids`."""
        try:
            drawn = probing.draw(self, ids, Settings(temperature=0.0, max_tokens=1, seed=0))
        except (RefusedError, BrokenStreamError):
            return False
        found = dict(drawn[0].top).get(wanted.token, -math.inf) if drawn else -math.inf
        return abs(found - wanted.logprob) < 0.2


def _read_chat(event: dict[str, Any]) -> Iterator[Chunk]:
    """Reads one event of a stream, or a whole reply."""
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or choice.get("message") or {}
        logprobs = choice.get("logprobs") or {}
        entries = logprobs.get("content") or logprobs.get("refusal") or []
        thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
        text = delta.get("content") or delta.get("refusal") or ""
        if thought and text:  # a whole reply
            yield Chunk(thought, [], is_thought=True)
        yield Chunk(text or thought, entries, is_thought=not text)
        if reason := choice.get("finish_reason"):
            if reason == "error":
                raise BrokenStreamError("the server reported a failure")
            yield Chunk("", [], _ENDINGS.get(reason, "end"))


def _read_response(event: dict[str, Any]) -> Iterator[Chunk]:
    """Reads one event of a stream, or a whole reply."""
    kind = event.get("type", "")
    if kind == "response.output_text.delta":
        yield Chunk(event["delta"], event.get("logprobs") or [])
    elif kind.startswith("response.reasoning") and kind.endswith(".delta"):
        yield Chunk(event["delta"], [], is_thought=True)
    elif kind in ("response.completed", "response.incomplete"):
        yield Chunk("", [], "end" if kind == "response.completed" else _why_cut(event["response"]))
    elif kind in ("response.failed", "error"):
        raise BrokenStreamError("the server reported a failure")
    elif "output" in event:
        for item in event["output"]:
            for part in item.get("content") or ():
                is_thought = item["type"] == "reasoning"
                yield Chunk(part.get("text", ""), part.get("logprobs") or [], None, is_thought)
        yield Chunk("", [], _why_cut(event) if event.get("status") == "incomplete" else "end")


def _why_cut(response: dict[str, Any]) -> Reason:
    return _ENDINGS.get((response.get("incomplete_details") or {}).get("reason", ""), "max_tokens")


def is_openrouter(card: Card) -> bool:
    return "top_provider" in card and "supported_parameters" in card


class OpenRouter(OpenAiChat):
    """One provider of a model, which serves every request."""

    routes = (Route(CHAT, streams=True), Route(CHAT, streams=False))
    renames_extras = False

    def __init__(self, client: Client, card: Card, endpoint: Body) -> None:
        self._takes = set(endpoint["supported_parameters"])
        self._provider: Body = {
            "only": [endpoint["tag"]],
            "allow_fallbacks": False,
            "require_parameters": True,
        }
        self.engine = f"OpenRouter {endpoint['tag']}"
        if (precision := endpoint.get("quantization")) in _PRECISIONS:
            self._provider["quantizations"] = [precision]  # a provider may run several
            self.engine += "" if precision in endpoint["tag"] else f" {precision}"
        self.build = self.engine
        super().__init__(client, card | {"context_length": endpoint["context_length"]})

    @classmethod
    def on_one_provider(cls, client: Client, card: Card) -> Self:
        """Chooses the most precise provider that gives log-probabilities, and of those the
        cheapest."""
        listing = client.ask(f"/v1/models/{card['id']}/endpoints")
        endpoints = listing["data"]["endpoints"] if listing else []
        able = [each for each in endpoints if "top_logprobs" in each["supported_parameters"]]
        failure = LmtuiError(
            f"No provider at {client.host} gives log-probabilities for {card['id']}, and lmtui "
            "draws its bars from them. Choose another model."
        )
        for endpoint in sorted(able, key=_preference):
            try:
                return cls(client, card, endpoint)
            except (RefusedError, BrokenStreamError) as error:  # the account may rule it out
                failure = error
        raise failure

    def check_settings(self, settings: Settings) -> None:
        TextServer.check_settings(self, settings)
        for name in settings.changed():
            if name in _SAMPLER and name not in self._takes:
                raise LmtuiError(f"{self.engine} has no {label(name)}. Switch it off.")

    def _body(self, chat: Chat, settings: Settings, top: int) -> Body:
        """Builds a request with few parameters: any that the provider lacks would rule it out."""
        body = super()._body(chat, settings, top)
        lacking = {*_SAMPLER, "seed"} - self._takes
        body = {name: value for name, value in body.items() if name not in lacking}
        return body | {"provider": self._provider}


def _preference(endpoint: Body) -> tuple[int, float, str]:
    precision = endpoint.get("quantization")
    rank = _PRECISIONS.index(precision) if precision in _PRECISIONS else len(_PRECISIONS)
    return rank, float(endpoint["pricing"]["completion"]), endpoint["tag"]
