"""What the benchmark scripts share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

LMTUI = [sys.executable, "-m", "lmtui"]
GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = """example = "Review: {sentence}\\nSentiment: {label}"
answer = "label"
train = "train.jsonl"
test = "test.jsonl"
labels = { 0 = "negative", 1 = "positive" }
"""


def timed(*command, status=0, stdin=None):
    """A command's seconds, its peak memory in MB, and its output."""
    started = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)), stdin=stdin, stdout=subprocess.PIPE, text=True
    )
    output = child.stdout.read()
    _, ending, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1000, output


def read_sst2(path):
    pairs = (line.split(" ", 1) for line in Path(path).read_text("utf-8").splitlines())
    return [{"sentence": sentence, "label": label} for label, sentence in pairs]


def write_task(folder, train, test):
    for name, rows in (("train", train), ("test", test)):
        Path(folder, f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path(folder, "task.toml").write_text(TASK)
    return Path(folder, "task.toml")


def show(ratio):
    speeds = f"{ratio.ours:,.2f}/s against {ratio.theirs:,.2f}/s"
    print(
        f"{ratio.work}: {ratio.ratio:.2f}x {ratio.peer} ({ratio.low:.2f} "
        f"to {ratio.high:.2f}; {speeds})"
    )
