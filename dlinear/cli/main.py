"""The `dlinear` command. Each command imports what it needs, so that `--help` answers at once."""

import logging
import sys
import warnings
from typing import Annotated, Any

import typer

from dlinear import __version__
from dlinear.cli import fitting, jobs, models, tables
from dlinear.cli.support import tell
from dlinear.errors import ClusterError, DataError, OptionError

# Their errors, such as for missing credentials or a wrong endpoint, are no OSError.
_STORAGE_CLIENTS = ("aiobotocore", "aiohttp", "botocore")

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
    jobs.run,
    jobs.submit,
    jobs.status,
    jobs.logs,
    jobs.cancel,
    jobs.jobs,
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


def _is_for_the_user(error: Exception) -> bool:
    if isinstance(error, DataError | OptionError | ClusterError | OSError):
        return True
    return type(error).__module__.partition(".")[0] in _STORAGE_CLIENTS


def main() -> None:
    # Dask logs a traceback for each broken connection, and dlinear has a message for that.
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="dlinear")
    except Exception as error:
        if not _is_for_the_user(error):
            raise
        from dlinear.runtime.storage import redact

        tell(f"Error: {redact(str(error))}")
        sys.exit(1)
    finally:
        logging.disable(logging.NOTSET)
