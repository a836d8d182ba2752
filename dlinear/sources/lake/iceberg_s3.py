"""S3 as an Iceberg catalog grants it: by a remote signer, by vended tokens, or by a role.

Workers import this module. They need pyiceberg only to sign a request or to renew a token.
"""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from aiobotocore.credentials import (
    AioAssumeRoleCredentialFetcher,
    AioCredentials,
    AioDeferredRefreshableCredentials,
)
from aiobotocore.session import AioSession
from botocore import UNSIGNED
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import NoCredentialsError
from s3fs import S3FileSystem

from dlinear.runtime.storage import redact

Properties = Mapping[str, Any]

_CLIENT_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_VENDED_KEYS = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
_EXPIRY = "s3.session-token-expires-at-ms"
# In seconds. A token is renewed this long before it expires, or this often if no expiry is stated.
_RENEWAL = 300
# The seconds between attempts at renewal, for when a catalog is down or gives the same token again.
_PAUSE = 10


class CatalogS3FileSystem(S3FileSystem):
    """fsspec pickles the arguments, so that each process sets up its own signer or renewal.

    access: "signer", "vended" or "role".
    properties: those of the table's FileIO.
    origin: the "name" and "properties" of its REST catalog, and the identifier of the "table".
    """

    def __init__(
        self, access: str, properties: Properties, origin: Properties | None, **options: Any
    ) -> None:
        client = dict(options["client_kwargs"])
        key, secret, token = (client.pop(name, None) for name in _CLIENT_KEYS)
        session = _Session(profile=options.pop("profile", None))
        if access == "signer":
            session.register("before-sign.s3", _Signer(properties, origin).sign)
            options["config_kwargs"] = {**options["config_kwargs"], "signature_version": UNSIGNED}
        elif access == "vended":
            session.granted = _Vended(properties, origin)
        else:
            source = AioSession(profile=session.profile)
            if key:
                source.set_credentials(key, secret, token)
            assume = partial(_assume_role, source, properties, client.get("region_name"))
            session.granted = AioDeferredRefreshableCredentials(assume, "assume-role")
        super().__init__(session=session, **options | {"client_kwargs": client})


class _Session(AioSession):
    granted: Any = None

    async def get_credentials(self) -> Any:
        return self.granted


def _reloaded(properties: Properties, origin: Properties | None) -> Properties:
    """The table's properties, as its catalog gives them now."""
    if origin is None:
        return properties
    try:
        from pyiceberg.catalog.rest import RestCatalog

        catalog = RestCatalog(origin["name"], **origin["properties"])
        return catalog.load_table(origin["table"]).io.properties
    except Exception as error:  # pyiceberg's errors share no base class
        cause = redact(str(error), {"catalog": origin, "table": properties})
        raise PermissionError(
            f"the Iceberg catalog did not renew access to the table ({cause}). Each worker needs "
            '"dlinear[iceberg]", and must reach the catalog'
        ) from None


class _Signer:
    def __init__(self, properties: Properties, origin: Properties | None) -> None:
        self._reload = partial(_reloaded, properties, origin)
        self._signer: Any = None
        self._lock = asyncio.Lock()

    async def sign(self, request: AWSRequest, **_: Any) -> None:
        """After a refusal it logs in to the catalog once more, since its token may have expired."""
        from pyiceberg.exceptions import SignError

        refused = None
        for _attempt in range(2):
            signer = await self._other_than(refused)
            try:
                return await asyncio.to_thread(signer, request)
            except SignError as error:
                refused, status = signer, error.__cause__.response.status_code  # type: ignore[union-attr]
            if status >= 500 or status == 429:
                raise ConnectionError(f"the Iceberg catalog's signer answered {status}")
        raise PermissionError(f"the Iceberg catalog's signer refused the request ({status})")

    async def _other_than(self, refused: Any) -> Any:
        from pyiceberg.io.fsspec import SIGNERS

        async with self._lock:
            if self._signer is refused:
                properties = dict(await asyncio.to_thread(self._reload))
                if (name := properties["s3.signer"]) not in SIGNERS:
                    raise PermissionError(f"pyiceberg has no signer {name!r}")
                self._signer = SIGNERS[name](properties)
            return self._signer


class _Vended(AioCredentials):
    """A catalog's token, renewed shortly before it expires.

    botocore's own renewal would ask the catalog before every request in a token's last 15 minutes.
    """

    _due: float

    def __init__(self, properties: Properties, origin: Properties | None) -> None:
        super().__init__(*(properties[name] for name in _VENDED_KEYS))
        self._reload = partial(_reloaded, properties, origin)
        self._lock = asyncio.Lock()
        self._take(properties)

    async def get_frozen_credentials(self) -> ReadOnlyCredentials:
        async with self._lock:
            if time.time() >= self._due:
                try:
                    self._take(await asyncio.to_thread(self._reload))
                except PermissionError:
                    if self._expiry is not None and time.time() >= self._expiry:
                        raise
                self._due = max(self._due, time.time() + _PAUSE)
        return await super().get_frozen_credentials()

    def _take(self, properties: Properties) -> None:
        self.access_key, self.secret_key, self.token = (properties[name] for name in _VENDED_KEYS)
        self._expiry = int(properties[_EXPIRY]) / 1000 if _EXPIRY in properties else None
        self._due = time.time() + _RENEWAL if self._expiry is None else self._expiry - _RENEWAL


async def _assume_role(source: AioSession, properties: Properties, region: str | None) -> Any:
    def setting(name: str) -> str | None:
        return properties.get(f"s3.{name}") or properties.get(f"client.{name}")

    if (credentials := await source.get_credentials()) is None:
        raise NoCredentialsError
    fetcher = AioAssumeRoleCredentialFetcher(
        partial(source.create_client, region_name=region),
        credentials,
        setting("role-arn"),
        {"RoleSessionName": setting("role-session-name") or "dlinear"},
    )
    return await fetcher.fetch_credentials()
