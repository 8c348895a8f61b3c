"""What an experiment reports. These are also the fields of `lmtui eval --json`."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct, structs

from lmtui.backends.head_means import MeanSource
from lmtui.eval import metrics
from lmtui.eval.design import ANSWER_TOKENS, Design
from lmtui.eval.leaks import leak_warning
from lmtui.eval.titles import Wording, model_titles, template_titles
from lmtui.models.options import ModelInfo
from lmtui.result import Provenance
from lmtui.tasks.task import Row, Task
from lmtui.text.thinking import THINK, split_thinking

Method = Literal["raw", "normalized", "calibrated", "batch"]
"""For labels: as they are, per token, and after contextual or batch calibration. For choices, the
first three are lm-eval's acc, acc_norm and acc_pmi."""
METHODS: tuple[Method, ...] = get_args(Method)
NORMALIZATION = "NFKC, lower case, single spaces, no closing punctuation, 1.0 as 1"

Thinking = Literal["on", "off", "skipped", "unavailable"]
"""What became of a reasoning model's thoughts: it wrote them before its answer; its chat template
had them switched off; we wrote an empty block in their place; or a switch that the design asked
for does not exist."""
_LIST_AS_TEXT = re.compile(r"""(?s)\[\s*(["']).*\1\s*\]""")
_TELLING_GAP = 0.1
_TELLING_BIAS = 0.2
_FEWEST_ITEMS = 8
"""With fewer, the places that a model picks are uneven by chance."""


class Item(Struct, frozen=True, kw_only=True, gc=False):
    index: int
    """Its place among the test rows, from 0."""
    file_index: int | None = None
    """Its place among all the file's rows, if the test rows are a sample."""
    row: Row
    gold: str
    predicted: str
    normalized_predicted: str | None = None
    calibrated_predicted: str | None = None
    batch_predicted: str | None = None
    logprobs: dict[str, float] = {}
    """Of each label or option; for the metric likelihood, of the gold answer."""
    score: float | None = None
    """From 0 to 1: by the task's metric, or whether the likeliest option is the gold one."""
    custom_scores: dict[str, float] = {}
    """By a script's own metric, under each method. They take the place of `score`."""
    rotations: list[int] = []
    """The place of the option that was chosen, with the options moved on by 0, 1, 2... places."""
    answers: list[str] = []
    """Each sample's answer, without thoughts or reasoning."""
    tie: bool = False
    """Whether the best labels tied."""
    output: str | None = None
    """What the model wrote, with any thoughts, before it was normalized."""
    cut: bool = False
    """Whether that was cut short, by the limit on tokens or by the context."""
    shots: int
    """How many shots its prompt really had."""
    shot_rows: list[int] | None = None
    """Which, if they are not the run's."""
    prompt_tokens: int
    prompt_keep: int
    prompt_rest: str
    """Its exact prompt is the first `prompt_keep` characters of the run's, then this."""

    def answer(self, method: Method) -> str:
        others = {
            "normalized": self.normalized_predicted,
            "calibrated": self.calibrated_predicted,
            "batch": self.batch_predicted,
        }
        return others.get(method) or self.predicted

    def value(self, method: Method) -> float:
        """Returns its score: 0 or 1, or between them for f1, chrf and bleu."""
        if self.custom_scores:
            return self.custom_scores[method]
        if self.score is None or len(self.logprobs) > 1:  # each method picks its own option
            return float(self.answer(method) == self.gold)
        return self.score

    def is_right(self, method: Method) -> bool:
        return self.value(method) == 1

    @property
    def probabilities(self) -> dict[str, float]:
        """Each label's or option's raw probability, as a share of theirs together."""
        return dict(zip(self.logprobs, shares([*self.logprobs.values()]), strict=True))

    @property
    def written(self) -> list[str]:
        """`answers`, also for results that were saved without them."""
        output = self.output or ""
        was_opened = THINK.close in output and THINK.open not in output  # by the prompt
        return self.answers or [split_thinking(output, was_opened)[1]]


class Run(Struct, kw_only=True, tag_field="event", tag="run"):
    """One prompt on all the test rows. While it runs, it arrives in parts."""

    number: int
    """Its place in the sweep of its model."""
    model: ModelInfo
    model_title: str = ""
    """The model's name, made different from every other model's in the experiment."""
    template: Task
    template_title: str = ""
    """The template's name, made different from every other template's."""
    wording: int = 0
    """Which template it is: 0 for the task's own, and from 1 for the design's others."""
    variant: str
    """The shots' labels: gold, random, flipped, symbols, or a share such as "25% wrong"."""
    shots: int
    seed: int
    order: int
    format: int = 0
    """Which of the equivalent formats it used."""
    retrieve: str | None = None
    """How each item's shots were retrieved, if they were. A script's function is `python:NAME`."""
    selection: str = ""
    """The pattern of the shots' labels, or their given rows. It is empty for a plain draw."""
    custom_metric: str | None = None
    """The script's function that scored it, as `python:NAME`."""
    chat: bool
    max_tokens: int = ANSWER_TOKENS
    """The room that a generated answer had."""
    thinking: Thinking | None = None
    shot_rows: list[int]
    """The shots, as places in the rows that they were drawn from."""
    examples: dict[int, Row]
    """Those rows as the model saw them, and any that stood in for one."""
    prompt: str
    """The exact prompt of the first item."""
    data_sha256: dict[str, str]
    date: str = ""
    """The day that chat templates saw."""
    versions: dict[str, str] = {}
    means_over: MeanSource | None = None
    """What the run took its own means over, if it ablates heads to them."""
    warnings: list[str] = []
    """Those that were raised while its data was read, its model loaded and its items scored."""
    cautions: list[str] = []
    """Signs that the scores mislead. The last run of each model and wording has those of all."""
    planned: int = 0
    """How many items its model's whole sweep has."""
    left_out: int = 0
    """How many runs that sweep leaves out, because they have another's very prompts."""
    total: int
    """How many test rows it has."""
    accuracy: float = 0.0
    normalized_accuracy: float | None = None
    calibrated_accuracy: float | None = None
    metrics: dict[str, float] = {}
    """Each metric's value, by its name."""
    seconds: float = 0.0
    skipped: list[int] = []
    """The test rows that do not fit in the context even with no shots."""
    items: list[Item] = []

    @property
    def done(self) -> int:
        return len(self.items) + len(self.skipped)

    def score(self, method: Method) -> float:
        """Returns the mean of its items' values."""
        return sum(item.value(method) for item in self.items) / (len(self.items) or 1)

    def without_custom_metric(self) -> "Run":
        """Returns it as the task's own metric scored it."""
        items = [structs.replace(item, custom_scores={}) for item in self.items]
        return structs.replace(self, custom_metric=None, items=items)

    def repeats(self, other: "Run") -> bool:
        """Whether one model gave the same answers to the same prompts in both."""

        def outcome(run: Run) -> list[object]:
            return [(i.prompt_rest, i.gold, i.predicted, i.value("raw")) for i in run.items]

        is_alike = self.prompt == other.prompt and self.model == other.model
        return is_alike and outcome(self) == outcome(other)

    def prompt_of(self, item: Item) -> str:
        return self.prompt[: item.prompt_keep] + item.prompt_rest

    def task_for(self, item: Item) -> Task:
        """Returns the template with the very shots that this item had."""
        places = self.shot_rows if item.shot_rows is None else item.shot_rows
        return self.template.with_examples([self.examples[place] for place in places])


class Results(Struct):
    runs: list[Run] = []

    def add(self, part: Run) -> Run:
        """Takes in a part of a run. The parts of a run come together, and in order."""
        last = self.runs[-1] if self.runs else None
        is_open = last is not None and last.done < last.total
        if last and is_open and (last.number, last.model) == (part.number, part.model):
            last.items += part.items
            last.skipped += part.skipped
            last.examples |= part.examples
            last.seconds += part.seconds
            last.warnings = list(dict.fromkeys([*last.warnings, *part.warnings]))
        else:
            last = structs.replace(
                part, items=[*part.items], skipped=[*part.skipped], examples={**part.examples}
            )
            self.runs.append(last)
        return last

    def tally(self) -> None:
        """Brings each run's metrics, titles and cautions up to date."""
        for run, titles in zip(self.runs, titles_of(self.runs), strict=True):
            run.model_title, run.template_title = titles
            run.accuracy = run.score("raw")
            if run.template.labels:
                _calibrate_batch(run)
            if "normalized" in methods_of(run.template):
                run.normalized_accuracy = run.score("normalized")
                run.calibrated_accuracy = run.score("calibrated")
            run.metrics = metrics.of_run(run)
        add_cautions(self.runs)


def provenance_of(runs: Sequence[Run]) -> Provenance:
    """Returns what the runs were measured on.

    A wording that has data of its own is named with it.
    """
    hashes: dict[str, str] = {}
    for run, (_, template) in zip(runs, titles_of(runs), strict=True):
        for role, value in run.data_sha256.items():
            if hashes.setdefault(role, value) != value:
                hashes[f"{role} of {template}"] = value
    return Provenance(
        models=tuple(dict.fromkeys(run.model for run in runs)),
        data_sha256=hashes,
        seeds=tuple(sorted({run.seed for run in runs if run.shots})),
        date=runs[0].date if runs else "",
        versions={name: version for run in runs for name, version in run.versions.items()},
    )


def as_run(design: Design, runs: Sequence[Run]) -> Design:
    """Returns the design for a rerun: with the date that these runs' chat templates saw."""
    design.check_functions()
    return structs.replace(design, date=runs[0].date or design.date)


def methods_of(task: Task) -> tuple[Method, ...]:
    if task.choices and not task.has_question:  # no question raises an option's probability
        return METHODS[: 1 if task.channel else 2]
    return {"labels": METHODS, "choices": METHODS[:3]}.get(task.kind, METHODS[:1])


def method_for(run: Run, method: Method) -> Method:
    """Returns the method, or raw for a task that lacks it. Reports name the score of each task."""
    return method if method in methods_of(run.template) else "raw"


def _calibrate_batch(run: Run) -> None:
    """Applies batch calibration (Zhou et al. 2023): each label's log-probability loses its mean
    over the test rows.
    """
    words = list(run.template.labels.values())
    if not run.items or not all(item.logprobs for item in run.items):
        return
    bias = {word: statistics.fmean(item.logprobs[word] for item in run.items) for word in words}
    for at, item in enumerate(run.items):
        scores = [item.logprobs[word] - bias[word] for word in words]
        if (best := words[scores.index(max(scores))]) != item.batch_predicted:
            run.items[at] = structs.replace(item, batch_predicted=best)


def titles_of(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """Returns, for each run, the titles of its model and its template.

    Equal titles mean the same one.
    """
    keys = [(r.wording, r.template.name, r.template.source, r.data_sha256["test"]) for r in runs]
    own = {key: run.template for key, run in zip(keys, runs, strict=True) if not run.format}
    unformatted = [
        own.get(key, run.template) if run.format else run.template
        for key, run in zip(keys, runs, strict=True)
    ]
    wordings = [Wording.of(r.wording, each) for r, each in zip(runs, unformatted, strict=True)]
    models, templates = model_titles(run.model for run in runs), template_titles(wordings)
    return [(models[run.model], templates[each]) for run, each in zip(runs, wordings, strict=True)]


def shares(logprobs: Sequence[float]) -> list[float]:
    """Returns probabilities that add up to 1."""
    highest = max(logprobs, default=0.0)
    total = sum(weights := [math.exp(value - highest) for value in logprobs])
    return [weight / total for weight in weights]


def calibrate(logprobs: Sequence[float], bias: Sequence[float]) -> list[float]:
    pairs = zip(logprobs, bias, strict=True)
    return shares([value - math.log(max(share, 1e-300)) for value, share in pairs])


def add_cautions(runs: Sequence[Run]) -> None:
    """Judges all the runs of each model and wording, and gives the findings to their last."""
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        run.cautions = []
        if run.items:
            groups.setdefault((run.model_title, run.template_title), []).append(run)
    models, templates = {model for model, _ in groups}, {template for _, template in groups}
    for (model, template), own in groups.items():
        wording = f"{template}: " if len(templates) > 1 else ""
        who = f"{model}{', ' if wording else ': '}{wording}" if len(models) > 1 else wording
        own[-1].cautions = [
            *(wording + each for each in _of_rows(own[0])),
            *(who + each for each in (*_of_positions(own), *_of_answers(own))),
        ]


def _of_rows(run: Run) -> Iterator[str]:
    task, rows = run.template, [item.row for item in run.items]
    if leak := leak_warning(task, rows):
        yield leak
    if task.kind in ("text", "likelihood") and all(
        _LIST_AS_TEXT.fullmatch(metrics.gold_answers(task, row)[0]) for row in rows
    ):
        yield (
            "Each gold answer is a list written as text, and is matched whole. For several right "
            "answers, save the data as JSON Lines or Parquet, with real lists."
        )


def _of_positions(runs: Sequence[Run]) -> Iterator[str]:
    picked = [
        (share, name.removeprefix("picked_"), run.shots)
        for run in runs
        for name, share in run.metrics.items()
        if name.startswith("picked_") and len(run.items) >= _FEWEST_ITEMS
    ]
    if not picked:
        return
    share, place, shots = max(picked)
    even = statistics.fmean(1 / len(item.rotations) for item in runs[0].items)
    if share - even >= _TELLING_BIAS:
        yield (
            f"Position bias: with the options rotated, the model picks place {place} {share:.0%} "
            f"of the time{_where(shots, runs)}, where {even:.0%} would be even."
        )


def _of_answers(runs: Sequence[Run]) -> Iterator[str]:
    task, items = runs[0].template, [item for run in runs for item in run.items]
    if task.kind != "text":
        return
    texts = [item.written[metrics.majority(task, item.written)] for item in items]
    if empty := sum(not text.strip() for text in texts):
        yield f"{empty:,} of {len(items):,} answers are empty, and count as wrong."
    if task.extract and (missed := sum(not metrics.extracted(task, text) for text in texts)):
        yield (
            f"The pattern '{task.extract}' finds nothing in {missed:,} of {len(items):,} answers, "
            "which count as wrong."
        )
    if task.metric not in (None, "exact") or runs[0].custom_metric:
        return
    endings = (metrics.gold_answers(task, item.row)[0].rstrip(". ") for item in runs[0].items)
    other = "number" if all(ending[-1:].isdecimal() for ending in endings) else "contains"
    scores = [
        (statistics.fmean(metrics.under(other, task, run.items)), run.score("raw"), run.shots)
        for run in runs
    ]
    lenient, exact, shots = max(scores, key=lambda each: each[0] - each[1])
    if round(lenient - exact, 9) >= _TELLING_GAP:
        what = "end in the right number" if other == "number" else "contain the right answer"
        yield (
            f"Exact match may mislead: {exact:.0%} of the answers match{_where(shots, runs)}, but "
            f"{lenient:.0%} {what}. To read it out of the text, rescore with --metric {other}, or "
            "use --extract."
        )


def _where(shots: int, runs: Sequence[Run]) -> str:
    return f" in a {shots}-shot run" if len(runs) > 1 else ""
