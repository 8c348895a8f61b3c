"""Runs the sides of a comparison in turn.

They are never in memory together. The first one's distributions wait in a scratch file while the
second runs, and a long text goes in stretches, so that this file stays small.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import IO, Any

import numpy as np
from msgspec import structs

from lmtui.backends import loading
from lmtui.backends.loading import LocalModel
from lmtui.backends.rows import Logits, Rows, largest
from lmtui.comparison import windows as sliding
from lmtui.comparison.comparison import CandidatePair, ComparedToken, Comparison, Measures, Side
from lmtui.comparison.perplexity import Score, ScoreText, Tally, whole_score
from lmtui.comparison.windows import MAX_COMPARED_TOKENS, Measured, Window
from lmtui.result import Provenance, measure
from lmtui.text.tokenizer import same_vocabulary, spell_piece, vocabulary
from lmtui.util import paths
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report
from lmtui.util.storage import make_folder

SCRATCH_BYTES = 2_000_000_000
_PAIRS = 5
_TIMED_STEPS = 24


def compare(
    text: Measured,
    first: Side,
    seconds: Sequence[Side],
    sizes: tuple[int | None, int | None],
    report: Report,
    ids: list[int] | None = None,
    ids_vocabulary: str = "",
) -> Iterator[Comparison]:
    """Compares each of `seconds` with `first`. `sizes` are the window and the stride."""
    sliding.check_text(text)
    sliding.check_protocol(*sizes)
    rivals = [_Rival(side) for side in seconds]
    reference = None
    with _scratch() as scratch:
        while reference is None or reference.remaining:
            with loading.for_a_while(first.options, report) as model:
                own = ids if model.info.reads(ids_vocabulary) else None
                reference = reference or _Reference(model, first, text, sizes, own)
                reference.record(model, scratch, report)
            for rival in rivals:
                if rival.alone is None:
                    with loading.for_a_while(rival.side.options, report) as model:
                        rival.run(model, reference, scratch, report)
                if not reference.remaining:
                    yield measure(partial(rival.result, reference))


class _Reference:
    """The first side, and what is kept of it while it is not loaded."""

    def __init__(
        self,
        model: LocalModel,
        side: Side,
        text: Measured,
        sizes: tuple[int | None, int | None],
        ids: list[int] | None,
    ) -> None:
        given = ids[len(model.tokenizer.start_ids) :] if ids else None
        self.text, self.reading = text, sliding.read(model, text, *sizes, given)
        self.ids, self.protocol = self.reading.ids, self.reading.protocol
        self.own_ids = self.ids
        if given and isinstance(text, str):
            self.own_ids = sliding.encode_text(model, text)
        if (length := self.reading.scored + self.protocol.skips_first) > MAX_COMPARED_TOKENS:
            subject = "The text has" if isinstance(text, str) else "The file's answers have"
            raise LmtuiError(
                f"{subject} {length:,} tokens, and a comparison takes up to "
                f"{MAX_COMPARED_TOKENS:,}. Use a part of it."
            )
        self.remaining = list(self.reading.windows)
        self.stretch: list[Window] = []
        self.vocabulary, self.width = vocabulary(model.tokenizer), model.backend.vocabulary
        self.chat_template = model.tokenizer.chat_template
        self.start_ids = model.tokenizer.start_ids
        self.tally, self.costs = (
            Tally(model, self.protocol, side.intervention),
            _costs(model, self.ids),
        )

    def record(self, model: LocalModel, scratch: IO[bytes], report: Report) -> None:
        scratch.seek(0)
        self.stretch = []
        while self.remaining and (not self.stretch or scratch.tell() < SCRATCH_BYTES):
            self.stretch.append(window := self.remaining.pop(0))
            for index, rows in _timed(model, self, window, self.tally, report):
                logprobs, own = rows.log_softmax(), self.ids[index : index + len(rows)]
                self.tally.add(model.tokenizer, own, logprobs[range(len(own)), own].tolist())
                scratch.write(logprobs.data)


class _Rival:
    """A second side."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.alone: Score | None = None
        """Its score on its own tokens, if it cannot read the first side's."""
        self._tally: Tally | None = None
        self._tokens: list[ComparedToken] = []

    def run(self, model: LocalModel, first: _Reference, scratch: IO[bytes], report: Report) -> None:
        if self._tally is None:
            self._meet(model, first, report)
        if self._tally is None:
            return
        scratch.seek(0)
        for window in first.stretch:
            for index, rows in _timed(model, first, window, self._tally, report):
                data = scratch.read(len(rows) * first.width * 4)
                theirs = np.frombuffer(data, np.float32).reshape(len(rows), -1)
                own = first.ids[index : index + len(rows)]
                self._tally.add(model.tokenizer, own, rows.logprobs(range(len(own)), own))
                self._tokens += _compared(model, theirs, rows, len(self._tokens), own, window)

    def result(self, first: _Reference) -> Comparison:
        total = self._tally.total() if self._tally else self.alone
        assert total is not None
        reference = first.tally.total()
        result = Comparison(
            first=Measures(**structs.asdict(reference), **first.costs),
            second=Measures(**structs.asdict(total), **self._costs),
            mismatches=self._mismatches,
            warnings=self._mismatches,
            provenance=Provenance.of(reference.model, total.model, data=sliding.digest(first.text)),
        )
        if not (scored := [token for token in self._tokens if token.kl is not None]):
            return result
        values = np.array([token.kl for token in scored])
        return structs.replace(
            result,
            mean_kl=float(values.mean()),
            median_kl=float(np.median(values)),
            p99_kl=float(np.percentile(values, 99)),
            top1_agreement=sum(token.same_top for token in scored) / len(scored),
            tokens=self._tokens,
        )

    def _meet(self, model: LocalModel, first: _Reference, report: Report) -> None:
        tokenizer, protocol = model.tokenizer, first.protocol
        text = first.text
        is_same = same_vocabulary(first.vocabulary, vocabulary(tokenizer))
        if isinstance(text, str):
            ids = sliding.encode_text(model, text)
        elif is_same:
            ids = first.ids
        else:
            own = sliding.read(model, text, None, None)
            if own.protocol.turns != protocol.turns:
                raise _other_contexts(model)
            ids = own.ids
        self._costs = _costs(model, ids)
        if not is_same:
            self._mismatches = ["The vocabularies differ, so only bits per byte can be compared."]
            sizes = (protocol.window, protocol.stride) if isinstance(text, str) else (None, None)
            job = ScoreText(text, 0, *sizes, intervention=self.side.intervention)
            self.alone = whole_score(job.parts(model, report))
            return
        if isinstance(text, str):
            sliding.choose_protocol(model, protocol.window, protocol.stride)
            templates = "The chat templates differ. These figures use neither, but a chat would."
        elif protocol.window > model.info.context:
            raise _other_contexts(model)
        else:
            templates = "The chat templates differ; both sides read the first one's prompts."
        checks = {
            "The tokenizers split this text differently; both sides scored the first one's ids.": (
                ids == first.own_ids
            ),
            "One side starts a text with BOS and the other does not; both followed the first.": (
                tokenizer.start_ids == first.start_ids
            ),
            templates: tokenizer.chat_template == first.chat_template,
        }
        self._mismatches = [message for message, agree in checks.items() if not agree]
        self._tally = Tally(model, protocol, self.side.intervention)
        if protocol.skips_first:
            text, hex = spell_piece(tokenizer.piece(first.ids[0]))
            self._tokens = [ComparedToken(index=0, id=first.ids[0], text=text, hex=hex, kl=None)]


def _other_contexts(model: LocalModel) -> LmtuiError:
    return LmtuiError(
        f"Some answers fit in one side's context alone: {model.info.short_name} on "
        f"{model.info.engine} holds {model.info.context:,} tokens. Set both with --context."
    )


def _timed(
    model: LocalModel, first: _Reference, window: Window, tally: Tally, report: Report
) -> Iterator[tuple[int, Rows]]:
    label, started = f"Scoring on {model.info.engine}", perf_counter()
    for index, rows in sliding.window_rows(model, first.reading, window, tally.intervention):
        tally.seconds += perf_counter() - started
        yield index, rows
        report(Progress(label, index + len(rows), len(first.ids), "tokens"))
        started = perf_counter()


def _compared(
    model: LocalModel, theirs: Logits, rows: Rows, index: int, ids: list[int], window: Window
) -> Iterator[ComparedToken]:
    tokenizer, places = model.tokenizer, range(len(ids))
    tops = rows.summary(places, ids, _PAIRS).top_ids
    bests = [largest(row[: model.backend.vocabulary], _PAIRS).tolist() for row in theirs]
    shown = [list(dict.fromkeys([*bests[at], *tops[at][:2], ids[at]])) for at in places]
    picks = [(at, token) for at in places for token in shown[at]]
    values = iter(rows.logprobs(*zip(*picks, strict=True)))
    for at, kl in enumerate(rows.divergence_from(theirs)):
        text, hex = spell_piece(tokenizer.piece(ids[at]))
        pairs = [
            CandidatePair(t, tokenizer.decode([t]), math.exp(theirs[at, t]), math.exp(next(values)))
            for t in shown[at]
        ]
        same = bests[at][0] == tops[at][0]
        yield ComparedToken(
            index=index + at,
            id=ids[at],
            text=text,
            hex=hex,
            kl=kl,
            same_top=same,
            pairs=pairs,
            conversation=window.conversation,
            turn=window.turn,
        )


def _costs(model: LocalModel, ids: list[int]) -> dict[str, Any]:
    """Measures size and speed. The first step warms the engine up, and is not counted."""
    backend, times = model.backend, []
    for length in range(1, min(_TIMED_STEPS, backend.context) + 1):
        started = perf_counter()
        backend.logits((ids * _TIMED_STEPS)[:length] if len(ids) < length else ids[:length])
        times.append(perf_counter() - started)
    backend.reset()
    return {
        "decode_tokens_per_s": 1 / float(np.median(times[1:])),
        "weight_bytes": backend.weight_bytes,
        "bits_per_weight": 8 * backend.weight_bytes / backend.parameters,
    }


@contextmanager
def _scratch() -> Iterator[IO[bytes]]:
    """Opens a scratch file. It has no name, so not even a kill leaves it behind."""
    folder = paths.scratch_dir()
    try:
        make_folder(folder)
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        raise LmtuiError(
            f"Could not write a scratch file in {folder}: {error.strerror}. "
            "Free some space, or point XDG_CACHE_HOME at another disk."
        ) from None
