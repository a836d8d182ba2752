"""What dlinear raises and warns with. Every message names the cause and what to do.

A message writes a parameter in backticks, or as name=value. Commands and jobs respell those.
"""

import re
from collections.abc import Callable

# Quoted text comes first and is skipped, since it may be a column's name or one of its values.
_PARAMETER = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
    r"""|`(?P<named>\w+)`"""
    r"""|(?<![^\s(`])(?P<given>\w+)=(?P<value>'[^']*'|"[^"]*"|\[[^\]]*\]|[\w.+-]*\w)(?![\w/])"""
)


def respell(message: str, spell: Callable[[str, str | None], str | None]) -> str:
    """The message with each parameter as `spell(name, value)` gives it, unless that is None."""

    def replacement(match: re.Match[str]) -> str:
        name = match["named"] or match["given"]
        return (name and spell(name, match["value"])) or match[0]

    return _PARAMETER.sub(replacement, message)


class DataError(ValueError):
    """The data cannot give a right answer as it stands."""


class OptionError(ValueError):
    """An option has a wrong value, or cannot be honoured together with another."""


class ClusterError(RuntimeError):
    """The cluster cannot run the work."""


class FitWarning(UserWarning):
    """The fit finished, but some coefficients are not ordinary estimates."""


class PredictionWarning(UserWarning):
    """Some predictions are null, met a level unseen in training, or are out of range."""


class ConvergenceWarning(FitWarning):
    """The fit stopped short of an optimum."""
