"""The estimators' parameters. They are stored as given, and `fitting.options` checks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any


@dataclass(kw_only=True, eq=False, repr=False)
class Common:
    formula: str | None = None
    features: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    missing: str = "error"
    unseen: str = "auto"
    l1_ratio: float = 0.0
    standardize: bool = True
    fit_intercept: bool = True
    solver: str = "auto"
    tol: float = 1e-8
    max_iter: int | None = None
    random_state: int = 0
    cov_type: str = "auto"
    reuse: str | PathLike[str] | None = None
    cluster: str | Sequence[str] = ()
    absorb: str | Sequence[str] = ()


@dataclass(kw_only=True, eq=False, repr=False)
class GivenAlpha:
    alpha: float = 0.0


@dataclass(kw_only=True, eq=False, repr=False)
class SearchedAlpha:
    alphas: int | float | Sequence[float] | None = None
    cv: int = 5


@dataclass(kw_only=True, eq=False, repr=False)
class Classification:
    positive: Any = None
    balance: str | None = None
    balance_ratio: float = 1.0
    prevalence: float | None = None
    threshold: float | str = "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class Distribution:
    family: str = "poisson"
    link: str | None = None
    power: float | None = None
    theta: float | None = None
    offset: str | None = None
    exposure: str | None = None
