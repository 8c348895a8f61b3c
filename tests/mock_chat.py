"""Servers that give text and no token ids, and recite a script: OpenAI, OpenRouter and Ollama."""

import json
import math
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from mock_servers import LocalServer

COUNT = ("One", " two", " three")


def said(text, logprob=-0.5, others=(" x", " y")):
    """A token's text and its entry. The other candidates are each less likely than the last."""
    top = [(text, logprob)] if logprob > -20 else []
    top += [(other, math.log(0.2 / 2**at)) for at, other in enumerate(others)]
    listed = [{"token": token, "logprob": value} for token, value in top]
    return text, [{"token": text, "logprob": logprob, "top_logprobs": listed}]


class ChatServer(LocalServer):
    def __init__(self, kind, base="/v1", most_candidates=20, key=None, template="[{}]"):
        self.kind, self.base, self.most_candidates = kind, base, most_candidates
        self.key, self.template = key, template
        self.script, self.ending = [said(word) for word in COUNT], "stop"
        self.deltas = []
        """What the stream holds after the script, such as the pieces of a call."""
        self.longest_stream = math.inf
        self.bodies, self.keys = [], []
        self.faults = []
        """What the next requests for text meet: a status, a message and any headers."""
        super().__init__(Handler)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *given):
        pass

    def do_GET(self):
        kind, base = self.server.kind, self.server.base
        card = {"id": "m:latest" if kind == "ollama" else "m"}
        if kind == "openrouter":
            card |= {"top_provider": {}, "supported_parameters": []}
        routes = {f"{base}/models": {"data": [card]}}
        if kind == "openrouter":
            routes[f"{base}/models/m/endpoints"] = {"data": {"endpoints": _ENDPOINTS}}
        if kind == "ollama":
            running = {"name": card["id"], "context_length": 4096, "digest": "abc"}
            routes |= {"/api/version": {"version": "0.30.0"}, "/api/ps": {"models": [running]}}
        if self.is_admitted():
            path = urlsplit(self.path).path
            self.reply(200 if path in routes else 404, routes.get(path))

    def do_POST(self):
        server, path = self.server, urlsplit(self.path).path
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.is_admitted():
            return
        if path == "/api/show":
            self.reply(200, {"template": "a template"})
        elif body.get("_debug_render_only"):
            text = server.template.format(body["messages"][-1]["content"])
            self.reply(200, {"_debug_info": {"rendered_template": text}})
        elif path not in ("/api/generate", f"{server.base}/chat/completions"):
            self.reply(404, {"error": "no such route"})
        elif server.faults:
            status, message, *headers = server.faults.pop(0)
            self.reply(status, {"error": message}, *headers)
        elif body["top_logprobs"] > server.most_candidates:
            self.reply(400, {"error": f"top_logprobs is at most {server.most_candidates}"})
        else:
            server.bodies.append(body)
            self.reply(200)
            events = self.ollama(body) if server.kind == "ollama" else self.chat()
            self.wfile.write("".join(events).encode())

    def chat(self):
        choices = [
            {"delta": {"content": text}, "logprobs": {"content": entries} if entries else None}
            for text, entries in self.server.script
        ]
        choices += [{"delta": delta} for delta in self.server.deltas]
        for choice in [*choices, {"delta": {}, "finish_reason": self.server.ending}]:
            yield f"data: {json.dumps({'choices': [choice]})}\n\n"

    def ollama(self, body):
        """It goes on from the part of the script that the prompt ends in."""
        script, most = self.server.script, self.server.longest_stream
        begun = [*range(len(script) + 1)][::-1]
        start = next(n for n in begun if body["prompt"].endswith("".join(t for t, _ in script[:n])))
        for at, (text, entries) in enumerate(script[start:]):
            if at == most:
                return
            yield json.dumps({"response": text, "logprobs": entries, "done": False}) + "\n"
        if most:
            yield json.dumps({"response": "", "done": True, "done_reason": "stop"}) + "\n"

    def is_admitted(self):
        self.server.keys.append(key := self.headers["Authorization"])
        if self.server.key and key != f"Bearer {self.server.key}":
            self.reply(401, {"error": "who?"})
            return False
        return True

    def reply(self, status, body=None, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")


_ENDPOINTS = [
    {
        "tag": tag,
        "quantization": precision,
        "context_length": 8192,
        "pricing": {"completion": price},
        "supported_parameters": ["temperature", "top_p", "max_tokens", *more],
    }
    for tag, precision, price, more in (
        ("mute", "fp32", "0.1", []),
        ("rough", "int4", "0.1", ["logprobs", "top_logprobs"]),
        ("dear", "bf16", "0.9", ["logprobs", "top_logprobs"]),
        ("fair", "bf16", "0.2", ["logprobs", "top_logprobs"]),
    )
]
