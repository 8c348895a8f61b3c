"""A child process in which llama.cpp's own converter writes a checkpoint as an F16 GGUF file.

The converter has its own release of `gguf`, which PYTHONPATH puts before the installed one.
"""

import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import gguf
import torch
import tqdm
import transformers

from lmtui.backends.llama.conversion.verdicts import ContextLimit
from lmtui.backends.llama.conversion.vocabulary import Vocabulary, has_known_form
from lmtui.backends.llama.conversion.weights import BUFFERS, EMBEDDING
from lmtui.backends.llama.conversion.writing import write_limit
from lmtui.backends.loading import open_checkpoint
from lmtui.models.options import ModelOptions
from lmtui.text.checkpoint_tokenizer import CheckpointTokenizer
from lmtui.util.children import serve
from lmtui.util.errors import LmtuiError, UnsupportedModelError
from lmtui.util.progress import Progress, Report


def export(
    folder: Path, options: ModelOptions, path: Path, limit: ContextLimit | None, report: Report
) -> None:
    torch.set_num_threads(options.threads or 1)
    _forbid_code(options.trust_remote_code)
    own = ModelOptions(model=str(folder), trust_remote_code=options.trust_remote_code)
    checkpoint, tokenizer = open_checkpoint(own, report)
    try:
        with torch.inference_mode():
            upstream = importlib.import_module("conversion")
            _mend_reading(upstream.ModelBase, checkpoint.config)
            _take_over_vocabulary(upstream.TextModel, tokenizer, limit)
            tqdm.tqdm = _bar(report)
            _converter(upstream, folder, path, Path(options.model).name or "model").write()
    except LmtuiError:
        raise
    except ImportError as error:
        raise LmtuiError(
            f"llama.cpp's converter needs another library for {options.model} ({error}). "
            "Install that with pip, or use --backend torch."
        ) from None
    except (OSError, MemoryError) as error:
        if isinstance(error, FileNotFoundError) or not getattr(error, "errno", True):
            raise _failure(error) from None  # a file that the checkpoint lacks
        raise LmtuiError(
            f"llama.cpp's converter could not finish ({error!r}). Check the free disk space and "
            "memory, or point XDG_CACHE_HOME at another disk."
        ) from None
    except Exception as error:  # a config drives the converter, which can fail in any way
        raise _failure(error) from None


def _failure(error: Exception) -> UnsupportedModelError:
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200].rstrip(":.")
    return UnsupportedModelError(f"llama.cpp's converter failed ({cause})")


def _forbid_code(trust: bool) -> None:
    """Overrules the converter, which trusts a checkpoint's code and opens its pickles unasked."""

    def overruled(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return load(*args, **kwargs | {"trust_remote_code": trust})

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedModelError("llama.cpp's converter would open a pickle")

    for auto in (transformers.AutoConfig, transformers.AutoTokenizer):
        auto.from_pretrained = partial(overruled, auto.from_pretrained)
    torch.load = refuse


def _converter(upstream: Any, folder: Path, path: Path, name: str) -> Any:
    settings = upstream.ModelBase.load_hparams(folder, False)
    kind = upstream.get_model_class(
        upstream.get_model_architecture(settings, upstream.ModelType.TEXT)
    )
    kind.no_mtp = True  # the head that drafts tokens, which transformers leaves out too
    return kind(folder, gguf.LlamaFileType.MOSTLY_F16, path, model_name=name)


def _spell_out(settings: dict[str, Any]) -> None:
    """Spells out what transformers assumes or has renamed, and the converter looks for."""
    if share := (settings.get("rope_parameters") or {}).get("partial_rotary_factor"):
        settings["partial_rotary_factor"] = share
    settings.setdefault("rotary_pct", share or 1.0)
    if settings.get("model_type") == "deepseek_v3":
        settings["scoring_func"] = "sigmoid"
    if settings.get("model_type") == "granitemoehybrid":
        settings["layer_types"] = [kind.removeprefix("full_") for kind in settings["layer_types"]]


def _mend_reading(base: Any, config: dict[str, Any]) -> None:
    """Gives the converter the keys of config.json that transformers drops, and hides the buffers
    that older checkpoints hold."""
    read_settings, index_tensors = base.load_hparams, base.index_tensors

    def settings(folder: Path, is_mistral_format: bool, guess: bool = False) -> dict[str, Any]:
        return config | dict(read_settings(folder, is_mistral_format, guess=False))

    def tensors(model: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        _spell_out(model.hparams)  # here, since some of its classes read config.json themselves
        found = index_tensors(model, *args, **kwargs)
        return {name: read for name, read in found.items() if not BUFFERS.fullmatch(name)}

    base.load_hparams, base.index_tensors = staticmethod(settings), tensors


def _take_over_vocabulary(
    text_model: Any, tokenizer: CheckpointTokenizer, limit: ContextLimit | None
) -> None:
    """Has the vocabulary written in the form that the tokenizer's own file has. The converter goes
    by the architecture, and reads the file through transformers, which changes its rules."""
    usual = text_model.prepare_metadata

    def prepare_metadata(model: Any, vocab_only: bool) -> None:
        if has_known_form(tokenizer):
            model.set_vocab = partial(_write_vocabulary, model, tokenizer)
        usual(model, vocab_only)
        write_limit(model.gguf_writer, limit)

    text_model.prepare_metadata = prepare_metadata


def _write_vocabulary(model: Any, tokenizer: CheckpointTokenizer) -> None:
    writer, vocabulary = model.gguf_writer, Vocabulary(tokenizer, _published_rule(model, tokenizer))
    writer.add_name(vocabulary.model_name(model.model_name))
    vocabulary.describe(writer, rows=writer.tensors[0][EMBEDDING].shape[0])


def _published_rule(model: Any, tokenizer: CheckpointTokenizer) -> str | None:
    """Returns the splitting rule of a tokenizer that the converter knows by the ids it gives."""
    with suppress(NotImplementedError):
        encoder = SimpleNamespace(encode=lambda text: tokenizer.core.encode(text).ids)
        return str(model.get_vocab_base_pre(encoder))
    return None


def _bar(report: Report) -> type:
    class Bar:
        def __init__(self, total: int, **_: object) -> None:
            self._done, self._total = 0, total

        def update(self, size: int) -> None:
            self._done += size
            report(Progress("Converting to GGUF", self._done, self._total, "bytes"))

    return Bar


if __name__ == "__main__":
    serve(export)
