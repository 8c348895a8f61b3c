"""From a PEFT LoRA to llama.cpp's, which is small and quick enough to convert at each load."""

import re
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from lmtui.backends.llama.conversion.layout import QUERY_SCALE_KEY, Tensor, TensorLayout
from lmtui.backends.llama.conversion.weights import open_safetensors, stored_weight
from lmtui.backends.llama.native import GgufModel
from lmtui.models.adapter import PREFIX, SAFETENSORS, Adapter, text_weight_name
from lmtui.text.declared_tokens import check_embedded
from lmtui.util.errors import LmtuiError, UnsupportedModelError

_MATRIX = re.compile(r"(.+)\.lora_([AB])\.weight")
_TORCH_ONLY = (
    "use_dora",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)


def load_lora(model: GgufModel, adapter: Adapter, model_name: str) -> None:
    """Gives the model an adapter. Do so before making a context, which reserves room for it."""
    try:
        layout = _layout_of(model)
        tensors = _convert(adapter, layout, model_name)
        check_embedded(adapter, llama_cpp.llama_vocab_n_tokens(model.vocab))
        with tempfile.TemporaryDirectory(prefix="lmtui-") as folder:
            path = Path(folder) / "adapter.gguf"
            _write(path, layout.arch, tensors)
            if cause := model.load_adapter(path):
                raise adapter.misfit(model_name, cause)
    except UnsupportedModelError as error:
        raise UnsupportedModelError(
            f"The adapter {adapter.name} cannot run on llama.cpp: {error}. "
            "Use --backend torch, with a model that is not a GGUF."
        ) from None
    except OSError as error:
        raise LmtuiError(
            f"Could not convert the adapter {adapter.name}: {error.strerror or error}. "
            "Free some space, or point TMPDIR at another disk."
        ) from None


def _layout_of(model: GgufModel) -> TensorLayout:
    """Reads the layout from the file itself, so that a ready-made GGUF takes an adapter too."""
    heads = int(model.setting("attention.head_count").partition(",")[0] or 1)
    width = model.setting("attention.key_length") or int(model.setting("embedding_length")) // heads
    scale = float(model.metadata(QUERY_SCALE_KEY) or 1)
    return TensorLayout(model.architecture, int(model.setting("block_count")), int(width), scale)


def _convert(adapter: Adapter, layout: TensorLayout, model_name: str) -> dict[str, Tensor]:
    tensors = {}
    for module, (name, pair) in _matrices(adapter).items():
        if ".experts" in name:
            raise UnsupportedModelError(f"it changes the experts, as in {name}")
        if (target := layout.gguf_name(f"{name}.weight")) is None:
            raise adapter.misfit(model_name, f"there is no place for {module}")
        if target in ("output.weight", "token_embd.weight"):  # these may be one tensor there
            raise UnsupportedModelError(f"it changes {name}")
        rank = adapter.rank(module)
        if pair.keys() != {"A", "B"} or not len(pair["A"]) == pair["B"].shape[-1] == rank > 0:
            raise LmtuiError(
                f"The adapter {adapter.name} lacks two matrices of rank {rank} for {module}, "
                "which its config calls for. Get it again."
            )
        try:
            rows = layout.arrange(target, pair["B"])
        except ValueError:
            raise adapter.misfit(model_name, f"{module} has another shape") from None
        # The file has room for one alpha alone, so each module's scale goes into its B.
        tensors[f"{target}.lora_a"] = pair["A"]
        tensors[f"{target}.lora_b"] = rows * np.float32(adapter.scale(module))
    return tensors


def _matrices(adapter: Adapter) -> dict[str, tuple[str, dict[str, Tensor]]]:
    """Maps each module, as the adapter names it, to its name in a text-only model and its A and
    B."""
    for key in _TORCH_ONLY:
        if adapter.config.get(key):
            raise UnsupportedModelError(f"it sets {key}")
    if SAFETENSORS not in adapter.files:
        raise UnsupportedModelError("it has no weights in safetensors form")
    stored = open_safetensors(adapter.fetch_weights(allow_pickle=False))
    modules: dict[str, tuple[str, dict[str, Tensor]]] = {}
    for key, source in stored.items():
        if (name := text_weight_name(key.removeprefix(PREFIX))) is None:
            continue  # of the image encoder
        matrix = _MATRIX.fullmatch(name)
        if matrix is None or len(source.shape) != 2:
            raise UnsupportedModelError(f"it holds {name}, which is not a linear layer's LoRA")
        module = key.removeprefix(PREFIX).rpartition(".lora_")[0]
        pair = modules.setdefault(module, (matrix[1], {}))[1]
        pair[matrix[2]] = stored_weight(key, source).read()
    if not modules:
        raise LmtuiError(f"The adapter {adapter.name} changes nothing that text passes through.")
    return modules


def _write(path: Path, arch: str, tensors: dict[str, Tensor]) -> None:
    writer = gguf.GGUFWriter(path, arch)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0.0)  # which means "do not scale"
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor, np.float32))
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
