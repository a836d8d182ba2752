"""The `dlinear` command. Each command imports what it needs, so that `--help` answers at once."""

import sys
import warnings
from typing import Annotated, Any

import typer

from dlinear import __version__
from dlinear.cli import fitting, models, tables
from dlinear.cli.support import tell
from dlinear.errors import ClusterError, DataError, OptionError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    # Rich tracebacks can show local variables, and so credentials.
    pretty_exceptions_enable=False,
)
for command in (
    fitting.fit,
    models.show,
    models.predict,
    models.evaluate,
    tables.convert,
    tables.generate,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _dlinear(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact linear and logistic regression on Parquet larger than memory."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")


def main() -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="dlinear")
    except (DataError, OptionError, ClusterError, OSError) as error:
        from dlinear.data.storage import redact

        tell(f"Error: {redact(str(error))}")
        sys.exit(1)
