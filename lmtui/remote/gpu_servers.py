"""vLLM and SGLang. They take and give ids, and we read the tokenizer from the model's files."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from lmtui.decoding.settings import Settings
from lmtui.remote.client import Client
from lmtui.remote.dialect import Dialect, Scored
from lmtui.text.tokenizer import Tokenizer

_SHARED = (
    *("temperature", "top_p", "min_p"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


class GpuServer(Dialect):
    def __init__(self, client: Client, card: dict[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__(client)
        self.model, self.context, self.tokenizer = card["id"], card["max_model_len"], tokenizer

    def _sampler(self, settings: Settings) -> dict[str, Any]:
        """Every filter is named, since a server has defaults of its own."""
        bias = settings.bias | dict.fromkeys(settings.ban, -100.0)
        return {name: getattr(settings, name) for name in _SHARED} | {
            "top_k": settings.top_k or -1,
            "logit_bias": {str(token): amount for token, amount in bias.items()} or None,
            "ignore_eos": True,  # our own rules end the answer, and close the stream
        }


class Vllm(GpuServer):
    engine = "vLLM"
    _MOST_LOGPROBS = 20

    def sample(self, ids: list[int], settings: Settings, top: int) -> Generator[Scored, None, None]:
        body = self._body(ids, top) | self._sampler(settings)
        body |= {"seed": settings.seed, "max_tokens": settings.max_tokens, "stream": True}
        with closing(self.client.events("/v1/completions", body)) as events:
            for event in events:
                for choice in event["choices"]:
                    yield from self._scored(choice["logprobs"], slice(None))

    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        body = self._body(ids, top) | {"echo": True, "max_tokens": 0}
        logprobs = self.client.ask("/v1/completions", body)["choices"][0]["logprobs"]
        return list(self._scored(logprobs, slice(given, len(ids))))

    def _body(self, ids: list[int], top: int) -> dict[str, Any]:
        return {
            "model": self.model,
            "prompt": ids,
            "logprobs": min(top, self._MOST_LOGPROBS),
            "return_tokens_as_token_ids": True,
        }

    def _scored(self, logprobs: dict[str, Any] | None, part: slice) -> Iterator[Scored]:
        def number(name: str) -> int:
            return int(name.removeprefix("token_id:"))

        names = ("tokens", "token_logprobs", "top_logprobs") if logprobs else ()
        for token, logprob, top in zip(*((logprobs or {})[n][part] for n in names), strict=True):
            yield Scored(number(token), logprob, [(number(t), v) for t, v in top.items()])


class Sglang(GpuServer):
    engine = "SGLang"

    def sample(self, ids: list[int], settings: Settings, top: int) -> Generator[Scored, None, None]:
        sampler = self._sampler(settings) | {"max_new_tokens": settings.max_tokens}
        body, sent = self._body(ids, top, sampler | {"sampling_seed": settings.seed}), 0
        with closing(self.client.events("/generate", body | {"stream": True})) as events:
            for event in events:
                # An event holds all the tokens so far, or only the new ones, as the server is set.
                total = event["meta_info"]["completion_tokens"]
                yield from self._last(event["meta_info"], "output", total - sent)
                sent = total

    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        body = self._body(ids, top, {"max_new_tokens": 0}) | {"logprob_start_len": given - 1}
        return self._last(
            self.client.ask("/generate", body)["meta_info"], "input", len(ids) - given
        )

    def _body(self, ids: list[int], top: int, sampler: dict[str, Any]) -> dict[str, Any]:
        asked = {"return_logprob": True, "top_logprobs_num": top}
        return {"input_ids": ids, "sampling_params": sampler, **asked}

    def _last(self, meta: dict[str, Any], side: str, count: int) -> list[Scored]:
        pairs = list(zip(meta[f"{side}_token_logprobs"], meta[f"{side}_top_logprobs"], strict=True))
        return [
            Scored(own[1], own[0], [(each[1], each[0]) for each in top])
            for own, top in pairs[len(pairs) - count :]
        ]
