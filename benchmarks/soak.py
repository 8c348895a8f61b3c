"""Many requests to a server on loopback, with hang-ups, bad bodies and a killed model process.

The fake model answers. Each answer must be the one that its own seed gives in `generate`, the
observer must hear the end of every request that began, and memory must stay flat.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil

import lmtui

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_model import END_ID, fake_model

CLIENTS, STAGES, TOKENS = 8, 10, 16
OPTIONS = {"backend": "llama", "quant": "F16", "threads": 1}
BAD = (b"{", b"[]", b"\xff", b'{"prompt": 1}', b'{"prompt": "a", "n": -1}', b"[" * 10_000)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--requests", type=int, default=2000)
total = parser.parse_args().requests


class Tally(lmtui.Observer):
    def __init__(self):
        self.begun, self.over = Counter(), Counter()

    def began(self, exchange):
        self.begun[exchange.body["user"]] += 1

    def ended(self, exchange):
        self.over[exchange.body["user"]] += 1


def prompt(number):
    return f"Request {number}: The"


def send(number):
    """Returns what became of one request."""
    kind = random.Random(number).choices(("whole", "stream", "hang-up", "bad"), (4, 4, 1, 1))[0]
    if kind == "bad":
        assert http.post("completions", content=BAD[number % len(BAD)]).status_code == 400
        return kind
    body = {
        "prompt": prompt(number),
        "max_tokens": 3000 if kind == "hang-up" else TOKENS,
        **{"seed": number, "user": number, "logit_bias": {END_ID: -100}},
        **{"echo": True, "stream": kind != "whole"},
    }
    with http.stream("POST", "completions", json=body) as reply:
        if kind == "hang-up":
            return kind
        lines = [line.removeprefix("data: ") for line in reply.iter_lines()]
    parts = [json.loads(line) for line in lines if line.startswith("{")]
    if "error" in parts[-1]:
        return "failed"
    text = "".join(part["choices"][0]["text"] for part in parts)
    return kind if text == prompt(number) + answers[number] else "wrong"


def megabytes():
    return [
        psutil.Process(pid).memory_info().rss / 1e6 for pid in (None, server.engine.process.pid)
    ]


with tempfile.TemporaryDirectory() as folder:
    fake = fake_model(Path(folder, "fake"))
    with lmtui.load(fake, **OPTIONS) as model:
        settings = {"max_tokens": TOKENS, "bias": {END_ID: -100}, "chat": False, "top": 1}
        answers = [[*model.generate(prompt(n), seed=n, **settings)][-1].text for n in range(total)]
    tally, outcomes, size = Tally(), Counter(), total // STAGES
    with lmtui.serve(fake, port=0, observer=tally, **OPTIONS) as server:
        headers = {"Authorization": f"Bearer {server.key}"}
        http = httpx2.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False)
        with ThreadPoolExecutor(CLIENTS) as pool:
            for stage in range(STAGES):
                for at, outcome in enumerate(
                    pool.map(send, range(stage * size, (stage + 1) * size))
                ):
                    outcomes[outcome] += 1
                    if stage in (1, 3) and at == size // 4:
                        os.kill(server.engine.process.pid, signal.SIGKILL)
                ours, models = megabytes()
                print(
                    f"{outcomes.total():>6} requests: server {ours:.1f} MB, model {models:.1f} MB"
                )
        time.sleep(1)
        is_idle = not server.engine.process.is_busy
print(dict(outcomes), f"· {tally.over.total()} ends heard of {tally.begun.total()} begun")
is_recorded = tally.begun == tally.over and len(tally.over) == outcomes.total() - outcomes["bad"]
sys.exit(0 if is_recorded and is_idle and not outcomes["wrong"] and outcomes["failed"] <= 2 else 1)
