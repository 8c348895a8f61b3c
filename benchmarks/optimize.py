"""How far `lmtui optimize` gets above a random prompt, with gpt2 and four shots.

Usage: optimize.py FOLDER [mpqa|sst2|shuffled]:SEED ...

FOLDER holds sst2/stsa.binary.{train,dev} and mpqa/{train,dev_subsample}.jsonl. `shuffled` is MPQA
with its labels dealt out at random, where no gain may be claimed.
"""

import json
import random
import sys
import time
from pathlib import Path

import lmtui


def task_of(folder, name):
    data = {"train": folder / "mpqa/train.jsonl", "test": folder / "mpqa/dev_subsample.jsonl"}
    if name == "sst2":
        data = {
            "train": folder / "sst2/stsa.binary.train",
            "test": folder / "sst2/stsa.binary.dev",
            "columns": ["label", "sentence"],
        }
    elif name == "shuffled":
        data = {part: shuffled(path) for part, path in data.items()}
    return lmtui.Task(
        example="Review: {sentence}\nSentiment: {label}",
        answer="label",
        labels={"0": "negative", "1": "positive"},
        **data,
    )


def shuffled(path):
    rows = list(map(json.loads, path.read_text().splitlines()))
    labels = random.Random(0).sample([row["label"] for row in rows], len(rows))
    return [row | {"label": label} for row, label in zip(rows, labels, strict=True)]


def main(folder, *wanted):
    with lmtui.load("openai-community/gpt2", backend="torch") as model:
        for each in wanted:
            name, seed = each.split(":")
            started = time.process_time()
            found = model.optimize(task_of(Path(folder), name), shots=4, seed=int(seed))
            print(
                f"{each}: winner {found.score:.1%}, random {found.random_score:.1%}, "
                f"p {found.comparisons[0].p:.4f}, gain {found.gain}, {found.seconds:.0f} s "
                f"({time.process_time() - started:.0f} s of CPU)",
                repr(found.task.example),
                *found.task.labels.values(),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
