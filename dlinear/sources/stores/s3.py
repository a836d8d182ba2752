"""A quicker client for what an `S3FileSystem` can read and write.

s3fs does its work in Python, on one event loop that waits for the GIL. obstore needs neither. It is
given the endpoint and the credentials that s3fs has found, so there is no second way to find them.
"""

import io
import re
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from dlinear.runtime.settings import timeout

if TYPE_CHECKING:
    from obstore.store import S3Store

_CREDENTIALS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
}
# The options that are honoured here, or that do not bear on reading a range. With any other, such
# as a proxy or a customer's encryption key, s3fs makes the requests itself.
_OPTIONS = {
    *(*_CREDENTIALS, *_CREDENTIALS.values(), "username", "password", "anon", "profile", "session"),
    *("endpoint_url", "use_ssl", "region_name", "cache_regions", "requester_pays"),
    *("client_kwargs", "config_kwargs", "connect_timeout", "read_timeout", "retries"),
    *("default_block_size", "default_cache_type", "default_fill_cache", "max_concurrency"),
    *("max_pool_connections", "use_listings_cache", "listings_expiry_time", "max_paths"),
}
_VALUES: dict[str, tuple[object, ...]] = {
    "verify": (True, False),
    "signature_version": ("s3v4",),
    "s3": ({"addressing_style": "path"},),
}
_AMAZON = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
# The lifetime that obstore is told. It asks again five minutes before that ends, which is in time,
# since botocore renews credentials 15 minutes before they really expire.
_CREDENTIALS_LIFETIME = timedelta(minutes=10)
_RETRIES: Any = {
    "max_retries": 4,
    "backoff": {
        "init_backoff": timedelta(seconds=0.03),
        "max_backoff": timedelta(seconds=2),
        "base": 3,
    },
}
# S3 takes parts from 5 MB, and 10,000 of them.
_PART_BYTES, _PARTS_IN_FLIGHT = 2**23, 6

_is_forked = False


def after_fork() -> None:
    """Stop using obstore in a forked process, which lacks its threads and would wait for ever."""
    global _is_forked
    _is_forked = "obstore" in sys.modules


def open_bucket(filesystem: AbstractFileSystem, bucket: str) -> "S3Store | None":
    """An obstore store for the bucket, or None if it would not behave as the file system does."""
    # A subclass may sign or send its requests in a way of its own.
    kind = type(filesystem)
    if (kind.__module__, kind.__name__) != ("s3fs.core", "S3FileSystem"):
        return None
    options = {**filesystem.storage_options, **filesystem.config_kwargs, **filesystem.client_kwargs}
    is_honoured = all(
        name in _OPTIONS or value in _VALUES.get(name, ()) or value is None
        for name, value in options.items()
    )
    if _is_forked or not (is_honoured and find_spec("obstore")):
        return None
    from obstore.store import S3Store

    endpoint, region = _location(filesystem, bucket)
    config: Any = {
        "endpoint": endpoint,
        "aws_endpoint_url_s3": endpoint,  # which the environment's would otherwise override
        "region": region,
        "virtual_hosted_style_request": False,
        "skip_signature": bool(filesystem.anon),
        "request_payer": bool(options.get("requester_pays")),
    }
    read_timeout = timedelta(seconds=timeout("store"))
    client: Any = {
        "allow_http": endpoint.startswith("http:"),
        "allow_invalid_certificates": options.get("verify") is False,
        "read_timeout": read_timeout,
        "timeout": 20 * read_timeout,  # on a slow line, all the requests in flight share it
    }
    return S3Store(
        bucket,
        config=config,
        client_options=client,
        retry_config=_RETRIES | {"retry_timeout": read_timeout},
        credential_provider=partial(_credentials, filesystem, options),
    )


def _location(filesystem: AbstractFileSystem, bucket: str) -> tuple[str, str]:
    """The endpoint and the region. At Amazon's own, a bucket may be in any region."""
    settings = filesystem.s3.meta
    if not _AMAZON.fullmatch(settings.endpoint_url):
        return settings.endpoint_url, settings.region_name or "us-east-1"
    try:
        reply = filesystem.call_s3("head_bucket", Bucket=bucket)
    except PermissionError as error:  # a refusal names the region too
        reply = getattr(error.__cause__, "response", {})
    region = reply["ResponseMetadata"]["HTTPHeaders"]["x-amz-bucket-region"]
    return f"https://s3.{region}.amazonaws.com", region


def _credentials(filesystem: AbstractFileSystem, options: Mapping[str, Any]) -> Any:
    given = [getattr(filesystem, own) or options.get(name) for own, name in _CREDENTIALS.items()]
    key, secret, token = (
        given if given[0] else sync(filesystem.loop, _of_session, filesystem.session)
    )
    return {
        "access_key_id": key,
        "secret_access_key": secret,
        "token": token,
        "expires_at": datetime.now(UTC) + _CREDENTIALS_LIFETIME,
    }


async def _of_session(session: Any) -> tuple[str, str, str | None]:
    found = await (await session.get_credentials()).get_frozen_credentials()
    return found.access_key, found.secret_key, found.token


class Upload(io.RawIOBase):
    """obstore's writer, as a file that Arrow takes. Each part is uploaded while the next ones are
    being made.
    """

    def __init__(self, bucket: "S3Store", key: str, on_failure: Callable[[], None]) -> None:
        from obstore import open_writer

        self._on_failure = on_failure
        self._writer = self._request(
            open_writer, bucket, key, buffer_size=_PART_BYTES, max_concurrency=_PARTS_IN_FLIGHT
        )

    def write(self, content: Any) -> int:
        return self._request(self._writer.write, bytes(content))

    def finish(self) -> None:
        self._request(self._writer.close)

    def writable(self) -> bool:
        return True

    def _request(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """obstore's errors quote the request, so they are not for users."""
        try:
            return call(*arguments, **options)
        except Exception:
            self._on_failure()
            raise ConnectionError("an upload failed") from None
