"""A server behind the runner's contract. What it cannot know is None, and never estimated."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Any, TypeVar

from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.backends.loading import open_checkpoint
from lmtui.decoding.events import Candidate, Done, Origin, Prediction, Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Continuation, Runner
from lmtui.decoding.sequence import SequenceState
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.errors import LmtuiError
from lmtui.models.options import DEFAULT_MODEL, ModelInfo, ModelOptions
from lmtui.progress import Progress, Report
from lmtui.remote.client import ATTEMPTS, BrokenStreamError, Client
from lmtui.remote.dialect import Dialect, Scored
from lmtui.remote.gpu_servers import Sglang, Vllm
from lmtui.remote.llama_server import LlamaServer
from lmtui.text.detokenizer import spell_piece

Result = TypeVar("Result")
_PROBE = "Steps:\n\n1. Mix the"


class ServerRunner(Runner):
    def __init__(self, options: ModelOptions, report: Report) -> None:
        options.check_backend()
        self._client = client = Client(options.url or "", report)
        report(Progress(f"Connecting to {client.host}"))
        with self._understood():
            self._server = server = _connect(client, options, report)
            self.tokenizer = server.tokenizer
            raw = self._is_raw()
        kind = "raw" if raw else "post-sampler"
        self.info = ModelInfo(
            name=server.model,
            revision=hashlib.sha1(f"{client.host} {server.model}".encode()).hexdigest(),
            backend="server",
            device=client.host,
            precision=server.engine,
            context=min(server.context, options.context or server.context),
            has_chat_template=self.tokenizer.chat_template is not None,
            parameters=server.parameters,
            note=f"{kind} probabilities, top candidates only",
            raw_probabilities=raw,
        )

    def generate(self, requests: Sequence[Request]) -> Iterator[Token | Done]:
        for sample, request in enumerate(requests):
            for event in self._generate_one(request):
                yield structs.replace(event, sample=sample)

    def _generate_one(self, request: Request) -> Iterator[Token | Done]:
        for name in request.settings.changed():
            if not PARAMETERS[name].on_server:
                raise LmtuiError(
                    f"A server runs its own sampler, so {label(name)} cannot be set here. "
                    "Switch it off, or use --backend torch or llama."
                )
        sequence, times, started = self._sequence(request.seeded()), [], perf_counter()
        for scored in self._draws(sequence, request.top):
            times.append(perf_counter() - started)
            yield structs.replace(self._token(sequence, scored, "drawn"), seconds=times[-1])
            started = perf_counter()
        yield sequence.finish(times)

    def predict(self, request: Request, also: int | None = None) -> Prediction:
        self._sequence(structs.replace(request, settings=Settings()))
        with self._understood():
            token = self.tokenizer.encode("a")[-1] if also is None else also
            (scored,) = self._server.score([*request.ids, token], len(request.ids), request.top)
        return self._prediction(scored, with_own=also is not None)

    def teacher_force(self, request: Request, tokens: list[int], origin: Origin) -> Iterator[Token]:
        sequence = self._sequence(request)
        with self._understood():
            for scored in self._server.score(request.ids + tokens, len(request.ids), request.top):
                yield self._token(sequence, scored, origin)

    def logprobs(
        self, continuations: Sequence[Continuation], intervention: Intervention = UNCHANGED
    ) -> list[float]:
        _check_unchanged(intervention)

        def total(each: Continuation) -> float:
            return sum(scored.logprob for scored in self._server.score(*each, 1))

        return self._concurrently(total, continuations)

    def complete(self, requests: Sequence[Request]) -> list[Done]:
        def ending(numbered: tuple[int, Request]) -> Done:
            sample, request = numbered
            events = self._generate_one(structs.replace(request, top=1))
            return structs.replace(next(e for e in events if isinstance(e, Done)), sample=sample)

        return self._concurrently(ending, enumerate(requests))

    def close(self) -> None:
        self._client.close()

    def _draws(self, sequence: SequenceState, top: int) -> Iterator[Scored]:
        """A stream that is cut short is asked for again, from where it broke."""
        failures = 0
        while not sequence.reason:
            start, cause = len(sequence.ids), "it sent no token"
            seed = int(sequence.position.random("server") * 2**31)
            settings = sequence.settings.replace(max_tokens=sequence.room, seed=seed)
            stream = self._server.sample(list(sequence.ids), settings, top)
            try:
                with self._understood(), closing(stream):
                    for scored in stream:
                        yield scored
                        if sequence.reason:
                            return
                if len(sequence.ids) > start:
                    continue
            except BrokenStreamError as error:
                cause = str(error)
            if (failures := failures + 1) == ATTEMPTS:
                raise LmtuiError(
                    f"The stream from {self._client.host} broke {ATTEMPTS} times ({cause}). "
                    "The text so far is kept. Check the server's log."
                )
            self._client.pause(failures - 1)

    def _sequence(self, request: Request) -> SequenceState:
        _check_unchanged(request.intervention)
        if not 0 < len(request.ids) <= self.info.context:
            raise LmtuiError(
                f"The prompt has {len(request.ids):,} tokens, and the server takes from 1 to "
                f"{self.info.context:,}."
            )
        return SequenceState(self.tokenizer, self.info.context, request)

    def _prediction(self, scored: Scored, with_own: bool) -> Prediction:
        top = sorted(scored.top, key=lambda pair: -pair[1])
        ranked = [(token, value, rank) for rank, (token, value) in enumerate(top, 1)]
        if with_own and scored.token not in dict(top):
            ranked.append((scored.token, scored.logprob, 0))
        elif isinstance(self._server, Vllm) and len(top) > 1 and top[-1][0] == scored.token:
            ranked[-1] = (scored.token, scored.logprob, 0)  # it lists this one whatever its rank
        candidates = []
        for token, value, rank in ranked:
            text, hex = spell_piece(self.tokenizer.piece(token))
            candidates.append(Candidate(token, text, math.exp(value), None, None, rank, hex))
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
            p=own.p,
            logprob=scored.logprob,
            rank=own.rank,
            origin=origin,
            finish=sequence.reason,
            trim=sequence.trim,
        )

    def _is_raw(self) -> bool:
        """Raw probabilities do not move with the temperature."""
        ids, gaps = self.tokenizer.encode(_PROBE), []
        for temperature in (1.0, 2.0):
            settings = Settings(temperature=temperature, top_k=2, max_tokens=1, seed=0)
            first, *_ = self._server.sample(ids, settings, 5)
            values = [value for _, value in first.top]
            gaps.append(max(values) - min(values))
        return math.isclose(*gaps, rel_tol=0.25) and max(gaps) < 1000

    def _concurrently(self, work: Callable[[Any], Result], jobs: Iterable[Any]) -> list[Result]:
        with self._understood(), ThreadPoolExecutor(self._server.concurrency) as pool:
            return list(pool.map(work, jobs))

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise LmtuiError(
                f"{self._client.host} sent a reply that lmtui does not understand "
                f"({type(error).__name__}). It knows llama-server, vLLM and SGLang; check --url."
            ) from None


def _check_unchanged(intervention: Intervention) -> None:
    if intervention.summary:
        raise LmtuiError(
            f"A server takes no steering vector and no ablation with a request, so it cannot run "
            f"with {intervention.summary}. Use --backend torch or llama; or, for a vector, start "
            "llama-server with --control-vector-scaled FILE:STRENGTH."
        )
    if intervention != UNCHANGED:
        raise LmtuiError("A server runs its model as it is. Use --backend torch or llama.")


def _connect(client: Client, options: ModelOptions, report: Report) -> Dialect:
    cards = client.ask("/v1/models")["data"]
    card = next((each for each in cards if each["id"] == options.model), cards[0])
    if card["owned_by"] == "llamacpp":
        return LlamaServer(client, card)
    kind = {"vllm": Vllm, "sglang": Sglang}[card["owned_by"]]
    name = card.get("root") or card["id"] if options.model == DEFAULT_MODEL else options.model
    try:
        tokenizer = open_checkpoint(options.with_model(name), report)[1]
    except LmtuiError as error:
        raise LmtuiError(f"{error} Name the server's model with -m, for its tokenizer.") from None
    body = {"model": card["id"], "prompt": _PROBE, "add_special_tokens": False}
    if (reply := client.ask("/tokenize", body)) and reply["tokens"][:2] != tokenizer.encode(_PROBE)[
        :2
    ]:
        raise LmtuiError(
            f"{name} has another tokenizer than {card['id']}. Name that model with -m."
        )
    return kind(client, card, tokenizer)
