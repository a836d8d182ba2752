"""What a kind of model gives to a fit."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.likelihood import Response
from dlinear.fitting.options import Options
from dlinear.fitting.search.search import Validator
from dlinear.stats.arrays import Floats

OptionsT = TypeVar("OptionsT", bound=Options)


class Problem(ABC, Generic[OptionsT]):
    """A surveyed design, ready to be fitted at any alpha."""

    def __init__(self, design: Design, options: OptionsT) -> None:
        self.design, self.options = design, options

    def likelihood_response(self) -> Response | None:
        """What a pilot fits, for a model that maximises a likelihood."""
        return None

    @abstractmethod
    def fit(self, options: OptionsT, start: Floats | None = None) -> Estimates:
        """`options` differ from the problem's own only in alpha. `start` is from a search."""

    @abstractmethod
    def validator(self) -> Validator: ...
