"""Takes exchanges through the model process: into its batch, and past its crashes."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import aclosing

from msgspec import structs

from lmtui.decoding.events import Done, Token
from lmtui.decoding.jobs import TeacherForce
from lmtui.decoding.request import TOP, Request
from lmtui.host.engine import Engine
from lmtui.host.process import ModelProcess, Unloaded
from lmtui.jobs import Event, Job
from lmtui.models.options import ModelInfo
from lmtui.server.errors import ApiError
from lmtui.server.exchange import Exchange, Observer, ServedAnswer
from lmtui.server.jobs import Advance, BatchEntry, Failure, Join, Prepare, Written
from lmtui.text.prompt import Prompt
from lmtui.util.errors import LmtuiError

Emit = Callable[[Token | Done], None]


class _Crash(Exception):
    """The process or its batch failed, and any of the exchanges in it may be the cause."""

    def __init__(self, cause: LmtuiError, exchanges: int) -> None:
        self.cause, self.exchanges = cause, exchanges


class _Link:
    """One model process, and the sequences that we have in its batch."""

    def __init__(self, process: ModelProcess, info: ModelInfo) -> None:
        self.process, self.info = process, info
        self.exchanges = 0
        self._death: _Crash | None = None
        self._samples = itertools.count()
        self._queues: dict[int, asyncio.Queue[Written | _Crash]] = {}
        self._leaving: list[int] = []
        self._pump: asyncio.Task[None] | None = None

    async def run(self, job: Job[Event]) -> list[Event]:
        try:
            async with aclosing(self.process.run(job)) as events:
                return [event async for event in events]
        except LmtuiError as error:
            if self.process.failure:
                raise self._crash(error) from None
            raise ApiError(400, str(error)) from None

    async def generate(self, choices: dict[int, ServedAnswer], emit: Emit) -> None:
        """Writes the rest of each answer. Events carry the key of their choice."""
        places = {next(self._samples): place for place in choices}
        queue: asyncio.Queue[Written | _Crash] = asyncio.Queue()
        self._queues |= dict.fromkeys(places, queue)
        try:
            await self.run(Join([_entry(sample, choices[at]) for sample, at in places.items()]))
            self._keep_pumping()
            while places:
                event = await queue.get()
                if isinstance(event, _Crash):
                    raise event
                if isinstance(event, Failure):
                    raise ApiError(event.status, event.message)
                assert event.sample is not None
                place = (
                    places.pop(event.sample) if isinstance(event, Done) else places[event.sample]
                )
                emit(structs.replace(event, sample=place))
        finally:
            for sample in places:
                self._queues.pop(sample, None)
            self._leaving += places
            self._keep_pumping()

    def _keep_pumping(self) -> None:
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._advance())

    async def _advance(self) -> None:
        try:
            while self._queues or self._leaving:
                leaving, self._leaving = self._leaving, []
                async for events in self.process.run(Advance(leaving)):
                    for event in events:
                        self._deliver(event)
        except LmtuiError as error:
            crash = self._crash(error)
            for queue in set(self._queues.values()):
                queue.put_nowait(crash)
            self._queues.clear()

    def _deliver(self, event: Written) -> None:
        sample = event.sample or 0
        if queue := self._queues.get(sample):
            queue.put_nowait(event)
            if not isinstance(event, Token):
                del self._queues[sample]

    def _crash(self, cause: LmtuiError) -> _Crash:
        if not self.process.failure:
            return _Crash(cause, self.exchanges)
        self._death = self._death or _Crash(cause, self.exchanges)
        return self._death


class Scheduler:
    """After a crash, the exchanges that it hit go on one at a time, each from its last token. So
    only one that was alone in the model fails."""

    def __init__(self, engine: Engine, observer: Observer) -> None:
        self._engine, self._observer = engine, observer
        self._link: _Link | None = None
        self._turn = asyncio.Lock()

    async def answer(self, exchange: Exchange, emit: Emit) -> None:
        """Fills in the exchange's choices, and emits each event once. It raises `ApiError`."""
        try:
            async with self._turn:
                link = await self._connect()
            try:
                await self._attempt(link, exchange, emit)
            except _Crash as crash:
                if crash.exchanges <= 1 or isinstance(crash.cause, Unloaded):
                    raise
                async with self._turn:
                    await self._attempt(await self._connect(), exchange, emit)
        except _Crash as crash:
            status = 503 if isinstance(crash.cause, Unloaded) else 500
            raise ApiError(status, str(crash.cause)) from None
        finally:
            self._engine.mark_used()

    async def _connect(self) -> _Link:
        try:
            info = await self._engine.ready()
        except LmtuiError as error:
            raise ApiError(503, str(error)) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ApiError(503, "The loading of the model was cancelled.") from None
        assert self._engine.process is not None
        if self._link is None or self._link.process is not self._engine.process:
            self._link = _Link(self._engine.process, info)
        return self._link

    async def _attempt(self, link: _Link, exchange: Exchange, emit: Emit) -> None:
        """Does what is left of an exchange."""

        def add(event: Token | Done) -> None:
            choice = exchange.choices[event.sample or 0]
            if isinstance(event, Token):
                choice.tokens.append(event)
            else:
                choice.done = event
            emit(event)
            self._observer.wrote(exchange, event)

        asked = exchange.asked
        link.exchanges += 1
        try:
            if not exchange.choices:
                (prompts,) = await link.run(Prepare(asked.conversation, asked.prompts))
                exchange.choices = _choices(exchange, prompts, link.info)
                exchange.model = link.info.with_applied(exchange.overrides.intervention)
                self._observer.prompted(exchange)
            if asked.echo and asked.logprobs is not None:
                await _score_prompts(link, exchange)
            left = {at: each for at, each in enumerate(exchange.choices) if not each.done}
            await link.generate(left, add)
        finally:
            link.exchanges -= 1


def _choices(exchange: Exchange, prompts: list[Prompt], info: ModelInfo) -> list[ServedAnswer]:
    """Answer n of a prompt is written with the seed plus n, as `generate` does."""
    asked, overrides = exchange.asked, exchange.overrides
    if (longest := max(len(prompt.ids) for prompt in prompts)) > info.context:
        raise ApiError(
            400,
            f"This model's maximum context length is {info.context} tokens, "
            f"but the prompt has {longest}.",
            param="messages" if asked.conversation else "prompt",
            code="context_length_exceeded",
        )
    try:
        settings = asked.settings.replace(**overrides.settings).seeded()
    except LmtuiError as error:
        raise ApiError(400, str(error)) from None
    return [
        ServedAnswer(
            prompt,
            Request.after(
                prompt.ids,
                settings.next_seed(by=number),
                vocabulary=prompt.vocabulary,
                turn=prompt.turn,
                top=max(asked.logprobs or 0, TOP),
                tools=prompt.tools,
                intervention=overrides.intervention.with_images(prompt.images),
            ),
        )
        for prompt in prompts
        for number in range(asked.n)
    ]


async def _score_prompts(link: _Link, exchange: Exchange) -> None:
    n = exchange.asked.n
    for at in range(0, len(exchange.choices), n):
        if exchange.choices[at].echoed is None:
            whole = exchange.choices[at].request
            start = Request.after(
                whole.ids[:1],
                vocabulary=whole.vocabulary,
                top=max(exchange.asked.logprobs or 0, 1),
                intervention=whole.intervention,
            )
            echoed = await link.run(TeacherForce(start, "prompt", whole.ids[1:]))
            for choice in exchange.choices[at : at + n]:
                choice.echoed = echoed


def _entry(sample: int, choice: ServedAnswer) -> BatchEntry:
    mu = choice.tokens[-1].mu if choice.tokens else None
    return BatchEntry(sample, choice.request, [token.id for token in choice.tokens], mu)
