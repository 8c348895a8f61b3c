"""Each of our data files gives the same scores, whichever program saved it."""

import csv
from pathlib import Path

import pytest
from saved_tables import FORMS

import lmtui

ROOT = Path(__file__).parents[2]
FILES = sorted(
    [*(ROOT / "lmtui" / "fewshot").rglob("*.csv"), *(ROOT / "tests").rglob("reviews.csv")]
)


@pytest.mark.slow
@pytest.mark.parametrize("original", FILES, ids=lambda path: path.stem)
def test_the_scores_are_the_same(loaded, tiny, original):
    def scores(path):
        results = loaded(tiny, "torch").evaluate(path, shots=1, limit=2, max_tokens=2, chat=False)
        (run,) = results.runs
        # The hash of the shots covers every row, since they are drawn from the whole file.
        return run.data_sha256, [(run.prompt_of(item), item.predicted) for item in run.items]

    with original.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = scores(original)
    for name, save in FORMS.items():
        if name != "pandas-floats.csv" or lmtui.Design(task=original).task.labels:
            Path(name).write_bytes(save(rows))  # a generated answer of 7.0 is shown so in a shot
            assert scores(name) == expected, name
