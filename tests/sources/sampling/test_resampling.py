"""Stratified splitting and resampling of Dask DataFrames."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import dlinear as dl
from dlinear.sources.inputs import open_files
from dlinear.sources.sampling.draws import Strata, split
from dlinear.stats.draws import Plan
from tests.tables import cut, partitioned, write

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
class_sizes = st.lists(st.integers(3, 200), min_size=2, max_size=4)
edges = st.lists(st.integers(0, 500), max_size=6).map(sorted)


def labelled(sizes, shuffled=False):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.random.default_rng(0).permutation(labels) if shuffled else labels
    return pd.DataFrame({"id": np.arange(len(labels)), "y": labels})


def counts(frame):
    return frame["y"].value_counts().sort_index().tolist()


def test_ten_positives_in_a_hundred():
    train, test = dl.stratified_split(dd.from_pandas(labelled([90, 10]), npartitions=7), "y")
    assert (counts(train.compute()), counts(test.compute())) == ([72, 8], [18, 2])
    assert train.known_divisions


def test_three_positives_oversampled_to_thirty():
    frame = dl.oversample(dd.from_pandas(labelled([30, 3]), npartitions=4), "y")
    assert counts(frame.compute()) == [30, 30]
    pd.testing.assert_frame_equal(frame.compute(), frame.compute())


@pytest.mark.slow
@seeded
@given(class_sizes, edges, st.booleans(), st.floats(0.2, 0.8), st.integers(0, 9))
def test_a_split_is_exact_disjoint_and_blind_to_partitioning(sizes, edges, shuffled, share, seed):
    data, options = labelled(sizes, shuffled), {"test_size": share, "random_state": seed}
    train, test = dask.compute(*dl.stratified_split(partitioned(data, edges), "y", **options))
    assert counts(test) == [round(size * share) for size in sizes]
    pd.testing.assert_frame_equal(
        pd.concat([train, test]).sort_index(), data, check_index_type=False
    )
    assert (
        dl.stratified_split(data, "y", **options)[1]["id"].compute().tolist() == test["id"].tolist()
    )


@pytest.mark.slow
@seeded
@given(class_sizes, edges, st.booleans(), st.floats(0.05, 1))
def test_resampling_is_exact(sizes, edges, shuffled, ratio):
    frame = partitioned(labelled(sizes, shuffled), edges)
    under = dl.undersample(frame, "y", ratio=ratio).compute()
    assert counts(under) == [min(size, round(min(sizes) / ratio)) for size in sizes]
    assert under["id"].is_unique
    over = dl.oversample(frame, "y", ratio=ratio).compute()
    assert counts(over) == [max(size, round(max(sizes) * ratio)) for size in sizes]
    assert over["id"].nunique() == sum(sizes)
    assert (over.groupby("y")["id"].agg(lambda ids: np.ptp(ids.value_counts())) <= 1).all()


@pytest.mark.parametrize("size", [2, 5, 37, 300])
def test_rows_are_drawn_uniformly(size):
    strata, ranks = np.zeros(size, dtype=int), np.arange(size)
    plans = (Plan(np.array([size]), np.array([size // 2]), seed) for seed in range(600))
    draws = np.array([plan.copies(strata, ranks) for plan in plans])
    assert chisquare(draws.sum(axis=0)).pvalue > 0.001
    together = (size // 2) * (size // 2 - 1) / (size * (size - 1))
    assert (draws[:, :-1] * draws[:, 1:]).mean() == pytest.approx(together, abs=0.02)


def test_further_strata_keep_their_shares():
    data = labelled([900, 100]).assign(region=lambda f: np.where(f["id"] % 4, "north", None))
    frame = partitioned(data, [100, 950])

    def cells(result):
        return result.compute().groupby(["y", "region"], dropna=False).size().tolist()

    assert cells(dl.stratified_split(frame, "y", by="region")[1]) == [135, 45, 15, 5]
    assert cells(dl.undersample(frame, "y", by=["region"])) == [75, 25, 75, 25]
    assert cells(dl.oversample(frame, "y", by=["region"])) == [675, 225, 675, 225]


@pytest.mark.slow
@pytest.mark.parametrize("read", [dl.read_parquet, dd.read_parquet])
@pytest.mark.parametrize(
    "draw", [lambda *a: dl.stratified_split(*a)[1], dl.undersample, dl.oversample]
)
def test_the_same_rows_whatever_is_selected_afterwards(read, draw, tmp_path):
    data = labelled([1100, 100], shuffled=True)
    data = data.assign(**{f"x{j}": data["id"] * j for j in range(8)})
    frame = draw(read(write(tmp_path, *cut(data, range(100, 1200, 100)))), "y")
    whole = frame.compute()
    assert frame["id"].compute(scheduler="sync").tolist() == whole["id"].tolist()
    assert frame[["x1", "y"]].compute()["x1"].tolist() == whole["id"].tolist()
    parts = [frame.partitions[index]["id"].compute() for index in range(frame.npartitions)]
    assert pd.concat(parts).tolist() == whole["id"].tolist()


def test_the_counting_pass_reads_only_the_strata_and_only_once():
    reads = []

    def read(part, columns=None):
        reads.append(columns)
        return part[columns or part.columns]

    data = labelled([50, 10])
    dl.undersample(dd.from_map(read, cut(data, [20, 40]), meta=data[:0]), "y")
    assert reads == [["y"]] * 3


def test_oversampled_partitions_stay_bounded():
    frame = dl.oversample(dd.from_pandas(labelled([199_980, 20]), npartitions=20), "y")
    lengths = frame.map_partitions(len).compute()
    assert (lengths.sum(), lengths.max() <= 20_000) == (2 * 199_980, True)


def test_a_split_by_key_ignores_order_partitioning_and_storage_type():
    data = labelled([4000, 1000], shuffled=True).assign(user=lambda frame: frame["id"] % 700)
    train, test = dask.compute(*dl.stratified_split(partitioned(data, [0, 900]), "y", key="user"))
    assert set(train["user"]).isdisjoint(test["user"])
    assert len(train) + len(test) == len(data)
    assert len(test) / len(data) == pytest.approx(0.2, abs=0.04)
    other = partitioned(
        data.sample(frac=1, random_state=0).astype({"user": float}), [7, 2000, 2001]
    )
    assert set(dl.stratified_split(other, "y", key=["user"])[1]["id"].compute()) == set(test["id"])


@pytest.mark.parametrize("key", [[], ["id"]])
def test_the_streaming_split_takes_the_same_rows(streaming, key, tmp_path):
    data = labelled([2700, 300], shuffled=True)
    write(tmp_path, *cut(data, [10, 1500]), row_group_size=400)
    options = {"test_size": 0.3, "key": key or None, "random_state": 4}
    frames = dl.stratified_split(dl.read_parquet(tmp_path), "y", **options)
    sides = split(Strata(open_files(tmp_path), ["y"]), 0.3, key, 4)
    for side, frame in zip(sides, frames, strict=True):
        batches = [batch.rows for piece in side.pieces(["id"]) for batch in piece.read(77)]
        assert [id for rows in batches for id in rows["id"].to_pylist()] == frame[
            "id"
        ].compute().tolist()


@pytest.mark.parametrize("draw", [dl.stratified_split, dl.undersample, dl.oversample])
@pytest.mark.parametrize("labels", [[0, 1, np.nan], ["a", "b", None]])
def test_missing_labels_are_counted_and_never_a_class(draw, labels):
    with pytest.raises(dl.DataError, match="7 rows have a missing label in column 'y'"):
        draw(dd.from_pandas(pd.DataFrame({"y": labels * 7}), npartitions=3), "y")


def test_rows_that_change_between_computes_are_refused():
    random = np.random.default_rng(0)
    frame = partitioned(labelled([50, 50]), []).map_partitions(
        lambda part: part.iloc[random.permutation(len(part))]
    )
    with pytest.raises(dl.DataError, match="differ from one compute to the next"):
        dl.stratified_split(frame, "y")[0].compute()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: dl.stratified_split(f, "y", test_size=20), "between 0 and 1"),
        (lambda f: dl.stratified_split(f, "y", test_size=0.001), "would be empty"),
        (lambda f: dl.stratified_split(f, "Y"), "Did you mean 'y'"),
        (lambda f: dl.stratified_split(f.assign(y=f["id"] / 7), "y"), "continuous"),
        (lambda f: dl.stratified_split(f, "y", by="id", key="id"), "cannot be honoured"),
        (lambda f: dl.undersample(f, "y", ratio=2), "minority over majority"),
        (lambda f: dl.oversample(f[f["y"] == 0], "y"), "only one class"),
        (lambda f: dl.oversample(f[f["y"] == 9], "y"), "no labelled rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(partitioned(labelled([20, 10]), [15]))
