"""Delta Lake and Iceberg tables on a real S3 server."""

import fsspec
import pytest
from deltalake import write_deltalake
from numpy.testing import assert_allclose

import dlinear as dl
from tests.runtime.test_s3 import assert_no_credentials, bucket, local_data, options, s3  # noqa: F401
from tests.sources.test_lake import assert_fits_like, iceberg_table, live, rows
from tests.tables import L, estimates

pytestmark = pytest.mark.slow


def test_tables_are_read_with_the_usual_storage_options(bucket, options):  # noqa: F811
    endpoint, key, secret = options["endpoint_url"], options["key"], options["secret"]
    ours = options | {"client_kwargs": {"region_name": "us-east-1"}}
    theirs = {"endpoint": endpoint, "access_key_id": key, "secret_access_key": secret}
    theirs |= {"region": "us-east-1", "allow_http": "true"}
    url = f"{bucket}/delta"
    write_deltalake(url, rows(range(9)), partition_by=["g"], storage_options=theirs)
    write_deltalake(url, rows(range(20)), mode="overwrite", storage_options=theirs)
    assert_fits_like(dl.DeltaSource(url, storage_options=ours), rows(range(20)))
    assert_fits_like(dl.ParquetSource(url, storage_options=ours), rows(range(20)))
    with pytest.raises(dl.DataError) as refusal:
        live(dl.DeltaSource(url, version=7, storage_options=ours))
    assert_no_credentials(str(refusal.value), options)

    properties = {"s3.endpoint": endpoint, "s3.access-key-id": key, "s3.secret-access-key": secret}
    properties |= {"s3.region": "us-east-1", "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    table = iceberg_table(f"{bucket}/iceberg", **properties)
    table.append(rows(range(20)))
    table.delete("id < 5")
    for source in (table, dl.ParquetSource(table.metadata_location, storage_options=ours)):
        assert_fits_like(source, rows(range(5, 20)))


def test_a_reuse_folder_is_reached_with_the_data_s_storage_options(bucket, options, tmp_path):  # noqa: F811
    filesystem = fsspec.filesystem("s3", **options)
    source = dl.ParquetSource(f"{bucket}/days", storage_options=options)
    model = dl.LinearRegression(reuse=f"{bucket}/kept")
    for day in range(3):
        filesystem.pipe_file(f"{bucket}/days/{day}.parquet", L.assign(y=L.y + day).to_parquet())
        assert_allclose(estimates(model.fit(source, "y")), [0.9 + day / 2, 1.4])
    filesystem.rm_file(f"{bucket}/days/0.parquet")
    assert_allclose(estimates(model.fit(source, "y")), [2.4, 1.4])
    filesystem.invalidate_cache()
    assert len(filesystem.glob(f"{bucket}/kept/*.npz")) == 2
    model.save(tmp_path / "model.json")
    assert_no_credentials((tmp_path / "model.json").read_text(), options)
