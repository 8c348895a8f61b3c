"""The manual's `sh` and `python` blocks are run. Blocks marked `console` are only shown."""

import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import lmtui
from lmtui.comparison.windows import sample_text
from lmtui.ui.themes import load_theme
from lmtui.util import paths

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

RESULT_MODULES = (
    "decoding.events",
    "text.prompt",
    "models.options",
    "analysis.results",
    "inspection.results",
    "fewshot.results",
    "fewshot.summary",
    "fewshot.significance",
    "fewshot.search.plan",
    "steering.results",
    "explain.results",
    "training.results",
    "backends.llama.conversion.pipeline",
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_generated_pages_are_current():
    for name, page in runpy.run_path(ROOT / "docs" / "generate.py")["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == page(), "run docs/generate.py"


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "python.md").read_text()
    assert [
        name for name in lmtui.__all__ if f"`{name}" not in text or not getattr(lmtui, name)
    ] == []


def test_each_result_lists_its_fields():
    section = (ROOT / "docs" / "python.md").read_text().partition("## Results")[2]
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*)", section, re.MULTILINE))
    rows["Token"] += rows["Next"]
    rows["Measures"] += rows["Score"]
    homes = [import_module(f"lmtui.{name}") for name in RESULT_MODULES]
    missing = []
    for name, row in rows.items():
        kind = next(getattr(home, name) for home in homes if hasattr(home, name))
        missing += [f"{name}.{f}" for f in kind.__struct_fields__ if f"`{f}`" not in row]
    assert rows and missing == []


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([^)#]+)", page.read_text())
    ]
    assert [link for link in links if not link.exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "(?:sh|python|toml)")], ids=lambda page: page.name
)
def test_examples(page, cli):
    Path("story.txt").write_text(sample_text()[:200])
    Path("reviews.csv").write_text(
        "text,label\ndull,0\nsuperb,1\nawful,0\nlovely,1\nweak,0\nfine,1\n"
    )
    homes = {"config.toml": paths.config_file(), "mine.toml": paths.themes_dir() / "mine.toml"}
    for block in blocks(page, "toml"):
        name = block.split()[1]  # its first line is a comment that names it
        (path := homes.get(name, Path(name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
        assert name != "mine.toml" or load_theme("mine")
    for line in "".join(blocks(page, "sh")).splitlines():
        result = cli(*shlex.split(line, comments=True)[1:])
        assert result.status == 0 and result.out, (line, result.err)
    exec("".join(blocks(page, "python")), {})
