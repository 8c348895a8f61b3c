"""`lmtui serve` with log-probabilities: against `generate`, against llama-cpp-python's own server,
and eight clients against one. The peer needs `pip install 'llama-cpp-python[server]'`."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

import httpx2
from common import LMTUI, SMOL, show

import lmtui
from lmtui.backends.loading import gguf_of, open_checkpoint
from lmtui.bench.peers import alternate
from lmtui.util.machine import default_threads
from lmtui.util.progress import ignore

TOPICS = ("sea", "moon", "forest", "city", "desert", "river", "winter", "harbour")
PEER = """
import llama_cpp.llama_cpp, llama_cpp.server.__main__
from lmtui.backends.llama.native import model_params
params = model_params()  # the same kernels as ours
llama_cpp.llama_cpp.llama_model_default_params = lambda: params
llama_cpp.server.__main__.main()
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default=SMOL)
parser.add_argument("--tokens", type=int, default=96)
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
options = lmtui.ModelOptions(model=arguments.model, backend="llama")


def question(number):
    """No two are alike, so none is answered from the cache. Both sides of a round get the same."""
    return f"{number}. Write a long story about the {TOPICS[number % len(TOPICS)]}."


def ask(http, number, end_ids):
    """Streams an answer that cannot end early, and returns how many tokens had probabilities."""
    body = {
        "messages": [{"role": "user", "content": question(number)}],
        "max_tokens": arguments.tokens,
        "logit_bias": dict.fromkeys(map(str, end_ids), -100),
        **{"temperature": 1.0, "top_p": 0.95, "top_k": 0, "min_p": 0, "seed": 1},
        **{"logprobs": True, "top_logprobs": 5, "stream": True},
    }
    tokens = 0
    with http.stream("POST", "chat/completions", json=body) as reply:
        for line in reply.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                logprobs = json.loads(line[6:])["choices"][0]["logprobs"]
                tokens += len(logprobs["content"]) if logprobs else 0
    return tokens


def speed(write, clients=1):
    """Tokens a second, from the first request's sending to the last one's end."""
    numbers = count()

    def timed():
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            tokens = sum(pool.map(write, [next(numbers) for _ in range(clients)]))
        return tokens / (time.perf_counter() - started)

    return timed


@contextmanager
def running(command, **streams):
    with subprocess.Popen(list(map(str, command)), **streams) as child:
        try:
            yield child
        finally:
            child.terminate()


def start_ours(stack):
    command = [*LMTUI, "serve", "-m", options.model, "-b", "llama", "--port", 0, "--json"]
    apart = os.environ | {"XDG_DATA_HOME": stack.enter_context(tempfile.TemporaryDirectory())}
    child = stack.enter_context(running(command, stdout=subprocess.PIPE, env=apart))
    started = json.loads(child.stdout.readline())
    threading.Thread(target=child.stdout.read, daemon=True).start()  # or the pipe would fill
    headers = {"Authorization": f"Bearer {started['key']}"}
    return httpx2.Client(base_url=started["url"], headers=headers, timeout=600, trust_env=False)


def start_theirs(stack):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path, threads = gguf_of(*open_checkpoint(options, ignore), options, ignore), default_threads()
    flags = ["--model", path, "--host", "127.0.0.1", "--port", port, "--verbose", "false"]
    flags += ["--n_threads", threads, "--n_threads_batch", threads]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = stack.enter_context(running([sys.executable, "-c", PEER, *flags], **quiet))
    http = httpx2.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=600, trust_env=False)
    while child.poll() is None:
        try:
            http.get("models")
            return http
        except httpx2.ConnectError:
            time.sleep(0.2)
    sys.exit("llama-cpp-python's server did not start: pip install 'llama-cpp-python[server]'")


with ExitStack() as stack, lmtui.load(options.model, backend="llama") as model:
    ends = model.tokenizer.end_ids

    def generate(number):
        settings = {"top_p": 0.95, "seed": 1, "bias": dict.fromkeys(ends, -100.0)}
        *tokens, _ = model.generate(question(number), max_tokens=arguments.tokens, **settings)
        return len(tokens)

    ours = partial(ask, start_ours(stack), end_ids=ends)
    rounds = arguments.rounds
    show(alternate("one client", "generate", (speed(ours), speed(generate)), 2 * rounds + 1))
    show(alternate("eight clients", "one client", (speed(ours, 8), speed(ours)), rounds))
    theirs = partial(ask, start_theirs(stack), end_ids=ends)
    show(alternate("one client", "llama-cpp-python's server", (speed(ours), speed(theirs)), rounds))
