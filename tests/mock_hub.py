"""A Hub on this machine: repositories with commits and branches, held in memory."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants, hf_api

_ROUTES = {
    "info": re.compile(
        r"/api/(models|datasets)/(?P<repo>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?"
    ),
    "tree": re.compile(
        r"/api/(models|datasets)/(?P<repo>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)(/(?P<folder>.*))?"
    ),
    "paths": re.compile(r"/api/datasets/(?P<repo>[^/]+/[^/]+)/paths-info/(?P<revision>[^/]+)"),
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
def serving_data(tmp_path, monkeypatch):
    """The same for the datasets library."""
    from datasets import config

    with serving(tmp_path, monkeypatch) as server:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(config, "HF_ENDPOINT", server.url)
        template = server.url + "/datasets/{repo_id}/resolve/{revision}/{path}"
        monkeypatch.setattr(config, "HUB_DATASETS_URL", template)
        monkeypatch.setattr(config, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        monkeypatch.setattr(config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
        yield server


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

    do_HEAD = do_POST = do_GET

    def _serve(self, kind, match):
        if (refs := self.server.refs.get(match["repo"])) is None:
            return self._refuse("RepoNotFound")
        if (commit := refs.get(unquote(match["revision"] or "main"))) is None:
            return self._refuse("RevisionNotFound")
        files, headers = self.server.commits[commit], {"X-Repo-Commit": commit}
        if kind == "info":
            siblings = [{"rfilename": name} for name in files]
            info = {"id": match["repo"], "sha": commit, "siblings": siblings}
            return self._send(200, json.dumps(info).encode(), {})
        if kind == "tree":
            folder = PurePosixPath(unquote(match["folder"] or ""))
            is_deep = "recursive=true" in self.path.lower()
            tree = [
                entry
                for path, entry in _entries(files).items()
                if folder == path.parent or (is_deep and folder in path.parents)
            ]
            if tree or not match["folder"]:
                return self._send(200, json.dumps(tree).encode(), {})
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        if kind == "paths":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            found = [each for each in _entries(files).values() if each["path"] in asked["paths"]]
            return self._send(200, json.dumps(found).encode(), {})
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
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _entries(files):
    """The files and their folders, as the Hub lists them."""
    entries = {}
    for name, data in files.items():
        for folder in (path := PurePosixPath(name)).parents[:-1]:
            entries[folder] = {"type": "directory", "path": str(folder), "oid": _digest(b"")}
        entries[path] = {"type": "file", "path": name, "size": len(data), "oid": _digest(data)}
    return entries


def _digest(data):
    return hashlib.sha1(data).hexdigest()
