"""A server behind the runner's contract. What it cannot know is None, and never estimated."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby
from time import perf_counter
from typing import Any, TypeVar

from msgspec import UNSET, structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.vision import needs_pytorch
from lmtui.decoding.events import Candidate, Done, Origin, Prediction, Reason, Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Continuation, Runner
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.models.options import ModelInfo, ModelOptions
from lmtui.remote import fingerprints
from lmtui.remote.addresses import host_of
from lmtui.remote.client import ATTEMPTS, BrokenStreamError, ModeratedError, RateLimitError
from lmtui.remote.connecting import connect
from lmtui.remote.dialect import MOST_LOGPROBS, Scored
from lmtui.remote.openai_chat import OpenAiChat
from lmtui.remote.pool import concurrently
from lmtui.text.template_files import swapped, template_record
from lmtui.text.tokenizer import spell_piece
from lmtui.util.errors import LmtuiError, recording_warnings, warn
from lmtui.util.progress import Report

Result = TypeVar("Result")

RESTART_SECONDS = 10.0
"""After a pause this long, the server may have been started anew."""


class ServerRunner(Runner):
    def __init__(self, options: ModelOptions, report: Report) -> None:
        options.check_backend()
        with recording_warnings([]) as caveats:
            self._server = server = connect(options, report)
        if options.chat_template and isinstance(server, OpenAiChat):
            server.client.close()
            raise LmtuiError(
                f"{server.client.host} takes only messages, and applies its own chat template. "
                "Leave out --chat-template."
            )
        with recording_warnings(caveats):
            self.tokenizer = swapped(server.tokenizer, options.chat_template)
        self._client = server.client
        self._has_doubted_seed = False
        """A chat hears of it once, and each batch of answers anew."""
        # By the addresses that were given, so that an experiment resumes while one is down.
        host, *others = map(host_of, options.urls)
        with self._client.understood():
            self._fingerprint, revision = fingerprints.recognize(server, host)
        self._last_heard, self._failures = perf_counter(), self._client.failures
        kind = "raw" if server.is_raw else "post-sampler"
        if not server.is_raw:
            caveats.append(
                f"The probabilities that {host} gives for what it writes may come after its "
                "sampler, so they cannot be compared with the model's own."
            )
        few = server.most_candidates < MOST_LOGPROBS
        listed = f"top {server.most_candidates} candidates only" if few else "top candidates only"
        self.info = ModelInfo(
            name=server.model,
            revision=revision,
            backend="server",
            device=f"{host} +{len(others)}" if others else host,
            precision=server.engine,
            context=min(server.context, options.context or server.context),
            has_chat_template=self.tokenizer.chat_template is not None,
            parameters=server.parameters,
            note=", ".join([f"{kind} probabilities", listed, *server.limits]),
            raw_probabilities=server.is_raw,
            stand_in_ids=UNSET if server.has_ids else True,
            warnings=tuple(caveats) or UNSET,
            **template_record(options.chat_template, self.tokenizer),
        )

    def generate(self, requests: Sequence[Request]) -> Iterator[Token | Done]:
        self._has_doubted_seed &= len(requests) == 1
        for sample, request in enumerate(requests):
            for event in self._generate_one(request):
                yield structs.replace(event, sample=sample)

    def _generate_one(self, request: Request) -> Iterator[Token | Done]:
        self._check_settings(request.settings)
        sequence, times, started = self._sequence(request.seeded()), [], perf_counter()
        held, has_gaps = None, False
        for drawn in self._draws(sequence, request.top):
            if not isinstance(drawn, Scored):
                if drawn == "content_filter":
                    warn(f"The content filter of {self._client.host} stopped an answer.")
                text = sequence.end(drawn)
                if held:  # it is no end token, so its text stays, as before a stop string
                    finish = "stop" if drawn == "end" else drawn
                    yield structs.replace(held, text=held.text + text, finish=finish)
                break
            times.append(perf_counter() - started)
            if math.isnan(drawn.logprob) and not has_gaps:
                has_gaps = True
                warn(f"{self._client.host} wrote some tokens without their probabilities.")
            if held:
                yield held
            held = structs.replace(self._token(sequence, drawn, "drawn"), seconds=times[-1])
            # Where no end token comes, only the next event tells whether this one is the last.
            if self._server.has_ids or sequence.reason:
                yield held
                held = None
            started = perf_counter()
        yield sequence.finish(times)

    def predict(self, request: Request, also: int | None = None) -> Prediction:
        self._sequence(structs.replace(request, settings=Settings()))
        with self._client.understood():
            scored = self._server.predict(request.ids, request.top, also)
        return self._prediction(scored, with_own=scored.token == also)

    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        self._server.check_settings(request.settings)
        if origin == "prompt":
            self._server.check_scoring()
        sequence = self._sequence(request)
        with self._client.understood():
            for scored in self._server.score(request.ids + tokens, len(request.ids), request.top):
                yield self._token(sequence, scored, origin)

    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        _check_unchanged(intervention)
        self._server.check_scoring()
        runs = groupby(continuations, key=lambda each: each[0][: each[1]])  # one query's labels
        groups = [list(run) for _, run in runs]
        return [*chain.from_iterable(self._concurrently(self._server.totals, groups))]

    def complete(self, requests: Sequence[Request]) -> list[Done]:
        def ending(numbered: tuple[int, Request]) -> Done:
            sample, request = numbered
            events = self._generate_one(structs.replace(request, top=1))
            return structs.replace(next(e for e in events if isinstance(e, Done)), sample=sample)

        self._has_doubted_seed = False
        return self._concurrently(ending, enumerate(requests))

    def close(self) -> None:
        self._client.close()

    def _check_settings(self, settings: Settings) -> None:
        for name in settings.changed():
            if not PARAMETERS[name].on_server and name not in self._server.also_takes:
                raise LmtuiError(
                    f"A server runs its own sampler, so {label(name)} cannot be set here. "
                    "Switch it off, or use --backend torch or llama."
                )
        self._server.check_settings(settings)
        if self._server.seed_doubt and settings.temperature and not self._has_doubted_seed:
            self._has_doubted_seed = True
            warn(f"{self._client.host} {self._server.seed_doubt}")

    def _draws(self, sequence: SequenceState, top: int) -> Iterator[Scored | Reason]:
        """Yields the draws. A stream that is cut short is asked for again, from where it broke.

        Only attempts that bring no token count as failures: Ollama ends any run of equal tokens.
        """
        retries, spare = self._client.retries(), len(self._client.pool.addresses) - 1
        while not sequence.reason:
            start, cause, is_limited = len(sequence.ids), "it sent no token", False
            seed = int(sequence.position.random("server") * 2**31)
            settings = sequence.settings.replace(max_tokens=sequence.room, seed=seed)
            stream = self._server.sample(list(sequence.ids), settings, top)
            try:
                with self._client.understood(), closing(stream):
                    for drawn in stream:
                        yield drawn
                        if sequence.reason:
                            return
            except ModeratedError as error:
                warn(str(error))
                yield "content_filter"
                return
            except BrokenStreamError as error:
                cause, is_limited = str(error), isinstance(error, RateLimitError)
            if len(sequence.ids) > start:
                retries = self._client.retries()
                continue
            if retries.after_rate_limit() if is_limited else retries.after_failure():
                continue
            address = self._client.pool.current()
            how = "met a lasting rate limit" if is_limited else f"broke {ATTEMPTS} times"
            told = f"The stream from {address.host} {how} ({cause})."
            if not self._client.give_up(address, told) or not spare:
                raise LmtuiError(f"{told} The text so far is kept. Check the server's log.")
            retries, spare = self._client.retries(), spare - 1

    def _sequence(self, request: Request) -> SequenceState:
        _check_unchanged(request.intervention)
        if not 0 < len(request.ids) <= self.info.context:
            raise LmtuiError(
                f"The prompt has {len(request.ids):,} tokens, and the server takes from 1 to "
                f"{self.info.context:,}."
            )
        return SequenceState(self.tokenizer, self.info, request)

    def _prediction(self, scored: Scored, with_own: bool) -> Prediction:
        top = sorted(scored.top, key=lambda pair: -pair[1])
        ranked = [(token, value, rank) for rank, (token, value) in enumerate(top, 1)]
        if with_own and scored.token not in dict(top):
            ranked.append((scored.token, scored.logprob, 0))
        candidates = []
        for token, value, rank in ranked:
            text, hex = spell_piece(self.tokenizer.piece(token))
            unscored = math.isnan(value)
            p = 0.0 if unscored else math.exp(value)
            candidates.append(Candidate(token, text, p, None, None, rank, hex, unscored=unscored))
        return Prediction(
            entropy_bits=None,
            rest=max(0.0, 1 - sum(each.p for each in candidates)),
            vocabulary=self.tokenizer.size,
            kept=None,
            constraint_cut=None,
            candidates=candidates,
        )

    def _token(self, sequence: SequenceState, scored: Scored, origin: Origin) -> Token:
        prediction = self._prediction(scored, with_own=True)
        own = next(each for each in prediction.candidates if each.id == scored.token)
        return Token(
            **structs.asdict(prediction),
            id=own.id,
            text=sequence.add(own.id),
            p=None if own.unscored else own.p,
            logprob=None if own.unscored else scored.logprob,
            rank=own.rank,
            origin=origin,
            finish=sequence.reason,
            trim=sequence.trim,
        )

    def _concurrently(self, work: Callable[[Any], Result], jobs: Iterable[Any]) -> list[Result]:
        pool = self._client.pool

        def on_one_address(job: Any) -> Result:
            with pool.job(), self._client.understood():
                return work(job)

        self._check_weights(paused=perf_counter() - self._last_heard > RESTART_SECONDS)
        results = concurrently(on_one_address, jobs, pool.slots)
        self._check_weights(paused=False)
        self._last_heard = perf_counter()
        return results

    def _check_weights(self, paused: bool) -> None:
        """Makes sure that the servers still run the same weights, after a pause or a failure."""
        client = self._client
        if not paused and self._failures == client.failures:
            return
        for address in client.pool.live():
            with client.pool.job(address), client.understood():
                if not fingerprints.matches(self._server, self._fingerprint):
                    raise LmtuiError(
                        f"{client.host} now runs other weights under the name {self.info.name}. "
                        "Load the model again to use them."
                    )
        self._failures = client.failures


def _check_unchanged(intervention: Intervention) -> None:
    if intervention.images:
        raise LmtuiError(needs_pytorch("server"))
    if intervention.summary:
        raise LmtuiError(
            f"A server takes no steering vector and no ablation with a request, so it cannot run "
            f"with {intervention.summary}. Use --backend torch or llama; or, for a vector, start "
            "llama-server with --control-vector-scaled FILE:STRENGTH."
        )
    if intervention != UNCHANGED:
        raise LmtuiError("A server runs its model as it is. Use --backend torch or llama.")
