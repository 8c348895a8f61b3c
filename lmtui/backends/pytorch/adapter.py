"""A LoRA adapter on a transformers model, through PEFT."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import peft
import safetensors.torch
import torch

from lmtui.errors import LmtuiError
from lmtui.models.adapter import PREFIX, SAFETENSORS, Adapter
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.weight_names import text_weight_name

Weights = dict[str, torch.Tensor]


def attach(model: Any, checkpoint: Checkpoint, allow_pickle: bool) -> Callable[[bool], None]:
    """Put the adapter's layers beside the model's. Returns the switch that turns them on or off."""
    tuner = _inject(model, checkpoint, allow_pickle)

    def switch(on: bool) -> None:
        with torch.inference_mode(False):
            if on:
                tuner.enable_adapter_layers()
            else:
                tuner.disable_adapter_layers()

    return switch


def merge(model: Any, checkpoint: Checkpoint, allow_pickle: bool) -> None:
    """Add the adapter into the weights, which leaves an ordinary model."""
    tuner = _inject(model, checkpoint, allow_pickle)
    with _explained(checkpoint):
        _untie_if_adapted(model)
        tuner.merge_and_unload()
    for weight in model.parameters():  # PEFT froze them
        weight.requires_grad_(weight.is_floating_point())


def _inject(model: Any, checkpoint: Checkpoint, allow_pickle: bool) -> Any:
    adapter = checkpoint.adapter
    assert adapter is not None
    path = adapter.fetch_weights(allow_pickle)
    with _explained(checkpoint):
        config = peft.LoraConfig.from_pretrained(str(adapter.folder))
        config.inference_mode, config.init_lora_weights = True, True
        config.task_type = config.base_model_name_or_path = None
        if path.name == SAFETENSORS:
            weights = safetensors.torch.load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
        if checkpoint.is_multimodal and not _names_match(model, weights):
            weights = _retarget(model, config, weights, adapter)
        wrapped = peft.get_peft_model(model, config)  # it changes the model in place
        outcome = peft.set_peft_model_state_dict(wrapped, weights)
    # PEFT passes over both of these, and would leave the model as it was.
    if outcome.unexpected_keys:
        name = outcome.unexpected_keys[0].removeprefix(PREFIX)
        raise adapter.misfit(checkpoint.name, f"there is no place for {name}")
    if missing := [key for key in outcome.missing_keys if "lora_" in key]:
        raise adapter.misfit(checkpoint.name, f"it lacks {missing[0].removeprefix(PREFIX)}")
    model.eval()
    return wrapped.base_model


def _names_match(model: Any, weights: Weights) -> bool:
    ours = {PREFIX + name for name, _ in model.named_modules()}
    adapted = (key.partition(".lora_")[0] for key in weights if ".lora_" in key)
    return all(module.replace(".base_layer", "") in ours for module in adapted)


def _retarget(model: Any, config: Any, weights: Weights, adapter: Adapter) -> Weights:
    """Rename the weights for a multimodal model, whose prefixes depend on the class that loads it.

    Those of its image encoder are dropped, since text never reaches them.
    """
    ours = {text_weight_name(f"{name}."): name for name, _ in model.named_modules()}
    renamed: Weights = {}
    config.target_modules, config.rank_pattern, config.alpha_pattern = set(), {}, {}
    config.layers_to_transform = config.layers_pattern = config.exclude_modules = None
    for key, weight in weights.items():
        name = key.removeprefix(PREFIX)
        if text_weight_name(name) is None:
            continue
        module, is_lora, part = name.partition(".lora_")
        if is_lora:
            part = f"lora_{part}"
        else:  # a whole weight, which replaces the model's
            module, _, part = name.rpartition(".base_layer." if ".base_layer." in name else ".")
            part = name.removeprefix(f"{module}.")
        target = ours.get(text_weight_name(f"{module}."), module)
        renamed[f"{PREFIX}{target}.{part}"] = weight
        if is_lora:
            config.target_modules.add(target)
            config.rank_pattern[target] = adapter.rank(module)
            config.alpha_pattern[target] = adapter.alpha(module)
    if not config.target_modules:
        raise LmtuiError(f"The adapter {adapter.name} changes nothing that text passes through.")
    return renamed


def _untie_if_adapted(model: Any) -> None:
    """Merging into one of two tied layers would change the other as well."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    if not any(type(layer).__module__.startswith("peft.") for layer in layers):
        return
    output = getattr(layers[1], "base_layer", layers[1])
    if isinstance(output, torch.nn.Linear):
        output.weight = torch.nn.Parameter(output.weight.detach().clone())
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False


@contextmanager
def _explained(checkpoint: Checkpoint) -> Iterator[None]:
    assert checkpoint.adapter is not None
    try:
        with warnings.catch_warnings(action="ignore"):  # PEFT's advice is for training
            yield
    except (LmtuiError, torch.OutOfMemoryError):
        raise
    except safetensors.SafetensorError as error:
        raise LmtuiError(
            f"The adapter {checkpoint.adapter.name} is cut off or corrupt ({error}). Get it again."
        ) from None
    except Exception as error:  # a config drives PEFT's code, which can fail in any way
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise checkpoint.adapter.misfit(checkpoint.name, cause) from None
