"""A transformers model for inspection, whether it reads one way or both, with any head."""

from functools import partial
from typing import Any

import transformers
from msgspec import structs

from lmtui.backends.loading import LocalModel
from lmtui.backends.pytorch.hooks import InterventionHooks
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.backends.pytorch.loading import causal_class, load_network, trained_length
from lmtui.inspection.torch_view import HookedTorchModel
from lmtui.inspection.view import ModelHandle
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import ModelOptions
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

_PRECISION = {"torch.float32": "fp32", "torch.bfloat16": "bf16", "torch.float16": "fp16"}
_OTHER_HEADS = ("TokenClassification", "QuestionAnswering", "MultipleChoice")


def load_subject(checkpoint: Checkpoint, options: ModelOptions, report: Report) -> ModelHandle:
    model = load_any_head(kind_of(checkpoint, options), checkpoint, options, report)
    use_fast_kernels(model)
    return subject_of(checkpoint.name, model, causal=not checkpoint.is_masked)


def load_any_head(kind: Any, checkpoint: Checkpoint, options: ModelOptions, report: Report) -> Any:
    """Loads a model with the head that it has.

    An encoder's config does not always say whether the head for filling gaps was saved.
    """
    try:
        return load_network(kind, checkpoint, options, report)
    except LmtuiError:
        if kind is not transformers.AutoModelForMaskedLM:
            raise
    return load_network(transformers.AutoModel, checkpoint, options, report)


def subject_of(name: str, model: Any, *, causal: bool) -> ModelHandle:
    return ModelHandle(
        model,
        partial(HookedTorchModel, name, model),
        lambda: InterventionHooks(name, model).target,
        engine=f"PyTorch {_PRECISION[str(model.dtype)]}",
        context=usable_length(model),
        causal=causal,
        predicts_tokens=model.get_output_embeddings() is not None,
    )


def handle_of(loaded: LocalModel) -> ModelHandle:
    """Returns the handle of a model that the PyTorch backend has loaded."""
    backend: Any = loaded.backend
    name, model = loaded.info.name, backend.model

    def with_adapter() -> None:
        """Turns the adapter on. The last request may have turned it off."""
        backend.apply(structs.replace(backend.intervention, adapter=True))

    subject = subject_of(name, model, causal=True)
    return subject._replace(open_view=partial(HookedTorchModel, name, model, with_adapter))


def usable_length(model: Any) -> int:
    """Returns the longest input. RoBERTa's positions start after its padding id."""
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding: int | None = getattr(positions, "padding_idx", None)
    if padding is None:
        return trained_length(model)
    return trained_length(model) - padding - 1


def kind_of(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """Returns the Auto class for the head that the checkpoint names."""
    architectures = str(checkpoint.config.get("architectures"))
    if "SequenceClassification" in architectures:
        return transformers.AutoModelForSequenceClassification
    if not checkpoint.is_masked:
        return causal_class(checkpoint, options)
    for head in _OTHER_HEADS:
        if head in architectures:
            return getattr(transformers, f"AutoModelFor{head}")
    return transformers.AutoModelForMaskedLM
