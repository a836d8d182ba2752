"""Many fits that share their passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from dlinear.errors import DataError, OptionError

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    """Takes the place of one fit's summary, or of its result."""

    reason: str


def attempt(work: Callable[..., T], *arguments: Any) -> T | Failure:
    try:
        return work(*arguments)
    except (DataError, OptionError) as error:
        return Failure(str(error))
