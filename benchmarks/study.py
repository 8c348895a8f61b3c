"""A study beside the same `eval` commands, and its memory at ten times the cells.

It takes SST-2's folder, and perhaps a number of rows: python benchmarks/study.py FOLDER [ROWS]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from common import LMTUI, TASK, read_sst2, timed, write_task

MODEL = "EleutherAI/pythia-70m"
WORDINGS = {
    "review": "Review: {sentence}\\nSentiment: {label}",
    "verdict": "{sentence} All in all, the film is {label}",
    "input": "Input: {sentence}\\nOutput: {label}",
    "tone": "Text: {sentence}\\nThe tone is {label}",
}


def study(folder, name, rows, seeds):
    """Its seconds, its peak memory with that of its worker, and its runs."""
    lines = [f"tasks = {[f'{each}.toml' for each in WORDINGS]}", f"models = ['{MODEL}']"]
    lines += ["shots = [4]", f"seeds = {seeds}", f"limit = {rows}"]
    (file := folder / f"{name}.toml").write_text("\n".join(lines))
    seconds, megabytes, output = timed(*LMTUI, "study", file, "--json")
    own = timed(*LMTUI, "study", file, "--json")[1]  # with nothing to run, it starts no worker
    return seconds, megabytes, own, json.loads(output)["runs"]


with tempfile.TemporaryDirectory() as scratch:
    data, folder = Path(sys.argv[1]), Path(scratch)
    rows = int(sys.argv[2]) if sys.argv[2:] else 100
    os.environ["XDG_DATA_HOME"] = scratch
    write_task(folder, *(read_sst2(data / f"stsa.binary.{part}") for part in ("train", "dev")))
    for name, example in WORDINGS.items():
        (folder / f"{name}.toml").write_text(f'example = "{example}"\n' + TASK.partition("\n")[2])
    flags = ("-m", MODEL, "--shots", 4, "--limit", rows, "--json")
    timed(*LMTUI, "eval", folder / "task.toml", "-m", MODEL, "--limit", 1, "--json")  # warms caches
    commands = [timed(*LMTUI, "eval", folder / f"{name}.toml", *flags) for name in WORDINGS]
    ours, *_, runs = study(folder, "together", rows, 1)
    apart = sum(seconds for seconds, _, _ in commands)
    scores = [json.loads(output)["runs"][0]["accuracy"] for _, _, output in commands]
    print(
        f"{len(runs)} tasks of {rows} rows: {ours:.1f} s against {apart:.1f} s, {ours / apart:.2f}x"
    )
    print(f"The same scores: {scores == [run['accuracy'] for run in runs]}")

    few, many = (study(folder, f"seeds-{seeds}", rows // 3, seeds) for seeds in (1, 10))
    print(f"Peak memory at {len(few[3])} and at {len(many[3])} cells:")
    for title, at in (("the worker", 1), ("the command itself", 2)):
        print(f"  {title}: {few[at]:.0f} MB and {many[at]:.0f} MB, {many[at] / few[at]:.2f}x")
