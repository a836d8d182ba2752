"""The pass itself: how often data is read, in what pieces, and in how much memory."""

import gc
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits
from tqdm import tqdm

import dlinear as dl
from dlinear.runtime import cluster
from dlinear.runtime.execution import Pass, on_dask
from dlinear.runtime.pieces import Piece
from dlinear.runtime.tuning import one_blas_thread
from dlinear.sources import synthetic
from dlinear.sources.inputs import open_files
from dlinear.sources.parquet.stream import ParquetStream
from dlinear.terms.joining import short_runs
from tests.clusters import until
from tests.tables import A_FIT, FEATURES, A, cut, estimates, mixed, write


@pytest.fixture
def rows_read(monkeypatch):
    """Counts the rows that really leave Parquet files, by column."""
    counts, read = Counter(), ParquetStream.__call__

    def counting(*arguments, **options):
        for batch in read(*arguments, **options):
            counts.update(dict.fromkeys(batch.rows.schema.names, len(batch.rows)))
            yield batch

    monkeypatch.setattr(ParquetStream, "__call__", counting)
    with dask.config.set(scheduler="sync"):
        yield counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "target", "n_passes"),
    [
        (dl.LinearRegression(), "y", 1),
        (dl.LinearRegression(alpha=0.1, l1_ratio=0.5), "y", 1),
        (dl.LinearRegressionCV(l1_ratio=1), "y", 1),
        (dl.LinearRegression(cov_type="HC1"), "y", 2),
        (dl.LogisticRegression(), "label", 3),
        (dl.LogisticRegression(balance="weights"), "label", 4),
    ],
)
def test_every_read_is_counted_and_takes_only_the_needed_columns(
    rows_read, model, target, n_passes, tmp_path
):
    write(tmp_path, *cut(mixed(150_000), [40_000]))
    model.set_params(features=FEATURES).fit(tmp_path, target)
    assert model.n_passes_ == n_passes
    assert rows_read == dict.fromkeys([*FEATURES, target], n_passes * 150_000)
    rows_read.clear()
    model.evaluate(tmp_path, target)
    assert rows_read[target] == 150_000


def test_data_that_fits_in_the_sample_is_read_once(rows_read, tmp_path):
    model = dl.LogisticRegressionCV(
        features=FEATURES, alphas=3, balance="oversample", threshold="f1"
    )
    assert model.fit(write(tmp_path, mixed(5000)), "label").n_passes_ == 1
    assert rows_read["label"] == 5000


def test_what_the_footers_show_is_refused_before_any_pass(rows_read, tmp_path, monkeypatch):
    """Only the look for other faults reads rows, and it stops at its limit."""
    monkeypatch.setattr("dlinear.fitting.faults.glance._MOST_ROWS", 100)
    monkeypatch.delattr("dlinear.passes.passes.run_pass")
    rows = mixed(5000).assign(a=[None, *range(4999)], day=np.datetime64("2020-01-01", "s"))
    write(tmp_path, rows)
    for features, most in ((["a"], 200), (["day"], 200), (["absent"], 0)):
        rows_read.clear()
        with pytest.raises(dl.DataError):
            dl.LinearRegression(features=features).fit(tmp_path, "y")
        assert rows_read["y"] <= most


def test_an_upstream_graph_is_not_recomputed_on_every_pass(streaming):
    calls, data = [], mixed(6000)
    frame = dd.from_map(lambda part: calls.append(1) or part, cut(data, [3000]), meta=data[:0])
    model = dl.LogisticRegression(features=FEATURES, solver="lbfgs").fit(frame, "label")
    assert model.n_passes_ > 5
    assert len(calls) == 2 * 2


def test_rows_that_change_between_passes_are_refused(streaming):
    data, random = mixed(6000), np.random.default_rng(0)
    frame = dd.from_map(lambda part: part[random.random(len(part)) < 0.9], [data], meta=data[:0])
    with pytest.raises(dl.DataError, match="changed between passes"):
        dl.LogisticRegression(features=FEATURES).fit(frame, "label")


@pytest.mark.slow
@pytest.mark.parametrize(("row_group_size", "n_pieces"), [(25_000, 16), (400_000, 2)])
def test_a_single_file_is_shared_out_and_read_in_flat_memory(row_group_size, n_pieces, tmp_path):
    columns = np.random.default_rng(0).standard_normal((24, 400_000))
    table = {f"x{j}": column for j, column in enumerate(columns)}
    write(tmp_path, table, row_group_size=row_group_size, use_dictionary=False, compression=None)
    pieces = open_files(tmp_path).pieces(list(table))
    assert len(pieces) == n_pieces
    before, most, last = pa.total_allocated_bytes(), 0, []
    for batch in (batch for piece in pieces for batch in piece.read(4096)):
        most = max(most, pa.total_allocated_bytes() - before)
        last.append(batch.rows["x23"].to_numpy().copy())
    assert_array_equal(np.concatenate(last), columns[-1])
    assert most < columns.nbytes / 2


def test_small_files_are_packed_into_few_tasks(tmp_path):
    write(tmp_path, *cut(mixed(2000), range(10, 2000, 10)))
    assert len(open_files(tmp_path).pieces(FEATURES)) <= 30


@pytest.mark.slow
def test_small_files_share_a_block_and_still_answer_for_their_own_faults(tmp_path):
    parts = cut(mixed(400).astype({"g": "category"}), range(4, 400, 4))
    parts = [part.assign(g=part["g"].cat.remove_unused_categories()) for part in parts]
    model = dl.LinearRegression(features=FEATURES)
    expected = estimates(model.fit(pd.concat(parts), "y"))
    assert_allclose(estimates(model.fit(write(tmp_path, *parts), "y")), expected, rtol=1e-10)
    parts[42] = parts[42].assign(b=np.inf)
    with pytest.raises(dl.DataError, match=r"'b' holds an infinity.*part-42\.parquet"):
        model.fit(write(tmp_path, *parts), "y")


def test_overlapping_fits_give_blas_its_threads_back():
    def n_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), ExitStack() as first, ExitStack() as second:
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert n_threads() == {1}
        second.close()
        assert n_threads() == {2}


def test_the_scheduler_does_not_change_a_single_bit(streaming, tmp_path):
    write(tmp_path, mixed(20_000), row_group_size=1000)
    threaded = dl.LogisticRegression(features=FEATURES).fit(tmp_path, "label")
    with dask.config.set(scheduler="sync"):
        assert (
            dl.LogisticRegression(features=FEATURES).fit(tmp_path, "label").model_
            == threaded.model_
        )


@pytest.mark.slow
@pytest.mark.parametrize("n_pieces", [1, 5, 10, 20, 23, 70])
@pytest.mark.parametrize("n_threads", [1, 2, 3])
def test_tasks_of_several_pieces_keep_the_tree(monkeypatch, n_pieces, n_threads):
    def tree(fan_in):
        pieces = [Piece(iter)] * n_pieces
        return on_dask(Pass("", pieces, lambda read, piece: Bracketed(piece), fan_in=fan_in))

    one_each = tree(2)
    monkeypatch.setattr("dlinear.runtime.cluster.current_client", object)
    monkeypatch.setattr("dlinear.runtime.cluster.prepare", lambda: None)
    monkeypatch.setattr("dlinear.runtime.cluster.threads_in_all", lambda: n_threads)
    monkeypatch.setattr("dlinear.runtime.execution._Shared.pickled", lambda self: b"")
    assert tree(4) == tree(8) == one_each
    assert re.findall(r"\d+", one_each) == list(map(str, range(n_pieces)))


class Bracketed(str):
    def merge(self, other):
        return Bracketed(f"({self} {other})")


@pytest.mark.slow
@pytest.mark.parametrize("row_group_size", [300, 40_000])
def test_whole_columns_and_streamed_ones_give_the_same_rows(sizes, tmp_path, row_group_size):
    data = mixed(90_000)[["a", "c", "g"]]
    table = open_files(write(tmp_path, data, row_group_size=row_group_size))
    for decoded_bytes in (0, 2**27):
        sizes(decoded_bytes=decoded_bytes)
        batches = [b.rows for p in table.pieces(list(data), ["g"]) for b in p.read(7000)]
        assert max(map(len, batches)) <= 7000
        assert [row for b in batches for row in b.to_pylist()] == data.to_dict("records")


@pytest.mark.slow
@pytest.mark.parametrize("min_batch_rows", [5000, 50_000])
@pytest.mark.parametrize("use", ["fit", "formula", "subset", "evaluate", "score"])
def test_a_large_row_group_is_freed_before_the_next_is_decoded(
    use, min_batch_rows, monkeypatch, sizes, tmp_path
):
    monkeypatch.setattr("dlinear.sources.parquet.table._MIN_PIECE_CELLS", 2**25)
    sizes(block_cells=10**5, max_batch_cells=10**5, min_batch_rows=min_batch_rows)
    data = pd.DataFrame(np.random.default_rng(0).random((150_000, 20))).add_prefix("x")
    path = write(tmp_path / "data", data, row_group_size=50_000)
    model, held, decode = dl.LinearRegression().fit(data, "x0"), [], pq.ParquetFile.read_row_groups

    def watched(file, groups, names, use_threads):
        held.append(pa.total_allocated_bytes() - before)
        return decode(file, groups, names, False)  # a thread of Arrow's may let go of them late

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", watched)
    before = pa.total_allocated_bytes()
    if use == "evaluate":
        model.evaluate(path, "x0")
    elif use == "score":
        model.predict_to_parquet(path, tmp_path / "scores")
    else:
        formula = "x0 ~ log(x1) + " + " + ".join(data.columns[2:]) if use == "formula" else None
        rows = dl.read_parquet(path).dropna() if use == "subset" else path
        fitted = dl.LinearRegression(formula=formula).fit(rows, None if formula else "x0")
        assert fitted.model_.fit.n_rows == len(data)
    assert len(held) >= 3
    assert max(held) < 0.3 * 50_000 * 20 * 8


@pytest.mark.slow
def test_a_fit_through_a_cluster_of_processes(monkeypatch, sizes, tmp_path):
    from distributed import Client, LocalCluster

    loopback = "127.0.0.1:0"
    synthetic.generate(tmp_path / "data", 150_000, 4)
    features = ["x0", "x1", "x2", "x3"]
    here = dl.LogisticRegression(features=features).fit(tmp_path / "data", "label")
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
        ) as cluster,
        Client(cluster) as client,
    ):
        there = dl.LogisticRegression(features=features).fit(tmp_path / "data", "label")
        assert_allclose(estimates(there), estimates(here), rtol=1e-12)
        loaded = client.run(
            lambda: {"dlinear.passes.survey", "sklearn", "dask.dataframe"} & sys.modules.keys()
        )
        assert set().union(*loaded.values()) == {"dlinear.passes.survey"}

        monkeypatch.setattr("dlinear.sources.parquet.footers._MIN_FILES_PER_TASK", 2)
        small = write(tmp_path / "small", *cut(A, [1, 2, 3, 4]))
        assert_allclose(estimates(dl.LinearRegression().fit(small, "y")), A_FIT)
        (small / "part-3.parquet").write_text("no footer")
        with pytest.raises(dl.DataError, match=r"part-3\.parquet is damaged"):
            dl.LinearRegression().fit(small, "y")

        sizes(many_pieces=1)
        train, test = dl.stratified_split(dl.read_parquet(tmp_path / "data"), "label")
        model = dl.LogisticRegression(features=features).fit(dl.oversample(train, "label"), "label")
        assert model.evaluate(test, "label").metrics["n_rows"] == 30_000
        assert len(model.predict_frame(tmp_path / "data").compute()) == 150_000
        with pytest.raises(dl.DataError, match="'y' is continuous"):
            dl.LogisticRegression().fit(tmp_path / "data", "y")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dlinear", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"dask", "pandas", "sklearn", "numpy", "pyarrow"})


def test_a_wide_table(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((1500, 600)), random.standard_normal(1500)
    write(
        tmp_path, {"y": y} | {f"x{j}": column for j, column in enumerate(X.T)}, row_group_size=400
    )
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), y)[0]
    assert_allclose(estimates(dl.LinearRegression().fit(tmp_path, "y")), expected, atol=1e-12)


def test_read_parquet_cuts_up_a_huge_row_group(monkeypatch, tmp_path):
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_HELD_CELLS", 1000)
    data = mixed(1000)[["a", "y"]]
    frame = dl.read_parquet(write(tmp_path, data[:10], data[10:]))
    assert frame.map_partitions(len).compute().tolist() == [10, 495, 495]
    assert frame.compute().equals(data)


@pytest.mark.slow
def test_workers_that_are_paused_for_good_end_the_pass(tmp_path):
    from distributed import Client

    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "n_workers": 1,
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        dask.config.set({"dlinear.timeouts.workers": 0.5}),
        Client(memory_limit="1MB", worker_dashboard_address="127.0.0.1:0", **options) as client,
    ):
        until(
            lambda: client.run(lambda dask_worker: dask_worker.status.name).popitem()[1] == "paused"
        )
        with pytest.raises(dl.ClusterError, match="paused for lack of memory"):
            dl.LinearRegression(features=FEATURES).fit(write(tmp_path, mixed(50)), "y")


@pytest.mark.slow
def test_a_task_that_is_stuck_on_one_paused_worker_ends_the_pass():
    from distributed import Client

    def short_of_memory(dask_worker):
        dask_worker.memory_manager.memory_limit = 1

    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "n_workers": 2}
    with (
        dask.config.set({"dlinear.timeouts.workers": 0.5}),
        Client(**options, **loopback) as client,
    ):
        stuck = min(client.nthreads())
        client.run(short_of_memory, workers=[stuck])
        until(lambda: client.run(lambda dask_worker: dask_worker.status.name)[stuck] == "paused")
        with dask.annotate(workers=[stuck]), pytest.raises(dl.ClusterError, match="paused"):
            cluster.compute(client, [dask.delayed(int)()], [], tqdm(disable=True))


@pytest.mark.slow
@pytest.mark.parametrize("where", [None, "a > 0"])
def test_parsed_footers_are_freed_without_the_garbage_collector(where, tmp_path):
    source = dl.ParquetSource(write(tmp_path, mixed(2000), row_group_size=100), where=where)
    gc.collect()
    gc.disable()
    try:
        dl.LogisticRegression(features=FEATURES).fit(source, "label")
        assert not any(type(each) is pq.FileMetaData for each in gc.get_objects())
    finally:
        gc.enable()


def test_short_batches_do_not_pile_up_their_dictionaries(tmp_path):
    names = [f"shop {number:06}" for number in range(50_000)]
    data = mixed(6000).assign(g=lambda frame: pd.Categorical.from_codes(frame.index % 3, names))
    table, peaks = open_files(write(tmp_path, data, row_group_size=100)), []
    (piece,) = table.pieces(["a", "g"], ["g"])
    before = pa.total_allocated_bytes()
    for _ in short_runs(piece.read(2**16), 2**16):
        peaks.append(pa.total_allocated_bytes() - before)
    assert max(peaks) < 10e6


def test_short_chunks_whose_dictionaries_hold_a_null():
    values = [["p", None, "q", "p"], [None, "r", "q", "r"]]
    chunks = [pa.array(each).dictionary_encode(null_encoding="encode") for each in values]
    g = pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks))
    data = pd.DataFrame({"g": g, "y": [1.0, 8, 3, 1, 10, 4, 3, 6]})
    assert_allclose(estimates(dl.LinearRegression(missing="fill").fit(data, "y")), [1, 2, 4, 8])


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["drop", "fill"])
@pytest.mark.parametrize("row", [0, 2345, 5999])
def test_a_nan_that_is_no_null_is_found_wherever_it_lies(streaming, tmp_path, missing, row):
    data = mixed(6000)[["a", "b", "label"]].astype({"b": float})
    data.loc[row, "a"] = np.nan
    pq.write_table(pa.table({name: data[name].to_numpy() for name in data}), tmp_path / "nan")
    # If the footer showed the null, a first pass would find the mean, and other bits result.
    pq.write_table(pa.Table.from_pandas(data), tmp_path / "null", write_statistics=False)
    nan, null = (
        dl.LogisticRegression(missing=missing).fit(tmp_path / name, "label")
        for name in ("nan", "null")
    )
    assert_array_equal(estimates(nan), estimates(null))
    assert nan.model_.fit == null.model_.fit
