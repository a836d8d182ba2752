"""Parquet files as the tables of a lake, with no copy. Each function gives the table's path."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.store import REGION, Store


def as_delta(files: Sequence[Path], folder: Path) -> str:
    from deltalake import convert_to_deltalake

    for file in files:
        os.link(file, folder / file.name)
    convert_to_deltalake(folder)
    return str(folder)


def as_iceberg(files: Sequence[Path], folder: Path, store: Store | None = None) -> str:
    """Iceberg's paths are absolute, so files and a folder in a `store` go by their addresses."""
    from pyiceberg.catalog.sql import SqlCatalog

    address, properties = str, {}
    if store:
        address, options = store.url, store.storage_options
        properties = {
            # Arrow's client would ask Amazon for the bucket's region.
            "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
            "s3.endpoint": store.endpoint,
            "s3.region": REGION,
            "s3.access-key-id": options["key"],
            "s3.secret-access-key": options["secret"],
        }
    uri = f"sqlite:///{folder}/catalog.db"
    catalog = SqlCatalog("bench", uri=uri, warehouse=address(folder), **properties)
    catalog.create_namespace("bench")
    table = catalog.create_table("bench.dense", pq.read_schema(files[0]))
    table.add_files(list(map(address, files)))
    return table.metadata_location
