"""Finds the heads that a task needs on some rows, and switches them off on other rows.

    python benchmarks/task_heads.py country-capital.json

The file is a JSON list of `input` and `output`, as those of Todd et al. 2024 are.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean

import lmtui
from lmtui.interpret.inspector import Inspector

SHOTS, POOL, FINDING = 5, 24, 32


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--controls", type=int, default=10, help="Random sets of each kind.")
    parser.add_argument("--heads", nargs="+", help="Those that an earlier run found.")
    given = parser.parse_args()
    rows, chance = json.loads(given.pairs.read_text()), random.Random(0)
    chance.shuffle(rows)

    def task(test):
        form = {"example": "{input}: {output}", "answer": "output", "separator": "\n"}
        return lmtui.Task(**form, metric="likelihood", train=rows[:POOL], test=test)

    finding, held_out = task(rows[POOL:][:FINDING]), task(rows[POOL + FINDING :][:200])
    with lmtui.load(given.model, backend="torch") as model:
        inspector = Inspector.of(model.local)
        found = given.heads
        found = (
            found or inspector.task_heads(finding, effects="mean", shots=SHOTS, chat=False).ablate
        )
        print("heads:", *found)

        def score(heads):
            run = {"shots": SHOTS, "chat": False, "ablate": heads, "keep": False}
            return model.evaluate(held_out, **run)

        whole, without = score([]), score(found)
        print(f"{whole.runs[0].total} other rows: {whole.runs[0].accuracy:.1%}")
        print(f"at their means: {without.runs[0].accuracy:.1%}")
        print(lmtui.compare_results(whole, without)[0].verdict)
        zeroed = score([name.removesuffix(":mean") for name in found])
        print(f"at zero: {zeroed.runs[0].accuracy:.1%}")

        free = {
            layer: [f"{layer}.{head}:mean" for head in range(1, count + 1)]
            for layer, count in inspector.view.heads.items()
        }
        free = {layer: [n for n in own if n not in found] for layer, own in free.items()}
        layers = [int(name.partition(".")[0]) for name in found]
        draws = {
            "anywhere": lambda: chance.sample(
                [n for own in free.values() for n in own], len(layers)
            ),
            "in the same layers": lambda: [
                name
                for at in sorted(set(layers))
                for name in chance.sample(free[at], layers.count(at))
            ],
        }
        for where, draw in draws.items():
            scores = [score(draw()).runs[0].accuracy for _ in range(given.controls)]
            spread = f"{min(scores):.1%} to {max(scores):.1%}"
            print(f"random heads {where}: {fmean(scores):.1%} ({spread})")


if __name__ == "__main__":
    main()
