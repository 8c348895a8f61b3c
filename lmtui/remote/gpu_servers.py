"""vLLM and SGLang. They take and give ids, and we read the tokenizer from the model's files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from lmtui.decoding.runner import Continuation
from lmtui.decoding.settings import Settings
from lmtui.remote.cards import Card
from lmtui.remote.client import Client
from lmtui.remote.dialect import Dialect, Draws, Scored
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError

_SAMPLE = "Steps:\n\n1. Mix the flour, 250 g of it."
_STEP_COST = 32
"""A request for one token costs about as much as reading this many: vLLM caches whole blocks of
16, and reads the last one again."""
_SHARED = (
    *("temperature", "top_p", "min_p"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


class GpuServer(Dialect):
    def __init__(self, client: Client, card: Card, tokenizer: Tokenizer, source: str) -> None:
        super().__init__(client)
        self.model, self.context, self.tokenizer = card["id"], card["max_model_len"], tokenizer
        self._is_lora = bool(card.get("parent"))
        body = {"model": self.model, "prompt": _SAMPLE, "add_special_tokens": False}
        if (reply := client.ask("/tokenize", body)) and reply["tokens"] != tokenizer.encode(
            _SAMPLE
        ):
            raise LmtuiError(
                f"{source} has another tokenizer than {self.model}. "
                "Name the right one with --tokenizer."
            )

    @classmethod
    def tokenizer_name(cls, client: Client, base: Card) -> str:
        """Returns the Hub id or the folder that the server was started with."""
        return str(base.get("root") or base["id"])

    def _sampler(self, settings: Settings) -> dict[str, Any]:
        """Returns the sampler's fields. Every filter is named, since a server has defaults of its
        own."""
        bias = settings.bias | dict.fromkeys(settings.ban, -100.0)
        return {name: getattr(settings, name) for name in _SHARED} | {
            "top_k": settings.top_k or -1,
            "logit_bias": {str(token): amount for token, amount in bias.items()} or None,
            "ignore_eos": True,  # our own rules end the answer, and close the stream
        }


class Vllm(GpuServer):
    """vLLM. It skips its prefix cache for a request with prompt log-probabilities. So a few tokens
    after a long prompt are forced instead, one a request: it reports a forced token's raw
    probability."""

    engine = "vLLM"

    def sample(self, ids: list[int], settings: Settings, top: int) -> Draws:
        body = self._body(ids, top) | self._sampler(settings)
        body |= {"seed": settings.seed, "max_tokens": settings.max_tokens, "stream": True}
        with closing(self.client.events("/v1/completions", body)) as events:
            for event in events:
                for choice in event["choices"]:
                    yield from self._scored(choice["logprobs"], slice(None), top)

    def score(self, ids: list[int], given: int, top: int) -> list[Scored]:
        if self._is_quicker_by_step((ids, given)):
            return [self._force(ids[:at], ids[at], top) for at in range(given, len(ids))]
        return self._echo(ids, given, top)

    def totals(self, group: Sequence[Continuation]) -> list[float]:
        if all(map(self._is_quicker_by_step, group)):
            return self.totals_by_step(group)
        return super().totals(group)

    def _is_quicker_by_step(self, continuation: Continuation) -> bool:
        ids, given = continuation
        return self.is_raw and (len(ids) - given - 1) * _STEP_COST < given

    def _force(self, ids: list[int], token: int, top: int) -> Scored:
        body = self._body(ids, top) | self._sampler(Settings(temperature=0.0))
        body |= {"max_tokens": 1, "allowed_token_ids": [token]}
        logprobs = self.client.ask("/v1/completions", body)["choices"][0]["logprobs"]
        (scored,) = self._scored(logprobs, slice(None), top)
        if scored.token != token:  # a proxy, or an old version, dropped the field
            (scored,) = self._echo([*ids, token], len(ids), top)
        return scored

    def _echo(self, ids: list[int], given: int, top: int) -> list[Scored]:
        body = self._body(ids, top) | {"echo": True, "max_tokens": 0}
        logprobs = self.client.ask("/v1/completions", body)["choices"][0]["logprobs"]
        return list(self._scored(logprobs, slice(given, len(ids)), top))

    def _body(self, ids: list[int], top: int) -> dict[str, Any]:
        return {
            "model": self.model,
            "prompt": ids,
            "logprobs": min(top, self.most_candidates),
            "return_tokens_as_token_ids": True,
        }

    def _scored(self, logprobs: dict[str, Any] | None, part: slice, top: int) -> Iterator[Scored]:
        def number(name: str) -> int:
            return int(name.removeprefix("token_id:"))

        if not logprobs:
            return
        columns = (logprobs[name][part] for name in ("tokens", "token_logprobs", "top_logprobs"))
        for token, logprob, listed in zip(*columns, strict=True):
            if len(listed) > min(top, self.most_candidates):  # it adds this one, whatever its rank
                del listed[token]
            yield Scored(number(token), logprob, [(number(t), v) for t, v in listed.items()])


class Sglang(GpuServer):
    engine = "SGLang"
    seed_doubt = (
        "ignores the seed, so a seed does not give the same text twice. "
        "Start SGLang with --enable-deterministic-inference."
    )

    @classmethod
    def tokenizer_name(cls, client: Client, base: Card) -> str:
        """Returns the model's own name. Its list holds only the served name, which may be an
        alias."""
        info = client.ask("/model_info") or client.ask("/get_model_info") or {}
        return str(info.get("tokenizer_path") or base["id"])

    def sample(self, ids: list[int], settings: Settings, top: int) -> Draws:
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
        lora = {"lora_path": self.model} if self._is_lora else {}
        return {"input_ids": ids, "sampling_params": sampler, **asked, **lora}

    def _last(self, meta: dict[str, Any], side: str, count: int) -> list[Scored]:
        pairs = list(zip(meta[f"{side}_token_logprobs"], meta[f"{side}_top_logprobs"], strict=True))
        return [
            Scored(own[1], own[0], [(each[1], each[0]) for each in top])
            for own, top in pairs[len(pairs) - count :]
        ]
