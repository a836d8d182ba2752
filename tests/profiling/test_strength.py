import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import dlinear as dl

N = 30_000


def noise(seed, n=N):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "levels": pd.Series(random.integers(0, 3000, n)).astype(str),
            "key": random.permutation(n),
            "token": pd.Series(random.permutation(n)).astype(str),
            "x": random.normal(size=n),
            "y": random.random(n) < 0.02,
        }
    )


def oversampled(rows):
    return pd.concat([rows, rows[rows["y"]].sample(len(rows), replace=True, random_state=0)])


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows,
        lambda rows: rows[["levels", "y"]],
        lambda rows: pd.concat([rows] * 3),
        oversampled,
    ],
    ids=["plain", "one column", "copied", "oversampled"],
)
def test_noise_has_no_strength(change):
    table = dl.profile(change(noise(0)), "y").table
    assert table["strength"].max() < 0.54  # the AUC's standard error is 0.012
    assert table["information_value"].max() < 0.06
    assert "leak" not in set(table["flag"])


@pytest.mark.parametrize("labels", [np.arange(50.0), ["a", "b", "c"]])
def test_noise_explains_no_variance_or_deviance(labels):
    rows = noise(1, 10_000).assign(y=np.random.default_rng(2).choice(labels, 10_000))
    assert dl.profile(pd.concat([rows] * 3), "y").table["strength"].max() < 0.005


@pytest.mark.parametrize("weighted", [False, True])
def test_the_auc_is_that_of_the_true_score(weighted):
    random = np.random.default_rng(3)
    x, u, level = *random.normal(size=(2, N)), random.integers(0, 20, N)
    is_gap, effects = random.random(N) < 0.3, random.normal(0, 0.6, 20)
    scores = {"x": x, "tail": x, "offset": x, "u": u**2, "g": effects[level], "gap": is_gap}
    y = random.random(N) < expit(-2.5 + x + 0.5 * u**2 + effects[level] + is_gap)
    rows = pd.DataFrame(
        {
            "x": np.where(np.arange(N) == 0, 1e300, x),
            "tail": -np.exp(8 * x),
            "offset": 1e9 + x / 100,
            "u": u,
            "g": level.astype(str),
            "gap": np.where(is_gap, np.nan, random.random(N)),
        }
    )
    weight = random.random(N) * (1 + 3 * (x * (y - 0.5) > 0)) if weighted else None
    expected = [roc_auc_score(y, score, sample_weight=weight) for score in scores.values()]
    assert_allclose(dl.profile(rows, y, weight).table["strength"], expected, atol=0.01)


def test_shares_of_variance_and_deviance():
    random = np.random.default_rng(4)
    x, level = random.normal(size=N), random.integers(0, 3, N)
    rows = pd.DataFrame({"x": x, "g": level.astype(str)})
    y = 1e9 + 2 * np.sin(2 * x) + level + random.normal(size=N)
    expected = [r2_score(y, 1e9 + fit) for fit in (2 * np.sin(2 * x) + 1, level)]
    assert_allclose(dl.profile(rows, y).table["strength"], expected, atol=0.01)

    chances = softmax(np.outer(x, [-1, 0, 2]), axis=1)
    labels = (random.random((N, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    share = 1 - log_loss(labels, chances) / log_loss(labels, np.tile(chances.mean(0), (N, 1)))
    found = dl.profile(rows, labels.astype(str)).table["strength"]
    assert_allclose(found, [share, 0], atol=0.01)


def test_a_table_of_few_different_rows():
    """Its equal rows are not copies. The shares are (0.2, 0.8) and (0.6, 0.4)."""
    rows = pd.DataFrame({"g": list("abab"), "y": [3, 3, 7, 7]})
    rows = rows.loc[rows.index.repeat([4000, 16_000, 3000, 2000])]
    found = dl.profile(rows, "y")
    assert found.classes == (3, 7)
    expected = [0.7, 0.4 * np.log(3) + 0.4 * np.log(2)]
    assert_allclose(list(found.table.loc["g", ["strength", "information_value"]]), expected, 0.01)


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_a_strong_predictor_is_no_leak(share):
    random = np.random.default_rng(5)
    y = random.random(N) < share
    table = dl.profile(pd.DataFrame({"x": random.normal(2.3 * y), "copy": 1 - y}), y).table
    assert table.loc["x", "strength"] > 0.94
    assert table["flag"].tolist() == ["", "leak"]


def test_a_multiple_of_a_numeric_target_is_a_leak():
    y = np.random.default_rng(6).lognormal(0, 2, N)
    rows = pd.DataFrame({"tax": 0.2 * y, "guess": y * np.random.default_rng(7).uniform(0, 2, N)})
    assert dl.profile(rows, y).table["flag"].tolist() == ["leak", ""]
