"""A runner as lm-eval's model. Requests are sorted, so that those with one prefix run together."""

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from lmtui.decoding.likelihoods import score_all
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.eval.grading import observed_style
from lmtui.eval.harness.plan import ShortContextError
from lmtui.tasks.building import encode_raw
from lmtui.text.prompt import Message
from lmtui.util.errors import LmtuiError, shortened
from lmtui.util.progress import Progress, Report

_BATCH = 64
_SETTINGS = {name: name for name in ("top_k", "top_p", "min_p", "repetition_penalty")}
_SETTINGS["num_beams"] = "beams"


class HarnessModel(TemplateLM):  # type: ignore[misc]
    """A runner as lm-eval's model.

    `longest` is the context that the model could be loaded with. A request that needs more of it
    than the runner has raises `ShortContextError`, and is not cut.
    """

    def __init__(
        self, runner: Runner, report: Report, chat: bool = False, seed: int = 0, longest: int = 0
    ) -> None:
        super().__init__()
        self._longest = longest
        self._unasked_style = observed_style(runner) if chat else None
        self.skipped_thinking = False
        """Whether a prompt was changed so that the answer comes with no thoughts before it."""
        self._runner, self._report, self._chat, self._seed = runner, report, chat, seed
        self._tokenizer, self.max_length = runner.tokenizer, runner.info.context
        self.truncated = 0
        """How many prompts lost their start to fit in the context."""
        self.cut = 0
        """How many answers reached their limit on tokens."""

    @property
    def eot_token_id(self) -> int:
        return min(self._tokenizer.end_ids)

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self._tokenizer.bos_id is None else self._tokenizer.bos_id

    @property
    def tokenizer_name(self) -> str:
        return self._runner.info.name.replace("/", "__")

    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        if add_special_tokens is False:
            return self._tokenizer.encode(string, special=self._chat)
        return encode_raw(self._tokenizer, string, special=self._chat)

    def apply_chat_template(
        self, chat_history: list[dict[str, Any]], add_generation_prompt: bool = True
    ) -> str:
        """Renders a chat.

        The prompt ends where the answer goes, and never inside a thinking block.
        """
        messages = [Message(each["role"], each["content"]) for each in chat_history]
        begun = "" if add_generation_prompt else messages.pop().content
        text = self._tokenizer.chat.prompt(messages, thinking=False)
        if self._unasked_style:
            text += self._unasked_style.empty
        self.skipped_thinking = self.skipped_thinking or text != self._tokenizer.chat.prompt(
            messages
        )
        return text + begun

    def loglikelihood(self, requests: list[Instance]) -> Any:
        return super().loglikelihood(requests, disable_tqdm=True)

    def _loglikelihood_tokens(
        self, requests: list[tuple[tuple[str, str], list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        self._check_context(len(context) + len(rest) - 1 for _, context, rest in requests)
        wanted = []
        for texts, context, continuation in requests:
            if not 0 < len(continuation) <= self.max_length:
                raise LmtuiError(
                    f"The continuation '{shortened(texts[1])}' has {len(continuation):,} tokens of "
                    f"its own, and must have from 1 to the context's {self.max_length:,}."
                )
            ids = (context + continuation)[-(self.max_length + 1) :]  # the last is never read
            self.truncated += len(ids) < len(context) + len(continuation)
            wanted.append((ids, len(ids) - len(continuation)))
        return [(logprob, top) for logprob, top in score_all(self._runner, wanted, self._report)]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        owners, wanted = [], []
        texts = [self.tok_encode(each.args[0]) if each.args[0] else [] for each in requests]
        self._check_context(map(len, texts))
        for at, ids in enumerate(texts):
            windows = get_rolling_token_windows(ids, self.prefix_token_id, self.max_length, 1)
            for context, continuation in map(make_disjoint_window, windows):
                owners.append(at)
                wanted.append((context + continuation, len(context)))
        totals = [0.0] * len(requests)
        scores = score_all(self._runner, wanted, self._report)
        for at, (logprob, _) in zip(owners, scores, strict=True):
            totals[at] += logprob
        return totals

    def generate_until(self, requests: list[Instance]) -> list[str]:
        seen: Counter[str] = Counter()  # a task that takes a vote repeats each request
        asked, prompts = [], [self.tok_encode(request.args[0]) for request in requests]
        limits = [normalize_gen_kwargs(request.args[1])["max_gen_toks"] for request in requests]
        self._check_context(len(ids) + limit for ids, limit in zip(prompts, limits, strict=True))
        for request, ids in zip(requests, prompts, strict=True):
            prompt, options = request.args
            seen[prompt] += 1
            seed = zlib.crc32(f"{self._seed} {seen[prompt]} {prompt}".encode())
            asked.append(self._request(ids, options, seed))
        order, texts = sorted(range(len(asked)), key=lambda at: asked[at].ids), [""] * len(asked)
        for start in range(0, len(order), _BATCH):
            self._report(Progress("Writing answers", start, len(order), "requests"))
            batch = order[start : start + _BATCH]
            endings = self._runner.complete([asked[at] for at in batch])
            for at, done in zip(batch, endings, strict=True):
                texts[at] = done.text
                self.cut += done.reason in ("max_tokens", "context_full")
        return texts

    def _check_context(self, lengths: Iterable[int]) -> None:
        if (needed := min(max(lengths, default=0), self._longest)) > self.max_length:
            raise ShortContextError(needed, self.max_length)

    def _request(self, ids: list[int], options: dict[str, Any], seed: int) -> Request:
        own = dict(normalize_gen_kwargs(options))
        stop, limit = tuple(filter(None, own.pop("until"))), own.pop("max_gen_toks")
        temperature = own.pop("temperature", 1.0)
        if not own.pop("do_sample"):
            temperature = 0.0
        if unknown := sorted(set(own) - set(_SETTINGS)):
            raise LmtuiError(f"The task generates with {unknown[0]}, which lmtui does not have.")
        if limit >= self.max_length:
            raise LmtuiError(
                f"An answer may take {limit:,} tokens, and the context holds {self.max_length:,}. "
                "Lower --max-tokens, or raise --context."
            )
        changes = {_SETTINGS[name]: value for name, value in own.items()}
        settings = Settings(temperature=temperature, max_tokens=limit, seed=seed).replace(**changes)
        self.truncated += len(ids) > self.max_length - limit
        return Request.after(ids[limit - self.max_length :], settings, stop=stop)
