"""A program that follows the released manual keeps working. promised.toml lists what that shows."""

import inspect
import json
import re
import shutil
import tomllib
from ast import literal_eval
from functools import cache, reduce
from importlib import import_module
from pathlib import Path

import click
import pytest
from support import BERT, CAT, folder_of

import lmtui
from lmtui.cli.main import lmtui as root

WRITTEN = Path(__file__).with_name("written")
PROMISED = tomllib.loads(Path(__file__).with_name("promised.toml").read_text())
FLAG_GROUPS = ("MODEL", "DECODING")
TEXT = "The ferry leaves the island at six, and anyone who misses it waits until noon."
COMMANDS = {
    "next": ["next", CAT, "-m", "{causal}", "-b", "torch", "--top-k", "2"],
    "generate": ["generate", CAT, "-m", "{causal}", "-b", "torch", "--max-tokens=2", "--seed=1"],
    "beams": ["generate", CAT, "-m", "{causal}", "-b", "torch", "--max-tokens=2", "--beams=2"],
    "eval": ["eval", "task.toml", "-m", "{causal}", "-b", "torch", "--shots=2", "--limit=2"],
    "tune": ["tune", "task.toml", "-m", "{causal}", "-o", "tuned", "--steps=1", "--limit=2"],
    "score": ["score", "text.txt", "-m", "{causal}", "--tokens", "--contrast"],
    "compare": ["compare", "text.txt", "-m", "{causal}"],
    "ladder": ["compare", "text.txt", "-m", "{causal}", "--ladder"],
    "free": ["compare", "text.txt", "-m", "{causal}", "--free", "--seed=1"],
    "tokens": ["tokens", CAT, "-m", "{causal}"],
    "neighbours": ["similar", "cat", "-m", "{masked}"],
    "similar": ["similar", "cat", "a cat", "the cat", "-m", "{masked}"],
    "attention": ["attention", CAT, "-m", "{causal}"],
    "lens": ["lens", CAT, "-m", "{causal}"],
    "fill": ["fill", "The cat sat on the [MASK].", "-m", "{masked}", "--vs-model", "{causal}"],
    "classify": ["classify", CAT, "-m", "{classifier}"],
    "model": ["model", "-m", "{causal}"],
    "export": ["export", "session.jsonl"],
    "convert": ["convert", "-m", "{causal}"],
}


@cache
def homes():
    """The module of each class. The manual names results that `import lmtui` does not give."""
    package = Path(lmtui.__file__).parent
    return [
        (name, ".".join(file.relative_to(package.parent).with_suffix("").parts))
        for file in package.rglob("*.py")
        for name in re.findall(r"^class (\w+)", file.read_text(), re.MULTILINE)
    ]


def named(path):
    name, *members = path.split(".")
    modules = ["lmtui"] if name in lmtui.__all__ else [at for each, at in homes() if each == name]
    assert len(modules) == 1, f"{name} should name one thing, and is in {modules}"
    return reduce(getattr, [name, *members], import_module(modules[0]))


def test_the_public_names_are_there():
    assert [name for name in PROMISED["names"].split() if not hasattr(lmtui, name)] == []


def test_the_hook_points_are_there():
    from lmtui.inspection.view import Point, Site

    assert Point(Site.HEADS, 10).layer == 10


@pytest.mark.parametrize("name", PROMISED["calls"])
def test_a_call_works_as_the_manual_writes_it(name):
    signature = inspect.signature(named(name))
    written = [each.partition("=") for each in re.findall(r"[^, ]+", PROMISED["calls"][name])]
    by_place = ["self"] * ("." in name) + [a for a, is_keyword, _ in written if not is_keyword]
    by_place = [each for each in by_place if not each.startswith("**")]
    signature.bind(*by_place, **{each: None for each, is_keyword, _ in written if is_keyword})
    assert list(signature.parameters)[: len(by_place)] == by_place
    for keyword, _, default in written:
        if default and keyword in signature.parameters:
            assert signature.parameters[keyword].default == literal_eval(default), keyword


@pytest.mark.parametrize("name", PROMISED["fields"])
def test_a_class_has_its_fields(name):
    assert set(PROMISED["fields"][name].split()) - set(dir(named(name))) == set()


@pytest.mark.parametrize("name", [each for each in PROMISED["flags"] if each not in FLAG_GROUPS])
def test_a_command_has_its_flags(name):
    command, context = root, click.Context(root)
    for word in name.removeprefix("lmtui").split():
        command = command.get_command(context, word)
    words = PROMISED["flags"][name].split()
    promised = " ".join(PROMISED["flags"][w] if w in FLAG_GROUPS else w for w in words).split()
    flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    assert set(promised) - flags == set()


@pytest.fixture(scope="session")
def berts(tmp_path_factory):
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("berts")
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.BertConfig(num_attention_heads=2, **shape)
    transformers.BertForMaskedLM(config).save_pretrained(folder / "masked")
    transformers.BertForSequenceClassification(config).save_pretrained(folder / "classifier")
    folders = {name: folder / name for name in ("masked", "classifier")}
    for each in folders.values():
        for file in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(folder_of(BERT) / file, each / file)
    return folders


def json_paths(value, path=""):
    """The path of every field, such as `runs.items.gold`."""
    if isinstance(value, list):
        return {found for each in value for found in json_paths(each, path)}
    if not isinstance(value, dict):
        return set()
    inner = (json_paths(each, f"{path}{key}.") for key, each in value.items())
    return {path + key for key in value}.union(*inner)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_json_has_its_fields(cli, fake, berts, name):
    for file in ("task.toml", "reviews.csv", "session.jsonl"):
        shutil.copy(WRITTEN / file, file)
    Path("text.txt").write_text(TEXT)
    result = cli(*(each.format(causal=fake, **berts) for each in COMMANDS[name]), "--json")
    assert result.status == 0, result.err
    found = json_paths(result.lines or json.loads(result.out))
    assert set(PROMISED["json"][name].split()) - found == set()
