"""Which model to run and how, and what came of loading it."""

import re
from pathlib import Path
from typing import Self

from msgspec import Struct, structs

from lmtui.errors import LmtuiError, did_you_mean
from lmtui.models.capabilities import AUTOMATIC, CAPABILITIES, Capabilities

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_MASKED_MODEL = "google-bert/bert-base-uncased"
DEFAULT_QUANT = "Q8_0"
QUANTS = ("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0")
DTYPES = ("float32", "bfloat16", "float16")

BACKEND_TITLES = {name: each.title for name, each in CAPABILITIES.items()}
BACKENDS = ("auto", *BACKEND_TITLES)


class ModelOptions(Struct, frozen=True, kw_only=True):
    """What is left as None is chosen to suit the model and the machine."""

    model: str = DEFAULT_MODEL
    backend: str = "auto"
    quant: str | None = None
    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    context: int | None = None
    url: str | None = None
    """The server, for that backend."""
    speculation: bool = True
    draft: str | None = None
    """A small model that guesses ahead, in place of guessing from the text."""
    trust_remote_code: bool = False
    allow_pickle: bool = False
    adapter: str | None = None
    """A PEFT LoRA: a folder or a Hub id."""
    revision: str | None = None
    """A commit, branch or tag on the Hub."""

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise LmtuiError("The model's name is empty. Give a Hub id, a folder or a .gguf file.")
        for name, known in (("backend", BACKENDS), ("quant", QUANTS), ("dtype", DTYPES)):
            if (value := getattr(self, name)) not in (None, *known):
                raise LmtuiError(f"There is no {name} '{value}'. {did_you_mean(value, known)}")
        # The address is saved with sessions and results, so it has no room for a secret.
        if self.url and not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w./-]*)?", self.url
        ):
            raise LmtuiError(
                "The URL must look like http://HOST:PORT. A key goes in LMTUI_API_KEY."
            )
        if self.threads is not None and not 1 <= self.threads <= 512:
            raise LmtuiError(f"threads must be from 1 to 512, not {self.threads}.")
        if self.context is not None and self.context < 2:
            raise LmtuiError(f"context must be at least 2 tokens, not {self.context}.")

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES.get(self.backend, AUTOMATIC)

    def on(self, backend: str, quant: str | None = None) -> Self:
        """The same model on another backend, without a device that it cannot use."""
        moved = structs.replace(self, backend=backend, quant=quant or self.quant)
        return moved if moved.capabilities.uses_gpu else structs.replace(moved, device=None)

    def with_model(self, name: str) -> Self:
        """Another model, without what was given for this one alone."""
        if name == self.model:
            return self
        return structs.replace(
            self,
            model=name,
            draft=None,
            adapter=None,
            revision=None,
            trust_remote_code=False,
            allow_pickle=False,
        )

    def check_backend(self) -> None:
        if self.backend == "server" and not self.url:
            raise LmtuiError("The server backend needs its address: add --url http://HOST:PORT.")
        if self.is_gguf and self.backend == "torch":
            raise LmtuiError(
                f"{self.model} is a GGUF, which only llama.cpp runs. "
                "For PyTorch, name the model that it was made from."
            )

    @property
    def hub_gguf(self) -> tuple[str, str] | None:
        """The two parts of `owner/repo:QUANT`."""
        match = re.fullmatch(r"([\w.-]+/[\w.-]+):(\w+)", self.model)
        return (match[1], match[2]) if match else None

    @property
    def is_gguf(self) -> bool:
        """Whether the model is a ready-made GGUF, with no checkpoint behind it."""
        path = Path(self.model).expanduser()
        is_file = path.suffix.lower() == ".gguf" and not path.is_dir()
        return is_file or self.hub_gguf is not None


class ModelInfo(Struct, frozen=True, kw_only=True, tag_field="event", tag="model"):
    """A loaded model."""

    name: str
    revision: str
    backend: str
    device: str
    precision: str
    context: int
    has_chat_template: bool
    parameters: int = 0
    note: str = ""
    """What the user should know: why it runs slowly, or what a server's numbers mean."""
    raw_probabilities: bool = True
    """False for a server that reports them after its sampler."""

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES.get(self.backend) or Capabilities(title=self.backend)

    @property
    def short_name(self) -> str:
        return Path(self.name).name

    @property
    def engine(self) -> str:
        return f"{self.capabilities.title} {self.precision}"

    @property
    def summary(self) -> str:
        return f"{self.short_name} · {self.engine} · {self.device}"

    def shares_ids_with(self, other: "ModelInfo") -> bool:
        return self.revision == other.revision
