"""The vision half of an image-and-text model. Its features are kept, so each is computed once."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers.modeling_layers import GradientCheckpointingLayer

from lmtui.backends.pytorch.image_inputs import ImageInputs, Tensors, pieces, uncovered
from lmtui.backends.vision import Vision
from lmtui.text.images import ImageFile, read_image
from lmtui.util.progress import PULSE, Progress, Report

_CACHE_BYTES = 512 << 20
_PROBE_ROWS = 3
_FEATURES = ("pooler_output", "deepstack_features")
"""All that a language model reads of its encoder's output."""


def takes_images(model: Any) -> bool:
    """Returns whether features stand in for tokens. Models that cross-attend to an image do not
    count."""
    return (
        "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        and hasattr(model.base_model, "get_image_features")
        and isinstance(getattr(model.config, "image_token_id", None), int)
    )


class TorchVision(Vision):
    def __init__(self, name: str, model: Any, open_processor: Callable[[], Any]) -> None:
        """Opens the processor only at the first image, so that a chat without one pays nothing."""
        self._name, self._model, self._open_processor = name, model, open_processor
        self.placeholder = model.config.image_token_id
        self.is_checked = False
        """Whether a backend has found that it gives what transformers gives."""
        self.encoded = 0
        """How many tiles, or whole images, have gone through the encoder."""
        self._features: dict[tuple[bytes, bool], Any] = {}  # on the CPU, oldest first

    @cached_property
    def inputs(self) -> ImageInputs:
        return ImageInputs(self._name, self._open_processor(), self.placeholder)

    @property
    def marker(self) -> str:
        return self.inputs.marker

    def expansion(self, image: ImageFile) -> str:
        return self.inputs.described(uncovered(image)).expansion

    def placeholders(self, image: ImageFile) -> int:
        return self.inputs.described(uncovered(image)).placeholders

    def arguments(
        self, ids: list[int], images: Sequence[ImageFile], adapter: bool, report: Report
    ) -> dict[str, Any]:
        """Returns what the model's forward pass takes besides `ids`, which hold all of the
        images."""
        outputs = [each for image in images for each in self._encode(image, adapter, report)]
        described = [self.inputs.described(uncovered(image)) for image in images]
        is_image = (torch.tensor([ids]) == self.placeholder).long()
        arguments: dict[str, Any] = dict.fromkeys(described[0].token_types, is_image)
        taken = inspect.signature(self._model.forward).parameters
        for name in described[0].tensors.keys() & taken.keys():  # such as each image's grid
            arguments[name] = torch.cat([each.tensors[name] for each in described])
        kind, features = outputs[0][0], _joined([features for _, features in outputs])
        encoded = {"image": kind(**self.on_device(features))}
        return {**self.on_device(arguments), "mm_encoder_outputs": encoded}

    def probe(self, report: Report) -> tuple[list[int], ImageFile, torch.Tensor]:
        """Returns a short text around a small image, and its last rows as transformers gives
        them."""
        ramps = [Image.linear_gradient("L").rotate(turn).resize((112, 84)) for turn in (0, 90, 45)]
        image = read_image(Image.merge("RGB", ramps), tiled=False)
        inputs = self.inputs.whole_prompt(f"See {self.marker} and say what it shows.", image)
        try:
            with torch.inference_mode(), self.pulsing(report):
                logits = self._model(**self.on_device(dict(inputs)), use_cache=False).logits
        finally:
            self.take_position_shift()
        return inputs["input_ids"][0].tolist(), image, logits[0, -_PROBE_ROWS:]

    def on_device(self, tensors: Any) -> Any:
        def move(tensor: torch.Tensor) -> torch.Tensor:
            dtype = self._model.dtype if tensor.is_floating_point() else tensor.dtype
            return tensor.to(self._model.device, dtype)

        return tree_map_only(torch.Tensor, move, tensors)

    def take_position_shift(self) -> int:
        """Takes the shift that the model notes on itself after an image, where any other text would
        find it too."""
        if (shift := getattr(self._model.base_model, "rope_deltas", None)) is None:
            return 0
        self._model.base_model.rope_deltas = None
        return int(shift)

    @contextmanager
    def pulsing(self, report: Report) -> Iterator[None]:
        """Lets a pass over an image, which is long, be cancelled between any two layers."""
        with ExitStack() as hooks:
            for module in self._model.modules():
                if isinstance(module, GradientCheckpointingLayer):
                    hooks.enter_context(module.register_forward_pre_hook(lambda *_: report(PULSE)))
            yield

    def _encode(self, image: ImageFile, adapter: bool, report: Report) -> Iterator[Any]:
        """Encodes an image. An adapter may change the encoder too."""
        own = list(pieces(self.inputs.tensors(image)))
        for done, piece in enumerate(own):
            key = (_digest(piece), adapter)
            if (found := self._features.pop(key, None)) is None:
                if not image.covered:  # attribution has a progress of its own
                    tiles = len(own) if len(own) > 1 else 0
                    report(Progress("Encoding the image", done, tiles, "tiles"))
                found = self._run_encoder(piece)
            self._features[key] = found
            yield found
        while _size(list(self._features.values())) > _CACHE_BYTES:
            del self._features[next(iter(self._features))]

    def _run_encoder(self, piece: Tensors) -> tuple[type, dict[str, Any]]:
        encoder = self._model.base_model.get_image_features
        taken = inspect.signature(encoder).parameters
        given = {name: each for name, each in piece.items() if name in taken}
        output = encoder(**self.on_device(given), return_dict=True)
        self.encoded += 1
        features = {name: output[name] for name in _FEATURES if output.get(name) is not None}
        return type(output), tree_map_only(torch.Tensor, torch.Tensor.cpu, features)


def _joined(outputs: list[dict[str, Any]]) -> dict[str, Any]:
    """Joins several outputs: their rows in a row, in the container that the model expects."""

    def rows(each_ones: Sequence[Any]) -> Any:
        joined = torch.cat([part.reshape(-1, part.shape[-1]) for part in tree_leaves(each_ones)])
        return joined[None] if isinstance(each_ones[0], torch.Tensor) else [joined]

    features = {"pooler_output": rows([each["pooler_output"] for each in outputs])}
    if "deepstack_features" in outputs[0]:
        layers = zip(*(each["deepstack_features"] for each in outputs), strict=True)
        features["deepstack_features"] = [rows(layer) for layer in layers]
    return features


def _digest(piece: Tensors) -> bytes:
    digest = hashlib.sha256()
    for tensor in piece.values():
        digest.update(repr(tensor.shape).encode())
        digest.update(tensor.contiguous().view(torch.uint8).numpy().data)
    return digest.digest()


def _size(tree: Any) -> int:
    return sum(each.nbytes for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
