"""A small study on the fake model, for the tests of studies."""

import json
from pathlib import Path

import tomlkit

TASK = """\
# a comment that is nobody else's business
example = "{text} {word}"
answer = "word"
train = "data/rows.jsonl"
test = "data/rows.jsonl"
labels = { mat = "mat", bed = "bed" }
"""


def write_rows(path="data/rows.jsonl", count=12):
    """Of each three rows, two end in " mat", which is what the fake model says."""
    rows = [
        {
            "text": f"{at} sat on the",
            "word": "mat" if at % 3 else "bed",
            "email": "a@private.example",
        }
        for at in range(count)
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_study(model, folder=".", rows=12, **keys):
    """Writes study.toml, and its task and data unless they are there."""
    if not (task := Path(folder, "sitting.toml")).exists():
        write_rows(Path(folder, "data/rows.jsonl"), rows)
        task.write_text(TASK)
    usual = {"tasks": ["sitting.toml"], "models": [str(model)], "backend": "llama", "context": 512}
    table = usual | {"shots": [0, 2], "seeds": 2, "figures": {}} | keys
    (path := Path(folder, "study.toml")).write_text(tomlkit.dumps(table))
    return path


def cell_files(folder="out"):
    """Each finished cell's file, with what would show that it was written again."""
    return {path.name: path.stat().st_ino for path in Path(folder, "cells").glob("*.json")}


def without_times(runs):
    return [run | {"seconds": 0} for run in runs]
