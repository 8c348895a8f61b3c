"""The pretraining loop, and its checkpoints."""

import math
import random
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from msgspec import structs
from safetensors import SafetensorError
from torch.nn.functional import cross_entropy

from lmtui import machine
from lmtui.backends.pytorch import loading  # noqa: F401 (it keeps transformers quiet)
from lmtui.backends.pytorch.placement import candidate_devices, choose_dtype, place
from lmtui.errors import LmtuiError, OutOfMemoryError, warn
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelInfo
from lmtui.pretraining.objectives import IGNORED, Batch, objective_of
from lmtui.pretraining.plan import (
    RECORD,
    Pretrained,
    Pretraining,
    Recipe,
    Setup,
    Snapshot,
    turning_point,
    upturn_warning,
)
from lmtui.pretraining.vocabulary import encode, learn_tokenizer, load_tokenizer
from lmtui.progress import PULSE, Progress, Report, file_size
from lmtui.result import Provenance
from lmtui.tables import as_json
from lmtui.text.corpus import END_OF_TEXT
from lmtui.tuning.resuming import RunState, cause_of, claimed, digest, replacing

_SAMPLED_TOKENS = 8192
"""How much of the held-out text each checkpoint reads."""
_SMALLER = "Use a smaller --batch, --context, --width or --layers."


def pretrain(plan: Pretraining, report: Report) -> Iterator[Setup | Snapshot | Pretrained]:
    """A run that was stopped first reports again the checkpoints that it had reached."""
    with claimed(plan.output) as folder:
        try:
            yield from _Run(plan, folder, report).events()
        except torch.OutOfMemoryError:
            raise OutOfMemoryError(f"Pretraining ran out of memory. {_SMALLER}") from None


def learning_rate(recipe: Recipe, step: int) -> float:
    """It rises for a twentieth of the run, then falls along a cosine to a tenth of its peak."""
    warmup = max(1, recipe.steps // 20)
    if step <= warmup:
        return recipe.learning_rate * step / warmup
    done = (step - warmup) / (recipe.steps - warmup)
    return recipe.learning_rate * (0.55 + 0.45 * math.cos(math.pi * done))


def checkpoint_steps(steps: int) -> set[int]:
    """They are closer together at first, when the model changes fastest."""
    count = min(math.ceil(steps / 25), 20 if steps <= 20_000 else 50)
    even = {math.ceil(steps * number / count) for number in range(count + 1)}
    return even | {step for step in (5, 15, 40) if step < steps / count}


def _path(step: int) -> str:
    return f"checkpoints/step-{step}"


class _Run:
    def __init__(self, plan: Pretraining, folder: Path, report: Report) -> None:
        self._recipe, self._folder, self._report = plan.recipe, folder, report
        self._state: RunState[Snapshot] = RunState(
            folder, Snapshot, structs.asdict(plan.recipe), {"text": digest(plan.text)}
        )
        torch.set_num_threads(plan.threads or machine.default_threads())
        self._read(plan.text)
        self._device = self._choose_device(plan.device)
        torch.manual_seed(plan.recipe.seed)
        self._model = self._objective.new_model().to(self._device)
        self._weights = list(self._model.parameters())
        groups = [
            {"params": [each for each in self._weights if each.dim() > 1], "weight_decay": 0.1},
            {"params": [each for each in self._weights if each.dim() == 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self._state.restore(self._optimizer)
        self._setup = self._describe()
        self._has_warned = False

    def events(self) -> Iterator[Setup | Snapshot | Pretrained]:
        recipe, state = self._recipe, self._state
        state.events = [structs.replace(each, path=_path(each.step)) for each in state.events]
        yield self._setup
        yield from map(self._located, list(state.events))
        self._warn_of_upturn()
        if not state.step:
            yield self._checkpoint(0, None)
        due, losses = checkpoint_steps(recipe.steps), deque[float](maxlen=10)
        label = f"Pretraining, on from step {state.step:,}" if state.step else "Pretraining"
        for step in range(state.step + 1, recipe.steps + 1):
            self._report(Progress(label, step - 1, recipe.steps, "steps"))
            losses.append(self._checked(self._step(step), step))
            if step in due:
                yield self._checkpoint(step, fmean(losses))
                losses.clear()
        self._report(Progress("Scoring all of the held-out text"))
        loss, accuracy = self._score(self._held_out)
        state.finish()
        yield Pretrained(
            path=str(self._folder.resolve()),
            validation_loss=loss,
            accuracy=accuracy,
            bits_per_character=loss / math.log(2) * self._tokens_a_character,
            setup=self._setup,
            checkpoints=list(map(self._located, state.events)),
            provenance=self._provenance(),
        )

    def _provenance(self) -> Provenance:
        info = ModelInfo(
            name=str(self._folder),
            revision=Checkpoint(str(self._folder), self._report).revision,
            backend="torch",
            device=self._device,
            precision="bf16" if self._is_mixed else "fp32",
            context=self._recipe.context,
            has_chat_template=False,
            parameters=self._setup.parameters,
        )
        return Provenance.of(info, data=self._state.digests, seeds=[self._recipe.seed])

    @property
    def _is_mixed(self) -> bool:
        return self._device.startswith("cuda") and choose_dtype(self._device) == torch.bfloat16

    def _read(self, text: str) -> None:
        """The last tenth is held out, from the vocabulary too."""
        cut = len(text) * 9 // 10
        reach = len(END_OF_TEXT) - 1
        if (mark := text.find(END_OF_TEXT, max(cut - reach, 0), cut + reach)) >= 0:
            cut = mark  # which is not cut in two
        self._report(Progress("Learning the vocabulary"))
        if self._state.step:
            self._tokenizer = load_tokenizer(self._folder)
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
            parameters=self._model.num_parameters(),
            vocabulary=len(self._tokenizer),
            training_tokens=len(self._ids),
            validation_tokens=len(self._validation_ids),
            device=self._device,
            baseline_loss=float(-(counts / counts.sum()).log()[wanted].mean()),
            baseline_accuracy=float((wanted == counts.argmax()).double().mean()),
            excerpt=excerpt.rstrip("\N{REPLACEMENT CHARACTER}"),
        )

    def _step(self, step: int) -> float:
        """Its batch depends on the seed and the step alone, so a run that goes on is the same."""
        seed = random.Random(f"{self._recipe.seed} {step}").getrandbits(32)
        batch = self._objective.for_training(self._ids, torch.Generator().manual_seed(seed))
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate(self._recipe, step)
        loss = cross_entropy(*self._predict(batch))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.item()

    def _predict(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (positions, vocabulary) and targets (positions). The weights stay in fp32."""
        with torch.autocast(
            torch.device(self._device).type, torch.bfloat16, enabled=self._is_mixed
        ):
            logits = self._model(input_ids=batch.inputs.to(self._device), use_cache=False).logits
        return logits.float().flatten(0, 1), batch.targets.to(self._device).flatten()

    def _score(self, batch: Batch) -> tuple[float, float]:
        """The mean loss, and the accuracy."""
        loss, right = 0.0, 0
        self._model.eval()
        with torch.no_grad():
            for part in zip(*(each.split(self._recipe.batch) for each in batch), strict=True):
                self._report(PULSE)
                logits, targets = self._predict(Batch(*part))
                loss += float(cross_entropy(logits, targets, reduction="sum"))
                right += int((logits.argmax(dim=1) == targets).sum())
        self._model.train()
        count = int((batch.targets != IGNORED).sum())
        return loss / count, right / count

    def _checked(self, loss: float, step: int) -> float:
        if not math.isfinite(loss):
            raise LmtuiError(
                f"At step {step:,} the loss is no longer a number. {self._what_is_kept()} "
                "Start again in another folder, with a lower --learning-rate."
            )
        return loss

    def _checkpoint(self, step: int, training_loss: float | None) -> Snapshot:
        rows = max(1, _SAMPLED_TOKENS // self._recipe.context)
        stride = math.ceil(len(self._held_out.inputs) / rows)
        loss, _ = self._score(Batch(*(each[::stride] for each in self._held_out)))
        snapshot = Snapshot(step, _path(step), training_loss, self._checked(loss, step))
        kept = self._what_is_kept()
        try:
            self._save(snapshot)
        except (OSError, SafetensorError) as error:
            raise LmtuiError(
                f"Could not write {self._folder}: {cause_of(error)}. {kept} "
                "Once that is mended, the same command goes on."
            ) from None
        self._warn_of_upturn()
        return self._located(snapshot)

    def _warn_of_upturn(self) -> None:
        if not self._has_warned and (best := turning_point(self._state.events)):
            warning = upturn_warning(best, self._state.events[-1])
            warn(f"{warning} The best model is in {self._located(best).path}.")
            self._has_warned = True

    def _save(self, snapshot: Snapshot) -> None:
        """Each checkpoint has a folder, and the run's own folder has a copy of the latest."""
        state, own = self._state, self._folder / snapshot.path
        if not snapshot.step:  # from here on, a kill leaves a folder that is known as a run's
            with replacing(self._folder) as partial:
                state.save(partial, self._optimizer)
        state.step, state.events = snapshot.step, [*state.events, snapshot]
        record: dict[str, Any] = {"step": snapshot.step, "recipe": self._recipe}
        record |= {"setup": structs.replace(self._setup, excerpt=""), "checkpoints": state.events}
        with replacing(own) as partial:
            self._model.save_pretrained(partial)
            self._save_tokenizer(partial)
            (partial / RECORD).write_text(as_json(record), "utf-8")
        with replacing(self._folder) as partial:
            shutil.copytree(own, partial, dirs_exist_ok=True)
            state.save(partial, self._optimizer)

    def _save_tokenizer(self, folder: Path) -> None:
        try:
            self._tokenizer.save_pretrained(folder)
        except Exception as error:  # the library raises nothing more specific for a full disk
            raise OSError(str(error)) from None

    def _located(self, snapshot: Snapshot) -> Snapshot:
        """With its full path. The folder may be shared, so its own files hold relative ones."""
        return structs.replace(snapshot, path=str(self._folder.resolve() / snapshot.path))

    def _what_is_kept(self) -> str:
        if not self._state.events:
            return "Nothing was saved."
        return f"The checkpoint of step {self._state.step:,} stays in {self._folder}."
