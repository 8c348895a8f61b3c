"""The commands for saved sessions: `sessions` and `export`."""

from pathlib import Path

import click

from lmtui.cli import options as flags
from lmtui.cli.output import add_row, note, show, show_bytes, show_json, table
from lmtui.sessions import store
from lmtui.sessions.export import FORMATS, format_of
from lmtui.sessions.export import export as render
from lmtui.sessions.journal import read_session
from lmtui.sessions.served import keep
from lmtui.util.files import STDIN
from lmtui.util.overwriting import check_output, write_output


@click.command()
@click.option("--search", default="", help="List only those with this text in any branch.")
@click.option("--rename", nargs=2, metavar="SESSION TITLE", help="Give a session a new title.")
@click.option("--delete", metavar="SESSION", help="Delete a session for good.")
@flags.json_flag
def sessions(
    search: str, rename: tuple[str, str] | None, delete: str | None, as_json: bool
) -> None:
    """List, search, rename or delete saved sessions."""
    if rename:
        store.rename_session(store.find_session(rename[0]), rename[1])
    if delete:
        store.delete_session(path := store.find_session(delete))
        note(f"Deleted {path.stem}.")
    found = list(store.saved_sessions(search))
    if as_json:
        show_json({"sessions": found})
    elif not found:
        note(f"No session holds '{search}'." if search else "No session is saved.")
    else:
        listing = table("id", "changed", "model", "title")
        for each in found:
            changed = each.modified[:16].replace("T", " ")
            add_row(listing, each.id, changed, each.model, each.problem or each.title)
        show(listing)


@click.command()
@click.argument("session", default="last")
@click.option("-f", "--format", "kind", **flags.one_of(*FORMATS), help="By default, from --output.")
@click.option("-o", "--output", type=flags.PATH, help="Write here, not to standard output.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "--answer/--no-answer",
    default=True,
    help="With -f openai, keep the last answer, or leave it off so that a server writes it.",
)
def export(
    session: str, kind: str | None, output: Path | None, as_json: bool, answer: bool
) -> None:
    """Export SESSION: its id, its file, or by default the last one."""
    if output == STDIN:
        output = None
    path = keep(store.find_session(session))
    if output:
        check_output(output, "export", reads=[path])
    if as_json:
        kind = "json"
    elif kind is None:
        kind = format_of(output) if output else "text"
    text = render(read_session(path), kind, with_answer=answer)
    if output:
        write_output(output, "export", text)
    else:
        show_bytes(text.encode())
