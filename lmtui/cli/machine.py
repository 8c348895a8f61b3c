"""The commands about this machine: `bench`, `config` and `completion`."""

import os
from typing import Any

import click
from click.shell_completion import get_completion_class
from msgspec import structs

from lmtui.cli import options as flags
from lmtui.cli.output import add_row, note, reporting, show, show_json, table
from lmtui.decoding.presets import presets
from lmtui.models.options import DEFAULT_MODEL, DEFAULT_QUANT, ModelOptions
from lmtui.util import paths
from lmtui.util.config import read_config
from lmtui.util.errors import check_keys

_DEFAULTS: dict[str, Any] = {
    "model": DEFAULT_MODEL,
    "quant": DEFAULT_QUANT,
    "preset": "balanced",
    "theme": "dark",
    "ascii": False,
    "idle_minutes": 30,
    "record": True,
    "record_mb": 500,
    "url": "",
}


@click.command()
@click.argument(
    "names",
    nargs=-1,
    metavar="[prose|copy|edit|prefill|repeatable|turns|batch|torch|sampler]... | gpu",
)
@click.option("--rounds", type=click.IntRange(1, 100), default=5, help="Runs of each side.")
@flags.json_flag
@flags.model_options("model", "backend", "quant", "threads", "device", "dtype")
def bench(options: ModelOptions, names: tuple[str, ...], rounds: int, as_json: bool) -> None:
    """Time lmtui beside the bare engines, in alternation. `gpu` checks and times a card."""
    if names == ("gpu",):
        _bench_gpu(options, as_json)
        return
    from lmtui.bench.contests import CONTESTS

    check_keys("The list of benchmarks", names, CONTESTS, "name")
    with reporting() as report:
        results = [CONTESTS[name](options, rounds, report) for name in names or CONTESTS]
    if as_json:
        show_json({"model": options.model, "results": results})
        return
    listing = table("work", "beside", ">ours", ">theirs", ">ratio", "range")
    for each in results:
        speeds = (f"{speed:,.1f}/s" for speed in (each.ours, each.theirs))
        add_row(
            listing,
            each.work,
            each.peer,
            *speeds,
            f"{each.ratio:.2f}×",
            f"{each.low:.2f}–{each.high:.2f}",
        )
    show(listing)


def _bench_gpu(options: ModelOptions, as_json: bool) -> None:
    from lmtui.bench import gpu

    has_failed = False
    with reporting() as report:
        for number, row in enumerate(gpu.examine(options.device, report)):
            report.clear()
            has_failed |= row.status == "failed"
            if as_json:
                show_json(row)
            else:
                show(*[] if number else [gpu.HEADER], gpu.as_markdown(row))
    if has_failed:
        raise click.exceptions.Exit(1)


@click.command()
@flags.json_flag
def config(as_json: bool) -> None:
    """Show each setting of the config file, and where its value comes from."""
    from lmtui.ui.keymap import check_keymap

    stored, rows = read_config(), {}
    presets()
    check_keymap(stored.keys)
    for name, value in structs.asdict(stored).items():
        if not isinstance(value, dict) and (variable := flags.variable(name)) in os.environ:
            rows[name] = {"value": os.environ[variable], "source": variable}
        elif value not in (None, {}):
            rows[name] = {"value": value, "source": "file"}
        else:
            rows[name] = {
                "value": _DEFAULTS.get(name, "auto" if value is None else value),
                "source": "default",
            }
    if as_json:
        show_json({"file": str(paths.config_file()), "settings": rows})
        return
    listing = table("setting", "value", "from")
    for name, row in rows.items():
        add_row(listing, name, row["value"], row["source"])
    show(listing)
    note(f"The file is {paths.config_file()}. A flag wins over a variable, which wins over it.")


@click.command()
@click.argument("shell", **flags.one_of("bash", "zsh", "fish"))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes lmtui's commands in a shell."""
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(context.find_root().command, {}, "lmtui", "_LMTUI_COMPLETE").source())
