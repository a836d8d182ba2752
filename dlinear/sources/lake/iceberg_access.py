"""The file system for a pyiceberg table's files, with the credentials that its catalog gave it."""

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.rest.auth import AUTH_MANAGER
from pyiceberg.io import AWS_ROLE_ARN, S3_ROLE_ARN, S3_SESSION_TOKEN, S3_SIGNER
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.table import Table

from dlinear.errors import DataError
from dlinear.runtime.storage import redact


def filesystem_of(table: Table) -> AbstractFileSystem:
    """A file system that can be pickled, and then has the same access on a worker."""
    url = urlsplit(table.location())
    # An auth manager holds locks and connections. Each process gets its own from the catalog.
    properties = {k: v for k, v in table.io.properties.items() if k != AUTH_MANAGER}
    if url.scheme in ("s3", "s3a", "s3n"):
        return _s3(table, properties)
    _refuse_expired(table.location(), properties, url.scheme, url.hostname)
    return FsspecFileIO(properties).get_fs(url.scheme or "file", url.hostname)


def _s3(table: Table, properties: dict[str, Any]) -> AbstractFileSystem:
    # pyiceberg would attach its signer to a client that other tables share, in this process only.
    plain = FsspecFileIO({k: v for k, v in properties.items() if k != S3_SIGNER}).get_fs("s3")
    catalog, origin = table.catalog, None
    if isinstance(catalog, RestCatalog):
        origin = {"name": catalog.name, "properties": catalog.properties, "table": table.name()}
    token = properties.get(S3_SESSION_TOKEN)
    if properties.get(S3_SIGNER):
        access = "signer"
    elif origin and token and token != catalog.properties.get(S3_SESSION_TOKEN):
        access = "vended"
    elif properties.get(S3_ROLE_ARN) or properties.get(AWS_ROLE_ARN):
        access = "role"
    else:
        return plain
    from dlinear.sources.lake.iceberg_s3 import CatalogS3FileSystem

    return CatalogS3FileSystem(
        access=access, properties=properties, origin=origin, **plain.storage_options
    )


def _refuse_expired(
    location: str, properties: Mapping[str, Any], scheme: str, host: str | None
) -> None:
    is_gcs = scheme in ("gs", "gcs")
    name = "gcs.oauth2.token-expires-at" if is_gcs else f"adls.sas-token-expires-at-ms.{host}"
    if int(properties.get(name) or 0) and int(properties[name]) < 1000 * time.time():
        raise DataError(
            f"The token for {redact(location)} has expired, by its {name!r}, and dlinear renews "
            "only those for S3. Call the table's refresh(), or pass its metadata file with "
            "storage_options of your own."
        )
