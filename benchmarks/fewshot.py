"""The whole `lmtui eval` command beside uncached scoring and lm-eval: gpt2, 16 shots, SST-2.

python benchmarks/fewshot.py FOLDER [PYTHON_WITH_LM_EVAL] [PEER_ITEMS]

FOLDER holds stsa.binary.train and .dev. The peers are slow, and their cost is the same for each
item, so they are timed on PEER_ITEMS (256 for all) and scaled. Their start-up is not counted.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from common import GPT2, LMTUI, read_sst2, timed, write_task

LM_EVAL = """
import json, sys, time
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
model = HFLM(sys.argv[1], device="cpu", batch_size=8, dtype="float32")
asked = [Instance("loglikelihood", {}, tuple(pair), 0) for pair in json.load(open(sys.argv[2]))]
started = time.perf_counter()
model.loglikelihood(asked, disable_tqdm=True)
print(time.perf_counter() - started)
"""


def uncached(pairs):
    """One plain transformers pass for each label."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(GPT2),
        AutoTokenizer.from_pretrained(GPT2),
    )
    values, started = [], time.perf_counter()
    for prompt, label in pairs:
        ids, size = tokenizer(prompt + label).input_ids, len(tokenizer(label).input_ids)
        with torch.inference_mode():
            rows = model(torch.tensor([ids[:-1]]), logits_to_keep=size).logits[0].log_softmax(1)
        values.append(float(rows[range(size), ids[-size:]].sum()))
    return time.perf_counter() - started, values


data, folder = Path(sys.argv[1]), tempfile.mkdtemp()
count = int(sys.argv[3]) if len(sys.argv) > 3 else 32
train, dev = read_sst2(data / "stsa.binary.train"), read_sst2(data / "stsa.binary.dev")
task = write_task(folder, train[:16], (dev + train[16:])[:2560])
command = [*LMTUI, "eval", task, "-m", GPT2, "--shots", "16", "--json"]
seconds, memory, output = timed(*command, "-b", "torch", "--first", 256)
run = json.loads(output)["runs"][0]
print(f"PyTorch: {seconds:.1f} s, {memory:.0f} MB, accuracy {run['accuracy']:.3f}", flush=True)
on_llama = timed(*command, "-b", "llama", "--quant", "Q8_0", "--first", 256)[0]
print(f"llama.cpp Q8_0: {on_llama:.1f} s", flush=True)
print(f"2,560 items: {timed(*command, '-b', 'torch')[1]:.0f} MB", flush=True)

items = run["items"][:count]
pairs = [
    (run["prompt"][: item["prompt_keep"]] + item["prompt_rest"], f" {word}")
    for item in items
    for word in item["logprobs"]
]
plain, values = uncached(pairs)
ours = [value for item in items for value in item["logprobs"].values()]
print(f"largest difference: {max(abs(a - b) for a, b in zip(ours, values, strict=True)):.1e}")
peers = {"uncached": plain}
if len(sys.argv) > 2:
    Path(folder, "pairs.json").write_text(json.dumps(pairs))
    peers["lm-eval"] = float(timed(sys.argv[2], "-c", LM_EVAL, GPT2, Path(folder, "pairs.json"))[2])
for name, taken in peers.items():
    whole = taken * 256 / count
    print(
        f"{name}: {whole:.0f} s; PyTorch {whole / seconds:.1f}x, llama.cpp {whole / on_llama:.1f}x"
    )
