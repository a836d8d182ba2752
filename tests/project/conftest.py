import pytest

from tests.clusters import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), n_workers=1) as running:
        yield running
