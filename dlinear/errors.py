"""What dlinear raises and warns with. Every message names the cause and what to do.

A message writes a parameter in backticks, or as name=value. Commands and jobs respell those.
It may end with settings, on a line of their own, which those write in their own syntax.
"""

import ast
import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from inspect import currentframe
from itertools import islice, takewhile
from types import FrameType
from typing import TypeAlias

Settings: TypeAlias = dict[str, str | list[str]]

_BEFORE_SETTINGS = " set:\n  "

# Quoted text comes first and is skipped, since it may be a column's name or one of its values.
_PARAMETER = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"""|`(?P<named>\w+)`"""
    r"""|(?<![^\s(`])(?P<given>\w+)=(?P<value>'[^']*'|"[^"]*"|\[[^\]]*\]|[\w.+-]*\w)(?![\w/])"""
)


def respell(message: str, spell: Callable[[str, str | None], str | None]) -> str:
    """The message with each parameter as `spell(name, value)` gives it, unless that is None."""

    def replacement(match: re.Match[str]) -> str:
        name = match["named"] or match["given"]
        return (name and spell(name, match["value"])) or match[0]

    return _PARAMETER.sub(replacement, message)


def with_settings(message: str, settings: Settings) -> str:
    """The message, whose last sentence goes on with "set:" and arguments to paste into Python."""
    arguments = (f"{name}={literal(value)}" for name, value in settings.items())
    return message + _BEFORE_SETTINGS + ", ".join(arguments)


def split_settings(message: str) -> tuple[str, Settings]:
    """What `with_settings` was given. Any other message has no settings."""
    text, found, last = message.rpartition(_BEFORE_SETTINGS)
    with suppress(SyntaxError, ValueError):
        if found and isinstance(call := ast.parse(f"f({last})", mode="eval").body, ast.Call):
            return text, {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    return message, {}


def literal(value: str | list[str]) -> str:
    """As both Python and TOML read it, in printable characters."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    text = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text) + '"'


@contextmanager
def rewording(reword: Callable[[str], str]) -> Iterator[None]:
    """Change the message of a `DataError` or an `OptionError`, say to name where it arose."""
    try:
        yield
    except (DataError, OptionError) as error:
        raise type(error)(reword(str(error))) from None


class DataError(ValueError):
    """The data cannot give a right answer as it stands.

    The message names the file or the column, the cause and the remedy. It is a ValueError.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> dl.LinearRegression().fit(pd.DataFrame({"x": [1, None, 3], "y": [2, 3, 5]}), "y")
    Traceback (most recent call last):
    dlinear.errors.DataError: Column 'x' has ...missing...
    """


class OptionError(ValueError):
    """An option has a wrong value, or cannot be honoured together with another."""


class ClusterError(RuntimeError):
    """The cluster cannot run the work.

    For example, its workers lack a package, cannot read the files, or keep dying. The message says
    what to change. It is a RuntimeError.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    >>> try:
    ...     model = dl.LinearRegression().fit(rows, "y")
    ... except dl.ClusterError as error:
    ...     print(f"Check the workers: {error}")
    """


class FitWarning(UserWarning):
    """The fit finished, but some coefficients are not ordinary estimates.

    For example, some terms are constant, dependent or separated. The model's summary repeats the
    warning, and lists those terms in `flagged`. `fit_by` also warns of groups that have no model.

    Examples
    --------
    >>> import warnings
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3], "floors": 1, "y": [2, 3, 5]})
    >>> with warnings.catch_warnings(action="error", category=dl.FitWarning):
    ...     dl.LinearRegression().fit(rows, "y")
    Traceback (most recent call last):
    dlinear.errors.FitWarning: These terms are constant...
    """


class PredictionWarning(UserWarning):
    """Some predictions are null, met a level unseen in training, or are out of range.

    One warning counts them by cause and column. Lazy output is not counted, and warns only if all
    the predictions of a partition are null.

    Examples
    --------
    >>> import warnings
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"shop": ["a", "a", "b", "b"], "y": [2, 3, 5, 6]})
    >>> model = dl.LinearRegression().fit(rows, "y")
    >>> with warnings.catch_warnings(action="error", category=dl.PredictionWarning):
    ...     model.predict(pd.DataFrame({"shop": ["a", "new"]}))
    Traceback (most recent call last):
    dlinear.errors.PredictionWarning: 1 of 2 predictions ...
    """


class ConvergenceWarning(FitWarning):
    """The fit stopped short of an optimum.

    The model then has ``converged_ = False``, and no standard errors. It is a `FitWarning`.

    Examples
    --------
    >>> import warnings
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "late": [0, 1, 0, 1]})
    >>> with warnings.catch_warnings(action="error", category=dl.ConvergenceWarning):
    ...     dl.LogisticRegression(max_iter=1).fit(rows, "late")
    Traceback (most recent call last):
    dlinear.errors.ConvergenceWarning: ...
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the line that called into dlinear, however deep the cause lies."""
    n_own = len(list(takewhile(lambda caller: caller[0].startswith("dlinear."), callers())))
    warnings.warn(message, category, stacklevel=n_own + 1)


def callers() -> list[tuple[str, FrameType]]:
    """The frames of the stack with their modules' names, from that of the caller outwards."""
    frames = islice(traceback.walk_stack(currentframe()), 1, None)
    return [(frame.f_globals.get("__name__", ""), frame) for frame, _ in frames]
