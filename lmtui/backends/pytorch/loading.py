"""From a checkpoint to a transformers model that is ready to run."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from lmtui.backends.pytorch import quantized
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.capture import CudaGraphs
from lmtui.backends.pytorch.compilation import Compilation
from lmtui.backends.pytorch.image_inputs import open_processor
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.backends.pytorch.memory import is_out_of_memory
from lmtui.backends.pytorch.placement import (
    Placement,
    candidate_devices,
    choose_dtype,
    place,
    suffers_from_bf16,
)
from lmtui.backends.pytorch.process import quietly, use_threads, without_trace
from lmtui.backends.pytorch.vision import TorchVision, takes_images
from lmtui.models import adapter
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.util import machine
from lmtui.util.errors import LmtuiError, OutOfMemoryError
from lmtui.util.progress import Progress, Report

_USUAL_TEXT = 4096
"""The cache grows with the text, so room is sought for this much unless --context asks for more."""
_WRITERS = {
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMultimodalLM": modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
}
"""The Auto classes that write text, with the model types of each. The first is tried first, since
for some multimodal checkpoints it loads the language model alone."""
_NO_KV_CACHE = re.compile("linear|conv|mamba|recurrent|mlp|moe")
"""Matches the entries of `layer_types` that keep no keys and values."""


def load_torch(checkpoint: Checkpoint, options: ModelOptions, report: Report) -> TorchBackend:
    model = _load_base(causal_class(checkpoint, options), checkpoint, options, report)
    switch = None
    if checkpoint.adapter:
        with explained(checkpoint.name):
            from lmtui.backends.pytorch.adapter import attach  # PEFT is slow to import

            switch = attach(model, checkpoint, options.allow_pickle)
    use_fast_kernels(model)
    with explained(checkpoint.name, "run text through"):
        backend = TorchBackend(model, options.context)
    if takes_images(model):
        opening = partial(_open_processor, checkpoint, options)
        backend.vision = TorchVision(options.model, model, opening)
    if switch:
        backend.attach_adapter(switch)
    if model.device.type == "cuda":
        backend.capture(CudaGraphs(model.device))
        if options.compile:
            report(Progress("Compiling the decode step"))
            backend.fuse()
        elif options.compile is None:
            backend.compilation = Compilation(model, TorchBackend)
    return backend


def _open_processor(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    checkpoint.fetch("*processor_config.json", "chat_template.json", "added_tokens.json")
    with explained(checkpoint.name, "load the image processor of"):
        return open_processor(checkpoint.name, checkpoint.folder, options.trust_remote_code)


def load_network(
    kind: Any,
    checkpoint: Checkpoint,
    options: ModelOptions,
    report: Report,
    *,
    fresh_head: bool = False,
    **changes: Any,
) -> Any:
    """Loads a model of one of transformers' Auto classes, with any adapter merged into its weights.

    Only a fresh head may lack its weights.
    """
    if checkpoint.adapter and kind.__name__ not in _WRITERS:
        raise LmtuiError(
            f"The adapter {checkpoint.adapter.name} can go only on a model that writes text. "
            "Load it with PEFT, and save it merged."
        )
    model = _load_base(
        kind, checkpoint, options, report, fresh_head=fresh_head, for_gradients=True, **changes
    )
    if checkpoint.adapter:
        with explained(checkpoint.name):
            from lmtui.backends.pytorch.adapter import merge

            merge(model, checkpoint, options.allow_pickle)
    return model


def _load_base(
    kind: Any,
    checkpoint: Checkpoint,
    options: ModelOptions,
    report: Report,
    *,
    fresh_head: bool = False,
    for_gradients: bool = False,
    **changes: Any,
) -> Any:
    devices = candidate_devices(options.device)
    empty = skeleton(kind, checkpoint, options)
    with explained(checkpoint.name):
        dtype, placement = _plan(empty, checkpoint, options, devices)
    if options.bits:
        changes |= quantized.loading_arguments(checkpoint, options.bits, dtype)
    _fetch_weights(checkpoint, options)
    report(Progress(f"Loading {checkpoint.name}"))
    use_threads(options.threads)
    with explained(checkpoint.name), _without_adapter(checkpoint.folder) as folder:
        model, loading = kind.from_pretrained(
            folder,
            dtype=dtype,
            device_map="sequential" if placement.shares else placement.device,
            max_memory=placement.shares,
            trust_remote_code=options.trust_remote_code,
            use_safetensors=checkpoint.has_safetensors,
            output_loading_info=True,
            **changes,
        )
    if placement.shares and "disk" in getattr(model, "hf_device_map", {}).values():
        raise _does_not_fit(checkpoint.name)
    missing = sorted(loading["missing_keys"])
    if kind is transformers.AutoModel:  # nothing reads the pooler of a model that has no head
        missing = [key for key in missing if "pooler." not in key]
    if missing and not fresh_head:
        raise LmtuiError(
            f"{checkpoint.name} has no weights for {missing[0]}, so its output would be random. "
            "Choose a checkpoint that was trained for this."
        )
    model.eval()
    if for_gradients or checkpoint.adapter:
        quantized.keep_plain_layout(model)
    if kind.__name__ in _WRITERS:
        check_reads_one_way(model, checkpoint.name)
    return model


def _plan(
    empty: Any, checkpoint: Checkpoint, options: ModelOptions, devices: list[str]
) -> tuple[torch.dtype, Placement]:
    """Chooses the dtype and the cards, from a skeleton."""
    cards = machine.gpus()

    def placed(dtype: torch.dtype) -> Placement:
        needed = memory_needed(empty, checkpoint, options, dtype, devices[0])
        largest = _largest_part(empty) * dtype.itemsize
        return place(checkpoint.name, needed, devices, cards, largest, bool(options.bits))

    if options.dtype:
        return getattr(torch, options.dtype), placed(getattr(torch, options.dtype))
    usual = choose_dtype(devices[0])
    is_quantized = options.bits or checkpoint.quantization
    if not is_quantized and suffers_from_bf16(checkpoint, empty.num_parameters()):
        with suppress(OutOfMemoryError):
            if not (placement := placed(torch.float32)).shares:
                return torch.float32, placement
    return usual, placed(usual)


def _largest_part(empty: Any) -> int:
    """Returns the most parameters that must stay on one card: a layer's, or a single weight's."""
    whole = empty._no_split_modules or ()
    layers = (each for each in empty.modules() if type(each).__name__ in whole)
    sizes = [sum(weight.numel() for weight in layer.parameters()) for layer in layers]
    return int(max(*sizes, *(weight.numel() for weight in empty.parameters())))


def memory_needed(
    empty: Any, checkpoint: Checkpoint, options: ModelOptions, dtype: torch.dtype, device: str
) -> int:
    """Returns the bytes of the weights and of the KV cache, from a skeleton."""
    if options.memory_estimate is not None:
        return int(options.memory_estimate * 1e9)
    weights = empty.num_parameters() * dtype.itemsize
    # Away from a CUDA card, transformers unpacks these two formats as it loads them.
    unpacks = checkpoint.quantization in ("fp8", "mxfp4") and not device.startswith("cuda")
    if checkpoint.quantization and checkpoint.has_safetensors and not unpacks:
        weights = checkpoint.stored_bytes
    elif options.bits:
        weights = quantized.weight_bytes(empty, options.bits, dtype)
    tokens = min(options.context or _USUAL_TEXT, trained_length(empty) or _USUAL_TEXT)
    return int(weights + tokens * cached_per_token(empty) * dtype.itemsize)


def skeleton(kind: Any, checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """Returns the model's shape, with no weights and no memory."""
    trust = options.trust_remote_code
    with explained(checkpoint.name), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trust)
        return kind.from_config(config, trust_remote_code=trust)


def trained_length(model: Any) -> int:
    return max(getattr(model.config.get_text_config(), "max_position_embeddings", 0) or 0, 0)


def cached_per_token(model: Any) -> int:
    """Returns how many numbers a token adds to the KV cache."""
    config = model.config.get_text_config()
    layers = getattr(config, "num_hidden_layers", 0)
    kinds = getattr(config, "layer_types", None) or ["attention"] * layers
    # Gemma's last layers read the keys and values of earlier ones.
    owners = kinds[: layers - (getattr(config, "num_kv_shared_layers", 0) or 0)]
    return sum(
        _cached_in_layer(config.per_layer_config[at])
        for at, kind in enumerate(owners)
        if not _NO_KV_CACHE.search(kind)
    )


def _cached_in_layer(config: Any) -> int:
    if not (heads := getattr(config, "num_attention_heads", None)):
        return 0
    if rank := getattr(config, "kv_lora_rank", None):  # latent attention caches what it compressed
        return int(rank + config.qk_rope_head_dim)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(kv_heads * (width + (getattr(config, "v_head_dim", None) or width)))


@quietly()
def rebuild_tokenizer(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """Returns the tokenizer that transformers derives, for a checkpoint that predates
    tokenizer.json."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=options.trust_remote_code
        )
        if tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False) < 2:
            raise ValueError("it has no vocabulary file")
    except Exception as error:  # as in `explained`
        raise LmtuiError(
            f"{checkpoint.name} has no tokenizer.json, and none could be derived: {error}. "
            "Save the tokenizer beside the model."
        ) from None
    return tokenizer.backend_tokenizer


def causal_class(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """Returns the Auto class that opens a checkpoint to continue text, be it multimodal or not."""
    config = checkpoint.config
    own_code = config.get("auto_map")
    known = [name for name, types in _WRITERS.items() if config.get("model_type") in types]
    if options.vision and checkpoint.has_vision:
        known.sort(key="AutoModelForCausalLM".__eq__)
    if own_code is not None and options.trust_remote_code:
        checkpoint.fetch("*.py")
        known = [name for name in _WRITERS if name in own_code] + known
    elif own_code is not None and not known:
        raise LmtuiError(
            f"{checkpoint.name} needs to run code of its own. "
            "If you trust its authors, give it to -m with --trust-remote-code."
        )
    model_type = config.get("model_type")
    if not known and own_code is None and model_type not in transformers.CONFIG_MAPPING:
        raise LmtuiError(
            f"{checkpoint.name} has the architecture '{model_type}', which transformers "
            f"{transformers.__version__} does not know. A GGUF of it may run on llama.cpp."
        )
    if not known or config.get("is_encoder_decoder"):
        raise LmtuiError(
            f"{checkpoint.name} ({model_type}) is not a causal language model, "
            "so it cannot continue text. Choose a GPT-style model."
        )
    return getattr(transformers, known[0])


def check_reads_one_way(model: Any, name: str) -> None:
    """Refuses a class that needs an image, or lets a token see those after it."""
    size = model.get_input_embeddings().weight.shape[0]
    ids = torch.tensor([[11, 257, 13], [11, 257, 262]], device=model.device) % size
    with explained(name, "run text through"), torch.no_grad():
        first, second = model(input_ids=ids, use_cache=False).logits.float()
        change = (first - second).abs().amax(dim=1)  # by position
    rounding = 1e-3 if model.dtype == torch.float32 else 0.25
    if change[:-1].max() > rounding * change[-1]:
        raise LmtuiError(
            f"{name} lets each token see those after it, so it cannot continue text. "
            "Choose a GPT-style model."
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
            "If you trust its authors, give it to -m with --allow-pickle."
        )


@contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """Gives the model's folder without an adapter's files. transformers applies an adapter that
    lies beside a model, with no check that it fits."""
    if not (folder / adapter.CONFIG).exists():
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="lmtui-") as links:
        for file in folder.iterdir():
            if file.name != adapter.CONFIG:
                (Path(links) / file.name).symlink_to(file)
        yield Path(links)


def _does_not_fit(name: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"{name} does not fit in the free memory. "
        "Choose another --device, a smaller model, --bits 8 or 4, or --backend llama."
    )


@contextmanager
def explained(name: str, verb: str = "load") -> Iterator[None]:
    """Runs transformers' code quietly, and words its failures."""
    try:
        with without_trace():
            yield
    except LmtuiError:
        raise
    except Exception as error:  # a config drives model code, which can fail in any way
        if is_out_of_memory(error):
            raise _does_not_fit(name) from None
        cause = " ".join(str(error).split())[:300]
        raise LmtuiError(f"Could not {verb} {name}: {cause} ({type(error).__name__})") from None
