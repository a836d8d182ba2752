"""The compiled draws and bins of scores, against plain Python and NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dlinear.stats.draws import assign_folds, scramble, training_ranks, uniform
from dlinear.stats.summaries.scores import MAX_BINS, ScoreBins, score_kernels


def test_scramble_gives_the_first_output_of_splitmix64():
    assert scramble([0, 1234567]).tolist() == [0xE220A8397B1DCDAF, 6457827717110365317]


@pytest.mark.parametrize("n_folds", [2, 5, 97])
def test_each_run_of_ids_is_dealt_from_a_drawn_start(n_folds):
    ids = np.random.default_rng(0).integers(-(2**62), 2**62, 1000)
    run, place = np.divmod(ids, n_folds)
    expected = (place + (uniform(run, 3) * n_folds).astype(int)) % n_folds
    assert_array_equal(assign_folds(ids, n_folds, 3), expected)


def test_training_ranks_skip_the_held_out_rows():
    random = np.random.default_rng(0)
    classes, folds = random.integers(3, size=500), random.integers(4, size=500, dtype=np.int8)
    seen, own = np.array([0, 100, 200]), pd.Series(classes[folds != 2])
    ranks = training_ranks(classes, folds, 2, seen)[folds != 2]
    assert_array_equal(ranks, 100 * own + own.groupby(own).cumcount())
    assert_array_equal(seen, np.bincount(own) + 100 * np.arange(3))


@pytest.mark.parametrize("n_rows", [0, 1, 300, 3 * MAX_BINS])
def test_scores_get_the_finest_bins_that_fit_however_they_are_cut(n_rows):
    random = np.random.default_rng(n_rows)
    scores, weight = random.standard_t(2, n_rows).round(6), random.random(n_rows)
    is_positive = random.random(n_rows) < 0.3
    runs = slice(n_rows // 4), slice(n_rows // 4, None)
    first, second = (ScoreBins.of(scores[run], is_positive[run], weight[run]) for run in runs)
    bins = first.merge(second)
    keys = scores if n_rows < MAX_BINS else np.floor(np.ldexp(scores, -bins.exponent))
    by_bin = pd.DataFrame({"score": scores, "positives": weight * is_positive}).groupby(keys)
    assert_array_equal([bins.lowest, bins.highest], by_bin["score"].agg(["min", "max"]).T)
    assert_allclose(bins.positives, by_bin["positives"].sum())
    if n_rows > MAX_BINS:
        finer = np.floor(np.ldexp(scores, 1 - bins.exponent))
        assert len(bins.lowest) <= MAX_BINS < len(np.unique(finer))


@pytest.mark.parametrize("n_bins", [1, 2, 3, 100])
def test_a_score_is_placed_in_the_last_bin_that_starts_at_or_below_it(n_bins):
    lowest, scores = np.arange(n_bins, dtype=float), np.arange(-1, n_bins + 1, 0.5)
    expected = lowest[1:].searchsorted(scores, side="right")
    assert_array_equal(score_kernels().places_among(lowest, scores), expected)
