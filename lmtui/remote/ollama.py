"""Ollama, through its native routes. Its OpenAI ones cut a long prompt short without a word, and
cannot switch off its default repetition penalty."""

import json
import re
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache

from lmtui.decoding.events import Reason
from lmtui.decoding.settings import Settings
from lmtui.remote.cards import Card
from lmtui.remote.client import Body, Client, RefusedError
from lmtui.remote.synthetic_ids import SyntheticTokenizer
from lmtui.remote.text_server import Chunk, Chunks, TextServer
from lmtui.text.chat import ChatTemplate
from lmtui.text.prompt import Message, Tool, ToolCall
from lmtui.text.thinking import template_style
from lmtui.util.clock import today
from lmtui.util.errors import LmtuiError

_SAME_NAMES = ("temperature", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty")
_ASK = (Message("user", "hi"),)
_DATE = r"\d{4}-\d\d-\d\d"


def is_ollama(client: Client, cards: list[Card]) -> bool:
    """Returns whether it is Ollama. Nothing in its list names it, but each of its models has a
    tag."""
    if not all(":" in card["id"] for card in cards):
        return False
    try:
        return "version" in (client.ask("/api/version") or {})
    except RefusedError:
        return False


class Ollama(TextServer):
    """Ollama. It applies the chat template for us, and we send that text raw. So an answer can go
    on from any token, and a model's thoughts arrive as the tokens that it wrote."""

    engine = "Ollama"
    concurrency = 4
    hottest = 100.0

    def __init__(self, client: Client, card: Card, context: int | None) -> None:
        super().__init__(client)
        self.model = card["id"]
        shown = client.ask("/api/show", {"model": self.model})
        self.parameters = (shown.get("model_info") or {}).get("general.parameter_count", 0)
        self._can_think = "thinking" in shown.get("capabilities", ())
        self._takes_tools = "tools" in shown.get("capabilities", ())
        self._options = {"num_ctx": context} if context else {}
        self._rendered = lru_cache(maxsize=32)(self._render)
        self.tokenizer = SyntheticTokenizer()
        asked = self.render(_ASK, None)  # this loads the model
        if asked.strip() != _ASK[0].content:
            samples = [self.render(_ASK, thinking) for thinking in (True, False)]
            self.tokenizer.chat_template = "\n".join([shown.get("template", ""), *samples])
            self.tokenizer.chat = _ServedTemplate(self)
        running = [each for each in client.ask("/api/ps")["models"] if each["name"] == self.model]
        if not running:  # one of its cloud's models
            raise self.no_logprobs()
        self.context = running[0]["context_length"]
        self.build = running[0]["digest"]

    def chunks(self, ids: list[int], settings: Settings, top: int) -> Chunks:
        if not (prompt := self.text_of(ids)):
            raise LmtuiError("Ollama cannot go on from an empty text. Give it a prompt.")
        sampler = {name: getattr(settings, name) for name in _SAME_NAMES} | {
            "repeat_penalty": settings.repetition_penalty,
            "repeat_last_n": self.context,
            "seed": settings.seed,
            "num_predict": settings.max_tokens,
        }
        body = self._body(sampler) | {"prompt": prompt, "raw": True, "think": False}
        body |= {"logprobs": True, "top_logprobs": top}
        with closing(self.client.events("/api/generate", body, patient=True)) as events:
            for event in events:
                yield Chunk(event["response"], event.get("logprobs") or [])
                if event["done"]:
                    yield Chunk("", [], _ending(event, settings.max_tokens))

    def render(
        self, messages: Sequence[Message], thinking: bool | None, tools: list[Tool] | None = None
    ) -> str:
        """Returns the prompt that the server's chat template makes."""
        asked: Body = {"messages": list(map(_as_ollama, messages))}
        if self._takes_tools and tools:
            asked["tools"] = tools
        if self._can_think and thinking is not None:
            asked["think"] = thinking
        return self._rendered(json.dumps(asked))

    def _render(self, asked: str) -> str:
        body = self._body({"num_predict": 1}) | {"stream": False, "_debug_render_only": True}
        body |= json.loads(asked)
        with self.client.understood():
            reply = self.client.ask("/api/chat", body, patient=True)
            if "_debug_info" not in reply:  # it is older than its log-probabilities
                raise self.no_logprobs()
            return str(reply["_debug_info"]["rendered_template"])

    def _body(self, options: Body) -> Body:
        whole = {"truncate": False, "shift": False}  # or else it drops the start of a long text
        return {"model": self.model, "options": self._options | options, **whole}


def _as_ollama(message: Message) -> Body:
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": _arguments(call)}}
        for call in message.tool_calls
    ]
    more = {"thinking": message.thinking, "tool_calls": calls, "tool_call_id": message.tool_call_id}
    more["tool_name"] = message.name if message.role == "tool" else ""
    given = {name: value for name, value in more.items() if value}
    return {"role": message.role, "content": message.content, **given}


def _arguments(call: ToolCall) -> object:
    try:
        return json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        raise LmtuiError(
            f"Ollama takes only JSON as arguments, and those of the call {call.id} are not. "
            "Edit that message."
        ) from None


def _ending(event: Body, most_tokens: int) -> Reason:
    if event.get("done_reason") != "length":
        return "end"
    return "max_tokens" if event.get("eval_count", 0) >= most_tokens else "context_full"


class _ServedTemplate(ChatTemplate):
    def __init__(self, server: Ollama) -> None:
        self._server = server
        sample = server.render(_ASK, None)
        dated = re.search(rf"(?i)(.*(?:current date|today)\D{{1,12}}){_DATE}", sample)
        self._date = dated and re.compile(f"(?<={re.escape(dated[1][-12:])}){_DATE}")
        """Where the template prints the server's date. Ours takes its place."""
        super().__init__("", server.tokenizer)
        self.style = template_style(server.tokenizer.chat_template or "")

    def render(
        self,
        messages: Sequence[Message],
        thinking: bool | None = None,
        generation_prompt: bool = True,
    ) -> str:
        text = self._server.render(messages, thinking, self.masked_tools)
        return self._date.sub(today().isoformat(), text, count=1) if self._date else text
