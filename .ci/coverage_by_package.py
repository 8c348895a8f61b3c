"""Prints the share of each package's statements that the last measured run of the tests reached."""

from collections import Counter
from pathlib import Path

from coverage import Coverage

coverage = Coverage()
coverage.load()
statements, missed = Counter(), Counter()
for file in Path("lmtui").rglob("*.py"):
    _, lines, _, not_run, _ = coverage.analysis2(str(file))
    for package in (file.parts[1] if len(file.parts) > 2 else "(top)", "total"):
        statements[package] += len(lines)
        missed[package] += len(not_run)

print(f"{'Package':<12}{'Statements':>11}{'Covered':>9}")
for package in sorted(statements, key=lambda name: (name == "total", name)):
    print(
        f"{package:<12}{statements[package]:>11,}{1 - missed[package] / statements[package]:>9.0%}"
    )
