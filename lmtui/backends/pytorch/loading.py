"""From a checkpoint to a model on the right device, in the right dtype."""

from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.errors import LmtuiError
from lmtui.machine import default_threads
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.progress import Progress, Report

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_torch(checkpoint: Checkpoint, options: ModelOptions, report: Report) -> TorchBackend:
    device = choose_device(options.device)
    dtype = getattr(torch, options.dtype) if options.dtype else choose_dtype(device)
    _check_causal(checkpoint, options)
    _fetch_weights(checkpoint, options)
    report(Progress(f"Loading {checkpoint.name}"))
    torch.set_num_threads(options.threads or default_threads())
    try:
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            device_map=device,
            trust_remote_code=options.trust_remote_code,
            use_safetensors=checkpoint.has_safetensors,
            output_loading_info=True,
        )
    except torch.OutOfMemoryError:
        raise LmtuiError(
            f"{checkpoint.name} does not fit in the free memory of {device}. "
            "Choose another --device, a smaller model, or --backend llama."
        ) from None
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        raise LmtuiError(f"Could not load {checkpoint.name}: {error}") from None
    if missing := sorted(loading["missing_keys"]):
        raise LmtuiError(
            f"{checkpoint.name} has no weights for {missing[0]}, so its output would be random. "
            "Choose a checkpoint that was trained to generate text."
        )
    return TorchBackend(model, options.context)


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


def choose_device(name: str | None) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name or "auto", name or "")
    if wanted not in present:
        raise LmtuiError(
            f"The device '{name}' is not available. PyTorch sees: {', '.join(present)}. "
            "Leave out --device to take the best."
        )
    return torch.device(wanted)


def choose_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the GPU has it. It is slow on most CPUs, and fp16 overflows in some models."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16
    if device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0):
        return torch.bfloat16
    return torch.float32


def _check_causal(checkpoint: Checkpoint, options: ModelOptions) -> None:
    config = checkpoint.config
    known = config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if "auto_map" in config and options.trust_remote_code:
        checkpoint.fetch("*.py")
    elif "auto_map" in config and not known:
        raise LmtuiError(
            f"{checkpoint.name} needs to run code of its own. "
            "If you trust its authors, add --trust-remote-code."
        )
    elif (
        not known
        or config.get("is_encoder_decoder")
        or "MaskedLM" in str(config.get("architectures"))
    ):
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
