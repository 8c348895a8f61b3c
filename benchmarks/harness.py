"""Whole commands beside lm-eval's own backend, with the same five shots for every row.

python benchmarks/harness.py piqa FOLDER [ROWS]     FOLDER holds valid.jsonl and valid-labels.lst
python benchmarks/harness.py gsm8k FOLDER [ROWS]    FOLDER holds test.jsonl

The shots are the file's last five rows. Both sides run PyTorch in 32 bits, and start-up counts.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import GPT2, LMTUI, SMOL, timed

PIQA = {
    "output_type": "multiple_choice",
    "doc_to_text": "Question: {{goal}}\nAnswer:",
    "doc_to_choice": "{{[sol1, sol2]}}",
    "doc_to_target": "label",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}
GSM8K = {
    "output_type": "generate_until",
    "doc_to_text": "Question: {{question}}\nAnswer:",
    "doc_to_target": "{{answer}}",
    "generation_kwargs": {"until": ["Question:"], "do_sample": False, "max_gen_toks": 256},
    "metric_list": [{"metric": "exact_match", "regexes_to_ignore": [",", "(?s).*#### ", r"\s"]}],
}


def read_lines(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def write_task(folder, keys, shots, rows):
    files = {"train": str(folder / "train.json"), "test": str(folder / "test.json")}
    for path, own in zip(files.values(), (shots, rows), strict=True):
        Path(path).write_text(json.dumps(own))
    task = keys | {
        "task": "own",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": files},
        "fewshot_split": "train",
        "test_split": "test",
        "fewshot_config": {"sampler": "first_n"},
        "num_fewshot": len(shots),
    }
    (folder / "own.yaml").write_text(json.dumps(task))
    return folder / "own.yaml"


def responses(samples):
    """What was written, or the place of the likeliest option."""
    for sample in sorted(samples, key=lambda each: each["doc_id"]):
        own = sample["filtered_resps"]
        yield own[0] if len(own) == 1 else max(range(len(own)), key=lambda at: float(own[at][0]))


def compare(task, model):
    command = [*LMTUI, "harness", task, "-m", model, "-b", "torch", "--keep-samples", "--json"]
    ours, memory, output = timed(*command)
    result = json.loads(output)
    print(f"lmtui: {ours:.1f} s, {memory:.0f} MB; {result['seconds']:.1f} s after start-up")
    theirs, memory, _ = timed(
        *(sys.executable, "-m", "lm_eval", "run", "--tasks", task, "--model", "hf"),
        *("--model_args", f"pretrained={model},dtype=float32", "--device", "cpu"),
        *("--batch_size", 8, "--log_samples", "--output_path", task.parent / "out"),
    )
    (log,) = task.parent.glob("out/*/samples_*.jsonl")
    pairs = zip(responses(result["samples"]["own"]), responses(read_lines(log)), strict=True)
    same = [first == second for first, second in pairs]
    print(f"lm-eval: {theirs:.1f} s, {memory:.0f} MB")
    print(f"{theirs / ours:.2f}x, with the same answer in {sum(same)} of {len(same)} rows")


def main(name, data, count=None):
    if name == "piqa":
        labels = read_lines(Path(data, "valid-labels.lst"))
        pairs = zip(read_lines(Path(data, "valid.jsonl")), labels, strict=True)
        rows = [row | {"label": label} for row, label in pairs]
        keys, model, usual = PIQA, GPT2, 200
    else:
        rows = read_lines(Path(data, "test.jsonl"))
        keys, model, usual = GSM8K, SMOL, 16
    with tempfile.TemporaryDirectory() as folder:
        compare(write_task(Path(folder), keys, rows[-5:], rows[: int(count or usual)]), model)


main(*sys.argv[1:])
