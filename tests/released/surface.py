"""Describes what scripts rely on: the API, the flags and the JSON fields.

The same functions describe the release, in `write.py`, and today's code, in the tests.
"""

import inspect
import json
import shutil
from pathlib import Path
from typing import get_args

import click
import msgspec
from support import BERT, CAT, folder_of

import lmtui
from lmtui.cli.main import lmtui as root

WRITTEN = Path(__file__).with_name("written")
TEXT = "The ferry leaves the island at six, and anyone who misses it waits until noon."
COMMANDS = {
    "next": ["next", CAT, "-m", "{causal}", "-b", "torch", "--top-k", "2"],
    "generate": ["generate", CAT, "-m", "{causal}", "-b", "torch", "--max-tokens=2", "--seed=1"],
    "beams": ["generate", CAT, "-m", "{causal}", "-b", "torch", "--max-tokens=2", "--beams=2"],
    "eval": ["eval", "task.toml", "-m", "{causal}", "-b", "torch", "--shots=2", "--limit=2"],
    "eval generated": ["eval", "arithmetic", "-m", "{causal}", "--limit=1", "--max-tokens=2"],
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
    "sessions": ["sessions"],
    "export": ["export", "session.jsonl"],
    "convert": ["convert", "-m", "{causal}"],
    "cache": ["cache"],
    "bench": ["bench", "sampler", "-m", "{causal}", "--rounds=1"],
    "doctor": ["doctor"],
    "config": ["config"],
}
_ONLY_SOMETIMES = {"hex", "same_top", "guessed", "accepted", "trim", "finish"}
"""Left out at their defaults, so that whether they show depends on the model's numbers."""


def released(name):
    return json.loads((WRITTEN / name).read_text("utf-8"))


def lay_out(sessions):
    """The files that `COMMANDS` read, in the working folder."""
    for name in ("task.toml", "reviews.csv", "session.jsonl"):
        shutil.copy(WRITTEN / name, name)
    Path("text.txt").write_text(TEXT)
    sessions.mkdir(parents=True, exist_ok=True)
    shutil.copy("session.jsonl", sessions)


def tiny_berts(folder):
    import torch
    import transformers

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


def json_fields(value, path=""):
    """The path of every field, such as `runs.items.gold`."""
    if isinstance(value, list):
        return {field for each in value for field in json_fields(each, path)}
    if not isinstance(value, dict):
        return set()
    found = set()
    for key in value.keys() - _ONLY_SOMETIMES:
        if not key.isdecimal():
            found |= {path + key} | json_fields(value[key], f"{path}{key}.")
    return found


def flags():
    """For each command, its arguments in order, and what each of its flags takes."""
    context = click.Context(root)
    commands = {name: root.get_command(context, name) for name in root.list_commands(context)}
    return {name: _flags_of(each) for name, each in ({"lmtui": root} | commands).items()}


def _flags_of(command):
    found = {}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for place, each in enumerate(arguments, 1):
        found[f"argument {place}"] = ["many"] if each.nargs == -1 else []
    for each in command.params:
        if isinstance(each, click.Option):
            takes = ["switch"] if each.is_flag else [f"{each.nargs} value"]
            if each.multiple:
                takes.append("repeats")
            if each.envvar:
                takes.append(each.envvar)
            if type(each.default) in (int, str):
                takes.append(f"default {each.default}")
            takes += getattr(each.type, "choices", ())
            found |= dict.fromkeys([*each.opts, *each.secondary_opts], takes)
    return found


def api():
    """Each name that `import lmtui` leads to, with its parameters if it can be called."""
    found = {}
    for name in lmtui.__all__:
        found |= describe(name, getattr(lmtui, name))
    return found


def describe(name, value):
    found = {name: _parameters(value)}
    if not isinstance(value, type) or issubclass(value, Exception):
        return found
    for member in dir(value):
        if not member.startswith("_") or member in ("__enter__", "__exit__"):
            found[f"{name}.{member}"] = _parameters(getattr(value, member))
    return found | _nested(name, value)


def _nested(name, kind):
    """The members of the structs inside a struct, by the fields that lead to them."""
    found = {}
    if not issubclass(kind, msgspec.Struct):
        return found
    for field in msgspec.structs.fields(kind):
        for inner in _structs_in(field.type):
            path = f"{name}.{field.name}"
            found |= {f"{path}.{each}": None for each in dir(inner) if not each.startswith("_")}
            found |= _nested(path, inner)
    return found


def _structs_in(hint):
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        return [hint]
    return [inner for argument in get_args(hint) for inner in _structs_in(argument)]


def _parameters(value):
    is_class = isinstance(value, type) and not issubclass(value, Exception)
    if not is_class and not inspect.isfunction(value):
        return None
    parameters = inspect.signature(value).parameters.values()
    return [f"{each.kind.name.lower()} {each.name} {_default(each)}" for each in parameters]


def _default(parameter):
    default = parameter.default
    if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
        return "optional"
    if default is parameter.empty:
        return "required"
    return repr(default) if isinstance(default, str | int | float | tuple | None) else "optional"
