"""One query under one prompt, and how much each shot and their order matter to it."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, permutations
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from lmtui.decoding.events import Prediction
from lmtui.decoding.request import Request
from lmtui.eval.encoding import EncodedQuery
from lmtui.eval.grading import Grader, Query, option_names
from lmtui.eval.leaks import has_truth_value, leaking_field, remedy
from lmtui.eval.results import calibrate, shares
from lmtui.eval.shots import input_key
from lmtui.eval.summary import thinking_note
from lmtui.jobs import Job, LoadedModel
from lmtui.models.rounding import log_odds_apart, rounding
from lmtui.tasks.choices import letter, option_texts
from lmtui.tasks.task import Row, Task
from lmtui.text.figures import count
from lmtui.util.errors import LmtuiError

if TYPE_CHECKING:
    from lmtui.decoding.runner import Runner


_ORDERS = 8
_SHORT_ANSWER = 16
_SHORT_PASS = 16
_MARGIN = 2
"""Two more readings seldom show the most that rounding can do."""


class LintWarning(Struct, frozen=True):
    message: str
    remedy: str
    fixed: Task
    """The task with the remedy applied."""


class PromptAnalysis(Struct, frozen=True, kw_only=True):
    """What the workbench learns about one prompt.

    It arrives several times, as each slower part is filled in.
    """

    pieces: list[bytes]
    """The exact tokens of the prompt."""
    labels: list[str] = []
    """The names of the bars: the task's labels, or the query's own options."""
    label_pieces: list[list[bytes]]
    chat: bool
    note: str = ""
    """For a reasoning model, how its answer was found."""
    warnings: list[LintWarning]
    top: Prediction
    logprobs: list[float] = []
    """Of each whole label."""
    calibrated: list[float] = []
    output: str | None = None
    """For a task with no labels, the greedy answer, without any thoughts."""
    cut: bool = False
    score: float | None = None
    """That answer's, by the task's metric, if the query has a gold one."""
    gold: int | None = None
    """The right one's place among the labels."""
    picks: dict[str, int] = {}
    """For multiple choice, the place of the option that each metric takes."""
    target_name: str = ""
    """A short way to speak of the target."""
    target: str | None = None
    """The answer whose probability the rest follows: the gold one, or else the model's."""
    p_target: float = 0.0
    """Its share among the labels; with no labels, its own probability."""
    without: list[float | None] = []
    """The same with each shot left out. None for a shot that did not fit."""
    orders: list[float] = []
    """The same under shuffles of the shots."""
    rounding: float = 0.0
    """How far the engine's rounding alone can move the log-odds of these."""

    def differ(self, first: float, second: float) -> bool:
        """Whether two of its probabilities are further apart than rounding explains."""
        return log_odds_apart(first, second) > self.rounding


class Probe(Job[PromptAnalysis], frozen=True):
    """Answers one query, and measures how much each shot and their order matter to it."""

    task: Task
    row: Row
    chat: bool | None
    thinking: bool | None = None
    max_tokens: int | None = None

    def run(self, model: LoadedModel) -> Iterator[PromptAnalysis]:
        runner = model.runner
        yield from probe(runner, self.task, self.row, self.chat, self.thinking, self.max_tokens)


def probe(
    runner: "Runner",
    task: Task,
    row: Row,
    chat: bool | None,
    thinking: bool | None = None,
    max_tokens: int | None = None,
) -> Iterator[PromptAnalysis]:
    if task.kind == "likelihood" and task.answer_key not in task.inputs:
        task = structs.replace(task, metric=None)  # its own text is shown, beside the gold's chance
    names, tokenizer = option_names(task, row), runner.tokenizer
    if task.choices and (len(names) < 2 or not all(names)):
        raise LmtuiError("The query needs two options or more. In a list, put | between them.")
    grader = Grader(runner, task, chat=chat, thinking=thinking, max_tokens=max_tokens, rows=[row])
    if (query := grader.fit(task.examples, row)) is None:
        raise LmtuiError("The query does not fit in the context, even with no shots. Shorten it.")
    shots, encoded = query.shots, query.encoded
    top = runner.predict(Request.after(encoded.ids or grader.encoder.start_ids, top=5))
    (grade,) = grader.grade([query])
    if task.answer_key in row:
        target = names[task.gold_place(row)] if names else task.word(row)
    else:
        target = grade.predicted if grade.answer is None else grade.answer.strip()
    analysis = PromptAnalysis(
        pieces=[tokenizer.piece(token) for token in encoded.ids],
        labels=_bar_names(task, row),
        label_pieces=[[tokenizer.piece(token) for token in each] for each in encoded.labels],
        chat=grader.encoder.chat,
        note=thinking_note("The model", grader.encoder.thinking, task),
        warnings=lint(task, row, encoded),
        top=top,
        logprobs=grade.logprobs,
        output=grade.output if task.reasoning else grade.answer,
        cut=grade.cut,
        score=grade.score,
        target=target,
        target_name=_target_name(task, row, target),
    )
    if names:
        place = names.index(target)
        bar = analysis.labels[place]
        analysis = structs.replace(analysis, target=bar, p_target=shares(grade.logprobs)[place])
        if task.answer_key in row:
            analysis = structs.replace(analysis, gold=place)
        if task.choices:
            best = {"acc": grade.predicted, "acc_norm": grade.normalized_predicted or ""}
            shown = ["acc"] if task.channel else best
            picks = {metric: names.index(best[metric]) for metric in shown}
            analysis = structs.replace(analysis, picks=picks)
        yield analysis
        if task.choices and not task.has_question:
            calibrated = []
        elif task.choices:
            pairs = zip(grade.logprobs, grader.option_priors([row])[0], strict=True)
            calibrated = shares([given - alone for given, alone in pairs])
            picks = analysis.picks | {"acc_pmi": calibrated.index(max(calibrated))}
            analysis = structs.replace(analysis, picks=picks)
        else:
            calibrated = calibrate(grade.logprobs, grader.label_bias(shots))
        analysis = structs.replace(analysis, calibrated=calibrated)
        chance = partial(_label_chance, grader, row, place)
        tokens = len(encoded.labels[place])
    elif task.kind == "likelihood":
        chance, tokens = partial(_gold_chance, grader, row), len(encoded.labels[0])
        analysis = structs.replace(analysis, p_target=math.exp(grade.logprobs[0]))
    else:
        yield analysis
        if not target:
            return
        # The probability of a text is taken where the answer goes, with no thoughts before it.
        direct = Grader(runner, task, chat=chat, thinking=False)
        reasoning = None
        if task.reasoning:  # the answer's probability is taken after what the model reasoned
            reasoning = (grade.output or "").rpartition(task.lead_in)[0]
        chance = partial(_text_chance, runner, direct, row, target, reasoning)
        analysis = structs.replace(analysis, p_target=chance(shots))
        tokens = len(direct.encoder.text_ids(target))
    yield analysis
    if shots:
        moved = _moved_by_rereading(runner, encoded.ids, analysis.p_target, partial(chance, shots))
        usual = rounding(runner.info, max(tokens, 1))
        analysis = structs.replace(analysis, rounding=max(usual, _MARGIN * moved))
    without: list[float | None] = [None] * len(task.examples)
    for back in range(1, len(shots) + 1):  # from the last, which shares most with the cache
        without[-back] = chance([*shots[:-back], *shots[len(shots) - back + 1 :]])
        analysis = structs.replace(analysis, without=list(without))
        yield analysis
    for order in _shuffles(shots):
        analysis = structs.replace(analysis, orders=[*analysis.orders, chance(order)])
        yield analysis


def _moved_by_rereading(
    runner: "Runner", ids: list[int], first: float, chance: Callable[[], float]
) -> float:
    """Returns how far the log-odds move when the prompt is read whole, and with its end apart.

    It shows a model that is more sensitive to rounding than most.
    """
    if runner.info.precision == "fp32" or runner.info.capabilities.is_remote:
        return 0.0
    readings = [first]
    for cached in (1, max(len(ids) - _SHORT_PASS, 1)):
        runner.read_afresh(ids, cached)
        readings.append(chance())
    return log_odds_apart(min(readings), max(readings))


def _bar_names(task: Task, row: Row) -> list[str]:
    if task.choices:
        return [f"{letter(at)}. {text}" for at, text in enumerate(option_texts(task.choices, row))]
    return option_names(task, row)


def _target_name(task: Task, row: Row, target: str) -> str:
    if task.choices:
        return f"option {letter(option_names(task, row).index(target))}"
    if len(target) <= _SHORT_ANSWER and "\n" not in target:
        return f"'{target}'"
    return "the gold answer" if task.answer_key in row else "this answer"


def _label_chance(grader: Grader, row: Row, place: int, shots: Sequence[Row]) -> float:
    (grade,) = grader.grade([Query(row, list(shots), grader.encoder.encode(shots, row))])
    return shares(grade.logprobs)[place]


def _gold_chance(grader: Grader, row: Row, shots: Sequence[Row]) -> float:
    (grade,) = grader.grade([Query(row, list(shots), grader.encoder.encode(shots, row))])
    return math.exp(grade.logprobs[0])


def _text_chance(
    runner: "Runner",
    grader: Grader,
    row: Row,
    text: str,
    reasoning: str | None,
    shots: Sequence[Row],
) -> float:
    ids = grader.encoder.encode(shots, row, reasoning).ids
    if reasoning is None:
        answer = grader.encoder.text_ids(text)
    else:
        answer = runner.tokenizer.encode_continuation(grader.encoder.answer_gap + text)
    return math.exp(runner.logprobs([((ids + answer)[: runner.info.context], len(ids))])[0])


def _shuffles(shots: list[Row]) -> list[Sequence[Row]]:
    if len(shots) < 2:
        return []
    if len(shots) <= 3:
        return list(islice(permutations(shots), _ORDERS))
    return [random.Random(seed).sample(shots, len(shots)) for seed in range(_ORDERS)]


def lint(task: Task, row: Row, encoded: EncodedQuery) -> list[LintWarning]:
    return [
        *_spacing(task, encoded),
        *_collisions(task, encoded),
        *_shots(task, row, encoded),
        *_leak(task, row),
    ]


def _spacing(task: Task, encoded: EncodedQuery) -> Iterator[LintWarning]:
    if len(task.gap) > 1:
        message = "Extra spaces before the answer become a token of their own."
        yield LintWarning(message, "keep one", task.with_gap(" "))
    if task.example.endswith(" "):
        fixed = structs.replace(task, example=task.example.rstrip(" "))
        yield LintWarning(
            "The pattern ends in a space, which trails every shot.", "remove it", fixed
        )
    if encoded.merged and not task.gap:
        message = "One token runs from the query into the label, so both are scored from before it."
        yield LintWarning(message, "add a space", task.with_gap(" "))


def _collisions(task: Task, encoded: EncodedQuery) -> Iterator[LintWarning]:
    labels = dict(task.labels)
    for at, (label, tokens) in enumerate(zip(task.labels, encoded.labels, strict=False)):
        if tokens in encoded.labels[:at]:
            labels[label] = f"{labels[label]} {label}"
            message = f"Two labels are both '{task.labels[label]}', so they always tie."
            yield LintWarning(
                message, f"call one '{labels[label]}'", structs.replace(task, labels=labels)
            )
            return


def _leak(task: Task, row: Row) -> Iterator[LintWarning]:
    has_gold = task.kind == "text" and task.answer_key in row
    if has_gold and not has_truth_value(task, row) and (field := leaking_field(task, row)):
        yield LintWarning(f"The gold answer is in the query, in '{field}'.", *remedy(task, field))


def _shots(task: Task, row: Row, encoded: EncodedQuery) -> Iterator[LintWarning]:
    others = [shot for shot in task.examples if input_key(task, shot) != input_key(task, row)]
    if len(others) < len(task.examples):
        message = "The query is among the shots, so its answer is in the prompt."
        yield LintWarning(message, "switch that shot off", task.with_examples(others))
    if dropped := len(task.examples) - encoded.shots:
        message = f"The context has no room for the first {count(dropped, 'shot')}."
        yield LintWarning(message, "switch them off", task.with_examples(task.examples[dropped:]))
