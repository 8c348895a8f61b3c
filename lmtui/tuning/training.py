"""The training loop, its checkpoints, and the table that sets it beside prompting."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import torch
from msgspec import structs

from lmtui.backends.loading import open_checkpoint
from lmtui.errors import LmtuiError, OutOfMemoryError, warn
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress, Report
from lmtui.prompts.task import Row
from lmtui.result import Provenance
from lmtui.tuning.base_model import describe_base
from lmtui.tuning.classifier import Classifier
from lmtui.tuning.dpo import Dpo
from lmtui.tuning.examples import Example, epochs, fitted, sampled, split, split_pairs
from lmtui.tuning.learner import Learner, Source
from lmtui.tuning.lora import LoraOnTask, LoraOnText
from lmtui.tuning.output import Output
from lmtui.tuning.plan import Outcome, Plan, Step, Tuned
from lmtui.tuning.resuming import RunState, claimed, digest

_CHECKPOINTS = 5
_MOST_STEPS_BETWEEN_CHECKPOINTS = 200
_HELD_OUT = 64
_SETTINGS = ("steps", "batch", "learning_rate", "seed", "shots", "limit", "first", "beta", "chat")

_Examples = tuple[list[Example], list[Example]]
"""For training, and for testing."""
_State = RunState[Step | Outcome]


class _Data(NamedTuple):
    train: Iterator[Any]
    """Without end."""
    test: list[Any]
    shots: list[Row]


def train(options: ModelOptions, plan: Plan, report: Report) -> Iterator[Step | Outcome | Tuned]:
    """A run that was stopped goes on from its checkpoint, after reporting again what it had."""
    if options.is_gguf:
        raise LmtuiError(
            f"{options.model} is a GGUF, which cannot be tuned. Name the model it was made from."
        )
    with claimed(plan.output) as folder:
        examples = _examples(plan)  # before the slow load
        source = Source(*open_checkpoint(options, report), options, report)
        state = _state(folder, plan, source, examples)
        events: list[Step | Outcome] = []
        try:
            learner, data = _start(source, plan, examples)
            data_hash = {"data": state.digests["data set"]}
            provenance = Provenance.of(learner.info, data=data_hash, seeds=[plan.seed])
            output = Output(plan, folder, _record(plan, source, provenance), state.step)
            for event in _run(learner, data, plan, state, output):
                events.append(event)
                yield event
        except torch.OutOfMemoryError:
            raise OutOfMemoryError("Tuning ran out of memory. Use a smaller --batch.") from None
        yield Tuned(
            path=output.path,
            table=[each for each in events if isinstance(each, Outcome)],
            steps=[each for each in events if isinstance(each, Step)],
            provenance=provenance,
        )
        output.check_saved()


def _record(plan: Plan, source: Source, provenance: Provenance) -> dict[str, Any]:
    """What tuning.json holds. The folder may be shared, so it has no text and no path."""
    return describe_base(source.checkpoint, source.report) | {
        "plan": {name: getattr(plan, name) for name in _SETTINGS},
        "data_sha256": provenance.data_sha256["data"],
        "date": provenance.date,
        "versions": provenance.versions,
    }


def _run(
    learner: Learner, data: _Data, plan: Plan, state: _State, output: Output
) -> Iterator[Step | Outcome]:
    steps = [each for each in state.events if isinstance(each, Step)]
    baselines: Iterable[Outcome] = [each for each in state.events if isinstance(each, Outcome)]
    if not state.step or state.is_upgraded:  # it had tested other rows
        baselines = _baselines(learner, plan, data)
    state.events = []
    for event in chain[Step | Outcome](baselines, steps):
        if isinstance(event, Outcome) and event.method == f"{len(data.shots)}-shot":
            _check_shots(event, len(data.shots), learner.context)
        state.events.append(event)
        yield event
    if isinstance(learner, Dpo):
        learner.keep_reference(data.test)
    learner.prepare()
    started = perf_counter()
    yield from _steps(learner, plan, data, state, output)
    seconds = perf_counter() - started
    with learner.as_saved():
        tuned = _outcome("fine-tuned", learner, data.test)
    yield structs.replace(tuned, training_seconds=seconds)


def _examples(plan: Plan) -> _Examples:
    if plan.preferences:
        return split_pairs(plan.preferences, plan.seed)
    return split(plan.task, plan.seed) if plan.task else ([], [])


def _state(folder: Path, plan: Plan, source: Source, examples: _Examples) -> _State:
    """The files may have moved since, so it is what they hold that must be the same."""
    checkpoint, options = source.checkpoint, source.options
    settings = {name: getattr(plan, name) for name in _SETTINGS}
    rows = [each.row for part in examples for each in part]
    if plan.preferences:
        rows = [pair.as_row() for pair in rows]
    wording = plan.task and [plan.task.instruction, plan.task.shot(rows[0]), plan.task.labels]
    model = [checkpoint.revision, checkpoint.adapter and checkpoint.adapter.revision]
    digests = {"model": digest(model), "data set": digest([plan.text, wording, rows])}
    return RunState(folder, Step | Outcome, settings | {"context": options.context}, digests)


def _start(source: Source, plan: Plan, examples: _Examples) -> tuple[Learner, _Data]:
    torch.manual_seed(plan.seed)
    learner: Learner
    if source.checkpoint.is_masked:
        learner = Classifier(source, plan.task)
    elif plan.task:
        learner = LoraOnTask(source, plan.task, *([row for row, _ in part] for part in examples))
    elif plan.preferences:
        learner = Dpo(source, plan.beta, plan.chat)
    else:
        on_text = LoraOnText(source)
        blocks, held_out = on_text.blocks(plan.text, plan.seed)
        return on_text, _Data(epochs(blocks, plan.seed), sampled(held_out, plan.limit), [])
    return learner, _task_data(learner, plan, *examples)


def _task_data(learner: Learner, plan: Plan, train: list[Example], test: list[Example]) -> _Data:
    """Only the rows that the run will reach are fitted, since a file may hold a million."""
    first_epoch = islice(epochs(train, plan.seed), len(train))
    rows = fitted(learner, first_epoch, plan.steps * plan.batch, "training")
    if plan.task and plan.task.train and plan.task.test:  # otherwise they are shuffled already
        test = test[: plan.first] if plan.first else sampled(test, plan.limit)
    return _Data(
        chain(rows, epochs(rows, plan.seed, first=1)),
        fitted(learner, test, plan.first or plan.limit, "test"),
        [each.row for each in train[: plan.shots]],
    )


def _baselines(learner: Learner, plan: Plan, data: _Data) -> Iterator[Outcome]:
    if plan.preferences:
        yield Outcome("chance", 0.5)  # every reward is zero before the first step
    elif plan.task is None:
        yield _outcome("before", learner, data.test)
    else:
        commonest = max(Counter(map(plan.task.word, data.test)).values())
        yield Outcome("majority", commonest / len(data.test))
        if learner.can_be_prompted:
            yield _outcome("zero-shot", learner, data.test)
            yield _outcome(f"{len(data.shots)}-shot", learner, data.test, data.shots)


def _steps(
    learner: Learner, plan: Plan, data: _Data, state: _State, output: Output
) -> Iterator[Step]:
    weights = [each for each in learner.model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, fused=True)
    state.restore(optimizer)
    peak, warmup = plan.learning_rate or learner.learning_rate, max(1, plan.steps // 10)
    interval = min(math.ceil(plan.steps / _CHECKPOINTS), _MOST_STEPS_BETWEEN_CHECKPOINTS)
    rows = islice(data.train, state.step * plan.batch, None)
    label = f"Tuning, on from step {state.step:,}" if state.step else "Tuning"
    for step in range(state.step + 1, plan.steps + 1):
        learner.report(Progress(label, step - 1, plan.steps, "steps"))
        learner.model.train(learner.uses_dropout)
        loss = learner.loss(list(islice(rows, plan.batch)))
        loss.backward()
        if not (loss + torch.nn.utils.clip_grad_norm_(weights, 1.0)).isfinite():
            raise _not_a_number(plan, state)
        optimizer.param_groups[0]["lr"] = peak * min(step / warmup, 1 - (step - 1) / plan.steps)
        optimizer.step()
        optimizer.zero_grad()
        event = Step(step, loss.item(), margin=learner.margin)
        if step == plan.steps or step % interval == 0:
            learner.model.eval()
            with learner.as_saved():
                event = _with_held_out(event, learner, data)
                if not math.isfinite((event.held_out or 0) + (event.held_out_margin or 0)):
                    raise _not_a_number(plan, state)
                state.step, state.events = step, [*state.events, event]
                output.save(learner, step, partial(state.save, optimizer=optimizer))
        else:
            state.events.append(event)
        yield event


def _with_held_out(step: Step, learner: Learner, data: _Data) -> Step:
    marks = list(learner.marks(sampled(data.test, _HELD_OUT), []))
    margins = [mark.margin for mark in marks if mark.margin is not None]
    margin = fmean(margins) if margins else None
    return structs.replace(step, held_out=learner.score(marks), held_out_margin=margin)


def _not_a_number(plan: Plan, state: _State) -> LmtuiError:
    kept = f" The checkpoint of step {state.step:,} stays in {plan.output}." if state.step else ""
    return LmtuiError(f"The loss is no longer a number. Lower --learning-rate.{kept}")


def _outcome(
    method: str, learner: Learner, test: Sequence[Any], shots: Sequence[Row] = ()
) -> Outcome:
    learner.report(Progress(f"Scoring {method}"))
    learner.model.eval()
    started = perf_counter()
    marks = list(learner.marks(test, shots))
    seconds = perf_counter() - started
    mean_shots = sum(mark.shots for mark in marks) / len(marks)
    prompt_tokens = sum(mark.prompt_tokens for mark in marks) / len(marks)
    return Outcome(method, learner.score(marks), seconds, prompt_tokens, shots=mean_shots)


def _check_shots(outcome: Outcome, wanted: int, context: int) -> None:
    if outcome.shots < wanted:
        warn(
            f"Shots were dropped to fit the context of {context:,} tokens: "
            f"the {outcome.method} prompts hold {outcome.shots:.1f} on average."
        )
