"""Fails on code that is not wired in: modules that no start of lmtui imports, and dead code.

Only lmtui itself counts as a user, so a function that just a test calls is dead.
"""

import re
import sys
import tomllib
from pathlib import Path

import grimp
from vulture import Vulture

from lmtui.cli.main import COMMANDS

PUBLIC = Path("lmtui/__init__.pyi")


def unreached_modules():
    graph = grimp.build_graph("lmtui", cache_dir=None)
    starts = {
        "lmtui.__main__",
        "lmtui.host.server",  # the app's model process
        "lmtui.backends.pytorch.export",  # and a conversion's children
        "lmtui.backends.pytorch.reference",
        *(f"lmtui{name}" for name in re.findall(r"^from (\S+)", PUBLIC.read_text(), re.MULTILINE)),
        *(f"lmtui.cli.{target.partition(':')[0]}" for target in COMMANDS.values()),
        *graph.find_matching_modules("lmtui.ui.*.screen"),  # imported by their tab's name
        *graph.find_matching_modules("lmtui.ui.*.actions"),
    }
    reached = starts.union(*map(graph.find_upstream_modules, starts))
    return [
        f"{module}: no command, screen or public name imports it"
        for module in sorted(graph.modules - reached)
        if not graph.find_children(module)
    ]


def dead_code():
    settings = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["vulture"]
    vulture = Vulture(
        ignore_names=settings["ignore_names"], ignore_decorators=settings["ignore_decorators"]
    )
    vulture.scavenge([*settings["paths"], PUBLIC])
    return [item.get_report() for item in vulture.get_unused_code() if is_ours_to_use(item)]


def is_ours_to_use(item):
    """Libraries read attributes, and users the fields of results. Ruff checks the imports."""
    if item.typ == "variable":
        return not item.filename.read_text().split("\n")[item.first_lineno - 1].startswith(" ")
    return item.typ not in ("attribute", "import")


if __name__ == "__main__":
    sys.exit("\n".join(unreached_modules() + dead_code()) or 0)
