"""Messages advise only flags, and values of flags, that exist."""

import ast
import re
from pathlib import Path

import click

import lmtui
from lmtui.cli.main import lmtui as cli

OTHER_PROGRAMS = {
    *("--torch", "--install"),  # bin/setup and xcode-select
    *("--force-reinstall", "--reinstall-package", "--torch-backend"),  # pip and uv
    *("--disable-pip-version-check", "--no-input", "--no-deps", "--no-binary", "--dest"),
    *("--config-settings", "--wheel-dir", "--hash"),
    *("--noheader", "--all", "--jobs"),  # squeue
    *("--enable-deterministic-inference", "--logprobs-mode", "--control-vector-scaled"),  # servers
}


def flags_of(command):
    yield from (each for each in command.params if isinstance(each, click.Option))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags_of(command.get_command(context, name))


def strings():
    for path in Path(lmtui.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield f"{path.parent.name}/{path.name}", node.value


def test_every_flag_that_a_message_names_exists():
    known = {"--help", *OTHER_PROGRAMS}
    choices = {}
    for option in flags_of(cli):
        known.update(option.opts, option.secondary_opts)
        if option.name in ("dtype", "backend", "quant") and isinstance(option.type, click.Choice):
            choices.setdefault(f"--{option.name}", set()).update(option.type.choices)
    wrong = set()
    for place, text in strings():
        for flag, after in re.findall(r"(?<![\w-])(--[a-z][a-z-]*[a-z])(?![\w-])(?= (\w+)|)", text):
            is_value = re.search(r"\d|torch|llama", after) and flag in choices
            if flag not in known or (is_value and after not in choices[flag]):
                wrong.add(f"{place}: {flag} {after}")
    assert len(known) > 100 and not wrong, sorted(wrong)
