"""Writes the reference pages from the code. A test checks that they are current.

python docs/generate.py
"""

import ast
import inspect
import re
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

import click
from msgspec import Struct, UnsetType

from lmtui.cli.main import lmtui
from lmtui.cli.options import MODEL_FLAGS
from lmtui.decoding import notation
from lmtui.decoding.presets import BUILT_IN
from lmtui.decoding.settings import PARAMETERS, Settings, label
from lmtui.result import Result
from lmtui.ui.global_actions import shared_actions
from lmtui.ui.help import BASICS, EDITING
from lmtui.ui.keymap import own_actions
from lmtui.ui.views import SCREENS

NOTICE = "<!-- Written by docs/generate.py. -->"
SOURCE = Path(sys.modules["lmtui"].__file__).parent
RESULTS = {
    "In every result": "Result",
    "Decoding": "Prompt Next Token Done",
    "Scoring and comparing": "Score Continuation Comparison Ladder Drift Replay GgufFile",
    "Attribution and confidence": "Attribution Confidence",
    "Inspection": "Split Neighbours Similarity Attention Lens Filled Classes Anatomy",
    "Circuits": "Heads Patching TaskHeads TaskPatching TaskLens",
    "Steering": "Vector TaskVectorResult",
    "Experiments": "Results Point Pivot Difference Found HarnessResults StudyOutcome",
    "Training": "Tuned Gains Pretrained",
    "Installation": "LlamaStatus",
}
"""The classes of fields.md. Each is followed there by the classes that it holds."""
DESCRIBED_ELSEWHERE = {"Settings": "commands.md#decoding-options", "Task": "formats.md#task-files"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(escaped, row)) + " |" for row in lines)


def escaped(cell):
    parts = cell.replace("|", "\\|").split("`")
    parts[::2] = [outside_code.replace("<", "\\<") for outside_code in parts[::2]]
    return "`".join(parts)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def span(low, high):
    return f"{low:g} or more" if high is None or high > 2**32 else f"{low:g} to {high:,.10g}"


def values(option):
    """Says what an option takes."""
    kind = option.type
    if option.is_flag:
        return ""
    if isinstance(kind, click.Choice):
        return code(kind.choices)
    if option.metavar:
        return code(option.metavar.split("|"))
    if getattr(kind, "min", None) is not None:
        return f"above {kind.min:g}" if kind.min_open else span(kind.min, kind.max)
    if option.name in PARAMETERS and (spec := PARAMETERS[option.name]).high:
        return span(spec.low, spec.high)
    return {"integer": "whole number", "float": "number"}.get(kind.name, kind.name)


def option_row(option):
    """A default that the command applies late is given in its help, as in `Steps [150]`."""
    meaning, default = re.fullmatch(r"(.*?) ?(?:\[([^]]+)\])?", option.help or "", re.S).groups()
    if option.is_flag:
        if option.secondary_opts and isinstance(option.default, bool):
            default = (option.opts if option.default else option.secondary_opts)[0]
    elif isinstance(option.default, str | int | float):
        default = str(option.default)
    elif isinstance(option.default, list | tuple):
        default = ", ".join(map(str, option.default))
    return (
        code(option.opts + option.secondary_opts),
        values(option),
        "required" if option.required else f"`{default}`" if default else "",
        meaning if meaning.endswith(".") or not meaning else f"{meaning}.",
    )


def option_rows(command):
    return {p.name: option_row(p) for p in command.params if isinstance(p, click.Option)}


def option_table(rows):
    return table(("Option", "Values", "Default", "Meaning"), rows)


def command_section(name, command, shared):
    """Gives a command's own options in full, and names the shared ones that it takes."""
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    parts = [f"## `{name}`", f"```text\n{name} {usage}\n```", inspect.cleandoc(command.help)]
    own, notes = option_rows(command), []
    for title, rows in shared.items():
        taken = [each for each in rows if own.get(each) == rows[each]]
        if len(taken) < 2:
            continue
        own = {each: row for each, row in own.items() if each not in taken}
        link = f"[{title} options](#{title}-options)"
        lacking = [rows[each][0] for each in rows if each not in taken]
        if not lacking:
            notes.append(f"It takes all the {link}.")
        elif len(lacking) < len(taken) / 2:
            notes.append(f"It takes the {link}, except for {', '.join(lacking)}.")
        else:
            notes.append(f"It takes these {link}: {', '.join(rows[n][0] for n in taken)}.")
    return [*parts, *[option_table(own.values())] * bool(own), *notes]


def all_commands(name="lmtui", command=lmtui):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from all_commands(f"{name} {each}", command.get_command(context, each))


def commands():
    every = dict(all_commands())
    rows = option_rows(every["lmtui generate"])
    shared = {
        "model": {name: rows[name] for name in MODEL_FLAGS},
        "decoding": {name: rows[name] for name in ("preset", *PARAMETERS)},
    }
    settings = [
        (flags, takes, notation.show(name, getattr(Settings(), name)), meaning)
        for name in PARAMETERS
        for flags, takes, _, meaning in [rows[name]]
    ]
    presets = [
        (f"`{name}`", ", ".join(f"{label(k)} {v:g}" for k, v in each.changed().items()))
        for name, each in BUILT_IN.items()
    ]
    contents = [
        (f"[`{name}`](#{name.replace(' ', '-')})", command.get_short_help_str(200))
        for name, command in every.items()
    ]
    parts = [
        f"# Commands\n\n{NOTICE}",
        "`lmtui COMMAND --help` prints the same options. Give `-` as a prompt or a file to read\n"
        "standard input. A mistake in the input exits with status 2. With `--json`, the result\n"
        "goes to standard output and everything else to standard error;\n"
        "[Formats](formats.md#json) describes it.",
        table(("Command", "What it does"), contents),
        "## Model options\n\nThese choose the model and how it runs; [Models](models.md) explains "
        "them. The commands\nthat measure a model run it "
        "[unquantized](models.md#which-backend-runs-it) unless you give `--quant`.",
        option_table(shared["model"].values()),
        "## Decoding options\n\nBy default a command samples from the model's own distribution, "
        "and the app\nstarts with the `balanced` preset.",
        option_table([rows["preset"], *settings]),
        table(("Preset", "Settings"), presets),
    ]
    for name, command in every.items():
        parts += command_section(name, command, shared)
    return "\n\n".join(parts) + "\n"


def keys():
    parts = [
        f"# Keys\n\n{NOTICE}",
        "Every action of the app is also a slash command, and is listed in the palette (Ctrl+P).\n"
        "The mouse works too. To give an action other keys, put its name in\n"
        "[the config file](config.md#keys).",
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


def find_class(name):
    """Finds a class by its name, which is unique outside the app, and imports only its module."""
    (path,) = [
        path.relative_to(SOURCE.parent).with_suffix("")
        for path in SOURCE.rglob("*.py")
        if not path.is_relative_to(SOURCE / "ui")
        and re.search(rf"^class {name}\((?!NamedTuple)", path.read_text("utf-8"), re.M)
    ]
    return getattr(import_module(".".join(path.parts)), name)


def field_docstrings(kind):
    """Python drops the string after a field, so this reads it from the source."""
    return {
        field.target.id: " ".join(after.value.value.split())
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("lmtui")
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def type_name(hint, held):
    """Says a type in words, and adds each class of ours that it names to `held`."""
    origin, parts = get_origin(hint), [p for p in get_args(hint) if p not in (..., UnsetType)]
    if origin is Literal:
        return code(parts)
    if origin is Annotated:
        return type_name(parts[0], held)
    names = [type_name(each, held) for each in parts]
    if origin in (Union, UnionType):
        return " or ".join(names)
    if origin is dict:
        return f"dict of {names[1]}"
    if origin:
        return f"list of {names[0]}" if len(names) == 1 else f"({', '.join(names)})"
    name = "None" if hint is NoneType else hint.__name__
    if name in DESCRIBED_ELSEWHERE:
        return f"[`{name}`]({DESCRIBED_ELSEWHERE[name]})"
    if name == "Box":
        return "(left, top, right, bottom), as shares of the width and height"
    if issubclass(hint, Struct):
        held.append(hint)
        return f"[`{name}`](#{name.lower()})"
    return name


def class_sections(kind, done):
    if kind in done:
        return []
    done.add(kind)
    hints, meanings, held = get_type_hints(kind), field_docstrings(kind), []
    common = Result.__struct_fields__ if Result in kind.__mro__[1:] else ()
    rows = [
        (f"`{name}`", type_name(hints[name], held), meanings.get(name, ""))
        for name in kind.__struct_fields__
        if name not in common
    ]
    summary = "" if kind is Result else inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0]
    parts = [
        f"### `{kind.__name__}`",
        summary,
        table(("Field", "Type", "Meaning"), rows),
        "It also has [`provenance` and `warnings`](#result)." if common else "",
    ]
    return [*filter(None, parts), *(part for each in held for part in class_sections(each, done))]


def fields():
    parts = [
        f"# Fields of results\n\n{NOTICE}",
        "[The Python API](python.md) returns these classes, and [`--json`](formats.md#json)\n"
        "prints the same fields. Probabilities and accuracies run from 0 to 1, and\n"
        "log-probabilities are natural. Layers and heads count from 1, and layer 0 is the\n"
        "embeddings. A value that a server cannot give is `None`.",
    ]
    done = set()
    for title, names in RESULTS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += class_sections(find_class(name), done)
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands, "keys.md": keys, "fields.md": fields}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), "utf-8")
