"""Runs the uv beside this Python with pip's settings, which uv does not read by itself.

So a machine's mirror, folder of wheels, constraints and certificates apply to both alike.
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "constraint": "UV_CONSTRAINT",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def pip_settings():
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = dict(line.split("=", 1) for line in listed.splitlines() if "=" in line)
    return {
        name.removeprefix(section): ast.literal_eval(value).strip()
        for section in ("global.", "install.", ":env:.")  # each wins over the one before
        for name, value in found.items()
        if name.startswith(section)
    }


def main():
    settings, arguments = pip_settings(), sys.argv[1:]
    if links := settings.get("find-links"):
        settings["find-links"] = ",".join(links.split())
    for name, variable in VARIABLES.items():
        if settings.get(name):
            os.environ.setdefault(variable, settings[name].replace("\n", " "))
    if settings.get("extra-index-url"):
        os.environ.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # as pip does
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        arguments.append("--no-index")
    uv = Path(sys.executable).with_name("uv")
    os.execv(uv, [uv, *arguments])


if __name__ == "__main__":
    main()
