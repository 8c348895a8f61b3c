"""From a checkpoint to a transformers model that is ready to run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from lmtui import machine
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.capture import cuda_graph
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.backends.pytorch.placement import candidate_devices, choose_dtype, place
from lmtui.errors import LmtuiError, OutOfMemoryError
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress, Report

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_USUAL_TEXT = 4096
"""The cache grows with the text, so room is sought for this much unless --context asks for more."""


def load_torch(checkpoint: Checkpoint, options: ModelOptions, report: Report) -> TorchBackend:
    check_causal(checkpoint, options)
    model = load_network(transformers.AutoModelForCausalLM, checkpoint, options, report)
    use_fast_kernels(model)
    backend = TorchBackend(model, options.context)
    if model.device.type == "cuda":
        backend.capture(cuda_graph)
    return backend


def load_network(
    kind: Any,
    checkpoint: Checkpoint,
    options: ModelOptions,
    report: Report,
    *,
    fresh_head: bool = False,
    **changes: Any,
) -> Any:
    """A model of one of transformers' Auto classes. Only a fresh head may lack its weights."""
    devices = candidate_devices(options.device)
    dtype = getattr(torch, options.dtype) if options.dtype else choose_dtype(devices[0])
    empty = skeleton(kind, checkpoint, options)
    tokens = min(options.context or _USUAL_TEXT, trained_length(empty) or _USUAL_TEXT)
    needed = (empty.num_parameters() + tokens * cached_per_token(empty)) * dtype.itemsize
    placement = place(checkpoint.name, needed, devices, machine.gpus())
    _fetch_weights(checkpoint, options)
    report(Progress(f"Loading {checkpoint.name}"))
    torch.set_num_threads(options.threads or machine.default_threads())
    with _explained(checkpoint):
        model, loading = kind.from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            device_map="auto" if placement.shares else placement.device,
            max_memory=placement.shares,
            trust_remote_code=options.trust_remote_code,
            use_safetensors=checkpoint.has_safetensors,
            output_loading_info=True,
            **changes,
        )
    if not fresh_head and (missing := sorted(loading["missing_keys"])):
        raise LmtuiError(
            f"{checkpoint.name} has no weights for {missing[0]}, so its output would be random. "
            "Choose a checkpoint that was trained for this."
        )
    return model.eval()


def skeleton(kind: Any, checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """The model's shape, with no weights and no memory."""
    trust = options.trust_remote_code
    with _explained(checkpoint), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trust)
        return kind.from_config(config, trust_remote_code=trust)


def trained_length(model: Any) -> int:
    return max(getattr(model.config.get_text_config(), "max_position_embeddings", 0) or 0, 0)


def cached_per_token(model: Any) -> int:
    """How many numbers a token adds to the KV cache."""
    config = model.config.get_text_config()
    if not (heads := getattr(config, "num_attention_heads", None)):
        return 0
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    shared = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * config.num_hidden_layers * shared * width)


def rebuild_tokenizer(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """For a checkpoint that predates tokenizer.json, the one that transformers derives."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=options.trust_remote_code
        )
        if tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False) < 2:
            raise ValueError("it has no vocabulary file")
    except (OSError, ValueError, ImportError, AttributeError) as error:
        raise LmtuiError(
            f"{checkpoint.name} has no tokenizer.json, and none could be derived: {error}. "
            "Save the tokenizer beside the model."
        ) from None
    return tokenizer.backend_tokenizer


def check_causal(checkpoint: Checkpoint, options: ModelOptions) -> None:
    config = checkpoint.config
    known = config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if "auto_map" in config and options.trust_remote_code:
        checkpoint.fetch("*.py")
    elif "auto_map" in config and not known:
        raise LmtuiError(
            f"{checkpoint.name} needs to run code of its own. "
            "If you trust its authors, add --trust-remote-code."
        )
    elif not known or config.get("is_encoder_decoder"):
        raise LmtuiError(
            f"{checkpoint.name} ({config.get('model_type')}) is not a causal language model, "
            "so it cannot continue text. Choose a GPT-style model."
        )


def _fetch_weights(checkpoint: Checkpoint, options: ModelOptions) -> None:
    if checkpoint.has_safetensors:
        checkpoint.fetch_safetensors()
    elif not any(file.startswith("pytorch_model") for file in checkpoint.files):
        raise LmtuiError(f"{checkpoint.name} has no weights (model.safetensors). Get it again.")
    elif options.allow_pickle:
        checkpoint.fetch("pytorch_model*")
    else:
        raise LmtuiError(
            f"{checkpoint.name} has only pickled weights, which can run code as they load. "
            "If you trust its authors, add --allow-pickle."
        )


@contextmanager
def _explained(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise OutOfMemoryError(
            f"{checkpoint.name} does not fit in the GPU's free memory. "
            "Choose another --device, a smaller model, or --backend llama."
        ) from None
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise LmtuiError(f"Could not load {checkpoint.name}: {cause}") from None
