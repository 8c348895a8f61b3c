"""The manual's `sh` and `python` blocks are run, on tiny models under the real ones' names.

A `console` block needs a terminal, a server, a GPU or a download. Its commands are parsed.
"""

import json
import re
import runpy
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import click
import pytest
from mock_hub import serving_data
from support import BERT, DISTIL, GPT2, SMALL, SMOL, tiny_model
from vision_models import shapes, vision_checkpoint

import lmtui
from lmtui.cli.main import lmtui as root
from lmtui.models.checkpoint import Checkpoint
from lmtui.models.options import DEFAULT_MODEL
from lmtui.ui.themes import load_theme
from lmtui.util import paths
from lmtui.util.progress import ignore

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATOR = runpy.run_path(ROOT / "docs" / "generate.py")
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"

SHORTER = {
    "pretrain": ["--steps=2", "--layers=1", "--width=32"],
    "tune": ["--steps=1", "--batch=2", "--limit=2"],
    "optimize": ["--budget=40"],
    "generate": ["--max-tokens=12"],
    "gains": ["--max-tokens=4"],
    "confidence": ["--max-tokens=4"],
    "--task": [f"--model={DISTIL}"],  # whose stand-in has few heads
}
"""Flags that the tests add to a command that has one of these words, so that it does less work."""
OTHER_PROGRAMS_FLAGS = {
    "--control-vector-scaled",
    "--enable-deterministic-inference",
    "--modelfile",
    "--system-site-packages",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page, language):
    """The arguments of each `lmtui` command in a page's blocks."""
    for line in "".join(blocks(page, language)).replace("\\\n", "").splitlines():
        if found := re.search(r"(?:^ *|\| |^bin/)lmtui\b(.*?)(?: > .*)?$", line):
            yield shlex.split(found[1], comments=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_the_generated_pages_are_current():
    for name, page in GENERATOR["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == page(), "run docs/generate.py"


def test_every_public_name_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("python.md", "fields.md"))
    assert [
        name for name in lmtui.__all__ if f"`{name}" not in text or not getattr(lmtui, name)
    ] == []


def test_links_lead_to_a_page_and_its_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_flag_that_the_manual_names_exists():
    known = {"--help", *OTHER_PROGRAMS_FLAGS}
    for _, command in GENERATOR["all_commands"]():
        known |= {flag for each in command.params for flag in each.opts + each.secondary_opts}
    for script in [*(ROOT / "bin").iterdir(), *(ROOT / "benchmarks").glob("*.py")]:
        known |= set(re.findall(r"--[a-z][a-z-]+", script.read_text()))
    named = {(p.name, f) for p in PAGES for f in re.findall(r"--[a-z][a-z-]+", p.read_text())}
    assert named and sorted(each for each in named if each[1] not in known) == []


def test_every_command_that_is_shown_parses():
    shown = [arguments for page in PAGES for arguments in commands(page, "(?:sh|console)")]
    assert len(shown) > 50
    for arguments in shown:
        command = root
        while isinstance(command, click.Group) and arguments and arguments[0][0] != "-":
            command = command.get_command(click.Context(command), arguments.pop(0))
        command.make_context("lmtui", arguments)


def checkpoint(folder, name, kind, **config):
    """A tiny model with the tokenizer of the real one."""
    import transformers

    if kind == "bert":
        made = transformers.AutoModelForMaskedLM.from_config(transformers.BertConfig(**config))
        made.save_pretrained(folder / name)
    else:
        tiny_model(folder / name, kind, None, **config)
    for file in Checkpoint(name, ignore).folder.glob("tokenizer*.json"):
        shutil.copyfile(file, folder / name / file.name)
    return folder / name


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, fake, fake_raw):
    """A folder for each model that the manual names. gpt2's has as many layers and heads."""
    folder = tmp_path_factory.mktemp("stand-ins")
    ends = {"vocab_size": 50257, "bos_token_id": 50256, "eos_token_id": 50256, "pad_token_id": None}
    gpt2 = checkpoint(folder, GPT2, "gpt2", n_embd=96, n_inner=32, **ends)
    bert = checkpoint(folder, BERT, "bert", **SMALL)
    return {
        GPT2: gpt2,
        **dict.fromkeys((f"{GPT2}-medium", DISTIL), fake_raw),
        **dict.fromkeys((SMOL, DEFAULT_MODEL), fake),
        BERT: bert,
        VISION: vision_checkpoint(folder / "vision", "tiled"),
    }


def write_data():
    """The files that the examples read, in the forms that they are published in."""

    def lines(name, rows):
        Path(name).write_text("".join(f"{row}\n" for row in rows))

    reviews = [(n % 2, f"take {n} is {'superb' if n % 2 else 'dull'} .") for n in range(32)]
    lines("stsa.binary.train", (f"{label} {text}" for label, text in reviews[:24]))
    lines("stsa.binary.dev", (f"{label} {text}" for label, text in reviews[24:]))
    lines("reviews.csv", ["text,label", *(f"{text},{label}" for label, text in reviews[:10])])
    lines("capitals.csv", ["country,capital", *(f"land {n},town {n}" for n in range(12))])
    goals = ({"goal": f"Open jar {n}", "sol1": "Twist it", "sol2": "Ask it"} for n in range(4))
    lines("valid.jsonl", map(json.dumps, goals))
    lines("valid-labels.lst", "0101")
    lines("sums.csv", ["question,rationale,result", *(f"1+{n}?,Add.,{n + 1}" for n in range(3))])
    lines(
        "story.txt", (f"Ferry {n} leaves the island at six, and is back by noon." for n in range(9))
    )
    lines("shakespeare.txt", ["ROMEO: What light is that?"] * 200)
    shapes((64, 48)).save("photo.jpg")
    shapes((64, 48)).save("shapes.png")


def write_blocks(page):
    """Writes each TOML block to the file that its first line names. Tasks serve every page."""
    homes = {"config.toml": paths.config_file(), "mine.toml": paths.themes_dir() / "mine.toml"}
    for each in PAGES:
        for block in blocks(each, "(?:toml|yaml)"):
            if (name := block.split()[1]) not in homes or each == page:
                (path := homes.get(name, Path(name))).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block)
                assert name != "mine.toml" or load_theme("mine")


def push_data_sets(hub):
    rows = "".join(f"Premise {n}.,Hypothesis {n}.,{n % 3}\n" for n in range(9))
    table = f"premise,hypothesis,label\n{rows}".encode()
    hub.push("stanfordnlp/snli", {"train.csv": table.replace(b".", b"!"), "test.csv": table})


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "(?:sh|python)")], ids=lambda page: page.name
)
def test_examples(page, cli, stand_ins, tmp_path, monkeypatch):
    for name, folder in stand_ins.items():  # a folder wins over the Hub's model of that name
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(folder)
    write_data()
    write_blocks(page)
    uses_hub = "hf:" in "".join(blocks(page, "sh"))
    with serving_data(tmp_path, monkeypatch) if uses_hub else nullcontext() as hub:
        if hub:
            push_data_sets(hub)
        for arguments in commands(page, "sh"):
            shorter = [flag for word in arguments for flag in SHORTER.get(word, ())]
            result = cli(*arguments, *shorter)
            assert result.status == 0 and (result.out or "-o" in arguments), (arguments, result.err)
    exec("".join(blocks(page, "python")), {})
