"""`--help`, with a command's flags in groups."""

import click

from lmtui.cli.options import MODEL_FLAGS
from lmtui.decoding.settings import PARAMETERS

_OWN = "Options"
_GROUPS = {
    "Prompt": (
        "template",
        {"prompt", "files", "images", "tiles", "messages", "tools", "chat", "thinking", "system"}
        | {"template", "shots", "special_tokens"},
    ),
    "Over a task": (
        "variant",
        {"task", "seed", "variant", "balanced", "retrieve", "limit", "limit_seed", "first"}
        | {"columns", "effects", "save_means", "corruption"},
    ),
    "Model": ("allow_pickle", set(MODEL_FLAGS)),
    "Steering and ablation": ("steer", {"steer", "ablate"}),
    "Decoding": ("top_p", {"preset", *PARAMETERS}),
}
"""Each group's flags, after one that marks the commands which have the group. In other commands
a flag of the same name, such as pretrain's --context, is their own."""


def format_flags(
    command: click.Command, context: click.Context, formatter: click.HelpFormatter
) -> None:
    """Writes the command's own flags, and then each group of those that commands share."""
    flags = [each for each in command.get_params(context) if isinstance(each, click.Option)]
    names = {each.name for each in flags}
    sections: dict[str, list[tuple[str, str]]] = {_OWN: [], "To compare with": []}
    groups = {title: members for title, (mark, members) in _GROUPS.items() if mark in names}
    sections |= {title: [] for title in groups}
    for flag in flags:
        own = "To compare with" if flag.opts[0].startswith("--vs-") else _OWN
        title = next((title for title, members in groups.items() if flag.name in members), own)
        if record := flag.get_help_record(context):
            sections[title].append(record)
    for title, records in sections.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)
