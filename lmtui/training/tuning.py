"""Fine-tuning a model, and the table that sets it beside prompting."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import torch
from msgspec import structs

from lmtui.backends.loading import open_checkpoint
from lmtui.eval.design import sample_places
from lmtui.eval.shots import input_key
from lmtui.models import adapter
from lmtui.models.options import ModelOptions
from lmtui.result import Provenance
from lmtui.tasks.task import Row, Task
from lmtui.tasks.task_file import placed_rows
from lmtui.text.prompt import Conversation
from lmtui.text.template_files import swapped
from lmtui.training.base_model import describe_base
from lmtui.training.checkpoints import TrainingRun, claimed, digest
from lmtui.training.classifier import Classifier
from lmtui.training.dpo import Dpo
from lmtui.training.loop import Schedule, explaining_memory, train
from lmtui.training.lora import LanguageLora, LoraOnTask, LoraOnText
from lmtui.training.objective import BaseModel, TuningObjective
from lmtui.training.plan import Plan
from lmtui.training.preferences import Preference
from lmtui.training.results import ADAPTER_FOLDER, Outcome, Step, Tuned
from lmtui.training.sft import LoraOnChats
from lmtui.util.errors import LmtuiError, warn
from lmtui.util.progress import Progress, Report

_CHECKPOINTS = 5
_MOST_STEPS_BETWEEN_CHECKPOINTS = 200
_HELD_OUT = 64
_SMALLER = "Leave out the longest rows, or use --bits 4 or a smaller model."
_SETTINGS = ("steps", "batch", "learning_rate", "seed", "shots", "limit", "first", "beta", "chat")


class Example(NamedTuple):
    row: Any
    """A task's row, a preference or a conversation."""
    place: str
    """As a message names it: its file and its row."""


_Examples = tuple[list[Example], list[Example]]
"""For training, and for testing."""
_Run = TrainingRun[Step | Outcome]
T = TypeVar("T")
_NAMED_ROWS = 3
_FEW_PAIRS = 10


class _Data(NamedTuple):
    train: Iterator[Any]
    """The training rows, epoch after epoch."""
    test: list[Any]
    shots: list[Row]


def tune(options: ModelOptions, plan: Plan, report: Report) -> Iterator[Step | Outcome | Tuned]:
    """Fine-tunes a model. A run that was stopped first reports again what it had."""
    if options.is_gguf:
        raise LmtuiError(
            f"{options.model} is a GGUF, which cannot be tuned. Name the model it was made from."
        )
    with claimed(plan.output) as folder, explaining_memory(_SMALLER):
        examples = _examples(plan)  # before the slow load
        checkpoint, tokenizer = open_checkpoint(options, report)
        base = BaseModel(checkpoint, swapped(tokenizer, options.chat_template), options, report)
        run = _open_run(folder, plan, base, examples)
        objective, data = _start(base, plan, examples)
        data_hash = {"data": run.digests["data set"]}
        provenance = Provenance.of(objective.info, data=data_hash, seeds=[plan.seed])
        run.record = _record(plan, base, provenance)
        yield from _before(objective, data, plan, run)
        started = perf_counter()
        yield from _steps(objective, plan, data, run)
        seconds = perf_counter() - started
        table = [each for each in run.events if isinstance(each, Outcome)]
        if objective.saves_adapter_too:
            table.append(_outcome("as an adapter", objective, data.test))
            yield table[-1]
        with objective.as_saved():
            tuned = _outcome("fine-tuned", objective, data.test)
        yield (tuned := structs.replace(tuned, training_seconds=seconds))
        yield Tuned(
            path=run.model_path,
            table=[*table, tuned],
            steps=[each for each in run.events if isinstance(each, Step)],
            adapter=_adapter_in(run.model_path),
            provenance=provenance,
        )
        run.finish()


def _adapter_in(path: str) -> str:
    folders = (Path(path), Path(path, ADAPTER_FOLDER)) if path else ()
    return next((str(each) for each in folders if (each / adapter.CONFIG).exists()), "")


def _record(plan: Plan, base: BaseModel, provenance: Provenance) -> dict[str, Any]:
    """Returns what tuning.json holds. The folder may be shared, so it has no text and no path."""
    return describe_base(base.checkpoint, base.report) | {
        "plan": {name: getattr(plan, name) for name in _SETTINGS},
        "bits": base.options.bits,
        "data_sha256": provenance.data_sha256["data"],
        "date": provenance.date,
        "versions": provenance.versions,
    }


def _before(
    objective: TuningObjective, data: _Data, plan: Plan, run: _Run
) -> Iterator[Step | Outcome]:
    """Reports the baselines and any earlier steps, and then readies the model for training."""
    steps = [each for each in run.events if isinstance(each, Step)]
    baselines: Iterable[Outcome] = [each for each in run.events if isinstance(each, Outcome)]
    if not run.step or run.is_upgraded:  # it had tested other rows
        baselines = _baselines(objective, plan, data)
    run.events = []
    for event in chain[Step | Outcome](baselines, steps):
        if isinstance(event, Outcome) and event.method == f"{len(data.shots)}-shot":
            _check_shots(event, len(data.shots), objective.context)
        run.events.append(event)
        yield event
    if isinstance(objective, Dpo):
        objective.score_reference(data.test)
    objective.prepare()


def _examples(plan: Plan) -> _Examples:
    if plan.preferences:
        return split_pairs(plan.preferences, plan.seed)
    if plan.conversations:
        return split_conversations(plan.conversations, plan.seed)
    return split(plan.task, plan.seed) if plan.task else ([], [])


def _open_run(folder: Path, plan: Plan, base: BaseModel, examples: _Examples) -> _Run:
    """Opens the run by what its files hold, since they may have moved since it stopped."""
    checkpoint, options = base.checkpoint, base.options
    settings = {name: getattr(plan, name) for name in _SETTINGS}
    rows = [each.row for part in examples for each in part]
    if plan.preferences:
        rows = [pair.as_row() for pair in rows]
    wording = plan.task and [plan.task.instruction, plan.task.shot(rows[0]), plan.task.labels]
    model = [checkpoint.revision, checkpoint.adapter and checkpoint.adapter.revision]
    if options.chat_template:
        model.append(base.tokenizer.chat_template)
    if options.bits:
        model.append(f"{options.bits} bits")
    digests = {"model": digest(model), "data set": digest([plan.text, wording, rows])}
    return TrainingRun(
        "Tuning", folder, Step | Outcome, settings | {"context": options.context}, digests
    )


def _start(base: BaseModel, plan: Plan, examples: _Examples) -> tuple[TuningObjective, _Data]:
    torch.manual_seed(plan.seed)
    objective: TuningObjective
    if base.checkpoint.is_masked:
        objective = Classifier(base, plan.task)
    elif plan.task:
        objective = LoraOnTask(base, plan.task, *([row for row, _ in part] for part in examples))
    elif plan.preferences:
        objective = Dpo(base, plan.beta, plan.chat)
    elif plan.conversations:
        objective = LoraOnChats(base, plan.chat)
    else:
        on_text = LoraOnText(base)
        blocks, held_out = on_text.blocks(plan.text, plan.seed)
        return on_text, _Data(epochs(blocks, plan.seed), sampled(held_out, plan.limit), [])
    return objective, _task_data(objective, plan, *examples)


def _task_data(
    objective: TuningObjective, plan: Plan, training: list[Example], test: list[Example]
) -> _Data:
    """Fits only the rows that the run will reach, since a file may hold a million."""
    first_epoch = islice(epochs(training, plan.seed), len(training))
    rows = fitted(objective, first_epoch, plan.steps * plan.batch, "training")
    if plan.task and plan.task.train and plan.task.test:  # otherwise they are shuffled already
        test = test[: plan.first] if plan.first else sampled(test, plan.limit)
    return _Data(
        chain(rows, epochs(rows, plan.seed, first=1)),
        fitted(objective, test, plan.first or plan.limit, "test"),
        [each.row for each in training[: plan.shots]],
    )


def _baselines(objective: TuningObjective, plan: Plan, data: _Data) -> Iterator[Outcome]:
    if plan.preferences:
        yield Outcome("chance", 0.5)  # every reward is zero before the first step
    elif plan.task is None:
        yield _outcome("before", objective, data.test)
    else:
        commonest = max(Counter(map(plan.task.word, data.test)).values())
        yield Outcome("majority", commonest / len(data.test))
        if objective.can_be_prompted:
            yield _outcome("zero-shot", objective, data.test)
            yield _outcome(f"{len(data.shots)}-shot", objective, data.test, data.shots)


def _steps(
    objective: TuningObjective, plan: Plan, data: _Data, run: _Run
) -> Iterator[Step | Outcome]:
    """Trains with AdamW. The learning rate rises for a tenth of the run, and falls linearly."""
    peak, warmup = plan.learning_rate or objective.learning_rate, max(1, plan.steps // 10)
    interval = min(math.ceil(plan.steps / _CHECKPOINTS), _MOST_STEPS_BETWEEN_CHECKPOINTS)
    schedule = Schedule(
        plan.steps,
        lambda step: peak * min(step / warmup, 1 - (step - 1) / plan.steps),
        {*range(interval, plan.steps, interval), plan.steps},
    )
    passes = objective.micro_batches
    if run.events and isinstance(last := run.events[-1], Step):  # dropout depends on the split
        passes.tokens, passes.is_checkpointing = last.micro_batch, last.gradient_checkpointing

    def on_step(step: int, loss: float) -> Step:
        event = Step(
            step,
            loss,
            margin=objective.margin,
            micro_batch=passes.tokens,
            gradient_checkpointing=passes.is_checkpointing,
        )
        return _with_held_out(event, objective, data) if step in schedule.checkpoints else event

    weights = [each for each in objective.model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, fused=True)
    rows = islice(data.train, run.step * plan.batch, None)
    batches = (list(islice(rows, plan.batch)) for _ in count())
    return train(
        objective, optimizer, batches, schedule, run, on_step=on_step, report=objective.report
    )


def _with_held_out(step: Step, objective: TuningObjective, data: _Data) -> Step:
    results = list(objective.evaluate(sampled(data.test, _HELD_OUT), []))
    margins = [result.margin for result in results if result.margin is not None]
    margin = fmean(margins) if margins else None
    return structs.replace(step, held_out=objective.score(results), held_out_margin=margin)


def _outcome(
    method: str, objective: TuningObjective, test: Sequence[Any], shots: Sequence[Row] = ()
) -> Outcome:
    objective.report(Progress(f"Scoring {method}"))
    objective.model.eval()
    started = perf_counter()
    results = list(objective.evaluate(test, shots))
    seconds = perf_counter() - started
    mean_shots = sum(result.shots for result in results) / len(results)
    prompt_tokens = sum(result.prompt_tokens for result in results) / len(results)
    score = objective.score(results)
    loss = math.log(score) if isinstance(objective, LanguageLora) else None
    return Outcome(method, score, seconds, prompt_tokens, shots=mean_shots, loss=loss)


def _check_shots(outcome: Outcome, wanted: int, context: int) -> None:
    if outcome.shots < wanted:
        warn(
            f"Shots were dropped to fit the context of {context:,} tokens: "
            f"the {outcome.method} prompts hold {outcome.shots:.1f} on average."
        )


def split(task: Task, seed: int) -> tuple[list[Example], list[Example]]:
    """Splits a task's rows. With only one data file, a fifth of it is the test. No test row is ever
    trained on."""
    files = [_read(Path(path), task) for path in (task.train, task.test) if path]
    if not files:
        raise LmtuiError(f"The task '{task.name}' has no data. Add train = \"FILE\".")
    train = random.Random(seed).sample(files[0], len(files[0]))
    test = files[1] if len(files) == 2 else train[: max(1, len(train) // 5)]
    own = enumerate(task.with_checked_examples().examples, 1)
    train += [Example(row, f"example {number}") for number, row in own]
    tested = {input_key(task, each.row) for each in test}
    train = [each for each in train if input_key(task, each.row) not in tested]
    if not train:
        raise LmtuiError(
            "Every training row is also a test row. Give the task other rows to train on."
        )
    return train, test


def split_pairs(pairs: Sequence[Preference], seed: int) -> tuple[list[Example], list[Example]]:
    """Holds out a fifth of the prompts, each with all of its pairs."""
    examples = [Example(each, each.place or f"pair {n}") for n, each in enumerate(pairs, 1)]
    if ties := [place for pair, place in examples if len(set(pair.answers)) == 1]:
        message = f"Pairs with the same answer twice were left out: {_listed(ties)}."
        warn(message)
    examples = [each for each in examples if len(set(each.row.answers)) == 2]
    random.Random(seed).shuffle(examples)
    prompts = list(dict.fromkeys(each.row.prompt for each in examples))
    if len(prompts) < 2:
        raise LmtuiError("DPO needs pairs for two prompts or more, since some are held out.")
    held_out = set(prompts[: max(1, len(prompts) // 5)])
    test = [each for each in examples if each.row.prompt in held_out]
    if len(test) < _FEW_PAIRS:
        message = f"With only {len(test)} held out, accuracy says little. Add more pairs."
        warn(message)
    return [each for each in examples if each.row.prompt not in held_out], test


def split_conversations(conversations: Sequence[Conversation], seed: int) -> _Examples:
    """Holds out a fifth. Those that open alike stay together, since a log repeats each turn in all
    the requests after it."""
    examples, silent, openings = [], [], []
    for number, each in enumerate(conversations, 1):
        if answers := [
            at for at, one in enumerate(each.messages) if at and one.role == "assistant"
        ]:
            kept = structs.replace(each, messages=each.messages[: answers[-1] + 1])
            examples.append(Example(kept, f"conversation {number}"))
            openings.append(each.messages[: answers[0]])
        else:
            silent.append(f"conversation {number}")
    if silent:
        warn(f"Conversations with no answer were left out: {_listed(silent)}.")
    keys = openings if len(set(openings)) > 1 else [each.row.messages for each in examples]
    groups = list(dict.fromkeys(keys))
    if len(groups) < 2:
        raise LmtuiError(
            "Tuning needs two different conversations with an answer, since some are held out."
        )
    held_out = set(random.Random(seed).sample(groups, max(1, len(groups) // 5)))
    parts: _Examples = ([], [])
    for key, example in zip(keys, examples, strict=True):
        parts[key in held_out].append(example)
    return parts[0], random.Random(seed).sample(parts[1], len(parts[1]))


def sampled(examples: Sequence[T], limit: int) -> list[T]:
    """Returns the rows that an experiment with this limit tests."""
    return [examples[at] for at in sample_places(len(examples), limit)]


def epochs(examples: Sequence[T], seed: int, first: int = 0) -> Iterator[T]:
    for epoch in count(first):
        yield from random.Random(f"{seed} {epoch}").sample(examples, len(examples))


def fitted(
    objective: TuningObjective, examples: Iterable[Example], most: int, kind: str
) -> list[Any]:
    """Returns the first `most` rows that can be used. Those that are cut or left out are named."""
    rows, cut, left_out = [], [], []
    for example in examples:
        row = objective.truncate(example.row)
        if row is None:
            left_out.append(example.place)
            continue
        if row is not example.row:
            cut.append(example.place)
        rows.append(row)
        if len(rows) == most:
            break
    context = f"the context of {objective.context:,} tokens"
    if not rows:
        raise LmtuiError(f"No {kind} row fits in {context}: {_listed(left_out)}. Shorten them.")
    for places, fate in ((cut, "cut short to fit"), (left_out, "left out, as too long for")):
        if places:
            subject = f"{len(places):,} {kind} rows were" if places[1:] else f"One {kind} row was"
            message = f"{subject} {fate} {context}: {_listed(places)}."
            warn(message)
    return rows


def _read(path: Path, task: Task) -> list[Example]:
    placed = list(placed_rows(path, task))
    return list(map(Example, task.checked_rows(placed), (place for place, _ in placed)))


def _listed(places: list[str]) -> str:
    named = "; ".join(places[:_NAMED_ROWS])
    if len(places) > _NAMED_ROWS:
        return f"{named}; and {len(places) - _NAMED_ROWS:,} more"
    return named
