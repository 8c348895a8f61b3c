"""The subject of an attribution: a given answer, one that the model writes, or a label."""

import regex
from msgspec import structs

from lmtui.backends.intervention import UNCHANGED, Intervention
from lmtui.data.fields import Row
from lmtui.decoding.events import Token
from lmtui.decoding.request import Request
from lmtui.decoding.runner import Runner
from lmtui.decoding.settings import Settings
from lmtui.eval.grading import Grader
from lmtui.interpret.attribution.attribute import AttributionTarget
from lmtui.interpret.attribution.parts import Part, opening_parts, query_parts
from lmtui.tasks.building import stop_strings
from lmtui.tasks.task import Task
from lmtui.text.prompt import MAX_PROMPT_CHARACTERS
from lmtui.text.thinking import opens_thinking, split_thinking
from lmtui.text.tokenizer import Tokenizer
from lmtui.util.errors import LmtuiError, check_utf8

_NEEDS_A_SPACE = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}0-9.,:;?!)\]][\w$€£\"(]")


def given_answer(
    tokenizer: Tokenizer, request: Request, parts: list[Part], text: str
) -> AttributionTarget:
    check_utf8(text, "The answer")
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise LmtuiError(f"The answer is longer than {MAX_PROMPT_CHARACTERS:,} characters.")
    last = request.ids[-1:]
    seam = tokenizer.decode(last)[-1:] + text[:1]
    is_spaced = tokenizer.special_ids.isdisjoint(last) and _NEEDS_A_SPACE.match(seam)
    return AttributionTarget(
        ids=request.ids,
        parts=parts,
        answer=tokenizer.encode_continuation(f" {text}" if is_spaced else text),
        text=text,
        intervention=request.intervention,
        notes=("The answer was scored with a space before it.",) if is_spaced else (),
    )


def written_answer(runner: Runner, request: Request, parts: list[Part]) -> AttributionTarget:
    """Writes an answer, less its end token or stop string. Any thoughts become sources."""
    tokenizer, request = runner.tokenizer, request.seeded()
    tokens = [event for event in runner.generate([request]) if isinstance(event, Token)]
    ids = [token.id for token in tokens if token.finish != "end"]
    if tokens and tokens[-1].trim:
        length = len(tokenizer.decode(ids)) - tokens[-1].trim
        while ids and len(tokenizer.decode(ids[:-1])) >= length:
            ids.pop()
    problem = (
        f"The model wrote no answer in {len(tokens):,} tokens. Raise --max-tokens, or give "
        "one with --answer."
    )
    seed = request.settings.seed if request.settings.temperature else None
    return structs.replace(_after_thoughts(tokenizer, request, parts, ids, problem), seed=seed)


def last_message(
    tokenizer: Tokenizer, request: Request, parts: list[Part], ids: list[int]
) -> AttributionTarget:
    """Takes the assistant's message that ends a conversation, less its end token."""
    ids = ids[:-1] if ids[-1] in tokenizer.end_ids | tokenizer.special_ids else ids
    problem = "The assistant's last message is empty, so there is nothing to explain."
    return _after_thoughts(tokenizer, request, parts, ids, problem)


def _after_thoughts(
    tokenizer: Tokenizer, request: Request, parts: list[Part], ids: list[int], problem: str
) -> AttributionTarget:
    """Moves an answer's thoughts into its prompt. `problem` is the error for an empty one."""
    text = tokenizer.decode(ids)
    thoughts, answer = split_thinking(text, opens_thinking(tokenizer.decode(request.ids[-16:])))
    if not answer.strip():
        raise LmtuiError(problem)
    start = 0
    if thoughts is not None:
        start = len(ids) - 1
        while len(tokenizer.decode(ids[start:])) < len(answer):
            start -= 1
        parts = [*parts, Part("thoughts", "thoughts", thoughts)]
    return AttributionTarget(
        ids=request.ids + ids[:start],
        parts=parts,
        answer=ids[start:],
        intervention=request.intervention,
    )


def chosen_label(
    runner: Runner,
    task: Task,
    row: Row,
    chat: bool | None,
    intervention: Intervention = UNCHANGED,
) -> AttributionTarget:
    """Returns the label that the model gives a query, against the others; or the text that it
    writes.
    """
    task.check_direct("Attribution")
    grader = Grader(runner, task, chat=chat, thinking=False)
    if (query := grader.fit(task.examples, row)) is None:
        raise LmtuiError("The query does not fit in the context, even with no shots. Shorten it.")
    dropped = {f"shot {n + 1}" for n in range(len(task.examples) - len(query.shots))}
    parts = [part for part in opening_parts(task, task.examples) if part.name not in dropped]
    parts += query_parts(task, row, "query", "query")
    ids, labels = query.encoded.ids, query.encoded.labels
    if not labels or task.reasoning:
        stop = task.stop if grader.encoder.chat else stop_strings(task)
        settings = Settings(temperature=0.0, max_tokens=grader.max_tokens)
        request = Request.after(ids, settings, stop=stop, intervention=intervention)
        return written_answer(runner, request, parts)
    logprobs = runner.logprobs([(ids + label, len(ids)) for label in labels], intervention)
    best = logprobs.index(max(logprobs))
    return AttributionTarget(
        ids=ids,
        parts=parts,
        answer=labels[best],
        text=runner.tokenizer.decode(labels[best]).strip(),
        rivals=labels[:best] + labels[best + 1 :],
        intervention=intervention,
    )
