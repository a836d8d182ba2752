"""Delta Lake and Iceberg tables on a real S3 server."""

import pytest
from deltalake import write_deltalake

import dlinear as dl
from tests.runtime.test_s3 import assert_no_credentials, bucket, local_data, options, s3  # noqa: F401
from tests.sources.test_lake import assert_fits_like, iceberg_table, live, rows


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
