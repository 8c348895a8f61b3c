"""A Hub on this machine: repositories with commits and branches, held in memory."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTES = {
    "info": re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?"),
    "tree": re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)"),
    "file": re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)"),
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
