"""The MPQA result of D2Controller (arXiv:2310.00385) on gpt2-medium, seed for seed.

python benchmarks/mpqa.py FOLDER    (it holds train.jsonl and dev_subsample.jsonl)
"""

import json
import random
import statistics
import sys
from pathlib import Path

import lmtui

folder = Path(sys.argv[1])
classes = {}
for row in map(json.loads, (folder / "train.jsonl").read_text().splitlines()):
    classes.setdefault(row["label"], []).append(row)

scores = []
with lmtui.load("openai-community/gpt2-medium", backend="torch") as model:
    for seed in range(1, 6):
        random.seed(seed)
        shots = [row for rows in classes.values() for row in random.sample(rows, 4)]
        random.shuffle(shots)
        task = lmtui.Task(
            example="Review: {sentence}\nSentiment: {label}",
            answer="label",
            labels={"0": "negative", "1": "positive"},
            examples=shots,
            test=str(folder / "dev_subsample.jsonl"),
        )
        run = model.evaluate(task).runs[0]
        scores.append(100 * run.accuracy)
        short = sum(item.shots < 8 for item in run.items)
        print(f"seed {seed}: {scores[-1]:.2f} ({short} items kept out of their own shots)")
print(f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}; published: 59.6 ± 15.8")
