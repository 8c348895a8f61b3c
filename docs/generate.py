"""Writes docs/commands.md and docs/keys.md from the code. A test checks that they are current.

python docs/generate.py
"""

from pathlib import Path

import click

from lmtui.cli.main import lmtui
from lmtui.cli.options import MODEL_FLAGS
from lmtui.decoding import notation
from lmtui.decoding.presets import BUILT_IN
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.ui.global_actions import shared_actions
from lmtui.ui.help import BASICS, EDITING
from lmtui.ui.keymap import own_actions
from lmtui.ui.views import SCREENS

NOTICE = "<!-- Written by docs/generate.py. -->"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|").replace("<", "\\<") for c in row) + " |"
        for row in lines
    )


def options(parameters):
    return table(
        ("Option", "Meaning"),
        [
            (", ".join(f"`{o}`" for o in p.opts + p.secondary_opts), p.help or "")
            for p in parameters
        ],
    )


def commands():
    context, shared = click.Context(lmtui), {*MODEL_FLAGS, *PARAMETERS}
    flags = {each.name: each for each in lmtui.params}
    settings = [
        (f"`{flags[n].opts[0]}`", notation.show(n, getattr(Settings(), n)), spec.help)
        for n, spec in PARAMETERS.items()
    ]
    presets = [
        (name, ", ".join(f"{label(k)} {v:g}" for k, v in each.changed().items()))
        for name, each in BUILT_IN.items()
    ]
    parts = [
        f"# Commands\n\n{NOTICE}",
        "A prompt or file of `-` is standard input. A mistake exits "
        "with status 2. With `--json`, the\n"
        "result is on standard output and all else on standard error; see [formats](formats.md).",
        "## Model options\n\nEach command takes those that apply to it.",
        options(flags[name] for name in MODEL_FLAGS),
        "## Decoding options\n\nFor the app, `next` and `generate`. "
        "The commands start with no filter, and the app\n"
        "with the `balanced` preset.",
        table(("Option", "Starts as", "Meaning"), settings),
        table(("Preset", "Settings"), presets),
    ]
    for name in ("", *lmtui.list_commands(context)):
        command = lmtui.get_command(context, name) or lmtui
        arguments = [p.human_readable_name for p in command.params if isinstance(p, click.Argument)]
        own = [p for p in command.params if isinstance(p, click.Option) and p.name not in shared]
        parts += [
            f"## `{' '.join(filter(None, ['lmtui', name, *arguments]))}`",
            command.help,
            *[options(own)] * bool(own),
        ]
    return "\n\n".join(parts) + "\n"


def keys():
    parts = [
        f"# Keys\n\n{NOTICE}",
        "Every action is a slash command, and is in the palette (Ctrl+P). The mouse works too.\n"
        "[The config file](config.md#keys) gives an action other keys, by its name.",
        table(("Keys", "Meaning"), [(f"`{key}`", meaning) for key, meaning in BASICS.items()]),
        "## In any field",
        table(("Keys", "Meaning"), [(f"`{key}`", meaning) for key, meaning in EDITING.items()]),
    ]
    for title, actions in [
        ("Everywhere", shared_actions()),
        *((t, own_actions(n)) for n, t in SCREENS.items()),
    ]:
        rows = [
            (
                " ".join(f"`{k}`" for k in a.keys.split()),
                a.panes.replace(" ", ", "),
                f"`/{a.command} {a.argument.name}`" if a.argument else f"`/{a.command}`",
                a.title,
                f"`{a.name}`",
            )
            for a in actions
        ]
        parts += [f"## {title}", table(("Keys", "In the pane", "Command", "Action", "Name"), rows)]
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands, "keys.md": keys}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), "utf-8")
