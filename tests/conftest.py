import json
import os
from importlib import import_module
from pathlib import Path

import pytest
import scipy.linalg  # noqa: F401  (it has a BLAS of its own to limit)
from threadpoolctl import threadpool_limits

import dlinear
from dlinear.sizes import SIZES
from tests.stores import bucket, running_store, store  # noqa: F401  (fixtures)
from workflows.flights import read_flights, write_flights

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_sessionstart():
    """Compile before the tests' processes start: each would do so itself, and print a notice."""
    package = Path(dlinear.__file__).parent
    for path in package.rglob("*.py"):
        if "\n@kernel(" in path.read_text():
            import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))


def unavailable(reason):
    """Skip on a developer's machine. In CI, everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Tests run side by side, and idle BLAS threads would spin on each other's cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        unavailable("the reference data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def flights():
    return read_flights()


@pytest.fixture(scope="session")
def flights_folder(tmp_path_factory):
    return write_flights(tmp_path_factory.mktemp("flights"))


@pytest.fixture(scope="session")
def published(shared_data):
    return json.loads((shared_data / "published.json").read_text())


@pytest.fixture
def sizes(monkeypatch):
    """Call it with fields of `dlinear.sizes.Sizes`, to set them in this process for one test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(SIZES, name, value)

    return change


@pytest.fixture
def streaming(monkeypatch, sizes):
    """Shrink the sample, the batches and the pieces, so that small data behaves like large."""
    sizes(sample_rows=1500)
    sizes(max_batch_rows=700, min_batch_rows=350, block_cells=0, cells_per_factor=0)
    sizes(memory_piece_cells=12_000)
    monkeypatch.setattr("dlinear.sources.parquet.table._MIN_PIECE_CELLS", 1000)
    monkeypatch.setattr("dlinear.sources.parquet.stream._SMALL_FILE_BYTES", 0)
