"""One server's address: where its routes lie, which key is its own, and how it is reached."""

import ipaddress
import os
import re
from urllib.request import getproxies, proxy_bypass

import httpx2

from lmtui.models.options import ModelOptions
from lmtui.remote.keys import KEY_VARIABLE, SOCKET
from lmtui.util.config import read_config
from lmtui.util.errors import LmtuiError

_VERSION = re.compile(r"/v\d\w*(/|$)")


class Address:
    def __init__(self, url: str) -> None:
        self.host = host_of(url)
        socket = self.host if url.startswith(SOCKET) else None
        url = "http://localhost" if socket else url.rstrip("/")
        parsed = httpx2.URL(url)
        self.root = url.removesuffix("/v1")
        """Where an engine's own routes lie."""
        self.bases = [f"{self.root}/v1"]
        """Where the OpenAI API's routes may lie, the likeliest first."""
        if url == self.root and parsed.path.strip("/"):
            self.bases.insert(0 if _VERSION.search(parsed.path) else 1, url)
        self.base = self.bases[0]
        self.key = "" if socket else _keys().get(_origin(url), "")
        self.slots = 16
        """How many requests it works on at once."""
        self.busy = 0
        self.is_lost = False
        self.not_before = 0.0
        """When a rate limit lets it be asked again, by `time.monotonic`."""
        is_local = _is_loopback(parsed.host)
        has_proxy = {parsed.scheme, "all"} & getproxies().keys()
        self.is_proxied = bool(has_proxy and not is_local and not proxy_bypass(parsed.host))
        limits = httpx2.Limits(max_connections=None)  # the slots bound them
        self.http = httpx2.Client(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            limits=limits,
            # A transport of its own takes no proxy.
            transport=httpx2.HTTPTransport(limits=limits, uds=socket) if is_local else None,
        )

    def url_of(self, path: str) -> str:
        """Returns a route's URL. A path under /v1 is one of the OpenAI API's."""
        return self.base + path.removeprefix("/v1") if path.startswith("/v1/") else self.root + path

    @property
    def key_advice(self) -> str:
        return f"Set {KEY_VARIABLE}={_origin(self.root)}=KEY."


def host_of(url: str) -> str:
    if url.startswith(SOCKET):
        return url.removeprefix(SOCKET)
    return httpx2.URL(url).netloc.decode()


def _keys() -> dict[str, str]:
    """Returns the keys, by the origin that each was given for.

    The variable holds ADDRESS=KEY pairs between commas, or one bare key. If `bind_bare_key` has
    not given that one away, it is for the addresses in LMTUI_URL, or else in the config file.
    """
    text = os.environ.get(KEY_VARIABLE, "").strip()
    if not (text.isascii() and text.isprintable()):
        raise LmtuiError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
    if not text:
        return {}
    if "://" not in text:
        standing = ModelOptions(url=os.environ.get("LMTUI_URL") or read_config().url)
        return dict.fromkeys(map(_origin, standing.urls), text)
    keys = {}
    for pair in re.split(r"[,\s]+(?=https?://)", text.strip(",")):
        if not (match := re.fullmatch(r"(https?://[\w.:\[\]-]+)(?:/[^=]*)?=(.+)", pair)):
            raise LmtuiError(
                f"{KEY_VARIABLE} must look like http://HOST:PORT=KEY, with commas between several."
            )
        try:
            keys[_origin(match[1])] = match[2]
        except httpx2.InvalidURL:  # its message could quote a key
            raise LmtuiError(f"{KEY_VARIABLE} holds an address that is not valid.") from None
    return keys


def _origin(url: str) -> str:
    return f"{httpx2.URL(url).scheme}://{host_of(url)}"


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address
