"""Tables on the test store, and what a fit should have to fetch of them."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import dlinear as dl
from benchmarks.store import Record
from tests.tables import FEATURES, cut, mixed, write

# Of the bytes of the wanted columns, the most that a whole fit may fetch.
MOST_FETCHED = 1.25
# Where a count must be exact, a request that a busy machine delays must not be made again.
ATTEMPTS = "dlinear.sources.stores.requests._MOST_ATTEMPTS"

needs_proc = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")


def write_table(folder, n_files=4, file_rows=3000, **options):
    rows = mixed(n_files * file_rows)
    return write(folder, *cut(rows, range(file_rows, len(rows), file_rows)), **options)


def on(store, folder, where=None, **options):
    return dl.ParquetSource(
        store.url(folder), storage_options=store.storage_options | options, where=where
    )


def linear(source, features=FEATURES):
    """A fit of one pass."""
    return bits(dl.LinearRegression(features=features).fit(source, "y"))


def logistic(source, features=FEATURES):
    """A fit of several passes."""
    return bits(dl.LogisticRegression(features=features).fit(source, "label"))


def bits(model):
    return model.summary().table.to_csv(float_format=float.hex)


def wanted_bytes(folder, columns):
    footers = map(pq.read_metadata, folder.rglob("*.parquet"))
    groups = (footer.row_group(n) for footer in footers for n in range(footer.num_row_groups))
    chunks = (group.column(n) for group in groups for n in range(group.num_columns))
    return sum(each.total_compressed_size for each in chunks if each.path_in_schema in columns)


def of_files(record, folder):
    """The requests for the folder's Parquet files."""
    return Record(r for r in record if f"/{folder.name}/" in r.key and r.key.endswith(".parquet"))


def per_file(record):
    """The distinct numbers of requests that files had."""
    return set(Counter(request.key for request in record).values())


class AfterEachPass:
    """Calls `action` with the number of passes that have ended."""

    def __init__(self, action):
        self.action, self.n_passes = action, 0

    def __call__(self, inner, this):
        summary = inner(this)
        self.n_passes += 1
        self.action(self.n_passes)
        return summary


def after_first_pass(action):
    return AfterEachPass(lambda n_passes: n_passes == 1 and action())


def nameless_files(folder, pid="self"):
    """The sizes of those that the process has open in the folder."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if (path := os.readlink(link)).startswith(str(folder)) and path.endswith("(deleted)"):
                found.append(link.stat().st_size)
    return found
