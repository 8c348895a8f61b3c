"""A LoRA adapter on a transformers model, through PEFT."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import peft
import safetensors.torch
import torch

from lmtui.backends.pytorch.memory import is_out_of_memory
from lmtui.models.adapter import PREFIX, SAFETENSORS, Adapter, text_weight_name
from lmtui.models.checkpoint import Checkpoint
from lmtui.text.declared_tokens import check_embedded
from lmtui.util.errors import LmtuiError

Weights = dict[str, torch.Tensor]


class _ChangedRows(NamedTuple):
    """The rows of an embedding table or an output layer that an adapter has replaced."""

    table: torch.Tensor
    places: torch.Tensor
    base: torch.Tensor
    adapted: torch.Tensor


def attach(model: Any, checkpoint: Checkpoint, allow_pickle: bool) -> Callable[[bool], None]:
    """Puts the adapter's layers beside the model's. Returns the switch that turns them on or
    off."""
    tuner, changes = _inject(model, checkpoint, allow_pickle)

    def switch(on: bool) -> None:
        with torch.inference_mode(False):
            for table, places, base, adapted in changes:
                table.data[places] = (adapted if on else base).to(table.device)
            if on:
                tuner.enable_adapter_layers()
            else:
                tuner.disable_adapter_layers()

    return switch


def merge(model: Any, checkpoint: Checkpoint, allow_pickle: bool) -> None:
    """Adds the adapter into the weights, which leaves an ordinary model."""
    tuner, _ = _inject(model, checkpoint, allow_pickle)
    with _explained(checkpoint):
        _untie_if_adapted(model)
        tuner.merge_and_unload()
    for weight in model.parameters():  # PEFT froze them
        weight.requires_grad_(weight.is_floating_point())


def _inject(
    model: Any, checkpoint: Checkpoint, allow_pickle: bool
) -> tuple[Any, list[_ChangedRows]]:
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
        # Saved with its embeddings, a module that was trained whole is there under two names.
        for key in [key for key in weights if ".modules_to_save." in key]:
            if key.replace(".modules_to_save", "") in weights:
                del weights[key]
        if checkpoint.is_multimodal and not _names_match(model, weights):
            weights = _retarget(model, config, weights, adapter)
        originals = _fit_embeddings(model, weights)
        check_embedded(adapter, len(model.get_input_embeddings().weight))
        wrapped = peft.get_peft_model(model, config)  # it changes the model in place
        outcome = peft.set_peft_model_state_dict(wrapped, weights)
    # PEFT passes over both of these, and would leave the model as it was.
    if outcome.unexpected_keys:
        name = outcome.unexpected_keys[0].removeprefix(PREFIX)
        raise adapter.misfit(checkpoint.name, f"there is no place for {name}")
    if missing := [key for key in outcome.missing_keys if "lora_" in key]:
        raise adapter.misfit(checkpoint.name, f"it lacks {missing[0].removeprefix(PREFIX)}")
    model.eval()
    return wrapped.base_model, [_changed_rows(*each) for each in originals]


def _fit_embeddings(model: Any, weights: Weights) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Gives the model as many tokens as the adapter has embeddings for, if it has any.

    Returns each table that the adapter may then replace, with a copy of it.
    """
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    names = [PREFIX + name for name, module in model.named_modules() if module in layers]
    forms = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")
    saved = [
        weights[key] for name in names for form in forms if (key := f"{name}.{form}") in weights
    ]
    if not saved:
        return []
    known = len(layers[0].weight)
    if len(saved[0]) != known:
        model.resize_token_embeddings(len(saved[0]), mean_resizing=False)
        layers = (model.get_input_embeddings(), model.get_output_embeddings())
    tables = list({id(each): each for layer in layers for each in layer.parameters()}.values())
    for table in tables:
        # With the adapter off, a new token then has the mean logit, and next to no probability.
        table.data[known:] = table.data[:known].mean(dim=0)
    return [(table, table.detach().to("cpu", copy=True)) for table in tables]


def _changed_rows(table: torch.Tensor, base: torch.Tensor) -> _ChangedRows:
    adapted = table.detach().cpu()
    places = (adapted != base).view(len(base), -1).any(dim=1).nonzero()[:, 0]
    return _ChangedRows(table, places, base[places], adapted[places])


def _names_match(model: Any, weights: Weights) -> bool:
    ours = {PREFIX + name for name, _ in model.named_modules()}
    adapted = (key.partition(".lora_")[0] for key in weights if ".lora_" in key)
    return all(module.replace(".base_layer", "") in ours for module in adapted)


def _retarget(model: Any, config: Any, weights: Weights, adapter: Adapter) -> Weights:
    """Renames the weights for a multimodal model, whose prefixes depend on the class that loads it.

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
    """Unties two tied layers, since merging into one would change the other as well."""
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
    except LmtuiError:
        raise
    except safetensors.SafetensorError as error:
        raise LmtuiError(
            f"The adapter {checkpoint.adapter.name} is cut off or corrupt ({error}). Get it again."
        ) from None
    except Exception as error:  # a config drives PEFT's code, which can fail in any way
        if is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise checkpoint.adapter.misfit(checkpoint.name, cause) from None
