"""The contract of a backend, and the bookkeeping of its KV cache that every backend shares."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from lmtui.backends.ablation import check_means
from lmtui.backends.cached_text import CachedText
from lmtui.backends.control_vector import Array, SteeringTarget, offsets
from lmtui.backends.ids import IdSlice
from lmtui.backends.intervention import UNCHANGED, AblatedHead, Intervention
from lmtui.backends.prefix_files import CacheSnapshot, Header, Prefix
from lmtui.backends.prefixes import FEWEST_TOKENS, PrefixStore, is_worth_copying
from lmtui.backends.rows import Logits, Rows
from lmtui.backends.token_tree import AnyTail, Tail, packs, tree_size
from lmtui.backends.vision import Vision
from lmtui.text.tokenizer import common_prefix
from lmtui.util.errors import LmtuiError, OutOfMemoryError
from lmtui.util.progress import PULSE, Progress, Report, ignore

MAX_SEQUENCES = 32
"""The most sequences in one batch."""
_LONGEST_REPLAY = 128
"""A longer answer would take too long to read again a token at a time."""
_CHECKPOINT_MARGIN = 8
"""A recurrent state is saved this far before a prompt's end, which the next turn often rewrites."""
_FEWEST_ROWS = 16
"""If a pass with so few rows of logits does not fit, they are not the cause."""
_FEW = 4
"""Fewer tokens than a chat template puts between a message and its answer."""


class Backend(ABC):
    """Turns token ids into logits. What it was asked before changes only how fast it answers.

    Its cache holds one text, the prefix, and any number of tails that branch off its end. A
    prefix that another job's text displaces is set aside in `prefixes`, and restored when it helps.
    """

    name = "this model"
    """For messages."""
    parameters: int
    weight_bytes: int
    can_rewind: bool
    """Whether the cache can be cut anywhere. If not, it goes back to a checkpoint."""
    max_sequences: int
    """How many tails can be decoded together."""
    pass_cost: tuple[float, float]
    """The time of a pass of several tokens, in single steps: a base, and each further token."""
    short_rope_limit: int | None = None
    """For a model with LongRoPE, the longest text that takes its short factors."""
    is_batch_invariant = False
    """Whether a row of logits has the same bits, whatever else was in its pass."""
    note = ""
    """Why it runs slower than it might."""
    vision: Vision | None = None
    no_vision = "This model takes no images."
    """The refusal, if it has no `vision`."""
    identity = ""
    """Names the weights and all that they were loaded with. Without it, the disk is not used."""

    def __init__(
        self, *, device: str, precision: str, context: int, vocabulary: int, chunk: int, slots: int
    ) -> None:
        self.device = device
        self.precision = precision
        self.context = context
        self.trained_context = context
        """The longest text that the model was made for. `context` may be less."""
        self.vocabulary = vocabulary
        self.chunk = chunk
        """The most tokens in one pass of a prefill. A job can be cancelled only between passes."""
        self.slots = slots
        """The most tokens that the prefix and its tails can hold together."""
        self.tokens_read = 0
        """How many tokens have gone through the model."""
        self.passes = 0
        self.intervention = UNCHANGED
        """What the cache was computed under."""
        self.observer: Callable[[list[int], int, Callable[[], Rows]], Rows] | None = None
        """Runs each pass that adds to the prefix, given the new prefix and the rows to keep."""
        self._switch_adapter: Callable[[bool], None] | None = None
        self._forked: Backend | None = None
        self._text = CachedText()
        self._ids = self._text.ids  # the prefix
        self._checked_tails: set[AnyTail] = set()  # those of the last pass
        self._has_tails = False
        self._images_end = 0  # in the prefix, which is never cut before it
        self.prefixes = PrefixStore()
        self._inherited = 0  # how much of the prefix an earlier job left
        self._prompt_end: int | None = None  # where an answer starts in the prefix
        self._may_load = False
        self._most_rows = sys.maxsize

    def logits(
        self, ids: list[int], report: Report = ignore, intervention: Intervention = UNCHANGED
    ) -> Logits:
        """Returns the row of logits for the token that follows `ids`. It must not be changed."""
        row: Logits = self.last_row(ids, report, intervention).numpy()[0]
        return row

    def last_row(
        self,
        ids: list[int],
        report: Report = ignore,
        intervention: Intervention = UNCHANGED,
        answer_start: int | None = None,
    ) -> Rows:
        """Returns the same row as `logits`, left on the model's device.

        With `answer_start`, an answer that is not cached is read the way that it was written, a
        token at a time, so that going on with it rounds as an unbroken run would.
        """
        self._begin(len(ids), intervention)
        if (row := self._text.row_after(ids)) is not None:
            return row
        # A cache holds no logits, so the last token is read again even if it is there.
        self._seek(ids, len(ids) - 1)
        singles = 0
        if answer_start is not None and self.precision != "fp32" and not self.is_batch_invariant:
            singles = len(ids) - max(answer_start - 1, len(self._ids))
            if singles > 1:
                singles = min(singles, len(ids) - self.images_end(ids, intervention))
            singles = singles if singles <= _LONGEST_REPLAY + 1 else 1
        self._prefill(ids, len(ids) - singles, report)
        for length in range(len(self._ids), len(ids)):
            if singles > 1:
                report(PULSE)
            self._append([ids[length]], keep=1)
        row = self._text.row_after(self._ids)
        assert row is not None
        return row

    def draft_rows(
        self, ids: list[int], drafts: list[int], report: Report, intervention: Intervention
    ) -> Rows:
        """Returns the row after `ids` and after each of the drafts that follow, from one pass."""
        self._begin(len(ids) + len(drafts), intervention)
        self._sync(ids, len(ids) - 1, report)
        tokens = [ids[-1], *drafts][: self.chunk]
        return self._append(tokens, keep=len(tokens))

    def rows(
        self,
        ids: list[int],
        start: int,
        report: Report = ignore,
        intervention: Intervention = UNCHANGED,
        block: int | None = None,
    ) -> Iterator[Rows]:
        """Yields the rows after ids[:start], ids[:start + 1] and so on to all of `ids`, in
        blocks. They shrink to fit the free memory."""
        self.check_length(start)
        block = min(block or self.chunk, self.chunk)
        if start == self.images_end(ids, intervention):  # its last token cannot be read alone
            yield self.last_row(ids[:start], report, intervention)
            start += 1
        done = start - 1
        while done < len(ids):
            self._begin(len(ids), intervention)  # the caller may have used the backend meanwhile
            self._sync(ids, done, report)
            tokens = ids[done : done + min(block, max(self._rows_that_fit(), _FEWEST_ROWS))]
            try:
                rows = self._append(tokens, keep=len(tokens))
            except OutOfMemoryError:
                if not self._halve_rows(len(tokens)):
                    raise
                continue
            done += len(tokens)
            yield rows

    def rows_after(
        self,
        prefix: list[int],
        tails: Sequence[Sequence[int]],
        report: Report = ignore,
        intervention: Intervention = UNCHANGED,
    ) -> Iterator[Rows]:
        """Yields one row for each `prefix + tail`, in as few passes as the cache allows.

        What the last call read is reused, so tails that have each grown by a token cost one pass
        of one token each. With `GrowingIds` as the prefix and `IdSlice`s as the tails, none of
        them is copied or compared either.
        """
        self.check_length(len(prefix) + min(map(len, tails)))
        self._begin(len(prefix) + max(map(len, tails)), intervention)
        if not all(tails):
            prefix, tails = prefix[:-1], [(prefix[-1], *tail) for tail in tails]
        hashable = [tail if isinstance(tail, IdSlice) else tuple(tail) for tail in tails]
        return self._after(prefix, hashable, report)

    def logits_after(
        self,
        prefix: list[int],
        tails: Sequence[Sequence[int]],
        report: Report = ignore,
        intervention: Intervention = UNCHANGED,
    ) -> Logits:
        blocks = self.rows_after(prefix, tails, report, intervention)
        return np.concatenate([rows.numpy() for rows in blocks])

    def logprobs_after(
        self,
        prefix: list[int],
        picks: Sequence[tuple[list[int], int]],
        report: Report = ignore,
        intervention: Intervention = UNCHANGED,
    ) -> list[tuple[float, bool]]:
        """Returns for each tail and token the token's log-probability after `prefix + tail`, and
        whether it is the likeliest there."""
        wanted: dict[Tail, list[int]] = {}
        for tail, token in picks:
            wanted.setdefault(tuple(tail), []).append(token)
        found: dict[tuple[Tail, int], tuple[float, bool]] = {}
        left = deque(packs(list(wanted), self.chunk))
        while left:
            report(PULSE)
            pack, size = left.popleft(), max(self._rows_that_fit(), _FEWEST_ROWS)
            if len(pack) > size:
                left.appendleft(pack[size:])
            tails = iter(pack := pack[:size])
            try:
                for rows in self.rows_after(prefix, pack, report, intervention):
                    own = list(islice(tails, len(rows)))
                    pairs = [(at, token) for at, tail in enumerate(own) for token in wanted[tail]]
                    values, best = rows.logprobs(*zip(*pairs, strict=True)), rows.argmax()
                    for (at, token), value in zip(pairs, values, strict=True):
                        found[own[at], token] = (value, token == best[at])
            except OutOfMemoryError:
                if not self._halve_rows(len(pack)):
                    raise
                left.appendleft(pack)
        return [found[tuple(tail), token] for tail, token in picks]

    def prepare_to_decode(self) -> None:  # noqa: B027
        """Prepares for an answer, before its prompt is read. It may reset the cache."""

    def recall(self, ids: list[int], intervention: Intervention = UNCHANGED) -> int:
        """Gets ready to read `ids`, and returns how many of them need no pass."""
        self.prepare_to_decode()
        self._begin(len(ids), intervention)
        has_row = self._text.row_after(ids) is not None
        self._seek(ids, len(ids) if has_row else len(ids) - 1)
        self._prompt_end = len(ids)
        if self.can_rewind and len(ids) - len(self._ids) >= FEWEST_TOKENS:
            self.forget_row(ids)  # or the prompt's time would pass for the second token's
        return len(self._ids)

    def cached_length(self, ids: list[int], intervention: Intervention = UNCHANGED) -> int:
        """Returns about what `recall` would find in memory, and changes nothing."""
        intervention = self.resolve(intervention, len(ids))
        live = common_prefix(self._ids, ids[:-1]) if intervention == self.intervention else 0
        found = self.prefixes.find(self._key(intervention), ids[:-1], live)
        return found.header.covers(ids[:-1]) if found else live

    def shorten_prefix(self, prefix: list[int]) -> bool:
        """Cuts the prefix back to this, and keeps the rest as the start of every tail. Returns
        whether it could. So a text that shares less can join a batch, and nothing is read again."""
        self._prepare_for_tails()
        length = len(prefix)
        if not self._has_tree or length < self._images_end or self._ids[:length] != prefix:
            return False
        if length < len(self._ids):
            if not self._has_tails:
                self._set_aside(length)
            with self._emptied_on_failure():
                self._shorten(length)
                self._text.cut(length)
            self._has_tails, self._prompt_end = True, None
            self._inherited = min(self._inherited, length)
        return True

    def adopt_tail(self, prefix: list[int], tail: Tail) -> bool:
        """Adds a tail of the last pass to the prefix, and drops the others. Returns whether it
        could."""
        # The slots that the others leave would be filled out of order, which rounds otherwise.
        if self.is_batch_invariant or not self._has_tails or not self._text.equals(prefix):
            return False
        with self._emptied_on_failure():
            if not self._has_tree or not self._adopt(tail):
                return False
            self._ids += tail
        self._has_tails, self._prompt_end = False, None
        return True

    def start_job(self) -> None:
        """Marks the prefix as worth setting aside, and allows one look at the disk.

        What a job reads and then displaces itself, as a sweep does, is never copied.
        """
        self._inherited, self._may_load = len(self._ids), True
        self._most_rows = sys.maxsize  # others may have left the card since

    def assign_prefix(self, session: Path, prompt: list[int]) -> None:
        """Has the prefix saved with a session, if it is still that of an answer to `prompt`."""
        if self.identity and common_prefix(self._ids, prompt) >= len(prompt) - 1:
            self.prefixes.assign(session, self._key(), list(self._ids))

    def save_prefixes(self, is_last: bool = False) -> bool:
        """Saves sessions' prefixes in the background, and returns whether to call again. With
        `is_last`, it returns when they are all on disk."""
        if not self.prefixes.has_work:
            return False
        size = self._snapshot_size() if self._ids else None
        live = self._header(CacheSnapshot([]), [size or 0])
        if size is None:
            live = structs.replace(live, ids=[])
        return self.prefixes.save(live, self._copy, is_last)

    def resolve(self, intervention: Intervention, length: int) -> Intervention:
        """Returns all that decides the logits, besides the ids, for a text that reaches `length`
        tokens."""
        if self.short_rope_limit and length > self.short_rope_limit:
            return structs.replace(intervention, long_rope=True)
        return intervention

    def images_end(self, ids: list[int], intervention: Intervention) -> int:
        """Returns how many of `ids` are read in one pass, so that the model sees each image whole.

        It is 0 if there is no image, or if `ids` end before the last one does.
        """
        return (
            self.require_vision().end_of_images(ids, intervention.images)
            if intervention.images
            else 0
        )

    def require_vision(self) -> Vision:
        if self.vision is None:
            raise LmtuiError(self.no_vision)
        return self.vision

    def attach_adapter(self, switch: Callable[[bool], None]) -> None:
        """Attaches a LoRA adapter. `switch` applies a LoRA adapter to the engine, or takes it off.
        It starts applied."""
        self._switch_adapter, self.intervention = switch, UNCHANGED
        switch(True)
        self.reset()

    def make_repeatable(self) -> None:
        """Makes rounding depend neither on the cache nor on a batch: here, by one token a pass."""
        self.chunk = self.max_sequences = 1

    def apply(self, intervention: Intervention) -> None:
        """Applies an intervention from now on. Nothing that was computed under another is used."""
        if intervention == self.intervention:
            return
        self._vacate()
        before, steering = self.intervention, intervention.steering
        if (steering, intervention.ablated) != (before.steering, before.ablated):
            added = offsets(steering, self.target) if steering else {}
            check_means(intervention.ablated, lambda: self.target)
            self._intervene(added, intervention.ablated)
        if self._switch_adapter and intervention.adapter != self.intervention.adapter:
            self._switch_adapter(intervention.adapter)
        self.intervention = intervention

    def use_idle_time(self) -> bool:
        """Does work that makes later passes quicker. Returns whether any is left for another
        call."""
        return False

    def forked(self, adapter: bool) -> "Backend":
        """Returns a backend with the same weights and a forked cache, so that two interventions can
        take turns.

        It is to be run with the adapter as given here, since the two may share that switch.
        """
        if self._forked is None:
            self.apply(structs.replace(self.intervention, adapter=True))  # as its checks assume
            self._forked = self._fork()
        self.apply(structs.replace(self.intervention, adapter=adapter))
        return self._forked

    def check_length(self, length: int) -> None:
        if length == 0:
            raise LmtuiError("The prompt is empty. Type some text for the model to continue.")
        if length > self.context:
            raise LmtuiError(
                f"The prompt has {length:,} tokens, but the context holds {self.context:,}. "
                "Shorten it, or raise --context if the model was trained on more."
            )

    def forget_row(self, ids: list[int]) -> None:
        """Forgets the row after `ids`, so that the next call for it runs a pass."""
        self._text.forget_row(ids)

    def reset(self) -> None:
        """Forgets everything that was read, so that the rest of this job reads it again."""
        self.prefixes.clear()
        self._inherited, self._may_load = 0, False
        self._vacate()

    def _rows_that_fit(self) -> int:
        """Returns how many rows of logits a pass has room for."""
        return self._most_rows

    def _halve_rows(self, failed: int) -> bool:
        """Halves this job's passes, after one with so many rows ran out of memory. Returns whether
        it is worth trying again."""
        self._most_rows = failed // 2
        return failed > _FEWEST_ROWS

    def _vacate(self) -> None:
        """Empties the cache, and sets aside what an earlier job left in it."""
        self._set_aside(0)
        self._text.forget_rows()
        self._empty()

    def _begin(self, length: int, intervention: Intervention) -> None:
        self.check_length(length)
        self.apply(self.resolve(intervention, length))

    def _after(self, prefix: list[int], tails: list[AnyTail], report: Report) -> Iterator[Rows]:
        is_growing = self._has_tails and self._text.equals(prefix)
        if len(tails) == 1 and not is_growing:
            yield self.last_row([*prefix, *tails[0]], report, self.intervention)
            return
        if self.intervention.images and not self.images_end(prefix, self.intervention):
            yield from self._after_images([[*prefix, *tail] for tail in tails], report)
            return
        if len(tails) > 1 and not self._fits(prefix, tails):
            yield from self._after(prefix, tails[: len(tails) // 2], report)
            yield from self._after(prefix, tails[len(tails) // 2 :], report)
            return
        checked = self._checked_tails if is_growing else ()
        unchecked = (tail[-1:] if tail[:-1] in checked else tail for tail in tails)
        self._check_ids([token for tail in unchecked for token in tail])
        if not is_growing:
            self._prepare_for_tails()
            self._sync(prefix, len(prefix), report)
        self._has_tails, self._checked_tails = True, set(tails)
        with self._emptied_on_failure():
            rows = self._grow_tails(tails)
        yield rows

    def _grow_tails(self, tails: list[AnyTail]) -> Rows:
        """Runs `_forward_tails`. An engine that can take slices as they are overrides this."""
        return self._forward_tails([tuple(tail) for tail in tails])

    def _after_images(self, texts: list[list[int]], report: Report) -> Iterator[Rows]:
        """Texts that part before their images. Only those that agree up to there share a pass."""
        intervention = self.intervention
        for head, group in groupby(texts, lambda ids: ids[: self.images_end(ids, intervention)]):
            own = list(group)
            if head and head not in own:
                yield from self._after(head, [tuple(ids[len(head) :]) for ids in own], report)
            else:
                yield from (self.last_row(ids, report, intervention) for ids in own)

    def _fits(self, prefix: list[int], tails: list[AnyTail]) -> bool:
        room = self.slots - len(prefix)
        if len(tails) <= self.max_sequences and sum(map(len, tails)) <= room:
            return True
        leaves, slots = tree_size(tails)
        # Where the cache cannot be cut, a tail that ends inside another needs a state too.
        sequences = leaves if self.can_rewind else len(tails)
        return sequences <= self.max_sequences and slots + len(tails) <= room

    def _empty(self) -> None:
        self._text.cut(0)
        self._has_tails, self._images_end = False, 0
        self._inherited, self._prompt_end = 0, None
        self._clear()

    def _sync(self, ids: list[int], length: int, report: Report) -> None:
        """Makes the cache hold exactly the first `length` ids."""
        self._seek(ids, length)
        self._prefill(ids, length, report, is_prompt=False)

    def _seek(self, ids: list[int], length: int) -> None:
        """Leaves in the cache as many of the first `length` ids as can be had without a pass."""
        shared = cached = min(self._text.shared_with(ids), length)
        if shared < len(self._ids) and not self.can_rewind:
            cached = max((at for at in self._checkpoint_lengths() if at <= shared), default=0)
        better = self._find(ids[:length], cached) if length - cached >= FEWEST_TOKENS else None
        # A conversation that only takes another turn loses little, and is not held up by a copy.
        rewrites_answer = self._prompt_end is not None and shared > self._prompt_end - _FEW
        steps_back = length - shared < _FEW and 2 * shared > len(self._ids)
        if better or not (rewrites_answer or steps_back):
            self._set_aside(shared)
        if better:
            self._empty()
            with self._emptied_on_failure():
                header = better.header
                if self._restore(
                    CacheSnapshot(better.parts, header.layout, header.stops), header.ids
                ):
                    self._ids += header.ids
                    self._images_end = header.images_end
                else:
                    self._empty()
            shared = min(self._text.shared_with(ids), length)
        self._rewind(shared)

    def _find(self, ids: list[int], cached: int) -> Prefix | None:
        """Returns a prefix that covers enough more of `ids` than the `cached` ones to restore."""
        may_load = self._may_load and bool(self.identity)
        if not may_load and not len(self.prefixes):
            return None
        key = self._key()
        found = self.prefixes.find(key, ids, cached)
        if found and is_worth_copying(found.header.covers(ids) - cached, len(found.header.ids)):
            cached = found.header.covers(ids)
        else:
            found = None
        if may_load and is_worth_copying(len(ids) - cached, len(ids)):
            self._may_load = False
            return self.prefixes.load(key, ids, cached) or found
        return found

    def _set_aside(self, staying: int) -> None:
        """Copies the prefix, if an earlier job left enough of it past the first `staying` ids."""
        if is_worth_copying(self._inherited - staying, len(self._ids)):
            self._inherited = 0
            if (size := self._snapshot_size()) is not None:
                self.prefixes.add(self._key(), self._ids, size, self._copy)

    def _copy(self) -> Prefix:
        self._rewind(len(self._ids))  # which drops the tails
        snapshot = self._snapshot()
        return Prefix(self._header(snapshot, list(map(len, snapshot.parts))), snapshot.parts)

    def _header(self, snapshot: CacheSnapshot, sizes: list[int]) -> Header:
        return Header(
            key=self._key(),
            model=Path(self.name).name,
            ids=list(self._ids),
            images_end=self._images_end,
            stops=snapshot.stops,
            layout=snapshot.layout,
            sizes=sizes,
        )

    def _key(self, intervention: Intervention | None = None) -> str:
        facts = (self.identity, self._cache_format(), intervention or self.intervention)
        return hashlib.sha256(msgspec.msgpack.encode(facts)).hexdigest()[:32]

    def _prefill(self, ids: list[int], length: int, report: Report, is_prompt: bool = True) -> None:
        """Reads on to the first `length` ids."""
        if self.intervention.images and not self._ids:
            self._read_images(ids[:length], report)
        start = len(self._ids)
        total = length - start
        if is_prompt and not self.can_rewind and total > 2 * _CHECKPOINT_MARGIN:
            self._prefill(ids, length - _CHECKPOINT_MARGIN, report, is_prompt=False)
        for done in range(len(self._ids), length, self.chunk):
            if length - done > self.chunk or done > start + self.chunk:
                report(Progress("Reading the prompt", done - start, total, "tokens"))
            self._append(ids[done : min(done + self.chunk, length)], keep=1)

    def _read_images(self, ids: list[int], report: Report) -> None:
        if not (end := self.images_end(ids, self.intervention)):
            raise LmtuiError("The prompt lacks some of its images' tokens. Send them again.")
        read = self._pass_over_images(ids[:end], report)
        self._take_pass(ids[:end], 1, read)
        self._images_end = end

    def _append(self, tokens: list[int], keep: int) -> Rows:
        self._check_ids(tokens)
        return self._take_pass(tokens, keep, lambda: self._forward(tokens, keep))

    def _take_pass(self, tokens: list[int], keep: int, run: Callable[[], Rows]) -> Rows:
        with self._emptied_on_failure():
            rows = self.observer(self._ids + tokens, keep, run) if self.observer else run()
            self._ids += tokens
        self._text.remember(rows.last())
        return rows

    def _rewind(self, length: int) -> None:
        if length == len(self._ids) and not self._has_tails:
            return
        with self._emptied_on_failure():
            self._has_tails = False
            least = max(self._images_end, 1)
            kept = self._truncate(length) if length >= least else 0
            self._text.cut(kept)
            self._inherited = min(self._inherited, kept)
            if length <= (self._prompt_end or 0) - _FEW:
                self._prompt_end = None
            if kept < least:
                self._empty()

    def _check_ids(self, tokens: Sequence[int]) -> None:
        if not 0 <= min(tokens) <= max(tokens) < self.vocabulary:
            raise LmtuiError(
                f"A token id lies outside the model's vocabulary of {self.vocabulary:,}. "
                "The tokenizer may belong to another model."
            )
        if self.vision:
            self.vision.check_no_image(tokens)

    @contextmanager
    def _emptied_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._empty()  # a failure or a Ctrl+C halfway leaves the cache and `_ids` apart
            raise

    def _count_pass(self, tokens: int) -> None:
        self.passes += 1
        self.tokens_read += tokens

    @property
    def _has_tree(self) -> bool:
        """Whether the tails are slots beside the prefix's, and not states of their own."""
        return self.can_rewind

    def _prepare_for_tails(self) -> None:  # noqa: B027
        """Prepares for tails to branch off a new prefix. It may reset the cache."""

    def _pass_over_images(self, ids: list[int], report: Report) -> Callable[[], Rows]:
        """Encodes the images, and returns the pass that reads `ids` into the empty cache."""
        raise NotImplementedError

    @property
    @abstractmethod
    def target(self) -> SteeringTarget:
        """What a steering vector has to fit."""

    @abstractmethod
    def close(self) -> None:
        """Frees the model."""

    @abstractmethod
    def _intervene(self, added: dict[int, Array], heads: tuple[AblatedHead, ...]) -> None:
        """Adds these after their layers, and zeroes these heads. If it refuses, nothing changes."""

    @abstractmethod
    def _fork(self) -> "Backend": ...

    @abstractmethod
    def _forward(self, tokens: list[int], keep: int) -> Rows:
        """Adds `tokens` to the prefix, and returns a fresh copy of the last `keep` rows of
        logits."""

    @abstractmethod
    def _forward_tails(self, tails: list[Tail]) -> Rows:
        """Replaces the cached tails with these, and returns the row after each."""

    @abstractmethod
    def _truncate(self, length: int) -> int:
        """Drops the tails and cuts the prefix to at most `length`. Returns how many tokens stay."""

    @abstractmethod
    def _shorten(self, length: int) -> None:
        """Gives the prefix's slots from `length` on to the tails."""

    @abstractmethod
    def _adopt(self, tail: Tail) -> bool:
        """Gives a tail's slots to the prefix and drops the others, if it holds that tail."""

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _checkpoint_lengths(self) -> list[int]:
        """Returns where a cache that cannot be cut can go back to."""

    @abstractmethod
    def _cache_format(self) -> object:
        """Returns the engine's settings that a snapshot depends on, as plain values."""

    @abstractmethod
    def _snapshot_size(self) -> int | None:
        """Returns the most bytes that a snapshot would take, or None if none can be made."""

    @abstractmethod
    def _snapshot(self) -> CacheSnapshot:
        """Copies the cache, which has no tails."""

    @abstractmethod
    def _restore(self, snapshot: CacheSnapshot, ids: list[int]) -> bool:
        """Fills the empty cache from a snapshot of `ids`. Returns whether it could."""
