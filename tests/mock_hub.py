"""A Hub on this machine: repositories with commits and branches, held in memory."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants, hf_api

_ROUTES = {
    "info": re.compile(
        r"/api/(models|datasets)/(?P<repo>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?"
    ),
    "tree": re.compile(r"/api/(models|datasets)/(?P<repo>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)"),
    "file": re.compile(
        r"(/datasets)?/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)"
    ),
}


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refs, self.commits, self.requests = {}, {}, []

    def push(self, repo, files, branch="main"):
        """`files` is a folder, or names with their bytes. Returns the commit."""
        if not isinstance(files, dict):
            files = {file.name: file.read_bytes() for file in files.iterdir()}
        commit = hashlib.sha1(f"{len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(repo, {}).update({branch: commit, commit: commit})
        return commit


@contextmanager
def serving(tmp_path, monkeypatch):
    """A mock that the Hub's client talks to, with an empty cache."""
    server = MockHub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.utils._cache_manager.HF_HUB_CACHE", tmp_path / "hub")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.shutdown()
    server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append(path)
        for kind, route in _ROUTES.items():
            if match := route.fullmatch(path):
                return self._serve(kind, match)
        return self._refuse("RepoNotFound")

    do_HEAD = do_GET

    def _serve(self, kind, match):
        if (refs := self.server.refs.get(match["repo"])) is None:
            return self._refuse("RepoNotFound")
        if (commit := refs.get(unquote(match["revision"] or "main"))) is None:
            return self._refuse("RevisionNotFound")
        files, headers = self.server.commits[commit], {"X-Repo-Commit": commit}
        if kind == "info":
            return self._send(200, json.dumps({"id": match["repo"], "sha": commit}).encode(), {})
        if kind == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": _digest(data)}
                for name, data in files.items()
            ]
            return self._send(200, json.dumps(tree).encode(), {})
        if (data := files.get(unquote(match["file"]))) is None:
            return self._send(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        return self._send(200, data, headers | {"ETag": f'"{_digest(data)}"'})

    def _refuse(self, code):
        self._send(404, b"", {"X-Error-Code": code})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _digest(data):
    return hashlib.sha1(data).hexdigest()
