"""What an experiment reports. These are also the fields of `lmtui eval --json`."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct, structs

from lmtui.fewshot.design import Variant
from lmtui.fewshot.titles import Wording, model_titles, template_titles
from lmtui.models.options import ModelInfo
from lmtui.prompts.task import Row, Task

Method = Literal["raw", "normalized", "calibrated"]
METHODS: tuple[Method, ...] = get_args(Method)
NORMALIZATION = "NFKC, lower case, single spaces, no closing punctuation, 1.0 as 1"

Thinking = Literal["on", "off", "skipped", "unavailable"]
"""What became of a reasoning model's thoughts: it wrote them before its answer; its chat template
had them switched off; we wrote an empty block in their place; or a switch that the design asked
for does not exist."""


class Item(Struct, frozen=True, kw_only=True, gc=False):
    index: int
    """Its place among the test rows, from 0."""
    row: Row
    gold: str
    predicted: str
    normalized_predicted: str | None = None
    calibrated_predicted: str | None = None
    logprobs: dict[str, float] = {}
    tie: bool = False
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
        others = {"normalized": self.normalized_predicted, "calibrated": self.calibrated_predicted}
        return others.get(method) or self.predicted

    def is_right(self, method: Method) -> bool:
        return self.answer(method) == self.gold


class Run(Struct, kw_only=True, tag_field="event", tag="run"):
    """One prompt on all the test rows. While it runs, it arrives in parts."""

    number: int
    """Its place in the sweep of its model."""
    model: ModelInfo
    model_title: str = ""
    template: Task
    template_title: str = ""
    """Both titles differ from those of every other model and template of the experiment."""
    wording: int = 0
    """Which template it is: 0 for the task's own, and from 1 for the design's others."""
    variant: Variant
    shots: int
    seed: int
    order: int
    chat: bool
    thinking: Thinking | None = None
    shot_rows: list[int]
    """The shots, as places in the rows that they were drawn from."""
    examples: dict[int, Row]
    """Those rows as the model saw them, and any that stood in for one."""
    prompt: str
    """The exact prompt of the first item."""
    data_sha256: dict[str, str]
    total: int
    accuracy: float = 0.0
    normalized_accuracy: float | None = None
    calibrated_accuracy: float | None = None
    seconds: float = 0.0
    skipped: list[int] = []
    """The test rows that do not fit in the context even with no shots."""
    items: list[Item] = []

    @property
    def done(self) -> int:
        return len(self.items) + len(self.skipped)

    def score(self, method: Method) -> float:
        return sum(item.is_right(method) for item in self.items) / (len(self.items) or 1)

    def prompt_of(self, item: Item) -> str:
        return self.prompt[: item.prompt_keep] + item.prompt_rest

    def task_for(self, item: Item) -> Task:
        """The template with the very shots that this item had."""
        places = self.shot_rows if item.shot_rows is None else item.shot_rows
        return self.template.with_examples([self.examples[place] for place in places])


class Results(Struct):
    runs: list[Run] = []

    def add(self, part: Run) -> Run:
        """Take in a part of a run. The parts of a run come together, and in order."""
        last = self.runs[-1] if self.runs else None
        is_open = last is not None and last.done < last.total
        if last and is_open and (last.number, last.model) == (part.number, part.model):
            last.items += part.items
            last.skipped += part.skipped
            last.examples |= part.examples
            last.seconds += part.seconds
        else:
            last = structs.replace(
                part, items=[*part.items], skipped=[*part.skipped], examples={**part.examples}
            )
            self.runs.append(last)
        return last

    def tally(self) -> None:
        """Bring each run's accuracies and titles up to date."""
        for run, titles in zip(self.runs, titles_of(self.runs), strict=True):
            run.model_title, run.template_title = titles
            run.accuracy = run.score("raw")
            if run.template.labels:
                run.normalized_accuracy = run.score("normalized")
                run.calibrated_accuracy = run.score("calibrated")


def titles_of(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """For each run, the titles of its model and its template. Equal titles mean the same one."""
    wordings = [Wording.of(run.wording, run.template) for run in runs]
    models, templates = model_titles(run.model for run in runs), template_titles(wordings)
    return [(models[run.model], templates[own]) for run, own in zip(runs, wordings, strict=True)]


def shares(logprobs: Sequence[float]) -> list[float]:
    """Probabilities that add up to 1."""
    weights = [math.exp(value - max(logprobs)) for value in logprobs]
    return [weight / sum(weights) for weight in weights]


def calibrate(logprobs: Sequence[float], bias: Sequence[float]) -> list[float]:
    pairs = zip(logprobs, bias, strict=True)
    return shares([value - math.log(max(share, 1e-300)) for value, share in pairs])
