"""A transformers model that a script has loaded itself, and may go on changing."""

import hashlib
import secrets
import shutil
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from msgspec import UNSET, structs

from lmtui.backends.loading import LocalModel, describe, open_checkpoint
from lmtui.backends.pytorch.backend import TorchBackend
from lmtui.backends.pytorch.kernels import use_fast_kernels
from lmtui.backends.pytorch.loading import check_reads_one_way, explained
from lmtui.backends.pytorch.module_copy import copy_sharing_weights, fingerprint, users_hooks
from lmtui.backends.pytorch.process import using_threads
from lmtui.models.options import IN_MEMORY, ModelOptions
from lmtui.models.source import ModelSource
from lmtui.text.template_files import swapped
from lmtui.text.tokenizer import Tokenizer
from lmtui.util import machine
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

_TOKENIZER_FILES = (
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("vocab.*", "merges.txt", "*.model", "*.tiktoken"),
)
_EXTRA_OUTPUTS = ("output_hidden_states", "output_attentions", "output_router_logits")


class BorrowedModel:
    """Runs a copy that shares the object's weights, and makes it anew when the object changes.

    Its backend has no `identity`, so no KV cache is read from the disk or written to it.
    """

    def __init__(
        self, model: Any, tokenizer: Any, name: str | None, options: ModelOptions, report: Report
    ) -> None:
        self._given, self._options = model, options
        inner = _unwrapped(model)
        source = inner.config.name_or_path
        self._label = name or Path(source).name or type(inner).__name__
        if tokenizer is None and not source:
            raise LmtuiError(
                f"This {self._label} was not loaded by name, so its tokenizer is unknown. "
                "Pass it as tokenizer=."
            )
        own = _open_tokenizer(inner, source if tokenizer is None else tokenizer, report)
        self._tokenizer = swapped(own, options.chat_template)
        self._salt = secrets.token_hex()  # so that no other object ever has one of its revisions
        self._local: LocalModel | None = None

    def current(self) -> LocalModel:
        """Returns the model as the object is now. It is the last one, if nothing has changed."""
        inner = _unwrapped(self._given)
        hooks = len(users_hooks(inner))
        with explained(self._label, "read"):
            revision = hashlib.sha1((self._salt + fingerprint(inner)).encode()).hexdigest()
        if self._local is None or hooks or revision != self._local.info.revision:
            self._local = self._copy(inner, revision, hooks)
        return self._local

    def _copy(self, inner: Any, revision: str, hooks: int) -> LocalModel:
        name = f"{IN_MEMORY}{self._label}#{revision[:6]}"
        options = structs.replace(self._options, model=name)
        with explained(name, "run text through"):
            model = copy_sharing_weights(inner)
            for config in (model.config, model.config.get_text_config()):
                config.return_dict = True
                for output in _EXTRA_OUTPUTS:
                    if getattr(config, output, False):
                        setattr(config, output, False)
            if "forward" not in vars(inner.get_output_embeddings()):  # which these would replace
                use_fast_kernels(model)
            if threads := options.threads or machine.asked_threads():
                model.forward = _on_threads(model.forward, threads)
            if self._local is None:
                check_reads_one_way(model, name)
            backend = TorchBackend(model, options.context)
        backend.name = name
        backend.no_vision = "A model object takes no images. Load the model by name for those."
        if switch := _adapter_switch(model):
            backend.attach_adapter(switch)
        if options.repeatable:
            backend.make_repeatable()
        info = describe(
            options,
            self._tokenizer,
            None,
            revision=revision,
            backend="torch",
            device=backend.device,
            precision=backend.precision,
            context=backend.context,
            asked_context=options.context or UNSET,
            parameters=backend.parameters,
            in_memory=True,
            hooks=hooks or UNSET,
        )
        return LocalModel(backend, self._tokenizer, info, options.speculation)


def _unwrapped(model: Any) -> Any:
    """Returns the transformers model inside PEFT's, `torch.compile`'s and DDP's wrappers."""
    given = type(model).__name__
    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while not isinstance(model, transformers.PreTrainedModel):
        if isinstance(model, parallel):
            inner = model.module
        elif "_orig_mod" in model._modules:
            inner = model._orig_mod
        elif hasattr(model, "get_base_model"):
            _check_adapter(model.active_peft_config)
            inner = model.get_base_model()
        else:
            raise LmtuiError(
                f"A {given} is not a transformers model. Pass one that "
                "AutoModelForCausalLM made, alone or under PEFT."
            )
        if model._forward_hooks or model._forward_pre_hooks:
            raise LmtuiError(
                f"The {type(model).__name__} around the model has a hook, which lmtui's passes "
                "would miss. Register it on the model inside."
            )
        model = inner
    if model.get_output_embeddings() is None or model.config.is_encoder_decoder:
        raise LmtuiError(
            f"A {type(model).__name__} is not a causal language model, so it cannot continue "
            "text. Load it with AutoModelForCausalLM."
        )
    if any(weight.is_meta for weight in model.parameters()):
        raise LmtuiError(
            f"Some weights of this {given} are offloaded, or were never loaded. "
            "Put them all on a device first."
        )
    return model


def _check_adapter(config: Any) -> None:
    """Refuses an adapter that works in PEFT's wrapper, and not in the model's own layers."""
    kind = str(getattr(config.peft_type, "value", config.peft_type))
    if getattr(config, "alora_invocation_tokens", None):
        kind = "ALORA"
    if config.is_prompt_learning or kind in ("ALORA", "XLORA", "POLY"):
        raise LmtuiError(
            f"A {kind} adapter changes what each pass is given, which lmtui cannot follow. "
            "It takes adapters that change only layers, such as LoRA."
        )


def _adapter_switch(model: Any) -> Callable[[bool], None] | None:
    """Returns the switch of PEFT's layers in the copy. PEFT's own would also freeze the weights,
    which are shared."""
    layers = [each for each in model.modules() if not getattr(each, "_disable_adapters", True)]

    def switch(on: bool) -> None:
        if not on and any(getattr(each, "merged", False) for each in layers):
            raise LmtuiError(
                "The adapter is merged into the weights, so it cannot be switched off. "
                "Call unmerge_adapter() first."
            )
        for each in layers:
            each._disable_adapters = not on

    return switch if layers else None


def _on_threads(forward: Callable[..., Any], count: int) -> Callable[..., Any]:
    @wraps(forward)
    def run(*arguments: Any, **named: Any) -> Any:
        with using_threads(count):
            return forward(*arguments, **named)

    return run


def _open_tokenizer(model: Any, given: Any, report: Report) -> Tokenizer:
    """Reads the tokenizer as it would be read from a folder that it was saved in with the model."""
    with tempfile.TemporaryDirectory(prefix="lmtui-") as name:
        folder = Path(name)
        if isinstance(given, str | Path):
            source = ModelSource(str(given), report)
            for file in source.fetch(*_TOKENIZER_FILES):
                shutil.copyfile(file, folder / file.name)
            if not any(folder.iterdir()):
                raise LmtuiError(f"{given} has no tokenizer. Pass the model's own as tokenizer=.")
        elif isinstance(given, tokenizers.Tokenizer):
            given.save(str(folder / "tokenizer.json"))
        elif isinstance(given, transformers.PreTrainedTokenizerBase | transformers.ProcessorMixin):
            with explained(f"the {type(given).__name__}", "read"):
                given.save_pretrained(folder)
        else:
            raise LmtuiError(
                "tokenizer must be a transformers tokenizer, a Hub id or a folder, not "
                f"{type(given).__name__}."
            )
        with explained(f"the config of the {type(model).__name__}", "read"):
            for part in ("config", "generation_config"):
                if config := getattr(model, part, None):
                    (folder / f"{part}.json").write_text(config.to_json_string(use_diff=False))
        return open_checkpoint(ModelOptions(model=name), report)[1]
