"""Files that a condition rules out are never opened, and no chosen row is lost."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import dlinear as dl
from dlinear.sources.files.listing import list_files
from dlinear.sources.parquet.footers import STORED_NAMES
from dlinear.sources.parquet.pruning import needed_footers
from dlinear.sources.parquet.unification import unify


def write(folder, **columns):
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"x": [1.0, 2.0], **columns}), folder / "part.parquet")


def opened(listing, where=None, filters=None):
    """The places in the listing of the files whose footers are read."""
    return [listing.files.index(each.file) for each in needed_footers(listing, filters, where)]


@pytest.fixture
def months(tmp_path):
    for month in range(8):
        write(tmp_path / f"month={month}")
    return list_files([str(tmp_path)], None)


@pytest.mark.parametrize(
    ("condition", "chosen"),
    [
        ({"where": "month == 3"}, [3]),
        ({"where": "month * 2 > 9 and x > 0"}, [5, 6]),
        ({"where": "not (month < 6 or x > 9)"}, [6]),
        ({"where": "month == 3 or x > 9"}, [1, 2, 3, 4, 5, 6]),
        ({"where": "month == 99"}, []),
        ({"where": "month == 3 and unknown > 0"}, [1, 2, 3, 4, 5, 6]),
        ({"filters": [("month", "in", [2, 4])]}, [2, 4]),
        ({"filters": pc.field("month") == 5}, [5]),
        ({"filters": [("month", ">", 2)], "where": "month < 5"}, [3, 4]),
    ],
)
def test_only_the_ends_and_the_files_that_may_match_are_opened(months, condition, chosen):
    assert opened(months, **condition) == [0, *chosen, 7]


def test_a_key_takes_its_type_from_the_unread_paths_too(tmp_path):
    for code in ("1", "2", "2.5", "3"):
        write(tmp_path / f"code={code}")
    listing = list_files([str(tmp_path)], None)
    footers = needed_footers(listing, None, "code == 1")
    assert len(footers) == 2
    assert unify(footers, listing).types["code"] == pa.float64()


@pytest.mark.parametrize("storing", [0, 2, 4])
def test_a_key_that_an_opened_file_stores_rules_nothing_out(tmp_path, storing):
    for month in range(5):
        write(tmp_path / f"month={month}", **({"month": [2, 9]} if month == storing else {}))
    assert opened(list_files([str(tmp_path)], None), "month == 2") == [0, 1, 2, 3, 4]


def test_a_file_without_the_key_is_opened_and_a_null_key_is_missing(tmp_path):
    for folder in ("a/k=1", "b/k=NULL", "c", "d/k=2", "e/k=3"):
        write(tmp_path / folder)
    listing = list_files([str(tmp_path)], None)
    assert opened(listing, "k != 3") == [0, 2, 3, 4]
    assert opened(listing, "isnull(k)") == [0, 1, 2, 4]


def test_a_log_rules_files_out_by_its_bounds_and_never_by_their_keys(months):
    low = pa.array([0, 10, 20, None, 40, 50, 60, 70], pa.int32())
    bounds = {"n": (low, pc.add(low, pa.scalar(9, pa.int32())))}
    declared = pa.schema(
        pa.field(name, pa.int64(), metadata={STORED_NAMES: f'["{name}"]'})
        for name in ("n", "month")
    )
    logged = replace(months, declared=declared, bounds=bounds.get)
    assert opened(logged, "n >= 49 and n < 60") == [3, 4, 5]
    assert opened(logged, "month == 3") == list(range(8))


def test_a_dotted_name_is_not_judged_by_the_statistics_of_a_structs_field(tmp_path):
    write(tmp_path / "t", **{"a.b": [1, 2], "a": [{"b": 10}, {"b": 20}]})
    rows = dl.read_parquet(dl.ParquetSource(tmp_path / "t", where="`a.b` < 2"), columns=["x"])
    assert rows["x"].compute().tolist() == [1.0]
