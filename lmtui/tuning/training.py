"""The training loop, its checkpoints, and the table that sets it beside prompting."""

import random
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from msgspec import structs
from safetensors import SafetensorError

from lmtui.backends.loading import NEEDS_INSIDES, open_checkpoint
from lmtui.errors import LmtuiError, OutOfMemoryError
from lmtui.fewshot.data import read_rows
from lmtui.fewshot.shots import input_key
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress, Report
from lmtui.prompts.task import Row, Task
from lmtui.tables import as_json
from lmtui.tuning.classifier import Classifier
from lmtui.tuning.learner import Learner
from lmtui.tuning.lora import LoraOnTask, LoraOnText
from lmtui.tuning.plan import Outcome, Plan, Step

_RECORD = "tuning.json"
_CHECKPOINTS = 5
_HELD_OUT = 64
_TOKENIZER_FILES = (
    "tokenizer*",
    "special_tokens_map.json",
    "chat_template.jinja",
    "vocab.*",
    "merges.txt",
)


def train(options: ModelOptions, plan: Plan, report: Report) -> Iterator[Step | Outcome]:
    """Stopping it at any step leaves the last checkpoint in the output folder."""
    _check_output(Path(plan.output).expanduser(), options)
    rows: list[Any]
    test: list[Any]
    rows, test = _split(plan.task, plan) if plan.task else ([], [])
    checkpoint, tokenizer = open_checkpoint(options, report)
    source = (checkpoint, tokenizer, options, report)
    torch.manual_seed(plan.seed)
    learner: Learner
    if checkpoint.is_masked:
        learner = Classifier(source, plan.task)
    elif plan.task:
        learner = LoraOnTask(source, plan.task)
    else:
        learner = LoraOnText(source)
        blocks: tuple[list[Any], list[Any]] = learner.blocks(plan.text, plan.seed)
        rows, test = blocks
    test, shots = test[: plan.limit], rows[: plan.shots]
    try:
        if plan.task:
            commonest = max(Counter(map(plan.task.word, test)).values())
            yield Outcome("majority", commonest / len(test))
        yield _outcome("zero-shot" if plan.task else "before", learner, test, [])
        if plan.task:
            yield _outcome(f"{len(shots)}-shot", learner, test, shots)
        learner.prepare()
        started = perf_counter()
        yield from _steps(learner, plan, rows, test[:_HELD_OUT])
        seconds = perf_counter() - started
        yield structs.replace(_outcome("fine-tuned", learner, test, []), training_seconds=seconds)
    except torch.OutOfMemoryError:
        raise OutOfMemoryError("Tuning ran out of memory. Use a smaller --batch.") from None


def _steps(learner: Learner, plan: Plan, rows: list[Any], held_out: list[Any]) -> Iterator[Step]:
    weights = [each for each in learner.model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, plan.learning_rate or learner.learning_rate, fused=True)
    warm = max(1, plan.steps // 10)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / warm, 1 - done / plan.steps)
    )
    epochs = (random.Random(f"{plan.seed} {n}").sample(rows, len(rows)) for n in count())
    examples = (row for epoch in epochs for row in epoch)
    for step in range(1, plan.steps + 1):
        learner.report(Progress("Tuning", step - 1, plan.steps, "steps"))
        learner.model.train()
        loss = learner.loss(list(islice(examples, plan.batch)))
        if not loss.isfinite():
            raise LmtuiError("The loss is no longer a number. Lower --learning-rate.")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        score = None
        if step == plan.steps or step % min(-(-plan.steps // _CHECKPOINTS), 200) == 0:
            _save(learner, plan, step)
            score = _outcome("held-out", learner, held_out, []).score
        yield Step(step, loss.item(), score)


def _outcome(method: str, learner: Learner, test: Sequence[Any], shots: Sequence[Row]) -> Outcome:
    if method != "held-out":
        learner.report(Progress(f"Scoring {method}"))
    learner.model.eval()
    started = perf_counter()
    marks, lengths = zip(*learner.marks(test, shots), strict=True)
    return Outcome(
        method, learner.score(marks), perf_counter() - started, sum(lengths) / len(lengths)
    )


def _split(task: Task, plan: Plan) -> tuple[list[Row], list[Row]]:
    """With only one data file, a fifth of it is the test. No test row is ever trained on."""
    files = [read_rows(Path(path), task) for path in (task.train, task.test) if path]
    if not files:
        raise LmtuiError(f"The task '{task.name}' has no data. Add train = \"FILE\".")
    rows = random.Random(plan.seed).sample(files[0], len(files[0]))
    test = files[1] if len(files) == 2 else rows[: max(1, len(rows) // 5)]
    tested = {input_key(task, row) for row in test}
    if not (rows := [row for row in rows + task.examples if input_key(task, row) not in tested]):
        raise LmtuiError(
            "Every training row is also a test row. Give the task other rows to train on."
        )
    return rows, test


def _check_output(folder: Path, options: ModelOptions) -> None:
    if options.is_gguf:
        raise LmtuiError(NEEDS_INSIDES)
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free:
        raise LmtuiError(f"{folder} exists already. Choose another folder, or remove that one.")


def _save(learner: Learner, plan: Plan, step: int) -> None:
    """Each file is replaced whole, so a kill leaves a model that opens."""
    folder = Path(plan.output).expanduser()
    partial = folder / ".partial"
    try:
        learner.save(partial)
        for file in learner.checkpoint.fetch(*_TOKENIZER_FILES):
            shutil.copyfile(file, partial / file.name)
        origin = {"model": learner.checkpoint.name, "revision": learner.checkpoint.revision}
        record = origin | {"step": step, "plan": structs.replace(plan, text=plan.text.strip()[:80])}
        (partial / _RECORD).write_text(as_json(record), "utf-8")
        for file in partial.iterdir():
            file.replace(folder / file.name)
    except (OSError, SafetensorError) as error:
        raise LmtuiError(f"Could not write {folder}: {error}. Free some space.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
