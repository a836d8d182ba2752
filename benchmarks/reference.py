"""The coefficients that everyone should reach, from plain Newton steps that share no one's code."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu
from scipy.special import expit

from benchmarks.workload import Workload

_MAX_STEPS = 25
_SETTLED = 1e-11
_FEW_LEVELS = 1000
_VARIANCE_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


def coefficient_error(workload: Workload, coefficients: dict[str, float]) -> float:
    """The largest error in a term's effect, over the largest effect.

    An effect is a coefficient times its column's spread, with the intercept taken at the centre.
    """
    table = workload.table.origin or workload.table
    cache = table.folder.with_name(f"{table.folder.name}-{workload.family}-{workload.alpha:g}.json")
    problem = _Problem.of(workload, table.files)
    effects = problem.effects(coefficients)
    if not cache.exists():
        # The optimum is unique, so starting from a contestant saves steps and favours nobody.
        cache.write_text(json.dumps(problem.solve(effects).tolist()))
    exact = np.array(json.loads(cache.read_text()))
    return float(np.abs(effects - exact).max() / np.abs(exact).max())


@dataclass(frozen=True)
class _Problem:
    """Terms are ordered indicators, numeric, intercept: the Hessian then factors with no fill."""

    workload: Workload
    files: list[Path]
    levels: dict[str, pd.Index]
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, workload: Workload, files: list[Path]) -> "_Problem":
        table, first = workload.table, 0 if workload.alpha else 1
        numeric = pd.read_parquet(files[0], columns=list(table.numeric)).to_numpy(float)
        levels = {
            name: pd.Index(pc.unique(pq.read_table(files, columns=[name])[name])).sort_values()
            for name in table.categorical
        }
        levels = {name: index[first:] for name, index in levels.items()}
        return cls(workload, files, levels, numeric.mean(axis=0), numeric.std(axis=0))

    def effects(self, coefficients: dict[str, float]) -> np.ndarray:
        slopes = np.array([coefficients[name] for name in self.workload.table.numeric])
        names = (f"{name}[{level}]" for name, index in self.levels.items() for level in index)
        intercept = coefficients["Intercept"] + slopes @ self.centre
        return np.r_[[coefficients[name] for name in names], slopes * self.spread, intercept]

    def solve(self, effects: np.ndarray) -> np.ndarray:
        sizes = sorted(map(len, self.levels.values()))
        ridge = self.workload.alpha * np.r_[np.ones(sum(sizes)), self.spread**-2.0, 0.0]
        # Two columns of many levels would fill the Hessian's factors in.
        newton_step = self._iterated if sum(sizes[:-1]) > _FEW_LEVELS else self._factored
        for _ in range(_MAX_STEPS):
            step = newton_step(effects, ridge)
            effects = effects - step
            if np.abs(step).max() <= _SETTLED * np.abs(effects).max():
                return effects
        raise RuntimeError(f"The reference did not settle in {_MAX_STEPS} Newton steps.")

    def _factored(self, effects: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        n_rows, gradient, hessian = 0, 0.0, 0
        for file in self.files:
            Z, X, residual, weight = self._rows(file, effects)
            weighted = weight[:, None] * X
            mixed, own = sparse.csr_array(Z.T @ weighted), sparse.csr_array(X.T @ weighted)
            blocks = [[Z.T @ Z.multiply(weight[:, None]), mixed], [mixed.T, own]]
            n_rows, gradient = n_rows + len(X), gradient + np.r_[Z.T @ residual, X.T @ residual]
            hessian = hessian + sparse.block_array(blocks, format="csr")
        matrix = (hessian / n_rows + sparse.diags_array(ridge)).tocsc()
        factors = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0)
        return factors.solve(gradient / n_rows + ridge * effects)

    def _iterated(self, effects: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        Zs, Xs, *vectors = zip(*(self._rows(file, effects) for file in self.files), strict=True)
        design = sparse.hstack([sparse.vstack(Zs), sparse.csr_array(np.vstack(Xs))], format="csr")
        residual, weight = (np.concatenate(parts) / design.shape[0] for parts in vectors)
        hessian = LinearOperator(
            (len(ridge),) * 2, lambda v: (weight * (design @ v)) @ design + ridge * v, dtype=float
        )
        jacobi = sparse.diags_array(1 / (weight @ design.power(2) + ridge))
        return cg(hessian, residual @ design + ridge * effects, M=jacobi, rtol=1e-5)[0]

    def _rows(
        self, file: Path, effects: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray, np.ndarray, np.ndarray]:
        """The indicators, the other columns, and the loss's first and second derivatives."""
        rows = pd.read_parquet(file, columns=self.workload.columns)
        n, numeric = len(rows), rows[list(self.workload.table.numeric)].to_numpy(float)
        X = np.column_stack([(numeric - self.centre) / self.spread, np.ones(n)])
        blocks = (_indicators(index, rows[name]) for name, index in self.levels.items())
        Z = sparse.hstack([sparse.csr_array((n, 0)), *blocks], format="csr")
        mean, weight = Z @ effects[: Z.shape[1]] + X @ effects[Z.shape[1] :], np.ones(n)
        y = rows[self.workload.target].to_numpy(float)
        if power := _VARIANCE_POWERS.get(self.workload.family):
            first, second = np.exp((2 - power) * mean), y * np.exp((1 - power) * mean)
            return Z, X, first - second, (2 - power) * first + (power - 1) * second
        if self.workload.family == "logistic":
            mean = expit(mean)
            weight = mean * (1 - mean)
        return Z, X, mean - y, weight


def _indicators(levels: pd.Index, column: pd.Series) -> sparse.csr_array:
    codes = levels.get_indexer(column)
    (rows,) = np.nonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(column), len(levels)))
