"""Options that a variable or the config file can supply."""

import functools
from collections.abc import Callable
from typing import Any

import click

from lmtui.util import paths
from lmtui.util.config import read_config

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def variable(name: str) -> str:
    return f"LMTUI_{name.upper()}"


class _Configured(click.Option):
    def get_error_hint(self, ctx: click.Context | None) -> str:
        """A bad value is blamed on where it came from."""
        source = ctx and ctx.get_parameter_source(self.name or "")
        if source is click.core.ParameterSource.DEFAULT:
            return f"'{self.name}' in {paths.config_file()}"
        if source is click.core.ParameterSource.ENVIRONMENT:
            return str(self.envvar)
        return super().get_error_hint(ctx)


def configured(name: str, *short: str, **attributes: Any) -> Decorator:
    """An option that the environment or the config file can supply."""
    return click.option(
        *short,
        f"--{name.replace('_', '-')}",
        cls=_Configured,
        envvar=variable(name),
        default=lambda: getattr(read_config(), name),
        **attributes,
    )


def one_of(*choices: str) -> dict[str, Any]:
    """Like click.Choice, but the help keeps each choice's case."""
    return {"type": click.Choice(choices, case_sensitive=False), "metavar": "|".join(choices)}


def stack(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, each: each(f), reversed(decorators), command)
