"""Small problems in memory, with no pass behind them."""

from dataclasses import replace

import numpy as np

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.objective import Baseline, Objective
from dlinear.solvers.penalties import TotalPenalty, elastic_net
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.families import Bernoulli
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.gram import Gram, with_target
from tests.summaries import design_matrix


class Table:
    """A block, centred as a fit centres it. X: its design matrix, the intercept first."""

    def __init__(self, numbers, target, codes=(), weight=None, fit_intercept=True):
        n_rows, n_numeric = numbers.shape
        dense = DenseColumns.of(list(numbers.T.copy()), n_rows, numbers[0].copy())
        factors = [CodedColumns(each.astype(np.int32), each.max() + 1) for each in codes]
        self.y, self.weight = target, np.ones(n_rows) if weight is None else weight
        block = Block((dense, *factors), target, self.weight, np.arange(n_rows))
        self.gram = Gram.of(with_target(block))
        slopes = np.zeros(1 + n_numeric + sum(each.width for each in factors), int)
        self.coordinates = Coordinates.of(self.gram, slopes, fit_intercept)
        self.block = block.shifted_to(self.coordinates.shift)
        self.X = design_matrix(self.block)
        self.xx = self.X.T * self.weight @ self.X / self.weight.sum()

    def net(self, alpha, l1_ratio=0.0):
        """The elastic net on the design columns, as they stand."""
        scale = self.coordinates.penalty_scale(standardize=False)
        return TotalPenalty.of(elastic_net(l1_ratio, scale), len(scale)) * alpha


class Logistic:
    """An objective, and what evaluates it. requests: all that a solver has asked for."""

    def __init__(self, table, alpha=0.0, l1_ratio=0.0, has_matrix=True):
        self.table, self.requests, coordinates = table, [], table.coordinates
        baseline = Baseline(Bernoulli(1), np.zeros(1), np.log(2), 0.25, is_separable=True)
        penalty = table.net(alpha, l1_ratio).packed(coordinates.free)
        objective = Objective(coordinates, baseline, penalty, abs(table.X).max(axis=0), table.xx)
        self.objective = objective if has_matrix else replace(objective, gram=None)

    def __call__(self, request):
        self.requests.append(request)
        objective = self.objective
        coefficients = objective.coefficients(request.position)
        sums = Derivatives.of(
            self.table.block, objective.family, coefficients, request.with_hessian
        )
        return objective.point(request.position, sums)


def random_table(n_rows=300, n_numeric=4, n_levels=(), classify=False, seed=0):
    """Weighted rows of correlated numbers."""
    random = np.random.default_rng(seed)
    numbers = random.standard_normal((n_rows, n_numeric)) + random.standard_normal((n_rows, 1))
    codes = [random.permutation(np.arange(n_rows) % size) for size in n_levels]
    target = numbers[:, 0] - 0.5 * numbers[:, 1] + random.logistic(size=n_rows)
    weight = 0.5 + random.random(n_rows)
    return Table(numbers, (target > 0).astype(np.int64) if classify else target, codes, weight)
