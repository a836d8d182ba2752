"""Messages for the terminal, in which a parameter goes by the name of its flag."""

import ast
import re
import shlex
from contextvars import ContextVar
from typing import Any

import typer

from dlinear.errors import respell

# The running command's options, by the name of their parameter.
_options: ContextVar[dict[str, Any]] = ContextVar("dlinear_options")


def set_command(context: Any) -> None:
    parameters = context.command.get_command(context, context.invoked_subcommand).params
    _options.set({each.name: each for each in parameters if each.param_type_name == "option"})


def tell(message: str) -> None:
    """To stderr, with control characters spelt out, since a message may quote the data."""
    from dlinear.results.rendering import printable

    # A formula that is quoted above a caret is the user's own text, backticks and all.
    parts = re.split(r"(\n  .*\n +\^)", message)
    parts[::2] = [respell(part, _as_flag) for part in parts[::2]]
    lines = "".join(parts).split("\n")
    typer.echo("\n".join(map(printable, lines)), err=True)


def _as_flag(name: str, value: str | None) -> str | None:
    if (option := _options.get({}).get(name)) is None or value == "None":
        return None
    if value is None or (option.is_flag and value == "True"):
        return option.opts[0]
    if option.is_flag:
        return next(iter(option.secondary_opts), None)
    try:
        literal = ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return f"{option.opts[0]} {value}"
    if option.multiple and isinstance(literal, list):
        return " ".join(f"{option.opts[0]} {shlex.quote(str(each))}" for each in literal)
    text = ",".join(map(str, literal)) if isinstance(literal, list) else str(literal)
    return f"{option.opts[0]} {shlex.quote(text)}"
