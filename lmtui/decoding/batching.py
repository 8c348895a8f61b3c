"""Continuous batching: many sequences decode in one pass, and one that ends makes room."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from time import perf_counter

from msgspec import structs

from lmtui.backends.ids import GrowingIds, IdSlice
from lmtui.backends.intervention import Intervention
from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import Rows
from lmtui.backends.token_tree import Tail, tree_size
from lmtui.decoding import beams, generation
from lmtui.decoding.events import BeamStep, Done, Origin, Token
from lmtui.decoding.request import Request
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.tokens import add_token, draw_tokens
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import PULSE, Report

_HEADROOM = 32
"""A sequence joins the batch only while each in it has room for this many more tokens."""
_LONGEST_TAIL = 4
"""In prefill chunks. In `generate`, a prompt that differs from the others by more runs alone."""
_LONGEST_STEP = 2
"""In prefill chunks. A longer prompt is read a chunk a step, so that the others go on decoding."""

OnError = Callable[[int, LmtuiError], None]


class Member:
    """A request's place in a batch."""

    def __init__(self, model: LocalModel, sample: int, request: Request) -> None:
        self.sample = sample
        self.sequence, self.intervention = generation.start(model, request)
        # All that comes up to an image's end is read as one, so a batch must share it.
        head = tuple(request.ids[: model.backend.images_end(request.ids, self.intervention)])
        self.key: tuple[Intervention, Tail] = (self.intervention, head)
        """What the members that share passes have in common."""
        self.read = 0
        """How many of its ids are in the cache."""
        self.cached: int | None = None
        self.proposer: generation.Proposer | None = None
        self.admitted = 0.0
        self._times: list[float] = []
        self._prompt_seconds: float | None = None

    @property
    def ids(self) -> GrowingIds:
        return self.sequence.ids

    @property
    def unread(self) -> int:
        return len(self.ids) - self.read

    def events(self, tokens: list[Token], seconds: float) -> list[Token | Done]:
        """Returns tokens that were just drawn, each with its time, and the end if it has come."""
        if tokens and not self._times:
            self._prompt_seconds = perf_counter() - self.admitted
        self._times += [seconds] * len(tokens)
        self.read = len(self.ids) - 1
        events: list[Token | Done] = [
            structs.replace(token, sample=self.sample, seconds=seconds) for token in tokens
        ]
        if self.sequence.reason:
            done = structs.replace(
                self.sequence.finish(self._times),
                sample=self.sample,
                cached_tokens=self.cached,
                prompt_seconds=self._prompt_seconds,
            )
            events.append(done)
        return events


def _raise(sample: int, error: LmtuiError) -> None:
    raise error


class Batch:
    """Sequences that decode together. One may join between any two steps.

    They start in the order of their coming. One that is alone speculates, and leaves its text in
    the cache as a prefix. Several are tails of the prefix that they share.
    """

    def __init__(self, model: LocalModel, report: Report, on_error: OnError = _raise) -> None:
        self._model, self._backend, self._report = model, model.backend, report
        self._on_error = on_error
        """Hears of a sequence that cannot go on. If it returns, the others do."""
        self._waiting: deque[Member] = deque()
        self._running: list[Member] = []
        self._prefix: list[int] | None = None  # None while one runs alone
        self._is_planned = False
        self._key: tuple[Intervention, Tail] | None = None
        self._found = 0  # how much of the prefix was cached already
        self._left = self._backend_state()

    def __bool__(self) -> bool:
        return bool(self._running or self._waiting)

    def add(self, member: Member) -> None:
        self._waiting.append(member)
        self._is_planned = False

    def step(self) -> list[Token | Done]:
        """Runs one pass, or a few, and returns what they wrote."""
        if self._waiting and self._waiting[0].sequence.reason:  # it has no room for any token
            self._is_planned = False
            return self._waiting.popleft().events([], 0.0)
        if self._left != self._backend_state():  # other work has had the cache
            self._forget_reading()
        self._plan()
        if self._prefix is None:
            events = self._step_alone(self._running[0])
        else:
            self._schedule(self._prefix)
            events = self._step_together(self._prefix)
        self._running = [each for each in self._running if not each.sequence.reason]
        self._left = self._backend_state()
        return events

    def _backend_state(self) -> tuple[int, Intervention]:
        return self._backend.passes, self._backend.intervention

    def _forget_reading(self) -> None:
        for each in self._running:
            each.read = len(self._prefix or ())

    def _plan(self) -> None:
        """Chooses the prefix for those that run and those that will join them."""
        if self._is_planned and (self._running or self._goes_on()):
            return
        key = (self._running or self._waiting)[0].key
        joining = list(takewhile(lambda each: each.key == key, self._waiting))
        self._is_planned, self._key = True, key
        members = [*self._running, *joining]
        if self._running and (not joining or self._backend.max_sequences == 1):
            return
        prefix = _shared_prefix(members)
        is_one = len(members) == 1 or self._backend.max_sequences == 1
        if not self._running and (is_one or self._unshared(members[0], len(prefix))):
            self._prefix, self._is_planned = None, is_one  # any others join it a step later
            self._admit(0)
        elif not self._running:
            self._found = self._backend.recall(members[0].ids[: len(prefix) + 1], key[0])
            self._prefix = GrowingIds(prefix)
        elif self._prefix is None or len(prefix) < len(self._prefix):
            self._prefix = GrowingIds(prefix[: self._running[0].read])
            self._found = len(self._prefix)
            self._running[0].proposer = None  # it would miss what is written meanwhile
            if not self._backend.shorten_prefix(self._prefix):
                self._forget_reading()

    def _unshared(self, member: Member, shared: int) -> int:
        """Returns how many of a prompt's cached tokens would be read again as a tail, if many."""
        many = _LONGEST_TAIL * self._backend.chunk
        if len(member.ids) - shared <= many:
            return 0
        lost = self._backend.cached_length(member.ids, member.intervention) - shared
        return lost if lost > many else 0

    def _goes_on(self) -> bool:
        """Returns whether the next that waits was planned for."""
        return self._prefix is not None and self._waiting[0].key == self._key

    def _admit(self, read: int) -> None:
        member = self._waiting.popleft()
        member.read, member.admitted = read, member.admitted or perf_counter()
        self._running.append(member)

    def _schedule(self, prefix: list[int]) -> None:
        """Preempts the newest sequences while the cache is too full, or else admits waiting
        ones."""
        backend, running, waiting, shared = self._backend, self._running, self._waiting, len(prefix)

        def fits(batch: list[Member], headroom: int) -> bool:
            room = backend.slots - shared - headroom * len(batch)
            if sum(len(each.ids) - shared for each in batch) <= room:
                return True
            return tree_size([tuple(each.ids[shared:]) for each in batch])[1] + len(batch) <= room

        while len(running) > 1 and not fits(running, 0):
            waiting.appendleft(running.pop())
        unread = sum(each.unread - 1 for each in running)
        while waiting and len(running) < backend.max_sequences and unread < backend.chunk:
            member = waiting[0]
            if member.key != self._key or member.sequence.reason:
                break
            if running and not fits([*running, member], _HEADROOM):
                break
            own = member.ids[shared:-1]
            held = [common_prefix(own, each.ids[shared : each.read]) for each in running if own]
            self._admit(shared + max(held, default=0))
            if member.cached is None:
                member.cached = member.read - shared + min(self._found, shared)
            unread += member.unread
        self._found = shared

    def _step_alone(self, member: Member) -> list[Token | Done]:
        backend, started = self._backend, perf_counter()
        if not member.read:
            member.read = backend.recall(member.ids, member.intervention)
            member.cached = member.read if member.cached is None else member.cached
        is_divisible = backend.can_rewind and backend.chunk > 1 and not member.intervention.images
        if is_divisible and member.unread > _LONGEST_STEP * backend.chunk:
            member.read += backend.chunk
            backend.last_row(member.ids[: member.read], self._report, member.intervention)
            return []
        try:
            tokens = generation.step(
                backend, member.sequence, member.intervention, member.proposer, self._report
            )
        except LmtuiError as error:
            self._fail(member, error)
            return []
        member.proposer = member.proposer or generation.proposer_for(self._model, member.sequence)
        return member.events(tokens, (perf_counter() - started) / len(tokens))

    def _step_together(self, prefix: list[int]) -> list[Token | Done]:
        backend, running, started = self._backend, list(self._running), perf_counter()
        unread = [each.unread for each in running if each.unread > 1]
        stride = max(unread, default=1)
        if sum(unread) > _LONGEST_STEP * backend.chunk:
            decoding = len(running) - len(unread)
            stride = max((backend.chunk - decoding) // len(unread), 1)
        for each in running:
            each.read += min(each.unread, stride)
        tails = [IdSlice(each.ids, len(prefix), each.read) for each in running]
        drawn: list[tuple[Member, Token]] = []
        for rows in backend.rows_after(prefix, tails, self._report, running[0].intervention):
            drawn += self._draw(running[: len(rows)], rows)
            running = running[len(rows) :]
        seconds = (perf_counter() - started) / max(len(drawn), 1)
        return [event for member, token in drawn for event in member.events([token], seconds)]

    def _draw(self, members: list[Member], rows: Rows) -> list[tuple[Member, Token]]:
        """Draws for those whose prompts have been read."""
        if all(each.sequence.has_common_settings and not each.unread for each in members):
            tokens = draw_tokens([each.sequence for each in members], rows)
            return list(zip(members, tokens, strict=True))
        drawn = []
        for at, member in enumerate(members):
            try:
                if not member.unread:
                    drawn.append((member, draw_tokens([member.sequence], rows.row(at))[0]))
            except LmtuiError as error:
                self._fail(member, error)
        return drawn

    def _fail(self, member: Member, error: LmtuiError) -> None:
        self._running.remove(member)
        self._on_error(member.sample, error)


def generate(
    model: LocalModel, requests: Sequence[Request], report: Report
) -> Iterator[BeamStep | Token | Done]:
    """Requests under the same intervention share passes. A beam search is a batch of its own."""
    groups: dict[tuple[Intervention, Tail], list[Member]] = {}
    alone: list[int] = []
    for sample, request in enumerate(requests):
        member = Member(model, sample, request)
        if request.settings.beams > 1 or member.sequence.reason or model.backend.max_sequences == 1:
            alone.append(sample)
        else:
            groups.setdefault(member.key, []).append(member)
    for group in groups.values():
        longest = len(_shared_prefix(group)) + _LONGEST_TAIL * model.backend.chunk
        batched = [each for each in group if len(each.ids) <= longest]
        if len(batched) > 1:
            group = [each for each in group if len(each.ids) > longest]
            batch = Batch(model, report)
            for each in batched:
                batch.add(each)
            while batch:
                yield from batch.step()
        alone += [each.sample for each in group]
    for sample in sorted(alone):
        request = requests[sample]
        run = beams.generate_by_beams if request.settings.beams > 1 else generation.generate
        for event in run(model, request, report):
            yield structs.replace(event, sample=sample)


def teacher_force(
    model: LocalModel,
    request: Request,
    continuations: Sequence[list[int]],
    origin: Origin,
    report: Report,
) -> Iterator[Token]:
    """Forces several continuations together. Their tokens come out one continuation at a time."""
    backend, longest = model.backend, max(map(len, continuations), default=0)
    backend.check_length(len(request.ids) + longest)
    intervention = backend.resolve(request.intervention, len(request.ids) + longest - 1)
    sequences = [SequenceState(model.tokenizer, model.info, request) for _ in continuations]
    written: list[list[Token]] = [[] for _ in continuations]
    for depth in range(longest):
        report(PULSE)
        live = [sample for sample, tokens in enumerate(continuations) if depth < len(tokens)]
        tails = [continuations[sample][:depth] for sample in live]
        rows = backend.logits_after(request.ids, tails, report, intervention)
        for sample, row in zip(live, rows, strict=True):
            token = add_token(sequences[sample], row, origin, continuations[sample][depth])
            written[sample].append(structs.replace(token, sample=sample))
    for tokens in written:
        yield from tokens


def _shared_prefix(group: list[Member]) -> list[int]:
    """Returns the shared prefix. It stops short of each text's last token, whose logits are
    wanted."""
    first = group[0].ids
    return first[: min(common_prefix(first, each.ids[:-1]) for each in group)]
