"""What commands print: results to stdout, and messages to stderr."""

import ast
import csv
import io
import json
import re
import shlex
from contextvars import ContextVar
from typing import Any, Protocol

import typer

from dlinear.errors import respell, split_settings

# The running command's options, by the name of their parameter.
_options: ContextVar[dict[str, Any]] = ContextVar("dlinear_options")


class _Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def set_command(context: Any) -> None:
    """Note which subcommand is about to run, so that messages can name its flags."""
    parameters = context.command.get_command(context, context.invoked_subcommand).params
    _options.set({each.name: each for each in parameters if each.param_type_name == "option"})


def print_text(text: str, *, err: bool = False) -> None:
    """Print with control characters escaped, since the text may quote the data."""
    from dlinear.model.rendering import printable

    typer.echo("\n".join(map(printable, text.split("\n"))), err=err)


def print_json(content: object) -> None:
    typer.echo(json.dumps(content, indent=1, allow_nan=False))


def print_result(result: _Result, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        typer.echo(repr(result))


def tell(message: str) -> None:
    """Print a message to stderr, with each parameter that it names spelt as a flag."""
    text, settings = split_settings(message)
    # A formula that is quoted above a caret is the user's own text, backticks and all.
    parts = re.split(r"(\n  .*\n +\^)", text)
    parts[::2] = [respell(part, _as_flag) for part in parts[::2]]
    flags = [_as_flag(name, repr(value)) or "" for name, value in settings.items()]
    ending = f" add:\n  {' '.join(flags)}" if flags and all(flags) else message[len(text) :]
    print_text("".join(parts) + ending, err=True)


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
        return " ".join(f"{option.opts[0]} {shell_word(str(each))}" for each in literal)
    text = _with_commas(literal) if isinstance(literal, list) else str(literal)
    return f"{option.opts[0]} {shell_word(text)}"


def _with_commas(values: list[object]) -> str:
    """As `arguments.names` reads them."""
    line = io.StringIO()
    csv.writer(line).writerow(values)
    return line.getvalue().removesuffix("\r\n")


def shell_word(word: str) -> str:
    """Control characters go in bash's $'...', so that the terminal is never sent them."""
    if word.isprintable():
        # shlex spells each ' as '"'"', which makes a formula with quoted levels unreadable.
        needs_no_escape = "'" in word and set(word).isdisjoint('"$`\\!')
        return f'"{word}"' if needs_no_escape else shlex.quote(word)
    octets = word.encode(errors="surrogateescape")
    plain = set(range(32, 127)) - set(b"\\'!")
    return "$'" + "".join(chr(x) if x in plain else f"\\x{x:02x}" for x in octets) + "'"
