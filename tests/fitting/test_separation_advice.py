"""Messages about separation name the leak first, and give advice that fits the cause."""

import numpy as np
import pandas as pd
import pytest

import dlinear as dl


def loans(n_rows, n_towns, seed=0):
    """Many small towns have no bad loan, by chance. Only bad loans have a recovery or a letter."""
    random = np.random.default_rng(seed)
    score = random.standard_normal(n_rows)
    bad = random.random(n_rows) < 1 / (1 + np.exp(3 - score))
    is_chased = bad & (random.random(n_rows) < 0.5)
    columns = {
        "town": random.integers(0, n_towns, n_rows).astype(str).astype(object) + "t",
        "score": score,
        "recovered": is_chased * random.lognormal(0, 1, n_rows),
        "letter": np.where(is_chased, "sent", "none"),
        "bad": bad,
    }
    return pd.DataFrame(columns)


def warnings_of(rows, formula, kind=dl.LogisticRegression):
    with pytest.warns(dl.FitWarning) as caught:
        kind(formula=formula).fit(rows)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(("leak", "term"), [("recovered", "recovered"), ("letter", "letter[sent]")])
def test_a_leak_comes_before_rare_levels_that_hold_more_rows(leak, term):
    rows = loans(2000, 120)
    is_pure = rows.groupby("town").bad.transform("nunique") == 1
    assert is_pure.sum() > 5 * (rows.recovered > 0).sum()
    (message,) = warnings_of(rows, f"bad ~ town + score + {leak}")
    assert f"exists: {term!r}, 'town' (" in message
    assert f"{leak!r} separates most" in message
    assert "town[" not in message


def test_rare_levels_alone_are_no_leak():
    (message,) = warnings_of(loans(2000, 120), "bad ~ town + score")
    assert "leaks" not in message
    assert "Set alpha" in message


@pytest.mark.parametrize("leak", ["amount", "status"])
def test_complete_separation_names_its_likely_column(leak):
    rows = loans(1000, 5)
    skewed = np.random.default_rng(1).lognormal(0, 3, len(rows))
    rows = rows.assign(amount=rows.bad * (1 + skewed), status=np.where(rows.bad, "lost", "paid"))
    first, _ = warnings_of(rows, f"bad ~ score + town + {leak}")
    assert "complete separation" in first
    assert first.endswith(f"The likeliest cause is {leak!r}.")


def test_a_leak_of_one_of_three_classes_or_of_zero_counts():
    rows = loans(1200, 60)
    rows["grade"] = np.where(rows.bad, 0, 1 + np.arange(len(rows)) % 2)
    assert "'recovered' separates most" in warnings_of(rows, "grade ~ town + recovered")[0]
    assert "'recovered' separates most" in warnings_of(rows, "grade ~ recovered", dl.GLM)[0]


def with_titles(rows, n_single):
    """Free text that is no id: most rows share a few titles."""
    titles = [f"title {k}" if k < n_single else "ab"[k % 2] for k in range(len(rows))]
    return rows.assign(title=titles)


def test_free_text_is_to_be_dropped_or_pooled_and_not_penalised():
    (message,) = warnings_of(with_titles(loans(1000, 5), 110), "bad ~ title + score")
    assert "pool its rare levels" in message
    assert "alpha" not in message


@pytest.mark.parametrize("options", [{}, {"cluster": "letter"}, {"alpha": 0.1, "l1_ratio": 1}])
def test_so_it_is_with_too_many_levels_for_a_matrix(options):
    rows = with_titles(loans(10_000, 5), 4100)
    with pytest.raises(ValueError, match="pool its rare levels") as refusal:
        dl.LogisticRegression(formula="bad ~ title + score", **options).fit(rows)
    assert not any(word in str(refusal.value).lower() for word in ("alpha", "absorb", "ridge"))


def test_a_real_category_gets_a_penalty_and_hides_no_leak():
    rows = loans(40_000, 4100)
    advice = r"Set alpha above 0, or make the levels a random effect, with \(1 \| town\)\.$"
    with pytest.raises(dl.DataError, match=f"levels of 'town' lack a class.*{advice}"):
        dl.LogisticRegression(formula="bad ~ town + score").fit(rows)
    for leak in ("recovered", "letter"):
        with pytest.raises(dl.DataError, match=f"Leave '{leak}' out if it leaks"):
            dl.LogisticRegression(formula=f"bad ~ town + score + {leak}").fit(rows)
