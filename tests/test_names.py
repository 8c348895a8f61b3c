"""Each public class has a name of its own."""

import ast
from collections import Counter
from pathlib import Path

import lmtui


def test_no_two_public_classes_share_a_name():
    files = Path(lmtui.__file__).parent.rglob("*.py")
    nodes = (node for file in files for node in ast.parse(file.read_text("utf-8")).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    shared = {name for name, times in names.items() if times > 1 and name[0] != "_"}
    assert shared == {"Point"}  # the manual shows both: an experiment's, and a hook's
