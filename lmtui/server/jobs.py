"""The server's work in the model process, where one batch outlives the jobs that drive it."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct, structs

from lmtui.decoding.events import Done, Token
from lmtui.decoding.request import Request
from lmtui.jobs import Job, LoadedModel
from lmtui.tasks.building import Question, render
from lmtui.text.prompt import Conversation, Prompt
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner

_SLICE_SECONDS = 0.25
"""How long the batch runs before other jobs get a turn."""
_FLUSH_SECONDS = 0.04
"""Tokens are sent on together at this pace, since each waking of a reader stalls the model."""


class Failure(Struct, frozen=True, tag_field="event", tag="failure"):
    """The end of a sequence that could not go on."""

    sample: int
    message: str
    status: int = 400


Written = Token | Done | Failure


class BatchEntry(Struct, frozen=True):
    sample: int
    """The number that its events carry."""
    request: Request
    written: list[int] = []
    """What a model process that has died wrote of the answer."""
    mu: float | None = None
    """Mirostat's state after those."""


class Prepare(Job[list[Prompt]], frozen=True):
    """Builds the prompt of a conversation, or those of texts and of token ids."""

    out_of_band: ClassVar[bool] = True
    conversation: Conversation | None
    prompts: tuple[str | list[int], ...]

    def run(self, model: LoadedModel) -> Iterator[list[Prompt]]:
        if self.conversation:
            yield [_of_conversation(model, self.conversation)]
        else:
            yield [_of_raw(model, each) for each in self.prompts]


class Join(Job[bool], frozen=True):
    """Adds sequences to the batch: all of them, or none if one is refused."""

    out_of_band: ClassVar[bool] = True
    entries: list[BatchEntry]

    def run(self, model: LoadedModel) -> Iterator[bool]:
        _batch(model).join(self.entries)
        yield True


class Advance(Job[list[Written]], frozen=True):
    """Runs the batch for a moment. If it fails, the batch is dropped."""

    leaving: list[int]

    def run(self, model: LoadedModel) -> Iterator[list[Written] | None]:
        batch, flushed = _batch(model), time.monotonic()
        until, held = flushed + _SLICE_SECONDS, list[Written]()
        batch.remove(self.leaving)
        try:
            while batch and time.monotonic() < until:
                held += (fresh := batch.step())
                has_ending = not all(isinstance(each, Token) for each in fresh)
                if held and (has_ending or time.monotonic() > flushed + _FLUSH_SECONDS):
                    yield held
                    held, flushed = [], time.monotonic()
                else:
                    yield None
        except Exception:
            model.detach(Advance)
            raise
        if held:
            yield held


def _of_conversation(model: LoadedModel, conversation: Conversation) -> Prompt:
    """A last message from the assistant is gone on with, so it becomes the prompt's end."""
    prompt = render(model, Question(text="", conversation=conversation, chat=True))
    begun = list(prompt.answer)
    if begun and begun[-1] in model.tokenizer.end_ids:
        begun.pop()
    pieces = [*prompt.pieces[: len(prompt.ids)], *map(model.tokenizer.piece, begun)]
    return structs.replace(prompt, ids=prompt.ids + begun, pieces=pieces, answer=[])


def _of_raw(model: LoadedModel, given: str | list[int]) -> Prompt:
    if isinstance(given, str):
        return render(model, Question(text=given, chat=False, special_tokens=True))
    tokenizer = model.tokenizer
    if model.info.stand_in_ids:
        raise LmtuiError("The server behind this one takes no token ids. Send 'prompt' as text.")
    if not 0 <= min(given) <= max(given) < tokenizer.size:
        raise LmtuiError(f"The token ids of 'prompt' must be from 0 to {tokenizer.size - 1:,}.")
    return Prompt(
        ids=given,
        pieces=[tokenizer.piece(token) for token in given],
        message=tokenizer.decode(given),
        span=(0, len(given)),
        chat=False,
        vocabulary=model.info.vocabulary_key,
    )


def _batch(model: LoadedModel) -> "_LocalBatch | _RemoteBatch":
    def make() -> _LocalBatch | _RemoteBatch:
        is_remote = model.info.capabilities.is_remote
        return _RemoteBatch(model.runner) if is_remote else _LocalBatch(model)

    return model.attached(Advance, make)


class _LocalBatch:
    def __init__(self, model: LoadedModel) -> None:
        from lmtui.decoding.open_batch import OpenBatch

        self._model = model.local
        self._failures: list[Failure] = []
        self._batch = OpenBatch(self._model, model.report, self._fail)
        self.remove = self._batch.remove

    def __bool__(self) -> bool:
        return bool(self._batch)

    def join(self, entries: list[BatchEntry]) -> None:
        from lmtui.decoding.batching import Member

        members = [Member(self._model, each.sample, each.request) for each in entries]
        for member, entry in zip(members, entries, strict=True):
            for token in entry.written:
                member.sequence.add(token)
            member.sequence.mu = entry.mu
        for member in members:
            self._batch.add(member)

    def step(self) -> list[Written]:
        events: list[Written] = [*self._batch.step(), *self._failures]
        self._failures.clear()
        return events

    def _fail(self, sample: int, error: LmtuiError) -> None:
        self._failures.append(Failure(sample, str(error)))


class _RemoteBatch:
    """Streams each sequence in a thread, so that the server behind can batch them."""

    _STREAMS = 64

    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self._wanted: set[int] = set()
        self._events: queue.SimpleQueue[Written] = queue.SimpleQueue()
        self._streams = threading.Semaphore(self._STREAMS)

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def join(self, entries: list[BatchEntry]) -> None:
        for entry in entries:
            self._wanted.add(entry.sample)
            threading.Thread(target=self._stream, args=[entry], daemon=True).start()

    def remove(self, samples: Iterable[int]) -> None:
        self._wanted.difference_update(samples)

    def step(self) -> list[Written]:
        events: list[Written] = []
        with suppress(queue.Empty):
            events.append(self._events.get(timeout=_FLUSH_SECONDS / 2))
        self.remove(each.sample or 0 for each in events if not isinstance(each, Token))
        return events

    def _stream(self, entry: BatchEntry) -> None:
        from lmtui.remote.client import RefusedError

        sample = entry.sample
        try:
            if entry.written:
                raise RuntimeError("The model process died in the middle of this answer.")
            with self._streams:
                for event in self._runner.generate([entry.request] * (sample in self._wanted)):
                    if sample not in self._wanted:
                        break
                    if isinstance(event, Token | Done):
                        self._events.put(structs.replace(event, sample=sample))
        except Exception as error:  # a thread that ended in silence would leave its client waiting
            is_refusal = type(error) is LmtuiError or isinstance(error, RefusedError)
            self._events.put(Failure(sample, str(error), 400 if is_refusal else 502))
