"""Which model to run and how, and what came of loading it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import UNSET, Struct, UnsetType, structs

from lmtui.models.capabilities import AUTOMATIC, CAPABILITIES, Capabilities
from lmtui.models.gguf_files import has_gguf_magic
from lmtui.util.arguments import check_fields
from lmtui.util.errors import LmtuiError, check_utf8, did_you_mean, shortened
from lmtui.util.files import user_path

if TYPE_CHECKING:
    from lmtui.backends.intervention import Intervention

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_MASKED_MODEL = "google-bert/bert-base-uncased"
IN_MEMORY = "python:"
"""What starts the name of a model that a script passed in as an object."""
DEFAULT_QUANT = "Q8_0"
QUANTS = ("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0")
DTYPES = ("float32", "bfloat16", "float16")
DTYPE_OF_PRECISION = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
BITS = {"int8": 8, "nf4": 4}
"""The precisions that bitsandbytes gives."""

BACKEND_TITLES = {name: each.title for name, each in CAPABILITIES.items()}
BACKENDS = ("auto", *BACKEND_TITLES)

_REVISION = re.compile(r"(?!.*\.\.)\w[\w.+=@/-]{0,199}")
_URL = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w./-]*)?|unix:/[^\0]+")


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
    """The server, for that backend; or several that run the same model, between commas."""
    speculation: bool = True
    draft: str | None = None
    """A small model that drafts tokens, in place of prompt lookup."""
    trust_remote_code: bool = False
    allow_pickle: bool = False
    adapter: str | None = None
    """A PEFT LoRA: a folder or a Hub id."""
    revision: str | None = None
    """A commit, branch or tag on the Hub."""
    refresh: bool = False
    """Whether to ask the Hub for the newest commit, even though one is cached."""
    memory_estimate: float | None = None
    """The gigabytes that the model needs on PyTorch, in place of our own estimate."""
    repeatable: bool = False
    """Whether to read one token a pass, so that a seed always gives the same text."""
    compile: bool | None = None
    """Whether to fuse a GPU's decode step with torch.compile while loading, or never. By default
    the app does so in the background."""
    bits: int | None = None
    """8 or 4, to quantize the weights with bitsandbytes as PyTorch loads them."""
    tokenizer: str | None = None
    """For vLLM and SGLang: a Hub id or a folder with the served model's tokenizer."""
    vision: bool = False
    """Whether images are to come. A model that takes them then runs on PyTorch under `auto`, and
    keeps a vision encoder that would otherwise be left on disk."""
    chat_template: str | None = None
    """A Jinja file, or the name of a template that lmtui ships, in place of the model's own."""

    def __post_init__(self) -> None:
        check_fields(self)
        if not self.model.strip():
            raise LmtuiError("The model's name is empty. Give a Hub id, a folder or a GGUF file.")
        check_utf8(self.model, "The model's name")
        if self.adapter is not None and not self.adapter.strip():
            raise LmtuiError("The adapter's name is empty. Give a folder or a Hub id.")
        if self.revision is not None and not _REVISION.fullmatch(self.revision):
            raise LmtuiError(
                f"The revision {shortened(self.revision)!r} is not a commit, a branch or a tag."
            )
        if self.memory_estimate is not None and not 0 <= self.memory_estimate < 1e6:
            raise LmtuiError(f"memory_estimate must be in gigabytes, not {self.memory_estimate}.")
        for name, known in (("backend", BACKENDS), ("quant", QUANTS), ("dtype", DTYPES)):
            if (value := getattr(self, name)) not in (None, *known):
                raise LmtuiError(f"There is no {name} '{value}'. {did_you_mean(value, known)}")
        # The address is saved with sessions and results, so it has no room for a secret.
        if not all(map(_URL.fullmatch, self.urls)):
            raise LmtuiError(
                "The URL must look like http://HOST:PORT or unix:/PATH, with commas between "
                "several. A key goes in LMTUI_API_KEY."
            )
        if self.bits not in (None, 8, 4):
            raise LmtuiError(f"bits must be 8 or 4, not {self.bits}.")
        if self.threads is not None and not 1 <= self.threads <= 512:
            raise LmtuiError(f"threads must be from 1 to 512, not {self.threads}.")
        if self.context is not None and self.context < 2:
            raise LmtuiError(f"context must be at least 2 tokens, not {self.context}.")

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES.get(self.backend, AUTOMATIC)

    @property
    def urls(self) -> list[str]:
        if not self.url:
            return []
        return list(dict.fromkeys(each.strip().rstrip("/") for each in self.url.split(",")))

    def on(self, backend: str, quant: str | None = None) -> Self:
        """Returns the same model on another backend, without the options that it cannot use."""
        moved = structs.replace(self, backend=backend, quant=quant or self.quant)
        if moved.capabilities.uses_gpu:
            return moved
        return structs.replace(moved, device=None, bits=None)

    def on_its_server(self) -> Self:
        """Selects the server backend, for an address that was given outright. No local model may
        answer for that."""
        if not self.url:
            return self
        if self.backend not in ("auto", "server"):
            raise LmtuiError(
                f"--url names a server, but the backend '{self.backend}' runs the model here. "
                "Leave out one of the two."
            )
        return structs.replace(self, backend="server")

    def unquantized(self) -> Self:
        """Returns the options for measuring the model itself, unless they ask for a
        quantization."""
        if self.quant or self.bits or self.is_gguf:
            return self
        if self.backend == "auto":
            return structs.replace(self, backend="torch")
        return structs.replace(self, quant="F16") if self.capabilities.quantizes else self

    def with_model(self, name: str) -> Self:
        """Returns the options for another model, without what was given for this one alone."""
        if name == self.model:
            return self
        return structs.replace(
            self,
            model=name,
            draft=None,
            adapter=None,
            chat_template=None,
            revision=None,
            refresh=False,
            memory_estimate=None,
            bits=None,
            trust_remote_code=False,
            allow_pickle=False,
        )

    def as_loaded(self, info: "ModelInfo") -> Self:
        """Returns the model, adapter and revision that `info` records, as a session resumes with
        them."""
        same = self.with_model(info.name)
        return structs.replace(
            same,
            adapter=self.adapter or info.adapter or None,
            revision=self.revision or info.branch or None,
            chat_template=self.chat_template or info.chat_template or None,
            bits=self.bits or info.bits,
            vision=self.vision or info.vision is True,
        )

    def check_backend(self) -> None:
        can = self.capabilities
        if can.is_remote and not self.url:
            raise LmtuiError("The server backend needs its address: add --url http://HOST:PORT.")
        if can.is_remote and (self.adapter or self.revision):
            raise LmtuiError(
                "A server runs the weights that it was started with. "
                "Leave out --adapter and --revision, or use --backend torch or llama."
            )
        if self.bits and (self.is_gguf or not can.uses_gpu):
            raise LmtuiError("--bits is for PyTorch. On llama.cpp, choose a --quant instead.")
        if self.is_gguf and not (can.quantizes or can.is_remote):
            raise LmtuiError(
                f"{self.model} is a GGUF, which only llama.cpp runs. "
                "For PyTorch, name the model that it was made from."
            )

    @property
    def hub_gguf(self) -> tuple[str, str] | None:
        """The two parts of `owner/repo:QUANT`."""
        match = re.fullmatch(r"(\w[\w.-]*/[\w.-]+):([\w.-]+)", self.model)
        if match is None or user_path(self.model).exists():
            return None
        return match[1], match[2]

    @property
    def is_folder(self) -> bool:
        return user_path(self.model).is_dir()

    @property
    def is_gguf(self) -> bool:
        """Whether the model is a ready-made GGUF, with no checkpoint behind it."""
        path = user_path(self.model)
        if self.hub_gguf or has_gguf_magic(path):
            return True
        # A missing or spoilt file that is named as one gets the message about GGUF files.
        return path.suffix.lower() == ".gguf" and not path.is_dir()


class ModelInfo(Struct, frozen=True, kw_only=True, tag_field="event", tag="model"):
    """A loaded model."""

    name: str
    revision: str
    """A commit, or a folder's fingerprint. On a server, it stands for the weights that answered."""
    backend: str
    device: str
    precision: str
    context: int
    """The most tokens that a prompt and its answer may have together."""
    has_chat_template: bool
    parameters: int = 0
    note: str = ""
    """What the user should know: why it runs slowly, or what a server's numbers mean."""
    raw_probabilities: bool = True
    """False for a server that reports them after its sampler."""
    # These are left out of the JSON unless they are set.
    branch: str | UnsetType = UNSET
    """The branch, tag or commit that was asked for. `revision` is the commit that it gave."""
    asked_context: int | UnsetType = UNSET
    """The context that was asked for, with which a session resumes."""
    adapter: str | UnsetType = UNSET
    """The adapter that was put on the named model."""
    base: str | UnsetType = UNSET
    """The model beneath, where `name` is itself an adapter's."""
    adapter_revision: str | UnsetType = UNSET
    """In either case, the adapter's commit or the hash of its files."""
    chat_template: str | UnsetType = UNSET
    """The chat template that took the place of the model's own: a path, or a shipped one's name."""
    chat_template_sha256: str | UnsetType = UNSET
    applied: str | UnsetType = UNSET
    """In a result: the steering vectors, and the heads that were off."""
    steering_sha256: tuple[str, ...] | UnsetType = UNSET
    """The hash of each of those vectors' files, since two may have one name."""
    stand_in_ids: bool | UnsetType = UNSET
    """For a server that gives no token ids: ours only spell a text, and a prompt's are words."""
    vision: bool | UnsetType = UNSET
    """For an image-and-text model, whether it takes images as it was loaded."""
    vocabulary: str | UnsetType = UNSET
    """A hash that two local models share if their token ids mean the same."""
    in_memory: bool | UnsetType = UNSET
    """True for weights that were an object in a script. `revision` changes with them."""
    hooks: int | UnsetType = UNSET
    """How many of that script's hooks were on the object, and ran in each pass."""
    warnings: tuple[str, ...] | UnsetType = UNSET
    """What loading it warned of. Every result that is measured on it repeats them."""

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES.get(self.backend) or Capabilities(title=self.backend)

    @property
    def short_name(self) -> str:
        """The name with its revision and adapter, as in `pythia-70m@step3000+my-adapter`."""
        name = self.name if self.in_memory else Path(self.base or self.name).name
        if self.branch:
            is_commit = re.fullmatch(r"[0-9a-f]{40}", self.branch)
            name += f"@{self.branch[:7] if is_commit else self.branch}"
        if adapter := self.name if self.base else self.adapter:
            name += f"+{Path(adapter).name}"
        return f"{name} [{self.applied}]" if self.applied else name

    @property
    def bits(self) -> int | None:
        return BITS.get(self.precision)

    @property
    def engine(self) -> str:
        return f"{self.capabilities.title} {self.precision}"

    @property
    def summary(self) -> str:
        return f"{self.short_name} · {self.engine} · {self.device}"

    @property
    def vocabulary_key(self) -> str:
        """What this model's token ids carry. Without a hash, they suit this revision alone."""
        return self.vocabulary or self.revision

    def shares_ids_with(self, other: "ModelInfo") -> bool:
        """Returns whether both make the same ids of a conversation, as one checkpoint does."""
        is_alike = self.chat_template_sha256 == other.chat_template_sha256
        return is_alike and self.revision == other.revision

    def reads(self, vocabulary: str) -> bool:
        """Returns whether ids that carry this vocabulary mean the same to it. Bare ids are its
        own."""
        return vocabulary in ("", self.vocabulary, self.revision)

    def check_reads(self, vocabulary: str) -> None:
        if not self.reads(vocabulary):
            raise LmtuiError(
                f"These tokens come from a model with another vocabulary than {self.short_name}, "
                "which would read them as other text. Make the prompt again with this model."
            )

    def with_applied(self, intervention: "Intervention") -> Self:
        """Returns the model as a result names it, under this intervention."""
        digests = tuple(each.digest for each in intervention.steering)
        return structs.replace(
            self, applied=intervention.summary or UNSET, steering_sha256=digests or UNSET
        )
