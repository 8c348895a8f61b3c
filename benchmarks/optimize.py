"""How far `lmtui optimize` gets above a random prompt, with gpt2 and four shots.

Usage: optimize.py FOLDER [mpqa|sst2|shuffled]:SEED ...

FOLDER holds sst2/stsa.binary.{train,dev} and mpqa/{train,dev_subsample}.jsonl. `shuffled` is MPQA
with its labels dealt out at random, where no gain may be claimed.
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import lmtui
from lmtui.fewshot.search.optimizer import Optimizer
from lmtui.fewshot.search.plan import Search


def rows_of(folder, name, part):
    if name == "sst2":
        lines = (folder / "sst2" / f"stsa.binary.{part}").read_text().splitlines()
        return [{"sentence": line[2:], "label": line[0]} for line in lines]
    file = "train.jsonl" if part == "train" else "dev_subsample.jsonl"
    rows = list(map(json.loads, (folder / "mpqa" / file).read_text().splitlines()))
    if name == "shuffled":
        labels = random.Random(0).sample([row["label"] for row in rows], len(rows))
        rows = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
    return rows


def task_of(folder, name, scratch):
    for part in ("train", "dev"):
        (scratch / f"{part}.json").write_text(json.dumps(rows_of(folder, name, part)))
    return lmtui.Task(
        example="Review: {sentence}\nSentiment: {label}",
        answer="label",
        labels={"0": "negative", "1": "positive"},
        train=scratch / "train.json",
        test=scratch / "dev.json",
    )


def main(folder, *wanted):
    model = lmtui.load("openai-community/gpt2", backend="torch")
    with model, tempfile.TemporaryDirectory() as scratch:
        for each in wanted:
            name, seed = each.split(":")
            search = Search(task=task_of(Path(folder), name, Path(scratch)), seed=int(seed))
            started = time.process_time()
            *_, found = Optimizer(search).run(model.runner)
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
