"""Many requests to a server on loopback, with hang-ups, bad bodies and a killed model process.

The fake model answers. Each answer must be the one that its own seed gives in `generate`. Every
request that began must be in the log once, with its own prompt and answer in its session. Memory
must stay flat: the count of Python's live blocks tells a leak from an allocator that keeps pages.
"""

import argparse
import gc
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
from lmtui.sessions.branch import Branch
from lmtui.sessions.journal import read_session

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_model import END_ID, fake_model

CLIENTS, STAGES, TOKENS = 8, 10, 16
OPTIONS = {"backend": "llama", "quant": "F16", "threads": 1}
BAD = (b"{", b"[]", b"\xff", b'{"prompt": 1}', b'{"prompt": "a", "n": -1}', b"[" * 10_000)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--requests", type=int, default=2000)
total = parser.parse_args().requests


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


def is_whole(request):
    """Returns whether a request's session has its prompt, and all that was written for it."""
    number = request.fields["user"]
    if not request.path:
        return not request.prompt_tokens and bool(request.hung_up or request.error)
    asked, answer = Branch(read_session(request.path), request.node).passages
    is_right = request.finish is None or answer.text.startswith(answers[number])
    is_all = len(answer.tokens) == request.completion_tokens
    return asked.turn.text == prompt(number) and is_right and is_all


def megabytes():
    return [
        psutil.Process(pid).memory_info().rss / 1e6 for pid in (None, server.engine.process.pid)
    ]


with tempfile.TemporaryDirectory() as folder:
    os.environ["XDG_DATA_HOME"] = folder
    fake = fake_model(Path(folder, "fake"))
    with lmtui.load(fake, **OPTIONS) as model:
        settings = {"max_tokens": TOKENS, "bias": {END_ID: -100}, "chat": False, "top": 1}
        answers = [[*model.generate(prompt(n), seed=n, **settings)][-1].text for n in range(total)]
    outcomes, size = Counter(), total // STAGES
    with lmtui.serve(fake, port=0, record=True, record_mb=1000, **OPTIONS) as server:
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
                time.sleep(0.5)
                gc.collect()
                ours, models = megabytes()
                print(
                    f"{outcomes.total():>6} requests: server {ours:.1f} MB in "
                    f"{sys.getallocatedblocks():,} blocks, model {models:.1f} MB"
                )
        time.sleep(1)
        is_idle = not server.engine.process.is_busy
    logged = list(lmtui.served_requests())
    whole = {each.fields["user"] for each in logged if is_whole(each)}
begun = outcomes.total() - outcomes["bad"]
print(dict(outcomes), f"· {len(logged)} logged and {len(whole)} whole, of {begun} begun")
is_recorded = len(logged) == len(whole) == begun
sys.exit(0 if is_recorded and is_idle and not outcomes["wrong"] and outcomes["failed"] <= 2 else 1)
