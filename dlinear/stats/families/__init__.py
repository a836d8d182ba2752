"""Families and links: all that differs between models. They see targets and predictors, never X."""

from dlinear.stats.families.base import Family
from dlinear.stats.families.classes import Bernoulli, Multinomial
from dlinear.stats.families.distributions import Gaussian
from dlinear.stats.families.exponential import ExponentialFamily

__all__ = ["Bernoulli", "ExponentialFamily", "Family", "Gaussian", "Multinomial"]
