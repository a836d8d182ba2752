"""The terms that are named as separated are those that a linear program finds."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import null_space, orth
from scipy.optimize import linprog
from scipy.special import expit

import dlinear as dl

pytestmark = pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")


def design_of(data, terms):
    """The matrix of the terms that the model reports."""
    columns = pd.get_dummies(data.drop(columns="y"), prefix_sep="[", dtype=float)
    columns.columns = [name + "]" * ("[" in name) for name in columns]
    return columns.assign(Intercept=1.0)[terms]


def cone_of(A):
    """The rows that some d with Ad >= 0 lifts above zero, and the columns that such a d moves."""
    A = A / np.abs(A).max(axis=0)
    n, p = A.shape
    cost, bounds = np.append(np.zeros(p), -np.ones(n)), [(None, None)] * p + [(0, 1)] * n
    lifted = linprog(cost, np.hstack([-A, np.eye(n)]), np.zeros(n), bounds=bounds).x[p:] > 0.5
    space = null_space(np.vstack([A[~lifted], np.zeros(p)]), rcond=1e-10)
    return lifted, np.abs(space).max(axis=1, initial=0) > 1e-7


def rare_class_table(seed, n_classes=2, most_rows=150):
    random = np.random.default_rng(seed)
    n = random.integers(25, most_rows)
    kinds = {
        "g": lambda: random.choice(list("abcd"), n, p=random.dirichlet(np.ones(4))),
        "h": lambda: random.choice(list("pqr"), n, p=[0.08, 0.46, 0.46]),
        "flag": lambda: 1.0 * (random.random(n) < 0.08),
        "count": lambda: 0.1 * random.poisson(0.4, n) + 7,
        "x": lambda: 300 + 10.0 ** random.integers(-2, 4) * random.standard_normal(n),
    }
    chosen = random.choice(list(kinds), random.integers(2, 6), replace=False)
    data = pd.DataFrame({name: kinds[name]() for name in chosen})
    y = (random.random(n) < random.uniform(0.03, 0.2)) * random.integers(1, n_classes, n)
    y[:n_classes] = np.arange(n_classes)
    return data.assign(y=y)


def separated(model):
    return {name for name, flag in model.summary().flagged.items() if flag == "separated"}


@pytest.mark.slow
@pytest.mark.parametrize("seeds", np.arange(300).reshape(6, -1).tolist(), ids=lambda s: s[0])
def test_two_classes_against_a_linear_program(seeds):
    n_separated = 0
    for seed in seeds:
        data = rare_class_table(seed)
        model = dl.LogisticRegression().fit(data, "y")
        table = model.summary().table
        X = design_of(data, table.index)
        if np.linalg.matrix_rank(X) < X.shape[1]:
            continue
        lifted, moved = cone_of(X.to_numpy() * (2 * data[["y"]].to_numpy() - 1))
        assert separated(model) == set(X.columns[moved]), seed
        assert model.converged_ == (not lifted.all()), seed
        n_separated += moved.any()
        if moved.any() and not moved.all():
            # The other rows, on the finite terms and a basis of what they leave of the separated.
            finite, others = X.to_numpy()[~lifted][:, ~moved], X.to_numpy()[~lifted][:, moved]
            basis = np.hstack([finite, orth(others, rcond=1e-10)])
            rest = sm.Logit(data["y"][~lifted], basis).fit(
                disp=False, tol=1e-7, maxiter=100, ridge_factor=0
            )
            expected = np.column_stack([rest.params, rest.bse])[: finite.shape[1]]
            assert_allclose(table.iloc[~moved, :2], expected, rtol=1e-4, atol=1e-7, err_msg=seed)
    assert n_separated > len(seeds) / 3


@pytest.mark.slow
def test_three_classes_against_a_linear_program():
    for seed in range(40):
        data = rare_class_table(seed, n_classes=3, most_rows=80)
        model = dl.LogisticRegression().fit(data, "y")
        X = design_of(data, model.summary().table.loc[1].index)
        if np.linalg.matrix_rank(X) < X.shape[1]:
            continue
        unit = np.eye(3)[:, 1:]
        rows = zip(X.to_numpy(), data["y"], strict=True)
        A = [np.kron(unit[y] - unit[k], x) for x, y in rows for k in range(3) if k != y]
        names = np.array([f"{k}: {term}" for k in (1, 2) for term in X])
        assert separated(model) == set(names[cone_of(np.array(A))[1]]), seed


@pytest.mark.parametrize("copies", [1, 150])
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_flag_and_a_level_are_both_named(streaming, copies, solver):
    rows = [
        ("a", 0, 0),
        *[("b", 1, 0), ("b", 0, 1), ("c", 0, 1)] * 2,
        *[("b", 0, 0), ("c", 0, 0)] * 20,
    ]
    data = pd.DataFrame(rows * copies, columns=["g", "flag", "y"])
    model = dl.LogisticRegression(solver=solver).fit(data, "y")
    assert model.summary().flagged == {"g[a]": "separated", "flag": "separated"}
    intercept = model.summary().table.loc["Intercept"]
    assert_allclose(intercept.iloc[:2], [-np.log(10), np.sqrt(0.55 / copies)], rtol=1e-5)


def test_a_level_whose_rows_are_certain_on_both_sides_is_not_separated():
    random = np.random.default_rng(0)
    x = np.append(random.standard_normal(300), [-60, 60])
    y = random.random(len(x)) < expit(x)
    data = pd.DataFrame({"x": x, "g": ["a"] * 300 + ["b"] * 2, "y": y})
    summary = dl.LogisticRegression().fit(data, "y").summary()
    assert summary.flagged == {}
    assert summary.table["std_error"].isna().tolist() == [False, False, True]
    assert "all but certainty" in str(summary)
