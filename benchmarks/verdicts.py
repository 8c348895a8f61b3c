"""How often the test between conditions is significant, on simulated experiments.

python benchmarks/verdicts.py

A row is right with a chance that depends on its own difficulty, on how the condition suits it, and
on the draw of shots. Half of a draw's variance is common to the conditions that share it.
"""

from itertools import product
from statistics import NormalDist

import numpy as np

from lmtui.eval.significance import crossed_test

SIMULATIONS = 1_000
SPREADS = {"small": 0.05, "large": 0.5}
"""The deviation of a draw's effect, in probits: about 1 and 11 points of accuracy."""
NAMES = ("first", "second")


def experiment(chance, draws, rows, spread, is_shared, gap):
    """Two conditions whose true accuracies are 65% and that plus `gap`."""
    difficulty, common = chance.normal(size=rows), chance.normal(size=(draws, 1))
    scale = np.sqrt(1 + 0.3**2 + spread**2 + 1)
    for side, accuracy in enumerate((0.65, 0.65 + gap)):
        common = common if is_shared else chance.normal(size=(draws, 1))
        of_draws = spread * (common + chance.normal(size=(draws, 1))) / np.sqrt(2)
        of_rows = difficulty + 0.3 * chance.normal(size=rows)
        ease = scale * NormalDist().inv_cdf(accuracy) + of_rows + of_draws
        scores = (ease > chance.normal(size=(draws, rows))).astype(float).tolist()
        yield {at if is_shared else (side, at): own for at, own in enumerate(scores)}


def share_significant(draws, rows, spread, is_shared, gap=0.0):
    chance = np.random.default_rng(draws)
    sides = (experiment(chance, draws, rows, spread, is_shared, gap) for _ in range(SIMULATIONS))
    return sum(crossed_test(NAMES, *each).is_significant for each in sides) / SIMULATIONS


if __name__ == "__main__":
    print("| Variance between draws | Shots | Draws | Equal | 10-point gap |")
    for (name, spread), is_shared, draws in product(SPREADS.items(), (True, False), (2, 4, 8)):
        design = (draws, 256, spread, is_shared)
        shares = [share_significant(*design, gap) for gap in (0.0, 0.1)]
        cells = [name, "shared" if is_shared else "separate", draws, *(f"{s:.1%}" for s in shares)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
