"""What each job does with the loaded model."""

import time
from collections.abc import Iterator
from functools import lru_cache, singledispatch

from msgspec import structs

from lmtui.analysis.contrast import contrast
from lmtui.analysis.perplexity import score_in_parts
from lmtui.api import Model, inspect
from lmtui.api.lm_eval_tasks import run_harness
from lmtui.backends import control_vector
from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.decoding import beams, queries
from lmtui.decoding.events import BeamStep, Done, Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.errors import LmtuiError
from lmtui.explain.answers import chosen_label
from lmtui.explain.attribution import attribute
from lmtui.explain.confidence import confidence
from lmtui.fewshot.experiment import Experiment
from lmtui.fewshot.probe import probe
from lmtui.fewshot.search.optimizer import Optimizer
from lmtui.host import jobs
from lmtui.inspection.inspector import Inspector
from lmtui.inspection.live import LiveLens
from lmtui.inspection.masks import beside
from lmtui.models.capabilities import NEEDS_WEIGHTS
from lmtui.models.options import ModelOptions
from lmtui.steering.calibration import strength_for
from lmtui.steering.making import make_vector
from lmtui.steering.task_vectors import TaskVectorExperiment
from lmtui.text.prompt import Message

Events = Iterator[object]
"""None sends nothing, but gives the job a chance to be cancelled."""

_SEARCH_RESULTS = 50
_NAP = 0.02

_live_lenses: dict[Model, LiveLens] = {}


@singledispatch
def handle(job: object, model: Model) -> Events:
    raise NotImplementedError(type(job).__name__)


@handle.register
def _(job: jobs.Render, model: Model) -> Events:
    yield model.render(job.question)


@handle.register
def _(job: jobs.FindLeftOut, model: Model) -> Events:
    """Each message is replaced by a marker, which the prompt then holds or lacks."""
    history = job.question.history
    markers = [f"earlier{at}message" for at in range(len(history))]
    marked = tuple(Message(each.role, text) for each, text in zip(history, markers, strict=True))
    text = model.render(structs.replace(job.question, history=marked, images=())).text
    yield [at for at, marker in enumerate(markers) if marker not in text]


@handle.register
def _(job: jobs.Detokenize, model: Model) -> Events:
    yield [model.tokenizer.piece(token) for token in job.ids]


@handle.register
def _(job: jobs.Generate, model: Model) -> Events:
    due = time.monotonic()
    for event in _generate(model.runner, job.requests, job.limit):
        while not isinstance(event, Done) and (wait := due - time.monotonic()) > 0:
            time.sleep(min(wait, _NAP))
            yield None
        due = time.monotonic() + job.pace
        yield event


def _generate(
    runner: Runner, requests: list[Request], limit: int | None
) -> Iterator[Token | BeamStep | Done]:
    """A pause is a lower `max_tokens`, which frees its place in the batch, but is no ending."""
    requests, paused = list(requests), set()
    for sample, request in enumerate(requests):
        if limit is not None and request.spent + limit < request.settings.max_tokens:
            settings = request.settings.replace(max_tokens=request.spent + limit)
            requests[sample] = structs.replace(request, settings=settings)
            paused.add(sample)
    for event in runner.generate(requests):
        if event.sample not in paused:
            yield event
        elif isinstance(event, Token) and event.finish == "max_tokens":
            yield structs.replace(event, finish=None)
        elif not isinstance(event, Done) or event.reason != "max_tokens":
            yield event


@handle.register
def _(job: jobs.TeacherForce, model: Model) -> Events:
    typed = model.tokenizer.encode_continuation(job.text) if job.text else []
    yield from model.runner.teacher_force(job.request, job.tokens + typed, job.origin)


@handle.register
def _(job: jobs.TeacherForceMany, model: Model) -> Events:
    yield from model.runner.teacher_force_many(job.request, job.continuations, job.origin)


@handle.register
def _(job: jobs.Predict, model: Model) -> Events:
    yield model.runner.predict(job.request, job.also)


@handle.register
def _(job: jobs.SearchBeams, model: Model) -> Events:
    yield from beams.search(model.local, job.request, model.report)


@handle.register
def _(job: jobs.SearchVocabulary, model: Model) -> Events:
    distribution = queries.next_distribution(model.local, job.request, model.report)
    yield queries.search_vocabulary(model.local, distribution, job.query, _SEARCH_RESULTS)


@handle.register
def _(job: jobs.Explain, model: Model) -> Events:
    yield queries.next_distribution(model.local, job.request, model.report).explain(job.token, 12)


@handle.register
def _(job: jobs.FindChange, model: Model) -> Events:
    written = [(token, None if key is None else job.earlier[key]) for token, key in job.tokens]
    yield from queries.first_change(
        model.local, job.request, written, model.report, job.same_logits
    )


@handle.register
def _(job: jobs.MakeVector, model: Model) -> Events:
    network, target = _inspector(model, None), model.local.backend.target
    made, _ = make_vector(network, target, job.pairs, None, model.report)
    yield control_vector.encode(made)


@handle.register
def _(job: jobs.MeasureVector, model: Model) -> Events:
    network, target = _inspector(model, None), model.local.backend.target
    yield strength_for(network, target, job.vector, model.report)


@handle.register
def _(job: jobs.TryIntervention, model: Model) -> Events:
    model.local.backend.apply(job.intervention)
    yield True


@handle.register
def _(job: jobs.TryTaskVector, model: Model) -> Events:
    yield from TaskVectorExperiment(job.plan).run(_inspector(model, None), model.info, model.report)


@handle.register
def _(job: jobs.Attribute, model: Model) -> Events:
    yield from attribute(model.runner, job.subject, job.options)


@handle.register
def _(job: jobs.AttributeLabel, model: Model) -> Events:
    subject = chosen_label(model.runner, job.task, job.row, job.chat, job.intervention)
    yield from attribute(model.runner, subject, job.options)


@handle.register
def _(job: jobs.MeasureConfidence, model: Model) -> Events:
    yield from confidence(
        model.runner,
        job.request,
        job.question,
        job.samples,
        job.agreement,
        job.answer,
        model.report,
    )


@handle.register
def _(job: jobs.Probe, model: Model) -> Events:
    runner = model.runner.under(job.intervention)
    yield from probe(runner, job.task, job.row, job.chat, job.thinking, job.max_tokens)


@handle.register
def _(job: jobs.RunHarness, model: Model) -> Events:
    yield run_harness(job.plan, model, model.report, job.intervention)


@handle.register
def _(job: jobs.RunExperiment, model: Model) -> Events:
    yield from Experiment(job.design, model.report).run(model.runner)


@handle.register
def _(job: jobs.Optimize, model: Model) -> Events:
    yield from Optimizer(job.search).run(model.runner.under(job.intervention), model.report)


@handle.register
def _(job: jobs.ScoreText, model: Model) -> Events:
    yield from score_in_parts(
        model.local, job.text, None, None, job.detail, model.report, job.intervention
    )


@handle.register
def _(job: jobs.Contrast, model: Model) -> Events:
    yield from contrast(model.local, job.text, job.seed, model.report, job.intervention)


@handle.register
def _(job: jobs.FindNeighbours, model: Model) -> Events:
    yield _inspector(model, job.masked).neighbours(job.word, top=20)


@handle.register
def _(job: jobs.CompareVectors, model: Model) -> Events:
    yield _inspector(model, job.masked, job.intervention).similar(job.word, job.sentences)


@handle.register
def _(job: jobs.Attend, model: Model) -> Events:
    inspector = _inspector(model, job.masked, job.intervention)
    yield inspector.attention(job.text, layer=job.layer, head=job.head)


@handle.register
def _(job: jobs.LookThroughLens, model: Model) -> Events:
    inspector = _inspector(model, None, job.intervention)
    yield inspector.lens(job.text, position=job.position, answer=job.answer)


@handle.register
def _(job: jobs.ReadLens, model: Model) -> Events:
    yield _live_lens(model).at(job.request, job.token, job.rows, job.top, model.report)


@handle.register
def _(job: jobs.PeekLens, model: Model) -> Events:
    yield _live_lens(model).peek(job.ids, job.intervention, job.rows, job.top)


@handle.register
def _(job: jobs.CloseLens, model: Model) -> Events:
    if lens := _live_lenses.pop(model, None):
        lens.close()
    yield None


@handle.register
def _(job: jobs.MapHeads, model: Model) -> Events:
    inspector = _inspector(model, None, job.intervention)
    yield inspector.heads(job.text, answer=job.answer, versus=job.versus, report=model.report)


@handle.register
def _(job: jobs.PatchActivations, model: Model) -> Events:
    inspector = _inspector(model, None, job.intervention)
    yield from inspector.patches(
        job.clean, job.corrupt, job.answer, job.versus, [job.by], model.report
    )


@handle.register
def _(job: jobs.Fill, model: Model) -> Events:
    filled = _inspector(model, job.masked).fill(job.text, seed=job.seed)
    yield beside(filled, model.runner, 10)


def _live_lens(model: Model) -> LiveLens:
    if model not in _live_lenses:
        _live_lenses[model] = LiveLens(_opened(model, None), model.local.backend)
    return _live_lenses[model]


def _inspector(model: Model, masked: str | None, under: Intervention = UNCHANGED) -> Inspector:
    """What is applied to the loaded model is not applied to a masked one."""
    inspector = _opened(model, masked)
    if not masked:
        inspector.run_under(under)
    return inspector


@lru_cache(maxsize=2)
def _opened(model: Model, masked: str | None) -> Inspector:
    if masked:
        device, threads = model.options.device, model.options.threads
        return inspect(
            ModelOptions(model=masked, device=device, threads=threads), report=model.report
        )
    if not model.info.capabilities.inspects:
        raise LmtuiError(NEEDS_WEIGHTS)
    return Inspector.of(model.local)
