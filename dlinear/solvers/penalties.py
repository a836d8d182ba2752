"""Penalties on coefficients, and their sums.

A `Penalty` says what is added to the mean loss. Solvers see only a `TotalPenalty`, and ask it what
they need to know, so a new kind of penalty changes none of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from dlinear.solvers.inequalities import Inequalities
from dlinear.solvers.lasso import Kink, minimise_lasso
from dlinear.solvers.rank import factor_of, null_space
from dlinear.stats.arrays import Bools, Floats, Ints

_NO_KINK = Kink(0.0, 0.0)
# Without this share added to a singular Hessian's diagonal, the rounding of a gradient would keep
# a solver stepping between equally good optima.
_DAMPING = 1e-8
_TINY = float(np.finfo(float).tiny)


class Penalty(ABC):
    """A convex function of some coefficients b, in the data's own units.

    It is a smooth part, which the three methods describe, plus a `kink` at zero in each
    coefficient, such as an L1 penalty or a sign constraint. It may also have `constraints`, a
    matrix C for which Cb may not be negative.

    Examples
    --------
    A variable brings one by returning it from `Variable.penalty`. Most are a `Quadratic`:

    >>> differences = np.diff(np.eye(10), 2, axis=0)
    >>> Quadratic(differences.T @ differences)  # on second differences
    >>> Quadratic(np.zeros(10), Kink(below=np.inf, above=0.0))  # no coefficient is negative
    """

    kink: Kink = _NO_KINK
    constraints: Floats | None = None

    @abstractmethod
    def value(self, b: Floats) -> float: ...

    @abstractmethod
    def gradient(self, b: Floats) -> Floats: ...

    @abstractmethod
    def hessian(self, b: Floats) -> Floats:
        """A matrix; or only its diagonal, if the rest is zero."""


class Quadratic(Penalty):
    """b'Sb / 2. The `matrix` S is positive semi-definite, and may be given as a diagonal."""

    def __init__(self, matrix: Floats, kink: Kink = _NO_KINK) -> None:
        self.matrix, self.kink = matrix, kink

    def value(self, b: Floats) -> float:
        return float(b @ self.gradient(b)) / 2

    def gradient(self, b: Floats) -> Floats:
        return self.matrix * b if self.matrix.ndim == 1 else self.matrix @ b

    def hessian(self, b: Floats) -> Floats:
        return self.matrix


class Constrained(Quadratic):
    """Nothing but constraints. Each row of those should give a change in the linear predictor."""

    def __init__(self, constraints: Floats) -> None:
        super().__init__(np.zeros(constraints.shape[1]))
        self.constraints = constraints


def elastic_net(l1_ratio: float, scale: Floats, factors: Floats | float = 1.0) -> Quadratic:
    """The sum of factors * (l1_ratio * |c| + (1 - l1_ratio) * c^2 / 2), where c = scale * b."""
    l1 = factors * l1_ratio * scale
    return Quadratic(factors * (1 - l1_ratio) * scale**2, Kink(l1, l1))


class Summand(NamedTuple):
    """places: the position of each of the penalty's coefficients, or -1 if it is held at zero."""

    penalty: Penalty
    places: Ints
    strength: float = 1.0


@dataclass(frozen=True)
class TotalPenalty:
    """A sum of penalties, each on some of `size` coefficients. It is false if it has none.

    Its working arrays have one more entry, the last, which stands for all that is held at zero.
    """

    size: int
    summands: tuple[Summand, ...] = ()

    @classmethod
    def of(cls, penalty: Penalty, size: int) -> Self:
        return cls(size, (Summand(penalty, np.arange(size)),))

    def __bool__(self) -> bool:
        return bool(self.summands)

    def __add__(self, other: Self) -> Self:
        return replace(self, summands=self.summands + other.summands)

    def __mul__(self, factor: float) -> Self:
        scaled = (each._replace(strength=factor * each.strength) for each in self.summands)
        return replace(self, summands=tuple(scaled) if factor else ())

    def moved(self, places: Ints, size: int) -> Self:
        """On `size` coefficients, among which its own have these `places`."""
        places = np.append(places, -1)
        return type(self)(size, tuple(s._replace(places=places[s.places]) for s in self.summands))

    def packed(self, free: Bools) -> Self:
        """From design columns to the `free` ones of each predictor, as `Coordinates` packs them."""
        none = type(self)(int(np.count_nonzero(free)))
        if not self:
            return none
        places = np.where(free.T, free.T.cumsum().reshape(free.T.shape) - 1, -1)
        return sum((self.moved(own, none.size) for own in places), none)

    def value(self, b: Floats) -> float:
        smooth = sum(strength * each.value(own) for each, _, strength, own in self._at(b))
        return smooth if self.is_smooth else smooth + float(self.kink.values(b).sum())

    def gradient(self, b: Floats) -> Floats:
        """Of the smooth part."""
        total = np.zeros(self.size + 1)
        for penalty, places, strength, own in self._at(b):
            total[places] += strength * penalty.gradient(own)
        return total[:-1]

    def hessian(self, b: Floats | None = None) -> Floats:
        """Of the smooth part, as a matrix. By default it is taken at zero."""
        total = np.zeros((self.size + 1, self.size + 1))
        for places, hessian in self._hessians(b):
            total[np.ix_(places, places) if hessian.ndim == 2 else (places, places)] += hessian
        return total[:-1, :-1]

    def proximal_step(self, hessian: Floats, gradient: Floats, b: Floats) -> Floats:
        """The step s that minimises g's + s'Hs / 2 plus the kinks, under the constraints."""
        return self.minimum(hessian + np.diag(_DAMPING * hessian.diagonal()), gradient, b) - b

    def minimum(self, hessian: Floats, gradient: Floats, b: Floats) -> Floats:
        """b plus that step. Beside kinks, each constraint must be on one coefficient's sign."""
        inequalities = self.inequalities
        if inequalities and self.is_smooth:
            solve = factor_of(hessian, np.sqrt(hessian.diagonal() + _TINY)).solve
            free = b - solve(gradient)
            return free + solve(inequalities.under(solve)(free))
        below, above = np.array(self.kink)
        below[inequalities.places[(inequalities.matrix > 0).any(axis=0)]] = np.inf
        above[inequalities.places[(inequalities.matrix < 0).any(axis=0)]] = np.inf
        return minimise_lasso(hessian, gradient, Kink(below, above), b)

    @cached_property
    def inequalities(self) -> Inequalities:
        """No two summands may constrain the same coefficient."""
        own = [(s.penalty.constraints, s.places) for s in self.summands]
        tables = [(c[:, places >= 0], places[places >= 0]) for c, places in own if c is not None]
        if not tables:
            return Inequalities(np.empty((0, 0)), np.empty(0, np.int64), self.size)
        matrix = block_diag(*(table for table, _ in tables))
        places = np.concatenate([places for _, places in tables])
        rows, columns = matrix.any(axis=1), matrix.any(axis=0)
        return Inequalities(matrix[np.ix_(rows, columns)], places[columns], self.size)

    @cached_property
    def kink(self) -> Kink:
        below, above = np.zeros((2, self.size + 1))
        for penalty, places, strength in self.summands:
            below[places] += strength * penalty.kink.below
            above[places] += strength * penalty.kink.above
        return Kink(below[:-1], above[:-1])

    @cached_property
    def diagonal(self) -> Floats:
        """Of the Hessian at zero."""
        total = np.zeros(self.size + 1)
        for places, hessian in self._hessians():
            total[places] += hessian if hessian.ndim == 1 else hessian.diagonal()
        return total[:-1]

    @cached_property
    def shrunk(self) -> Bools:
        """The coefficients that it pulls towards zero, whatever the others do. They can be neither
        dependent nor separated. A penalty on differences shrinks none."""
        shrunk = np.append(np.minimum(*self.kink) > 0, False)
        for places, hessian in self._hessians():
            shrunk[places] |= hessian > 0 if hessian.ndim == 1 else not null_space(hessian).size
        return shrunk[:-1]

    @cached_property
    def is_smooth(self) -> bool:
        """Whether it has no kink. It may have constraints."""
        return not any(each.penalty.kink.is_present.any() for each in self.summands)

    @property
    def is_quadratic(self) -> bool:
        """Whether the smooth part is b'Sb / 2."""
        return all(isinstance(each.penalty, Quadratic) for each in self.summands)

    @property
    def is_ridge(self) -> bool:
        """Whether all of it is b'Sb / 2, so that least squares has a closed form."""
        return self.is_smooth and self.is_quadratic and not self.inequalities

    @property
    def is_lasso(self) -> bool:
        """Whether all of it is an L1 penalty."""
        is_flat = self.is_quadratic and not (self.diagonal.any() or self.inequalities)
        return not self.is_smooth and is_flat and np.array_equal(*self.kink)

    @property
    def is_diagonal(self) -> bool:
        return all(hessian.ndim == 1 for _, hessian in self._hessians())

    def _at(self, b: Floats) -> list[tuple[Penalty, Ints, float, Floats]]:
        """Each summand, with its own coefficients."""
        return [(*each, np.append(b, 0.0)[each.places]) for each in self.summands]

    def _hessians(self, b: Floats | None = None) -> Iterator[tuple[Ints, Floats]]:
        for penalty, places, strength, own in self._at(np.zeros(self.size) if b is None else b):
            yield places, strength * penalty.hessian(own)
