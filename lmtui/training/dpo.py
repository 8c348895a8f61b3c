"""Direct preference optimization (Rafailov et al. 2023), on a LoRA.

An answer's reward is beta times what it has gained in log-probability since tuning began. The loss
is that of a logistic model which says that the answer with the higher reward is the chosen one.
"""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from msgspec import structs

from lmtui.tasks.building import encode_raw, opening, preamble, use_chat
from lmtui.tasks.task import Row
from lmtui.text.prompt import Message
from lmtui.text.spans import left_out
from lmtui.text.tokenizer import Tokenizer, common_prefix
from lmtui.training.lora import Lora
from lmtui.training.micro_batches import RowSize
from lmtui.training.objective import BaseModel, EvalResult
from lmtui.training.preferences import Preference
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import PULSE, Progress

_NO_TOOLS = "The pairs offer tools, which are left out: no chat template here shows them."


class Encoded(NamedTuple):
    chosen: list[int]
    """With the prompt before it."""
    rejected: list[int]
    given: int
    """How many of each one's ids are the prompt."""


def encode_pair(tokenizer: Tokenizer, pair: Preference, chat: bool | None) -> Encoded:
    """Encodes a pair as TRL does: a whole text is tokenized, and its answer starts where it leaves
    the prompt."""
    if isinstance(pair.prompt, str) and (pair.raw or not use_chat(tokenizer, chat)):
        if pair.tools:
            warn(_NO_TOOLS)
        text, end = preamble(None, [], pair.system) + pair.prompt, _end_of_text(tokenizer)
        prompt = encode_raw(tokenizer, text)
        bare = (each.removesuffix(tokenizer.decode(end)) for each in (pair.chosen, pair.rejected))
        chosen, rejected = (encode_raw(tokenizer, text + each) + end for each in bare)
    elif tokenizer.chat_template is None or chat is False:
        raise LmtuiError(
            f"{pair.place or 'A pair'} is a conversation, which needs a chat template. "
            "Tune an instruct model, without --raw."
        )
    else:
        prompt, chosen, rejected = _encode_chat(tokenizer, pair)
    given = min(common_prefix(prompt, chosen), common_prefix(prompt, rejected))
    return Encoded(chosen, rejected, max(given, 1))


def _encode_chat(tokenizer: Tokenizer, pair: Preference) -> tuple[list[int], list[int], list[int]]:
    """Returns the prompt alone, with the chosen answer, and with the rejected one."""
    answers, template = list(pair.answers), tokenizer.chat
    if isinstance(pair.prompt, str):
        messages = [*opening(None, [], pair.system), Message("user", pair.prompt)]
        answers = [structs.replace(each, content=_unspaced(each.content)) for each in answers]
    else:
        messages = list(pair.prompt)
    if pair.tools:
        template = template.with_tools(json.loads(pair.tools))
        if template.encode(messages) == tokenizer.chat.encode(messages):
            warn(_NO_TOOLS)
    has_calls = any(each.tool_calls for each in answers)
    if has_calls or any(each.tool_calls or each.role == "tool" for each in messages):
        for answer in answers:
            for note in left_out(template, [*messages, answer]):
                warn(note)
    if thoughtful := next((each for each in answers if template.has_thoughts(each.content)), None):
        if has_calls:
            thinking = template.thinking_for(thoughtful, None)
            (prompt, chosen), (_, rejected) = (
                template.encode_answer(messages, each, thinking=thinking) for each in answers
            )
            return prompt, prompt + chosen, prompt + rejected
        (prompt, chosen), (_, rejected) = (
            template.encode_with_thoughts(messages, each.content) for each in answers
        )
        return prompt, chosen, rejected
    chosen, rejected = (template.encode_whole([*messages, each]) for each in answers)
    return template.encode(messages), chosen, rejected


class Dpo(Lora):
    learning_rate = 3e-4
    uses_dropout = False  # a reward would be the difference of two noisy passes

    def __init__(self, base: BaseModel, beta: float, chat: bool | None) -> None:
        use_chat(base.tokenizer, chat)  # before the slow load
        super().__init__(base)
        self._beta, self._chat = beta, chat
        self._reference: dict[Preference, torch.Tensor] = {}
        """The log-probabilities of each pair's two answers, before tuning."""
        self._latest_margins: dict[Preference, float] = {}

    def truncate(self, example: Preference) -> Preference | None:
        """Fits a pair in the context. No answer is cut, since its end may be why it was chosen."""
        texts = example.question + example.chosen + example.rejected
        if len(texts) > 200 * self.context:
            return None
        ids = self.tokenizer.encode(example.question, special=True)
        if not self.tokenizer.special_ids.isdisjoint(ids):
            message = "Some prompts spell a control token, which is read as text. Give messages."
            warn(message)
        chosen, rejected, given = encode_pair(self.tokenizer, example, self._chat)
        fits = all(given < len(ids) <= self.context for ids in (chosen, rejected))
        return example if fits else None

    def score_reference(self, pairs: Sequence[Preference]) -> None:
        """Scores the held-out pairs on the reference now, since later the LoRA is merged in."""
        self.model.eval()
        for done, pair in enumerate(pairs):
            self.report(Progress("Scoring the held-out pairs", done, len(pairs), "pairs"))
            with torch.no_grad():
                self._reference[pair] = self._logprobs([pair])[0]

    def evaluate(
        self, examples: Sequence[Preference], shots: Sequence[Row]
    ) -> Iterator[EvalResult]:
        for pair in examples:
            self.report(PULSE)
            with torch.no_grad():
                margin = float(self._margins([pair]))
            given = encode_pair(self.tokenizer, pair, self._chat).given
            yield EvalResult(margin > 0, given, margin=margin)

    def size(self, example: Preference) -> RowSize:
        chosen, rejected, _ = encode_pair(self.tokenizer, example, self._chat)
        return RowSize(len(chosen) + len(rejected))

    def backward(self, batch: Sequence[Preference]) -> float:
        loss = super().backward(batch)
        self.margin = fmean(self._latest_margins[pair] for pair in batch)
        return loss

    def loss(self, batch: Sequence[Preference]) -> torch.Tensor:
        if new := [pair for pair in batch if pair not in self._reference]:
            with torch.no_grad(), self._adapter.disable_adapter():
                self._reference.update(zip(new, self._logprobs(new), strict=True))
        margins = self._margins(batch)
        self._latest_margins.update(zip(batch, margins.tolist(), strict=True))
        return -torch.nn.functional.logsigmoid(margins).mean()

    def _margins(self, pairs: Sequence[Preference]) -> torch.Tensor:
        before = torch.stack([self._reference[pair] for pair in pairs])
        rewards = self._beta * (self._logprobs(pairs) - before)
        return rewards[:, 0] - rewards[:, 1]

    def _logprobs(self, pairs: Sequence[Preference]) -> torch.Tensor:
        """Returns the answers' log-probabilities, (pairs, 2). The sides are padded apart, since one
        is often much the longer."""
        encoded = [encode_pair(self.tokenizer, pair, self._chat) for pair in pairs]
        chosen = self._summed([(each.chosen, each.given) for each in encoded])
        rejected = self._summed([(each.rejected, each.given) for each in encoded])
        return torch.stack([chosen, rejected], dim=1)

    def _summed(self, answers: Sequence[tuple[list[int], int]]) -> torch.Tensor:
        losses = self._token_losses(answers).split([len(ids) - given for ids, given in answers])
        return -torch.stack([each.sum() for each in losses])


def _end_of_text(tokenizer: Tokenizer) -> list[int]:
    named = tokenizer.encode(tokenizer.named_tokens.get("eos_token", ""), special=True)
    return ([token for token in named if token in tokenizer.end_ids] or sorted(tokenizer.end_ids))[
        :1
    ]


def _unspaced(answer: str) -> str:
    """Drops the space that parts an answer from a raw prompt, and has no place after a chat
    template's marker."""
    return answer.removeprefix(" ")
