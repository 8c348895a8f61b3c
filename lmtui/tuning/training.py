"""The training loop, its checkpoints, and the table that sets it beside prompting."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from time import perf_counter
from typing import Any, NamedTuple

import torch
from msgspec import structs

from lmtui.backends.loading import open_checkpoint
from lmtui.errors import LmtuiError, LmtuiWarning, OutOfMemoryError
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress, Report
from lmtui.prompts.task import Row, Task
from lmtui.tuning.classifier import Classifier
from lmtui.tuning.examples import Example, epochs, fitted, split
from lmtui.tuning.learner import Learner, Source
from lmtui.tuning.lora import LoraOnTask, LoraOnText
from lmtui.tuning.output import Output
from lmtui.tuning.plan import Outcome, Plan, Step

_CHECKPOINTS = 5
_MOST_STEPS_BETWEEN_CHECKPOINTS = 200
_HELD_OUT = 64


class _Data(NamedTuple):
    train: Iterator[Any]
    """Without end."""
    test: list[Any]
    shots: list[Row]


def train(options: ModelOptions, plan: Plan, report: Report) -> Iterator[Step | Outcome]:
    """Stopping it at any step leaves the last checkpoint in the output folder."""
    if options.is_gguf:
        raise LmtuiError(
            f"{options.model} is a GGUF, which cannot be tuned. Name the model it was made from."
        )
    output = Output(plan)
    learner, data = _start(options, plan, report)
    try:
        if plan.task:
            yield from _baselines(learner, plan.task, data)
        else:
            yield _outcome("before", learner, data.test)
        learner.prepare()
        started = perf_counter()
        yield from _steps(learner, plan, data, output)
        seconds = perf_counter() - started
        with learner.as_saved():
            tuned = _outcome("fine-tuned", learner, data.test)
    except torch.OutOfMemoryError:
        raise OutOfMemoryError("Tuning ran out of memory. Use a smaller --batch.") from None
    yield structs.replace(tuned, training_seconds=seconds)
    output.check_saved()


def _start(options: ModelOptions, plan: Plan, report: Report) -> tuple[Learner, _Data]:
    examples = split(plan.task, plan.seed) if plan.task else ([], [])  # before the slow load
    source = Source(*open_checkpoint(options, report), options, report)
    torch.manual_seed(plan.seed)
    learner: Learner
    if source.checkpoint.is_masked:
        learner = Classifier(source, plan.task)
    elif plan.task:
        learner = LoraOnTask(source, plan.task)
    else:
        on_text = LoraOnText(source)
        blocks, held_out = on_text.blocks(plan.text, plan.seed)
        return on_text, _Data(epochs(blocks, plan.seed), held_out[: plan.limit], [])
    return learner, _task_data(learner, plan, *examples)


def _task_data(learner: Learner, plan: Plan, train: list[Example], test: list[Example]) -> _Data:
    """Only the rows that the run will reach are fitted, since a file may hold a million."""
    first_epoch = islice(epochs(train, plan.seed), len(train))
    rows = fitted(learner, first_epoch, plan.steps * plan.batch, "training")
    return _Data(
        chain(rows, epochs(rows, plan.seed, first=1)),
        fitted(learner, test, plan.limit, "test"),
        [each.row for each in train[: plan.shots]],
    )


def _baselines(learner: Learner, task: Task, data: _Data) -> Iterator[Outcome]:
    commonest = max(Counter(map(task.word, data.test)).values())
    yield Outcome("majority", commonest / len(data.test))
    if learner.can_be_prompted:
        yield _outcome("zero-shot", learner, data.test)
        yield _outcome(f"{len(data.shots)}-shot", learner, data.test, data.shots)


def _steps(learner: Learner, plan: Plan, data: _Data, output: Output) -> Iterator[Step]:
    weights = [each for each in learner.model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, plan.learning_rate or learner.learning_rate, fused=True)
    warmup = max(1, plan.steps // 10)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / warmup, 1 - done / plan.steps)
    )
    interval = min(math.ceil(plan.steps / _CHECKPOINTS), _MOST_STEPS_BETWEEN_CHECKPOINTS)
    for step in range(1, plan.steps + 1):
        learner.report(Progress("Tuning", step - 1, plan.steps, "steps"))
        learner.model.train()
        loss = learner.loss(list(islice(data.train, plan.batch)))
        if not loss.isfinite():
            raise LmtuiError("The loss is no longer a number. Lower --learning-rate.")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        score = None
        if step == plan.steps or step % interval == 0:
            learner.model.eval()
            with learner.as_saved():
                output.save(learner, step)
                score = learner.score(list(learner.marks(data.test[:_HELD_OUT], [])))
        yield Step(step, loss.item(), score)


def _outcome(
    method: str, learner: Learner, test: Sequence[Any], shots: Sequence[Row] = ()
) -> Outcome:
    learner.report(Progress(f"Scoring {method}"))
    learner.model.eval()
    started = perf_counter()
    marks = list(learner.marks(test, shots))
    seconds = perf_counter() - started
    mean_shots = sum(mark.shots for mark in marks) / len(marks)
    if mean_shots < len(shots):
        message = (
            f"Shots were dropped to fit the context of {learner.context:,} tokens: "
            f"the {method} prompts hold {mean_shots:.1f} on average."
        )
        warnings.warn(message, LmtuiWarning, stacklevel=2)
    prompt_tokens = sum(mark.prompt_tokens for mark in marks) / len(marks)
    return Outcome(method, learner.score(marks), seconds, prompt_tokens, shots=mean_shots)
