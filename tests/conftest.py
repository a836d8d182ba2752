import os
from pathlib import Path

import pytest

from workflows.flights import read_flights, write_flights

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def unavailable(reason):
    """Skip on a developer's machine. In CI, everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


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
