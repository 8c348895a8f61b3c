"""The one training loop. Pretraining, LoRA, the classifier and DPO are its objectives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec import structs

from lmtui.backends.pytorch.memory import is_out_of_memory
from lmtui.backends.pytorch.placement import choose_dtype
from lmtui.training.checkpoints import Event, TrainingRun
from lmtui.util.errors import LmtuiError, OutOfMemoryError
from lmtui.util.progress import Progress, Report

_MAX_GRADIENT_NORM = 1.0


class Objective(ABC):
    """A model, and the loss that trains it."""

    model: Any
    uses_dropout = True
    allows_mixed_precision = True
    """False if the user has asked for a dtype."""

    @abstractmethod
    def loss(self, batch: Any) -> torch.Tensor:
        """Returns the mean loss of a batch."""

    def backward(self, batch: Any) -> float:
        """Gives the weights their gradients, and returns the batch's loss."""
        loss = self.training_loss(batch)
        loss.backward()
        return loss.item()

    def training_loss(self, batch: Any) -> torch.Tensor:
        with self.autocast():
            return self.loss(batch)

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes the model and its tokenizer. It is called inside `as_saved`."""

    @contextmanager
    def as_saved(self) -> Iterator[None]:
        """Gives the model the very weights that it saves, so that they are what is scored."""
        yield

    @property
    def uses_mixed_precision(self) -> bool:
        """Whether passes run in bf16, as on a GPU that has it. Trained weights keep their dtype."""
        device = str(self.model.device)
        has_bf16 = device.startswith("cuda") and choose_dtype(device) == torch.bfloat16
        return self.allows_mixed_precision and has_bf16

    def autocast(self) -> AbstractContextManager[object]:
        if not self.uses_mixed_precision:
            return nullcontext()
        return torch.autocast(self.model.device.type, torch.bfloat16)


class Schedule(NamedTuple):
    """How long a run is, its learning rate at each step, and the steps that end in a checkpoint."""

    steps: int
    learning_rate: Callable[[int], float]
    checkpoints: Container[int]


def train(
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    batches: Iterator[Any],
    schedule: Schedule,
    run: TrainingRun[Event],
    *,
    on_step: Callable[[int, float], Event | None],
    report: Report,
) -> Iterator[Event]:
    """Trains from the step that `run` has reached, which is where `batches` must begin.

    `on_step` is given each step and its loss, and makes the event to report, if any. At a
    checkpoint it also evaluates the model. Weights or results that are not numbers are never saved.
    """
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    run.restore(optimizer)
    label = f"{run.title}, on from step {run.step:,}" if run.step else run.title
    for step in range(run.step + 1, schedule.steps + 1):
        report(Progress(label, step - 1, schedule.steps, "steps"))
        objective.model.train(objective.uses_dropout)
        loss = objective.backward(next(batches))
        norm = torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM)
        _check_finite(run, step, loss, norm.item())
        for group in optimizer.param_groups:
            group["lr"] = schedule.learning_rate(step)
        optimizer.step()
        optimizer.zero_grad()
        if step in schedule.checkpoints:
            objective.model.eval()
            with objective.as_saved():
                event = on_step(step, loss)
                assert event is not None
                _check_finite(run, step, *structs.astuple(event))
                run.events.append(event)
                run.save_checkpoint(step, objective.save, optimizer)
            yield event
        elif (event := on_step(step, loss)) is not None:
            run.events.append(event)
            yield event


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turns PyTorch's error for a full device into one that says what to do."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(f"Training ran out of memory. {advice}") from None


def _check_finite(run: TrainingRun[Any], step: int, *values: object) -> None:
    if not all(math.isfinite(value) for value in values if isinstance(value, float)):
        raise LmtuiError(
            f"At step {step:,} the loss is no longer a number. {run.what_is_saved} "
            "Start again in another folder, with a lower --learning-rate."
        )
