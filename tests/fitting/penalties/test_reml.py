"""What smooths and random effects mean: their criterion, their limits and their coverage."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit

import dlinear as dl
from dlinear.errors import DataError, FitWarning, OptionError
from tests.fitting.penalties.tables import ESTIMATORS, drawn, fitted

ROWS = drawn(1200)


def test_a_balanced_design_has_the_variances_of_its_anova():
    means, within = ROWS.groupby("g").y.mean(), ROWS.groupby("g").y.var().mean()
    summary = fitted("y", "(1 | g)", ROWS).summary()
    assert_allclose(summary.penalties["std_dev"] ** 2, means.var() - within / 100, rtol=1e-5)
    assert_allclose(summary.statistics["residual_se"] ** 2, within, rtol=1e-6)
    assert_allclose(summary.table["std_error"]["Intercept"] ** 2, means.var() / 12, rtol=1e-5)


def test_a_smooth_has_the_curves_of_a_natural_spline():
    rows = ROWS.assign(y=fitted("y", "0 + ns(x, df=6)", ROWS).predict(ROWS))
    assert_allclose(fitted("y", "0 + s(x, k=7)", rows).predict(rows), rows.y, atol=1e-6)


def test_a_smooth_by_level_has_one_strength_that_maximises_the_restricted_likelihood():
    rows = ROWS[:300]
    model = fitted("y", "s(x, k=5):f + f", rows)
    smooth = model.model_.terms.named["s(x, k=5)"]
    line, *curves = smooth.columns(rows.x.to_numpy())
    levels, curves = pd.get_dummies(rows.f).to_numpy(float), np.column_stack(curves)
    X = np.column_stack([levels, levels * line[:, None]])
    prior = (curves / smooth.basis.roughness[1:] @ curves.T) * (levels @ levels.T)

    def criterion(log_strength):
        V = np.eye(300) + prior / np.exp(log_strength)
        left = np.linalg.solve(V, X)
        residual = rows.y - X @ np.linalg.solve(X.T @ left, left.T @ rows.y)
        logs = np.linalg.slogdet(V)[1] + np.linalg.slogdet(X.T @ left)[1]
        return 294 * np.log(residual @ np.linalg.solve(V, residual)) + logs

    best = minimize_scalar(criterion, (-3, 3)).x
    assert_allclose(model.summary().penalties["strength"], np.exp(best), rtol=1e-4)


@pytest.mark.parametrize("target", ESTIMATORS)
def test_a_straight_line_and_a_variance_of_zero_are_ordinary(target, tmp_path):
    """Each copy has the same rows, and each level of z the same targets."""
    parts = (ROWS[:200].assign(copy=copy, z=z) for copy in range(3) for z in range(6))
    rows = pd.concat(parts, ignore_index=True)
    fitted(target, "x + s(z) + (1 | copy)", rows).save(tmp_path / "model.json")
    summary, plain = dl.load(tmp_path / "model.json").summary(), fitted(target, "x + z", rows)
    assert_allclose(summary.penalties, [[1, np.inf, np.nan], [0, np.inf, 0]], atol=1e-8)
    assert_allclose(summary.table.loc["x"][:3], plain.summary().table.loc["x"][:3], rtol=1e-7)


@pytest.mark.parametrize("target", ESTIMATORS)
def test_units_and_offsets_change_nothing(target):
    terms, moved = "s(x) + z + (0 + z | g)", ROWS.assign(x=1e9 + 1e5 * ROWS.x, z=1e-7 * ROWS.z)
    ours, theirs = (fitted(target, terms, rows).explain(rows).compute() for rows in (ROWS, moved))
    assert_allclose(ours, theirs, atol=1e-5)


def test_a_skewed_column_needs_no_more_passes_than_a_fixed_spline(streaming):
    rows = drawn(6000).eval("x = 10 ** x")
    smooth, fixed = (fitted("y", f"{term} + z", rows) for term in ("s(x)", "ns(x, df=9)"))
    assert smooth.n_passes_ == 2 <= fixed.n_passes_
    assert smooth.score(rows) > fitted("y", "x + z", rows).score(rows) + 0.1


@pytest.mark.parametrize("n_values", [2, 3])
def test_a_column_of_few_values_is_fitted(n_values):
    rows = ROWS.assign(x=ROWS.g % n_values, y=ROWS.y + 5 * (ROWS.g % n_values == 1))
    means = rows.groupby("x").y.transform("mean")
    assert_allclose(fitted("y", "s(x)", rows).predict(rows), means, atol=0.01)


def test_counts_are_repeated_rows():
    weights, terms = 1 + ROWS.index % 3, "z + (1 + z || g)"
    counted = fitted("label", terms, ROWS, sample_weight=weights.to_numpy())
    repeated = fitted("label", terms, ROWS.loc[ROWS.index.repeat(weights)])
    assert_allclose(counted.summary().table, repeated.summary().table, rtol=1e-4, atol=1e-9)


def test_an_unseen_level_adds_nothing_but_only_in_a_random_effect():
    model = fitted("y", "z + f + (1 + z || g) + (1 | g:f)", ROWS)
    new = pd.DataFrame({"z": 2.0, "f": ["a", "new"], "g": [99, 3]})
    with pytest.warns(dl.PredictionWarning):
        assert_allclose(model.predict(new), [model.intercept_ + 2 * model.coef_[0], np.nan])
    with pytest.warns(dl.PredictionWarning):
        as_first = model.set_params(unseen="reference").predict(new)
    assert as_first[0] == pytest.approx(model.intercept_ + 2 * model.coef_[0])
    with pytest.raises(DataError, match="not met in training"):
        model.set_params(unseen="error").predict(new[:1])


def test_the_features_of_random_effects():
    terms = "(0 + z | g) + x + (1 | f/g) + g"
    assert list(fitted("y", terms, ROWS).summary().tests.index) == [
        *("(0 + z | g)", "x", "(1 | f)", "(1 | f:g)", "g")
    ]
    assert fitted("y", ". + (1 | g)", ROWS[["g", "x", "y"]]).terms_[:2] == ["x", "g[0]"]


def test_a_slope_that_is_zero_throughout_a_level_has_the_error_of_no_evidence():
    rows = ROWS.assign(z=ROWS.z * (ROWS.g > 0), y=ROWS.y + ROWS.z * (ROWS.g % 3))
    summary = fitted("y", "z + (0 + z | g)", rows).summary()
    assert_allclose(summary.table.loc["z:g[0]"][:2], [0, summary.penalties["std_dev"].item()])


def test_a_separated_level_is_pointed_to_a_random_effect_which_is_finite():
    rows = ROWS.assign(label=ROWS.label * (ROWS.f != "c"))
    with pytest.warns(FitWarning, match=r"random effect, with \(1 \| f\)\."):
        limit = fitted("label", "s(x) + f", rows)
    others = fitted("label", "s(x) + f", rows[rows.f != "c"])
    assert limit.converged_
    assert_allclose(limit.coef_[0, -2], others.coef_[0, -1], atol=1e-3)
    assert np.isfinite(fitted("label", "s(x) + (1 | f)", rows).summary().table["std_error"]).all()


def test_penalised_terms_have_no_p_values():
    model = fitted("y", "z + s(x) + (1 | g)", ROWS)
    assert list(model.summary().table["p_value"].dropna().index) == ["Intercept", "z"]
    assert list(model.summary().tests["p_value"].dropna().index) == ["z"]
    with pytest.raises(OptionError, match="no valid Wald test"):
        model.wald_test("s(x)")


def test_the_leverages_add_up_to_the_degrees_of_freedom():
    model = fitted("label", "z + s(x) + (1 | g)", ROWS)
    total = 2 + model.summary().penalties["edf"].sum()
    assert_allclose(model.residuals(ROWS).compute()["leverage"].sum(), total, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y", "label"])
def test_a_smooths_intervals_cover_about_95_percent(target):
    grid, covered = np.linspace(0.2, 5.8, 15), []
    for seed in range(40):
        rows = drawn(1000, seed=seed)
        curve = fitted(target, "s(x) + z + (1 | g)", rows).curve("x", at=grid)
        truth = np.sin(grid) - np.sin(rows.x.mean())
        covered.append((curve["ci_low"] < truth) & (truth < curve["ci_high"]))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.slow
@pytest.mark.parametrize(("target", "loss"), [("y", "rmse"), ("count", "mean_deviance")])
@pytest.mark.filterwarnings("ignore:These terms separate")
def test_a_random_effect_beats_pooling_and_dummies_on_held_out_rows(target, loss):
    rows = drawn(3000, n_groups=300).sort_values("g", kind="stable")
    train, test = rows[::2], rows[1::2]
    random, pooled, dummies = (
        fitted(target, f"z + {term}", train).evaluate(test).metrics[loss]
        for term in ("(1 | g)", "1", "C(g)")
    )
    assert random < min(pooled, dummies)


@pytest.mark.slow
@pytest.mark.parametrize("balance", ["undersample", "oversample", "weights"])
def test_rebalancing_does_not_take_copies_for_evidence(balance):
    random = np.random.default_rng(1)
    rows = drawn(40_000, n_groups=40)
    rows["label"] = random.random(40_000) < expit(0.3 * rows.z - 4)
    plain, balanced = (
        fitted("label", "z + s(x)", rows, balance=each).summary() for each in (None, balance)
    )
    assert balanced.penalties["edf"]["s(x)"] < 3
    ratio = balanced.table["std_error"]["z"] / plain.table["std_error"]["z"]
    assert ratio == pytest.approx(2**0.5 if balance == "undersample" else 1, rel=0.1)


@pytest.mark.parametrize("balance", ["undersample", "weights"])
def test_beside_a_random_effect_rebalancing_moves_only_the_threshold(balance):
    rows = drawn(6000, n_groups=200)
    rows["label"] *= np.random.default_rng(1).random(6000) < 0.1
    plain, balanced = (fitted("label", "(1 | g)", rows, balance=each) for each in (None, balance))
    assert_allclose(balanced.coef_, plain.coef_, atol=1e-12)
    assert balanced.predict_proba(rows)[:, 1].mean() == pytest.approx(rows.label.mean())
    assert balanced.threshold_ == pytest.approx(rows.label.mean())
    assert "only moves the threshold" in str(balanced.summary())


def sine_at(x):
    noise = 0.3 * np.random.default_rng(1).standard_normal(len(x))
    return pd.DataFrame({"x": x, "y": np.sin(np.minimum(x, 10)) + noise})


@pytest.mark.parametrize("outlier", [1e4, 1e7, 1e9])
def test_an_outlier_does_not_straighten_a_smooth(outlier):
    rows = sine_at(np.append(outlier, np.random.default_rng(0).uniform(0, 10, 3000)))
    assert np.std(rows.y - fitted("y", "s(x)", rows).predict(rows)) < 0.31


def test_a_column_that_is_mostly_zero_keeps_its_knots():
    rows = sine_at(np.append(np.zeros(9000), np.random.default_rng(0).uniform(0, 10, 1000)))
    model, x = fitted("y", "s(x)", rows), np.array([1.5, 4.7, 7.9])
    assert len(model.terms_) == 9
    assert_allclose(model.predict(pd.DataFrame({"x": x})), np.sin(x), atol=0.1)


@pytest.mark.slow
def test_theta_is_estimated_beside_them():
    rows = drawn(3000)
    rows["count"] = np.random.default_rng(1).negative_binomial(2, 2 / (2 + np.exp(np.sin(rows.x))))
    free = fitted("count", "s(x) + (1 | g)", rows, family="negative_binomial")
    given = fitted("count", "s(x) + (1 | g)", rows, family="negative_binomial", theta=free.theta_)
    assert free.theta_ == pytest.approx(2, rel=0.15)
    assert_allclose(free.predict(rows), given.predict(rows), rtol=1e-5)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(z | g)", {}, r"For independent ones, write \(z \|\| g\)"),
        ("(0 + x + z | g)", {}, "Correlated random effects"),
        ("(0 + f | g)", {}, r"For a category f, write \(1 \| g:f\)"),
        ("(0 | g)", {}, "neither 1 nor a slope"),
        ("(1 | s(x))", {}, "must be categories"),
        ("z:(1 | g)", {}, "only be added, on its own"),
        ("f + (1 | f)", {}, r"\(1 \| f\) cannot go with f"),
        ("s(x):s(z)", {}, "multiplies two smooths"),
        ("s(x, k=2)", {}, "k must be a whole number from 3"),
        ("s(x) | g", {}, "cannot go with absorbed effects"),
        ("s(x)", {"alpha": 0.1}, "cannot go with `alpha`"),
        ("(1 | g)", {"cluster": "f"}, "cannot go with `cluster`"),
        ("(1 | g)", {"cov_type": "HC1"}, "cannot go with `cov_type`"),
    ],
)
def test_what_has_no_sound_meaning_is_refused_by_name(terms, options, message):
    with pytest.raises(OptionError, match=message):
        fitted("y", terms, ROWS, **options)


@pytest.mark.parametrize(
    ("target", "terms", "rows", "message"),
    [
        ("y", "(1 | g)", ROWS.assign(g=ROWS.index), r"Every level of \(1 \| g\) has one row"),
        ("y", "s(x) + z", ROWS[:3], "only 3 rows for 3 unpenalised terms"),
        ("count", "s(x)", ROWS.eval("count = count / 3"), "Use family='quasipoisson'"),
        ("label", "s(x)", ROWS.assign(label=ROWS.f), "cannot go with three or more classes"),
    ],
)
def test_data_that_cannot_choose_a_strength_is_refused(target, terms, rows, message):
    with pytest.raises(ValueError, match=message):
        fitted(target, terms, rows)
