"""From a checkpoint to an F16 file that can be trusted: by our converter, or else llama.cpp's."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from lmtui.backends.llama.archive import llama_cpp_source
from lmtui.backends.llama.conversion import checking
from lmtui.backends.llama.conversion.families import UnknownFamilyError, architecture_of
from lmtui.backends.llama.conversion.verdicts import (
    CHECK_VARIABLE,
    OURS,
    UPSTREAM,
    ContextLimit,
    ConversionVerdict,
    checks_our_own,
)
from lmtui.backends.llama.conversion.vocabulary import Vocabulary, check_token_ids, has_known_form
from lmtui.backends.llama.conversion.writing import write_f16
from lmtui.backends.readings import LENGTH, TEXT, TorchReadings
from lmtui.models import adapter
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.util import machine
from lmtui.util.children import Child, ChildError
from lmtui.util.errors import LmtuiError, UnsupportedModelError
from lmtui.util.progress import Progress, Report

# They import PyTorch, which this process must not.
_REFERENCE, _EXPORT = "lmtui.backends.pytorch.reference", "lmtui.backends.pytorch.export"
_DATA = ("*.json", "*.jinja", "*.txt", "*.tiktoken", "*.model")
_SHARE_OF_MEMORY = 0.4
"""Of what is free, for PyTorch's layers. Loading them takes more for a moment."""


class Conversion:
    """Writes the file at `path`. PyTorch reads the checkpoint meanwhile, and llama.cpp reads the
    file only when that has ended, so that the model is never in memory twice."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        tokenizer: CheckpointTokenizer,
        options: ModelOptions,
        scratch: Path,
        report: Report,
    ) -> None:
        self.path = scratch / "F16.partial"
        self._checkpoint, self._scratch, self._report = checkpoint, scratch, report
        self._tokenizer = tokenizer.without_adapter()  # the file serves every adapter
        self._options = ModelOptions(
            model=checkpoint.name,
            threads=options.threads,
            trust_remote_code=options.trust_remote_code,
        )
        self._children = ExitStack()
        self._reference: Child | None = None

    def close(self) -> None:
        self._children.close()

    def write_and_check(self) -> ConversionVerdict | None:
        """Returns the verdict, or None if our converter wrote the file and is not to be checked."""
        causes = []
        try:
            return self._try_ours()
        except UnknownFamilyError:
            pass
        except UnsupportedModelError as error:
            causes.append(str(error))
        source = self._source(causes)
        try:
            return self._try_upstream(source)
        except UnsupportedModelError as error:
            causes.append(str(error))
        return ConversionVerdict(cause="; also, ".join(dict.fromkeys(causes)))

    def write(self, converter: str, limit: ContextLimit | None = None) -> None:
        if converter == OURS:
            with _bad_config_declined():
                write_f16(self._checkpoint, self._vocabulary, self.path, limit, self._report)
        else:
            self._finish_export(self._start_export(self._source([]), limit))

    def _try_ours(self) -> ConversionVerdict | None:
        with _bad_config_declined():
            architecture_of(self._checkpoint.config)  # before any weights are fetched
        if self._vocabulary and checks_our_own():
            self._start_reference()
        self.write(OURS)
        self._check_token_ids()
        if not checks_our_own():
            return None
        if isinstance(self._readings, str):  # then PyTorch is no way out either
            return ConversionVerdict(converter=OURS, cause=self._readings)
        return self._checked(OURS, self._readings)

    def _try_upstream(self, source: Path) -> ConversionVerdict:
        _check_is_listed(source, self._checkpoint)
        self._start_reference()
        export = self._start_export(source, None)
        if isinstance(self._readings, str):
            raise UnsupportedModelError(f"the result could not be checked, as {self._readings}")
        self._finish_export(export)
        verdict = self._checked(UPSTREAM, self._readings)
        self._check_token_ids()  # only now is it known that loading the file does not abort
        return verdict

    def _checked(self, converter: str, readings: TorchReadings) -> ConversionVerdict:
        with (
            Child(checking.__name__, self.path, readings, self._options.threads) as child,
            _crash_declined("llama.cpp crashes on it"),
        ):
            deviation, limit = child.result(self._report)
        if limit:
            self.write(converter, limit)
        return ConversionVerdict(converter=converter, deviation=deviation, limit=limit)

    def _check_token_ids(self) -> None:
        check_token_ids(checking.open_converted(self.path), self._tokenizer)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._tokenizer)

    def _source(self, causes: list[str]) -> Path:
        try:
            return llama_cpp_source(self._report)
        except LmtuiError as error:
            reason = "".join(f"{cause}, so " for cause in causes)
            raise UnsupportedModelError(
                f"{reason}it needs llama.cpp's own converter, but {str(error).rstrip('.')}"
            ) from None

    def _start_export(self, source: Path, limit: ContextLimit | None) -> Child:
        places = [source / "gguf-py", source, os.environ.get("PYTHONPATH")]
        python_path = os.pathsep.join(str(each) for each in places if each)
        return self._start(_EXPORT, self.path, limit, PYTHONPATH=python_path, NO_LOCAL_GGUF="1")

    def _finish_export(self, export: Child) -> None:
        self._report(Progress("Converting to GGUF"))
        with _crash_declined("llama.cpp's converter failed"):
            export.result(self._report)

    def _start_reference(self) -> None:
        if self._reference is None:
            ids = [*self._tokenizer.start_ids, *self._tokenizer.encode(TEXT * 2)][:LENGTH]
            memory = int(machine.free_memory() * _SHARE_OF_MEMORY)
            self._reference = self._start(_REFERENCE, ids, memory)

    @cached_property
    def _readings(self) -> TorchReadings | str:
        """What PyTorch predicts, or else why it cannot tell."""
        assert self._reference is not None
        self._report(Progress("Checking with PyTorch"))
        try:
            readings: TorchReadings = self._reference.result(self._report)
        except LmtuiError as error:
            if isinstance(error, ChildError) and not error.would_recur:
                raise LmtuiError(
                    f"PyTorch was ended ({error}) as it checked the conversion, perhaps for lack "
                    f"of memory. Try again, or set {CHECK_VARIABLE}=0."
                ) from None
            return f"PyTorch cannot run it ({str(error).rstrip('.')})"
        return readings

    def _start(self, module: str, *arguments: object, **env: str) -> Child:
        env["CUDA_VISIBLE_DEVICES"] = ""
        if not self._options.trust_remote_code:
            env["HF_HUB_OFFLINE"] = "1"
        child = Child(module, self._folder, self._options, *arguments, env=env)
        return self._children.enter_context(child)

    @cached_property
    def _folder(self) -> Path:
        """Links to the checkpoint, without its pickles, an adapter, or code that is not trusted."""
        checkpoint = self._checkpoint
        files = checkpoint.fetch_safetensors()
        if self._options.trust_remote_code:
            files += checkpoint.fetch("*.py", "*.model", "*.tiktoken")
        # The converter would prefer SentencePiece's own file to the one that lmtui reads.
        skips_model = "tokenizer.json" in checkpoint.files and has_known_form(self._tokenizer)
        if not skips_model:
            checkpoint.fetch("*.model")
        files += [
            checkpoint.folder / name
            for name in checkpoint.files
            if any(fnmatch(name, pattern) for pattern in _DATA)
            and name != adapter.CONFIG
            and not (skips_model and name.endswith(".model"))
        ]
        folder = self._scratch / "checkpoint"
        folder.mkdir()
        for file in files:
            with suppress(FileExistsError):
                (folder / file.name).symlink_to(file)
        return folder


def _check_is_listed(source: Path, checkpoint: Checkpoint) -> None:
    """Declines what the converter's table lacks, without its slow import or any weights."""
    table = (source / "conversion" / "__init__.py").read_text()
    configs = (checkpoint.config, checkpoint.text_config)
    listed = [each.get("architectures") for each in configs]
    names = [each[0] for each in listed if each and isinstance(each, list)]
    names = names or [checkpoint.config.get("model_type")]
    if not any(f'"{name}":' in table for name in names):
        raise UnsupportedModelError(f"llama.cpp does not know its architecture, {names[0]}")


@contextmanager
def _bad_config_declined() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UnsupportedModelError(f"its config.json lacks {error}") from None
    except (TypeError, ValueError, ArithmeticError, AttributeError, struct.error) as error:
        raise UnsupportedModelError(
            f"its config.json has a value that cannot be right ({error})"
        ) from None


@contextmanager
def _crash_declined(what: str) -> Iterator[None]:
    try:
        yield
    except ChildError as error:
        if not error.would_recur:
            raise
        last_words = re.sub(r"^/\S+: ", "", str(error))  # where llama.cpp was compiled
        raise UnsupportedModelError(f"{what} ({last_words})") from None
