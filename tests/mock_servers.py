"""vLLM's and SGLang's replies, as their source builds them, over a real model."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import GPT2

from lmtui.backends.rows import Rows, largest


class LocalServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class MockServer(LocalServer):
    lock = threading.Lock()  # they all run one model

    def __init__(self, engine, model, files=GPT2, ignores_seed=False):
        self.engine, self.model = engine, model
        self.files, self.ignores_seed = files, ignores_seed
        self.bodies, self.keys = [], []
        self.faults = []
        """What the next requests meet: a status, or "cut" for a stream that breaks."""
        super().__init__(Handler)

    def entry(self, ids, top, token=None, temperature=1):
        """It decodes greedily, unless it ignores the seed."""
        with self.lock:
            row = Rows(
                self.model.local.backend.logits(ids)[None] / (temperature or 1)
            ).log_softmax()[0]
        if token is None:
            token = random.choice(largest(row, 99)) if self.ignores_seed else row.argmax()
        token = int(token)
        return token, float(row[token]), [(int(t), float(row[t])) for t in largest(row, top)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *given):
        pass

    def do_GET(self):
        server = self.server
        if self.path == "/model_info":
            self.reply(200, {"tokenizer_path": server.files})
            return
        root = server.files if server.engine == "vllm" else "served"
        cards = [
            {"id": "served", "root": root, "parent": None, "max_model_len": 1024},
            {"id": "poet", "root": "/loras/poet", "parent": "served", "max_model_len": None},
        ]
        self.reply(200, {"data": [card | {"owned_by": server.engine} for card in cards]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.keys.append(key := self.headers["Authorization"])
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            self.reply(fault, {"error": f"no good: {key}"})
            return
        if self.path == "/tokenize":
            self.reply(200, {"tokens": server.model.tokenizer.encode(body["prompt"])})
            return
        server.bodies.append(body)
        ids, top = (
            body.get("prompt") or body["input_ids"],
            body.get("logprobs") or body["top_logprobs_num"],
        )
        if forced := body.get("allowed_token_ids"):
            self.reply(200, self.shaped([server.entry(ids, top, *forced)], "output"))
            return
        if not body.get("stream"):
            start = body.get("logprob_start_len", 0) + 1
            self.reply(
                200,
                self.shaped(
                    [server.entry(ids[:at], top, ids[at]) for at in range(start, len(ids))], "input"
                ),
            )
            return
        self.reply(200)
        sampler, entries = body.get("sampling_params", {}), []
        for _ in range(body.get("max_tokens") or sampler["max_new_tokens"]):
            entries.append(server.entry(ids, top, temperature=sampler.get("temperature", 1)))
            ids = [*ids, entries[-1][0]]
            data = f"data: {json.dumps(self.shaped(entries, 'output'))}\n\n".encode()
            if fault == "cut" and len(entries) == 2:
                self.wfile.write(data[:20])
                return
            self.wfile.write(data)
        self.wfile.write(b"data: [DONE]\n\n")

    def shaped(self, entries, side):
        first = [None] * (side == "input")  # a prompt's first token has no probability
        if self.server.engine == "sglang":
            meta = {
                f"{side}_token_logprobs": [[None, 0, None] for _ in first]
                + [[v, t, None] for t, v, _ in entries],
                f"{side}_top_logprobs": first
                + [[[v, t, None] for t, v in top] for *_, top in entries],
            }
            return {"meta_info": meta | {"completion_tokens": len(entries)}}
        entries = entries if first else entries[-1:]
        logprobs = {
            "tokens": ["token_id:0" for _ in first] + [f"token_id:{t}" for t, *_ in entries],
            "token_logprobs": first + [value for _, value, _ in entries],
            "top_logprobs": first
            + [{f"token_id:{t}": v for t, v in [own, *top]} for *own, top in entries],
        }
        return {"choices": [{"logprobs": logprobs}]}

    def reply(self, status, body=None):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")
