"""What each job does, in the model process."""

import time
from collections.abc import Iterator
from functools import singledispatch

from lmtui.api import Model
from lmtui.decoding import beams, inquiry
from lmtui.decoding.events import Done, Token
from lmtui.fewshot.prompts import build_prompt
from lmtui.host import jobs

Events = Iterator[object]
"""None sends nothing, but gives the job a chance to be cancelled."""

_SEARCH_RESULTS = 50
_NAP = 0.02


@singledispatch
def handle(job: object, model: Model) -> Events:
    raise NotImplementedError(type(job).__name__)


@handle.register
def _(job: jobs.Render, model: Model) -> Events:
    yield build_prompt(model.tokenizer, job.question)


@handle.register
def _(job: jobs.Spell, model: Model) -> Events:
    yield [model.tokenizer.piece(token) for token in job.ids]


@handle.register
def _(job: jobs.Generate, model: Model) -> Events:
    due, left = time.monotonic(), job.limit
    for event in model.resume(job.draft, job.settings, job.top):
        while not isinstance(event, Done) and (wait := due - time.monotonic()) > 0:
            time.sleep(min(wait, _NAP))
            yield None
        due = time.monotonic() + job.pace
        yield event
        if isinstance(event, Token) and left and not event.finish and not (left := left - 1):
            return


@handle.register
def _(job: jobs.Follow, model: Model) -> Events:
    typed = model.tokenizer.encode_continuation(job.text) if job.text else []
    yield from model.follow(job.draft, job.settings, job.tokens + typed, job.origin, job.top)


@handle.register
def _(job: jobs.Predict, model: Model) -> Events:
    yield model.predict(job.draft, job.settings, job.top, job.also)


@handle.register
def _(job: jobs.SearchBeams, model: Model) -> Events:
    yield from beams.search(model.local, job.draft, job.settings, model.report)


@handle.register
def _(job: jobs.SearchVocabulary, model: Model) -> Events:
    distribution = inquiry.weigh(model.local, job.draft, job.settings, model.report)
    yield inquiry.search_vocabulary(model.local, distribution, job.query, _SEARCH_RESULTS)


@handle.register
def _(job: jobs.Explain, model: Model) -> Events:
    yield inquiry.weigh(model.local, job.draft, job.settings, model.report).explain(job.token, 12)


@handle.register
def _(job: jobs.FindChange, model: Model) -> Events:
    written = [(token, None if key is None else job.earlier[key]) for token, key in job.tokens]
    yield from inquiry.first_change(model.local, job.draft, written, job.settings, model.report)
