"""Pretraining a new model on a text: its data, its schedule and its results."""

import math
import random
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import count
from statistics import fmean
from typing import Any

import torch
from msgspec import structs

from lmtui.backends.pytorch.placement import candidate_devices, place
from lmtui.backends.pytorch.process import use_threads
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelInfo
from lmtui.result import Provenance
from lmtui.text.corpus import END_OF_TEXT
from lmtui.training.checkpoints import TrainingRun, claimed, digest, history_path, stopped_steps
from lmtui.training.language_modeling import (
    IGNORED,
    TrainingBatch,
    encode,
    learn_tokenizer,
    load_tokenizer,
    objective_of,
)
from lmtui.training.loop import Schedule, explaining_memory, train
from lmtui.training.plan import Recipe
from lmtui.training.results import Pretrained, Setup, Snapshot, best_checkpoint, upturn_warning
from lmtui.util import machine
from lmtui.util.errors import LmtuiError, OutOfMemoryError, warn
from lmtui.util.progress import Progress, Report, file_size

_SAMPLED_TOKENS = 8192
"""How much of the held-out text each checkpoint reads."""
_SMALLER = "Use a smaller --batch, --context, --width or --layers."


def pretrain(
    text: str, output: str, recipe: Recipe, device: str | None, threads: int | None, report: Report
) -> Iterator[Setup | Snapshot | Pretrained]:
    """Pretrains a model. A run that was stopped first reports again the checkpoints that it had."""
    with claimed(output) as folder, explaining_memory(_SMALLER):
        steps = recipe.steps or stopped_steps(folder) or recipe.steps_for(text)
        recipe = structs.replace(recipe, steps=steps)
        settings, digests = structs.asdict(recipe), {"text": digest(text)}
        run = TrainingRun[Snapshot](
            "Pretraining", folder, Snapshot, settings, digests, keeps_history=True
        )
        use_threads(threads)
        yield from _Pretrainer(text, recipe, device, run, report).events()
        run.finish()


def learning_rate(peak: float, steps: int, step: int) -> float:
    """Returns a rate that rises for a twentieth of the run, then falls along a cosine to a tenth of
    its peak."""
    warmup = max(1, steps // 20)
    if step <= warmup:
        return peak * step / warmup
    done = (step - warmup) / (steps - warmup)
    return peak * (0.55 + 0.45 * math.cos(math.pi * done))


def checkpoint_steps(steps: int) -> set[int]:
    """Returns the steps that end in a checkpoint. They are closer at first, when the model changes
    most."""
    total = min(math.ceil(steps / 25), 20 if steps <= 20_000 else 50)
    even = {math.ceil(steps * number / total) for number in range(total + 1)}
    return even | {step for step in (5, 15, 40) if step < steps / total}


class _Pretrainer:
    def __init__(
        self,
        text: str,
        recipe: Recipe,
        device: str | None,
        run: TrainingRun[Snapshot],
        report: Report,
    ) -> None:
        self._recipe = recipe
        self._run, self._report = run, report
        steps = recipe.steps_for(text)
        rate = partial(learning_rate, recipe.learning_rate, steps)
        self._schedule = Schedule(steps, rate, checkpoint_steps(steps))
        self._recent_losses = deque[float](maxlen=10)
        self._read(text)
        self._device = self._choose_device(device)
        torch.manual_seed(recipe.seed)
        self._objective.model = self._objective.new_model().to(self._device)
        self._setup = self._describe()
        # The folder may be shared, so its record holds no text and only relative paths.
        run.events = [structs.replace(each, path=history_path(each.step)) for each in run.events]
        setup = structs.replace(self._setup, excerpt="")
        run.record = {"recipe": recipe, "setup": setup, "checkpoints": run.events}

    def events(self) -> Iterator[Setup | Snapshot | Pretrained]:
        yield self._setup
        seen: list[Snapshot] = []
        for snapshot in map(self._located, self._snapshots()):
            had_turned = upturn_warning(seen)
            seen.append(snapshot)
            if not had_turned and (warning := upturn_warning(seen)):
                warn(f"{warning} The best model is in {best_checkpoint(seen).path}.")
            yield snapshot
        self._report(Progress("Scoring all of the held-out text"))
        loss, accuracy = self._objective.evaluate(self._held_out, self._report)
        yield Pretrained(
            path=self._run.model_path,
            validation_loss=loss,
            accuracy=accuracy,
            bits_per_character=loss / math.log(2) * self._tokens_a_character,
            setup=self._setup,
            checkpoints=seen,
            provenance=self._provenance(),
        )

    def _snapshots(self) -> Iterator[Snapshot]:
        objective, run = self._objective, self._run
        optimizer = _optimizer(objective.model)
        if not run.step:
            run.events.append(self._evaluate(0, None))
            run.save_checkpoint(0, objective.save, optimizer)
        yield from list(run.events)
        batches = map(self._batch, count(run.step + 1))
        yield from train(
            objective,
            optimizer,
            batches,
            self._schedule,
            run,
            on_step=self._on_step,
            report=self._report,
        )

    def _batch(self, step: int) -> TrainingBatch:
        """Draws a batch. It depends on the seed and the step alone, so a run that goes on is the
        same."""
        seed = random.Random(f"{self._recipe.seed} {step}").getrandbits(32)
        return self._objective.for_training(self._ids, torch.Generator().manual_seed(seed))

    def _on_step(self, step: int, loss: float) -> Snapshot | None:
        self._recent_losses.append(loss)
        if step not in self._schedule.checkpoints:
            return None
        training_loss = fmean(self._recent_losses)
        self._recent_losses.clear()
        return self._evaluate(step, training_loss)

    def _evaluate(self, step: int, training_loss: float | None) -> Snapshot:
        rows = max(1, _SAMPLED_TOKENS // self._recipe.context)
        stride = math.ceil(len(self._held_out.inputs) / rows)
        sample = TrainingBatch(*(each[::stride] for each in self._held_out))
        loss, _ = self._objective.evaluate(sample, self._report)
        return Snapshot(step, history_path(step), training_loss, loss)

    def _located(self, snapshot: Snapshot) -> Snapshot:
        return structs.replace(snapshot, path=self._run.path_of(snapshot.step))

    def _read(self, text: str) -> None:
        """Tokenizes the text. The last tenth is held out, from the vocabulary too."""
        cut = len(text) * 9 // 10
        reach = len(END_OF_TEXT) - 1
        if (mark := text.find(END_OF_TEXT, max(cut - reach, 0), cut + reach)) >= 0:
            cut = mark  # which is not cut in two
        self._report(Progress("Learning the vocabulary"))
        if self._run.step:
            self._tokenizer = load_tokenizer(self._run.folder)
        else:
            self._tokenizer = learn_tokenizer(text[:cut], self._recipe)
        self._objective = objective_of(self._recipe, self._tokenizer)
        self._ids = encode(self._tokenizer, text[:cut], self._report)
        self._validation_ids = encode(self._tokenizer, text[cut:], self._report)
        window, held_out = self._objective.window, len(self._validation_ids)
        if min(len(self._ids), held_out) < window:
            raise LmtuiError(
                f"The text is too short: it has {len(self._ids) + held_out:,} tokens, and its last "
                f"tenth, which is held out, must fill the context. That takes about "
                f"{10 * window:,}. Use a longer text, or a shorter --context."
            )
        self._tokens_a_character = held_out / (len(text) - cut)
        self._held_out = self._objective.for_validation(self._validation_ids)

    def _choose_device(self, name: str | None) -> str:
        recipe = self._recipe
        with torch.device("meta"):
            parameters = self._objective.new_model().num_parameters()
        # Four bytes each: a weight, its gradient, Adam's two moments, and what a pass keeps.
        kept = 16 * recipe.width * recipe.layers + 3 * len(self._tokenizer)
        needed = 4 * (4 * parameters + recipe.batch * recipe.context * kept)
        try:
            placement = place("", needed, candidate_devices(name), machine.gpus())
        except OutOfMemoryError:
            placement = None
        if placement is None or placement.shares:
            raise OutOfMemoryError(
                f"Training {parameters:,} parameters on such batches needs about "
                f"{file_size(needed)}, and no one device has that much free. {_SMALLER}"
            )
        return placement.device

    def _describe(self) -> Setup:
        counts = torch.bincount(self._ids, minlength=len(self._tokenizer)).double() + 1
        wanted = self._held_out.targets[self._held_out.targets != IGNORED]
        excerpt = self._tokenizer.decode(self._validation_ids[: self._recipe.context - 2])
        return Setup(
            parameters=self._objective.model.num_parameters(),
            vocabulary=len(self._tokenizer),
            training_tokens=len(self._ids),
            validation_tokens=len(self._validation_ids),
            device=self._device,
            baseline_loss=float(-(counts / counts.sum()).log()[wanted].mean()),
            baseline_accuracy=float((wanted == counts.argmax()).double().mean()),
            excerpt=excerpt.rstrip("\N{REPLACEMENT CHARACTER}"),
        )

    def _provenance(self) -> Provenance:
        path = self._run.model_path
        info = ModelInfo(
            name=path,
            revision=Checkpoint(path, self._report).revision if path else "",
            backend="torch",
            device=self._device,
            precision="bf16" if self._objective.uses_mixed_precision else "fp32",
            context=self._recipe.context,
            has_chat_template=False,
            parameters=self._setup.parameters,
        )
        return Provenance.of(info, data=self._run.digests, seeds=[self._recipe.seed])


def _optimizer(model: Any) -> torch.optim.Optimizer:
    """Makes AdamW, with weight decay on the matrices alone."""
    weights = list(model.parameters())
    groups = [
        {"params": [each for each in weights if each.dim() > 1], "weight_decay": 0.1},
        {"params": [each for each in weights if each.dim() == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
