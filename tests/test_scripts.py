"""The benchmarks and the manual's scripts are too slow to run here, but what they import exists."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = [*sorted(ROOT.glob("benchmarks/*.py")), *sorted(ROOT.glob("docs/*.py"))]

pytestmark = pytest.mark.slow


def exists(module, name):
    if hasattr(import_module(module), name):
        return True
    try:
        return bool(import_module(f"{module}.{name}"))
    except ModuleNotFoundError:
        return False


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_script_names_only_what_exists(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_text())):
        match node:
            case ast.ImportFrom(module=str(module)) if module.partition(".")[0] == "lmtui":
                used |= {(module, each.name) for each in node.names}
            case ast.Attribute(value=ast.Name(id="lmtui")) if script.name != "generate.py":
                used.add(("lmtui", node.attr))  # there, `lmtui` is the command
    assert [each for each in used if not exists(*each)] == []
