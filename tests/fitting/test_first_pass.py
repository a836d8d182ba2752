"""The plan of the first pass follows from the options and from what is known, with no data."""

from dataclasses import replace

import numpy as np
import pytest

from dlinear.fitting.first_pass import FirstPass, LastFit, Pilot, needs_pilot, plan_first_pass
from dlinear.fitting.options import GlmOptions, LinearOptions, LogisticOptions
from dlinear.passes.survey import Vocabulary
from dlinear.passes.warm_start import WarmStart
from dlinear.stats.families import Bernoulli, Multinomial

BUDGET = 1000
# The numeric column x less 10, and the levels a and b of g.
START = WarmStart(
    Vocabulary({"g": ("a", "b")}, "y", (0, 1)),
    Bernoulli(1),
    np.array([10.0]),
    np.array([[1.0], [2.0], [3.0], [4.0]]),
)
LAST = LastFit(START, ("x",), ("g",), was_in_memory=False)
SAMPLE = FirstPass(sample_rows=BUDGET)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (LinearOptions(), FirstPass()),
        (LinearOptions(cv=5), FirstPass(n_folds=5)),
        (GlmOptions(absorb="firm"), FirstPass()),
        (LogisticOptions(cv=5), SAMPLE),
        (LogisticOptions(balance="undersample"), SAMPLE),
        (LogisticOptions(solver="lbfgs"), SAMPLE),
        (GlmOptions(family="negative_binomial"), SAMPLE),
    ],
)
def test_only_one_run_of_newtons_method_starts_warm(options, expected):
    assert not needs_pilot(options, None)
    assert plan_first_pass(options, BUDGET, LAST) == expected


@pytest.mark.parametrize(
    ("pilot", "expected"),
    [
        (None, SAMPLE),
        (Pilot(), SAMPLE),
        (Pilot(rows_repeat=True), FirstPass(distinct_rows=BUDGET)),
        (Pilot(start=START), replace(SAMPLE, derivatives_at=START)),
    ],
)
def test_the_pilot_decides_what_a_likelihood_gathers(pilot, expected):
    assert needs_pilot(LogisticOptions(), None)
    assert plan_first_pass(LogisticOptions(), BUDGET, pilot=pilot) == expected


def test_the_last_fit_takes_the_pilots_place():
    assert not needs_pilot(LogisticOptions(), LAST)
    assert plan_first_pass(LogisticOptions(), BUDGET, LAST) == replace(SAMPLE, derivatives_at=START)


def test_surveys_that_are_kept_hold_no_rows():
    plan = plan_first_pass(LogisticOptions(), BUDGET, replace(LAST, has_surveys=True))
    assert plan == FirstPass(derivatives_at=START)


@pytest.mark.parametrize(
    "last",
    [replace(LAST, was_in_memory=True), replace(LAST, start=replace(START, family=Multinomial(3)))],
)
def test_other_last_fits_leave_the_plan_to_the_pilot(last):
    assert needs_pilot(LogisticOptions(), last)
    assert plan_first_pass(LogisticOptions(), BUDGET, last) == SAMPLE


def test_a_warm_start_keeps_its_predictors_under_another_shift_and_other_levels():
    moved = START.shifted_to(np.array([13.0])).for_levels(
        Vocabulary({"g": ("b", "c")}, "y", (0, 1))
    )
    # 1 + 2 (x - 10) = 7 + 2 (x - 13). Level b keeps its 4, and the new level c has no effect.
    assert moved.coefficients.ravel().tolist() == [7, 2, 4, 0]
