"""What a LoRA on an 8B model saves for its gradient, counted on a model of 1/16 of the width.

Every saved tensor is as wide as the hidden state, the MLP or the vocabulary, so the count scales
with the width. The few that are not make the figure too high. The scaled model is given a
sixteenth of what the weights leave of a 24 GB card.
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers

import lmtui
from lmtui.bench.gpu_tuning import chats_of, save_with_tokenizer
from lmtui.bench.random_models import TIMED, random_model
from lmtui.training import micro_batches

SCALE, CARD, CUDA_ITSELF = 16, 24e9, 1e9
LORA_BYTES = 21e6 * 16  # a weight, its gradient and two moments, each in fp32
SCALED = ("hidden_size", "intermediate_size", "vocab_size")

with torch.device("meta"):
    whole = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TIMED["8B"]))
fixed = 2 * whole.num_parameters() + LORA_BYTES + CUDA_ITSELF
micro_batches.machine = SimpleNamespace(free_memory=lambda: int(CARD - fixed) // SCALE)
passes = []


class Counted(micro_batches.SavedTensors):
    def __exit__(self, kind, *error):
        if kind is None:
            passes.append(self.bytes * SCALE)
        return super().__exit__(kind, *error)


micro_batches.SavedTensors = Counted
with tempfile.TemporaryDirectory() as folder:
    shape = TIMED["8B"] | {name: TIMED["8B"][name] // SCALE for name in SCALED}
    save_with_tokenizer(random_model("llama", shape, "cpu", torch.bfloat16), Path(folder, "base"))
    options = lmtui.ModelOptions(model=f"{folder}/base", dtype="bfloat16", device="cpu")
    print(f"weights, LoRA and CUDA: {fixed / 1e9:.1f} GB")
    for tokens, batch in ((128, 16), (512, 4), (2048, 1)):
        passes.clear()
        chats = chats_of(tokens, 2 * batch)
        output = f"{folder}/{tokens}"
        plan = lmtui.Plan(output=output, conversations=chats, steps=1, batch=batch, limit=1)
        (step,) = lmtui.tune(options, plan).steps
        print(
            f"rows of {tokens:,} tokens: {batch / len(passes):.0f} in a pass, "
            f"checkpointing {'on' if step.gradient_checkpointing else 'off'}, "
            f"{max(passes) / 1e9:.2f} GB saved, {(fixed + max(passes)) / 1e9:.1f} GB in all"
        )
