"""The variable that holds servers' keys, and whom a key without an address belongs to."""

import os
from collections.abc import Sequence

KEY_VARIABLE = "LMTUI_API_KEY"
SOCKET = "unix:"
"""What an address starts with if it is the path of a Unix socket, which takes no key."""


def bind_bare_key(urls: Sequence[str]) -> None:
    """Gives a bare key to these addresses for good, here and in the processes that we start."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    urls = [url for url in urls if not url.startswith(SOCKET)]
    if urls and key and "://" not in key:
        os.environ[KEY_VARIABLE] = ",".join(f"{url}={key}" for url in urls)
