"""A PEFT LoRA adapter: its files, and what both backends need to know of its config."""

import math
import re
from pathlib import Path

import regex

from lmtui.models.source import ModelSource
from lmtui.util.errors import LmtuiError
from lmtui.util.progress import Report

CONFIG = "adapter_config.json"
SAFETENSORS = "adapter_model.safetensors"
PICKLE = "adapter_model.bin"
PREFIX = "base_model.model."
"""What PEFT puts before the name of each weight."""
_LEAVE_THE_BASE_ALONE = (True, False, "gaussian", "eva", "orthogonal")
"""The values of init_lora_weights after which the adapter still belongs on the original weights."""
_NOT_A_PLAIN_ADDITION = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "megatron_config",
)
_LANGUAGE_MODEL = re.compile(r"(?:model\.)?(?:language_model|text_model)\.(?:model\.)?(.+)")
_OTHER_SENSES = re.compile(
    r"(?:model\.)?(?:vision_|visual|audio_|embed_vision|embed_audio|multi_modal_|connector)"
)


class Adapter(ModelSource):
    """A PEFT LoRA. Constructing one refuses what neither backend could apply and take off again."""

    def __init__(
        self, name: str, report: Report, revision: str | None = None, refresh: bool = False
    ) -> None:
        super().__init__(name, report, revision, refresh)
        if CONFIG not in self.files:
            raise LmtuiError(f"{name} has no {CONFIG}. Give the folder that PEFT saved.")
        if SAFETENSORS not in self.files and PICKLE not in self.files:
            raise LmtuiError(f"The adapter {name} has no weights ({SAFETENSORS}). Get it again.")
        self.config = self.read(CONFIG)
        self.revision = self.revision_of(f for f in self.files if f.startswith("adapter_"))
        self._require("peft_type", "LORA")
        self._require("task_type", None, "CAUSAL_LM", "IMAGE_TEXT_TO_TEXT")
        self._require("bias", "none")
        self._require("init_lora_weights", *_LEAVE_THE_BASE_ALONE)
        for key in _NOT_A_PLAIN_ADDITION:
            self._require(key, None, [], {})

    @property
    def address(self) -> str:
        """What opens it again from any folder."""
        return str(self.folder) if self.is_local else self.name

    @property
    def base(self) -> str:
        """The model that it was trained on."""
        name = self.config.get("base_model_name_or_path")
        if not name or not isinstance(name, str):
            raise LmtuiError(
                f"The adapter {self.name} does not name its base model. "
                f"Give both: -m MODEL --adapter {self.name}"
            )
        return name

    def fetch_weights(self, allow_pickle: bool) -> Path:
        if SAFETENSORS in self.files:
            return self.fetch(SAFETENSORS)[0]
        if not allow_pickle:
            raise LmtuiError(
                f"The adapter {self.name} has only pickled weights, which can run code as they "
                "load. If you trust its authors, add --allow-pickle."
            )
        return self.fetch(PICKLE)[0]

    def rank(self, module: str) -> int:
        return int(self._setting("r", "rank_pattern", module))

    def alpha(self, module: str) -> float:
        return self._setting("lora_alpha", "alpha_pattern", module)

    def scale(self, module: str) -> float:
        """Returns what B·A is multiplied by in a module, which is named as the adapter names it."""
        rank = self.rank(module)
        return self.alpha(module) / (math.sqrt(rank) if self.config.get("use_rslora") else rank)

    def misfit(self, model: str, cause: str) -> LmtuiError:
        trained_on = self.config.get("base_model_name_or_path") or "another model"
        return LmtuiError(
            f"The adapter {self.name} does not fit {model}: {cause}. It was made for {trained_on}."
        )

    def _setting(self, key: str, patterns: str, module: str) -> float:
        """Returns a module's setting. The first pattern that matches the end of a module's name
        overrides the general value."""
        try:
            for pattern, value in (self.config.get(patterns) or {}).items():
                if regex.fullmatch(rf"(?:.*\.)?(?:{pattern})", module, timeout=1):
                    return float(value)
            return float(self.config.get(key, 8))
        except (regex.error, TimeoutError, TypeError, ValueError, AttributeError) as error:
            raise LmtuiError(
                f"The adapter {self.name} has a bad {key} or {patterns}: {error}."
            ) from None

    def _require(self, key: str, *allowed: object) -> None:
        if (value := self.config.get(key, allowed[0])) not in allowed:
            raise LmtuiError(
                f"The adapter {self.name} sets {key} to {value!r}, and lmtui applies only a LoRA "
                "that adds to a language model's weights. Load it with PEFT, and save it merged."
            )


def text_weight_name(name: str) -> str | None:
    """Returns the name that a text-only model gives a weight, or None for one that text never
    reaches."""
    if inner := _LANGUAGE_MODEL.fullmatch(name):
        return inner[1] if inner[1].startswith("lm_head.") else f"model.{inner[1]}"
    return None if _OTHER_SENSES.match(name) else name
