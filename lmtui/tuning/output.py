"""The folder that a tuned model is saved in."""

import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from lmtui import paths, storage
from lmtui.errors import warn
from lmtui.tables import as_json
from lmtui.tuning.learner import Learner
from lmtui.tuning.plan import RECORD, NotSavedError, Plan
from lmtui.tuning.resuming import STATE, cause_of, replacing

_TOKENIZER_FILES = (
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "*processor_config.json",
)


class Output:
    """A checkpoint that cannot be written there goes to the data folder, and the run goes on."""

    def __init__(self, plan: Plan, folder: Path, record: dict[str, Any], resumed_at: int) -> None:
        self._plan, self._wanted, self._record = plan, folder, record
        self._spare: Path | None = None
        self._problem = ""
        """Why the latest checkpoint is not in the wanted folder."""
        self._latest: tuple[Path, int] | None = None
        if resumed_at:
            self._latest = (folder, resumed_at)

    def save(self, learner: Learner, step: int, save_state: Callable[[Path], None]) -> None:
        had_problem = bool(self._problem)
        try:
            self._write(learner, step, self._wanted, save_state)
            self._problem = ""
        except (OSError, SafetensorError) as error:
            self._problem = f"Could not write {self._wanted}: {cause_of(error)}."
            self._save_spare(learner, step, save_state)
        if not self._problem and self._spare:
            shutil.rmtree(self._spare, ignore_errors=True)
            self._spare = None
        if self._problem and not had_problem and step < self._plan.steps:
            message = f"{self._problem} Tuning goes on, and tries again at the next checkpoint."
            warn(message)

    @property
    def path(self) -> str:
        """The folder of the latest checkpoint, if any was written."""
        return str(self._latest[0].resolve()) if self._latest else ""

    def check_saved(self) -> None:
        """At the end of the run."""
        if not self._problem:
            storage.remove(self._wanted / STATE)
            return
        if self._latest is None:
            raise NotSavedError(f"{self._problem} The model was not saved. Free some space.")
        folder, step = self._latest
        if step == self._plan.steps:
            storage.remove(folder / STATE)
        message = f"{self._problem} The model of step {step:,} is in {folder}."
        raise NotSavedError(message, str(folder.resolve()))

    def _save_spare(self, learner: Learner, step: int, save_state: Callable[[Path], None]) -> None:
        try:
            if self._spare is None:
                self._spare = paths.tuned_dir() / f"{self._wanted.name[:40]}-{secrets.token_hex(4)}"
            self._write(learner, step, self._spare, save_state)
        except (OSError, SafetensorError):
            pass  # `check_saved` tells where the latest checkpoint is, if there is one

    def _write(
        self, learner: Learner, step: int, folder: Path, save_state: Callable[[Path], None]
    ) -> None:
        """Each file is replaced whole, so a kill leaves a model that opens."""
        checkpoint, record = learner.checkpoint, {**self._record, "step": step}
        with replacing(folder) as partial:
            learner.save(partial)
            for file in checkpoint.fetch(*_TOKENIZER_FILES):
                shutil.copyfile(file, partial / file.name)
            (partial / RECORD).write_text(as_json(record), "utf-8")
            save_state(partial)
        self._latest = (folder, step)
