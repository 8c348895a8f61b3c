"""The folder that a tuned model is saved in."""

import shutil
import tempfile
import warnings
from pathlib import Path

from msgspec import structs
from safetensors import SafetensorError

from lmtui import paths
from lmtui.errors import LmtuiError, LmtuiWarning
from lmtui.files import check_writable, user_path
from lmtui.tables import as_json
from lmtui.tuning.learner import Learner
from lmtui.tuning.plan import NotSavedError, Plan

_RECORD = "tuning.json"
_PARTIAL = ".partial"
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

    def __init__(self, plan: Plan) -> None:
        """The folder must be new or empty, so it holds nothing that the run reads."""
        self._plan, self._wanted = plan, user_path(plan.output)
        self._spare: Path | None = None
        self._problem = ""
        """Why the latest checkpoint is not in the wanted folder."""
        self._latest: tuple[Path, int] | None = None
        if _is_taken(self._wanted):
            raise LmtuiError(
                f"{self._wanted} exists already. Choose another folder, or remove that one."
            )
        check_writable(self._wanted / _RECORD)

    def save(self, learner: Learner, step: int) -> None:
        had_problem = bool(self._problem)
        try:
            self._write(learner, step, self._wanted)
            self._problem = ""
        except (OSError, SafetensorError) as error:
            cause = getattr(error, "strerror", None) or error
            self._problem = f"Could not write {self._wanted}: {cause}."
            self._save_spare(learner, step)
        if not self._problem and self._spare:
            shutil.rmtree(self._spare, ignore_errors=True)
            self._spare = None
        if self._problem and not had_problem and step < self._plan.steps:
            message = f"{self._problem} Tuning goes on, and tries again at the next checkpoint."
            warnings.warn(message, LmtuiWarning, stacklevel=2)

    def check_saved(self) -> None:
        """At the end of the run."""
        if not self._problem:
            return
        if self._latest is None:
            raise NotSavedError(f"{self._problem} The model was not saved. Free some space.")
        folder, step = self._latest
        message = f"{self._problem} The model of step {step:,} is in {folder}."
        raise NotSavedError(message, str(folder.resolve()))

    def _save_spare(self, learner: Learner, step: int) -> None:
        try:
            if self._spare is None:
                paths.tuned_dir().mkdir(parents=True, exist_ok=True)
                prefix = f"{self._wanted.name[:40]}-"
                self._spare = Path(tempfile.mkdtemp(prefix=prefix, dir=paths.tuned_dir()))
            self._write(learner, step, self._spare)
        except (OSError, SafetensorError):
            pass  # `check_saved` tells where the latest checkpoint is, if there is one

    def _write(self, learner: Learner, step: int, folder: Path) -> None:
        """Each file is replaced whole, so a kill leaves a model that opens."""
        partial, checkpoint = folder / _PARTIAL, learner.checkpoint
        record = {
            "model": checkpoint.name,
            "revision": checkpoint.revision,
            "step": step,
            "plan": structs.replace(self._plan, text=self._plan.text.strip()[:80]),
        }
        if checkpoint.adapter:  # it was merged in before the first step
            record["adapter"] = checkpoint.adapter.address
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            learner.save(partial)
            for file in checkpoint.fetch(*_TOKENIZER_FILES):
                shutil.copyfile(file, partial / file.name)
            (partial / _RECORD).write_text(as_json(record), "utf-8")
            for file in partial.iterdir():
                file.replace(folder / file.name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self._latest = (folder, step)


def _is_taken(folder: Path) -> bool:
    if not folder.is_dir():
        return folder.exists() or folder.is_symlink()
    try:
        return any(each.name != _PARTIAL for each in folder.iterdir())  # a killed run leaves that
    except OSError as error:
        raise LmtuiError(f"Could not read {folder}: {error.strerror}.") from None
