"""The `dlinear` command. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from dlinear.cli import fitting, jobs, models, profiling, tables, validation
from dlinear.cli.help import Command
from dlinear.cli.terminal import set_command, tell
from dlinear.errors import ClusterError, DataError, OptionError
from dlinear.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    epilog="`dlinear COMMAND --help` shows a command's flags and an example.",
    # Rich tracebacks can show local variables, and so credentials.
    pretty_exceptions_enable=False,
)
for command in (
    profiling.profile,
    fitting.fit,
    models.show,
    models.predict,
    models.evaluate,
    models.residuals,
    models.drift,
    validation.cross_validate,
    models.export,
    models.scorecard,
    tables.convert,
    tables.generate,
    jobs.run,
    jobs.submit,
    jobs.status,
    jobs.logs,
    jobs.cancel,
    jobs.jobs,
):
    app.command(cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _dlinear(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact linear and logistic regression on Parquet larger than memory."""
    set_command(context)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"Warning: {message}")


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """By default these signals end a process at once, and would leave its drafts behind."""
    names = ("SIGHUP", "SIGTERM") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def main() -> None:
    # Dask logs a traceback for each broken connection, and dlinear has a message for that.
    logging.disable(logging.ERROR)
    # The libraries' objects are never garbage. Full collections would search them several times
    # as they are imported, and again on exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings(), _cleaning_up_on_signals():
            warnings.showwarning = _show_warning
            app(prog_name="dlinear")
    except Exception as error:
        from dlinear.runtime.storage import is_storage_error, redact

        is_own = isinstance(error, DataError | OptionError | ClusterError)
        if not (is_own or is_storage_error(error)):
            raise
        tell(f"Error: {redact(str(error))}")
        sys.exit(1)
    finally:
        logging.disable(logging.NOTSET)
