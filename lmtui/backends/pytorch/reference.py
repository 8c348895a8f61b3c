"""A child process in which plain transformers reads the text that checks a conversion."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from lmtui.backends.pytorch.loading import causal_class, skeleton
from lmtui.backends.readings import LENGTH, NARROW_WINDOW, CheckReading, TorchReadings
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.util.children import serve
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Progress, Report

_WINDOWS = ("sliding_window", "attention_chunk_size")


def read(
    folder: Path, options: ModelOptions, ids: list[int], memory: int, report: Report
) -> TorchReadings:
    """Reads `ids` in fp32 on the CPU, with at most `memory` bytes of layers loaded at a time."""
    torch.set_num_threads(options.threads or 1)
    # Accelerate would take `meta` for a device to run on. Its own offloading writes a model with
    # experts to the disk again, in fp32.
    transformers.modeling_utils.accelerate_dispatch = lambda *_: None
    checkpoint = Checkpoint(str(folder), report)
    checkpoint.name = options.model
    network = _Network(checkpoint, options, memory, report)
    config = network.model.config.get_text_config()
    rows = network.model.get_input_embeddings().weight.shape[0]
    ids = [token % rows for token in ids[: _steady_length(config)]]
    plain, window = network.read(ids), _window(config)
    if window is None or window <= LENGTH // 2:
        return TorchReadings(plain, window, None)
    network.narrow()
    return TorchReadings(plain, window, network.read(ids[: 3 * NARROW_WINDOW]))


def _steady_length(config: Any) -> int:
    """Returns the most tokens that the model reads without changing to its long RoPE."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return max(getattr(config, "max_position_embeddings", 0) or 0, 0) or LENGTH


def _window(config: Any) -> int | None:
    kinds = getattr(config, "layer_types", None) or ["sliding"]
    if not any("sliding" in kind or "chunked" in kind for kind in kinds):
        return None
    return next(filter(None, (getattr(config, name, None) for name in _WINDOWS)), None)


class _Network:
    """The model. If its layers do not all fit, they are loaded in groups as a pass reaches them."""

    def __init__(
        self, checkpoint: Checkpoint, options: ModelOptions, memory: int, report: Report
    ) -> None:
        self._checkpoint, self._options, self._report = checkpoint, options, report
        self._kind = causal_class(checkpoint, options)
        self._is_narrow = False
        modules = skeleton(self._kind, checkpoint, options).named_modules()
        stacks = {name: each for name, each in modules if isinstance(each, torch.nn.ModuleList)}
        self._stack = max(stacks, key=lambda name: _bytes(stacks[name]))
        self._layers = len(layers := stacks[self._stack])
        self._group_size = max(memory // max(map(_bytes, layers)), 1)
        self._group: dict[int, Any] = {}

        fits = self._group_size >= self._layers
        self.model = self._load("cpu" if fits else self._device_map("cpu", range(0)))
        for number, layer in enumerate(self.model.get_submodule(self._stack)):
            layer.forward = partial(self._run_layer, number, layer.forward if fits else None)

    def read(self, ids: list[int]) -> CheckReading:
        with torch.no_grad():
            logits = self.model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]
        if logits.isnan().any():
            raise LmtuiError("its logits are not numbers")
        return CheckReading.of(ids, logits.float().numpy())

    def narrow(self) -> None:
        self._is_narrow = True
        for module in (self.model, *self._group.values()):
            _narrow(module)

    def _run_layer(
        self, number: int, forward: Callable[..., Any] | None, *args: Any, **kwargs: Any
    ) -> Any:
        self._report(Progress("Checking with PyTorch", number, self._layers, "layers"))
        if forward is None and number not in self._group:
            self._group.clear()
            gc.collect()
            numbers = range(self._layers)[number : number + self._group_size]
            layers = self._load(self._device_map("meta", numbers)).get_submodule(self._stack)
            self._group = {each: layers[each] for each in numbers}
        return (forward or self._group[number].forward)(*args, **kwargs)

    def _device_map(self, rest: str, loaded: range) -> dict[str, str]:
        return {"": rest} | {
            f"{self._stack}.{number}": "cpu" if number in loaded else "meta"
            for number in range(self._layers)
        }

    def _load(self, device_map: str | dict[str, str]) -> Any:
        unpacking = {}
        if self._checkpoint.quantization == "mxfp4":
            unpacking["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
        model, loading = self._kind.from_pretrained(
            self._checkpoint.folder,
            dtype=torch.float32,
            device_map=device_map,
            attn_implementation="eager",  # the others leave out soft caps and sinks
            trust_remote_code=self._options.trust_remote_code,
            use_safetensors=True,
            use_kernels=False,
            output_loading_info=True,
            **unpacking,
        )
        if missing := sorted(loading["missing_keys"]):
            raise LmtuiError(f"it has no weights for {missing[0]}")
        if self._is_narrow:
            _narrow(model)
        return model.to(torch.float32).eval() if unpacking else model.eval()


def _bytes(module: Any) -> int:
    return sum(4 * weight.numel() for weight in module.parameters())


def _narrow(model: Any) -> None:
    for module in model.modules():
        for holder in (module, getattr(module, "config", None)):
            for name in _WINDOWS:
                if getattr(holder, name, None):
                    setattr(holder, name, NARROW_WINDOW)


if __name__ == "__main__":
    serve(read)
