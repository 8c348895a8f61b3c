"""What each backend can do. Features ask this, and never compare a backend's name."""

from msgspec import Struct

NEEDS_WEIGHTS = (
    "This looks inside the model, which a server does not allow. Use --backend torch or llama."
)
NOT_WITH_IMAGES = "The lens and attention read only text, and this prompt holds an image."


class Capabilities(Struct, frozen=True, kw_only=True):
    title: str
    full_logits: bool = False
    """Whether it gives whole rows of logits, which our sampler, beams and perplexity need."""
    inspects: bool = False
    """Whether its hidden states and attention weights can be read."""
    trains: bool = False
    takes_images: bool = False
    uses_gpu: bool = False
    """Whether it takes a device and a dtype."""
    quantizes: bool = False
    """Whether it runs GGUF files, and so takes a quantization."""
    is_remote: bool = False
    """Whether it needs an address."""


CAPABILITIES = {
    "torch": Capabilities(
        title="PyTorch",
        full_logits=True,
        inspects=True,
        trains=True,
        takes_images=True,
        uses_gpu=True,
    ),
    "llama": Capabilities(title="llama.cpp", full_logits=True, inspects=True, quantizes=True),
    "server": Capabilities(title="server", is_remote=True),
}
AUTOMATIC = Capabilities(
    title="auto",
    full_logits=True,
    inspects=True,
    trains=True,
    takes_images=True,
    uses_gpu=True,
    quantizes=True,
)
"""Before `auto` has chosen: it takes the local backend that can do what is asked."""
