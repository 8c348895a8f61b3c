"""What the server's tests share."""

import time

import httpx2

import lmtui

KEY = "sesame-1234"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "The cat", "max_tokens": 4000, "logit_bias": {"1": -100}, "seed": 1}
"""The fake model's end token is ruled out."""


class Recorder(lmtui.Observer):
    def __init__(self):
        self.heard, self.open, self.closed = [], [], []

    def began(self, exchange):
        self.open.append(exchange)
        self.heard.append("began")

    def prompted(self, exchange):
        self.heard.append("prompted")

    def wrote(self, exchange, event):
        self.heard.append(type(event).__name__)

    def ended(self, exchange):
        self.heard.append("ended")
        self.open = [each for each in self.open if each is not exchange]
        self.closed.append(exchange)


def http_client(server):
    headers = {"Authorization": f"Bearer {server.key}"}
    return httpx2.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
