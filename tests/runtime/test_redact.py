"""Keeping the credentials of a URL out of messages."""

from urllib.parse import urlsplit

import pytest

from dlinear.runtime.storage import redact


@pytest.mark.parametrize("user", ["me", "me@corp.com", ""])
@pytest.mark.parametrize("password", ["secret", "se@cr@et", "se:cret"])
def test_no_part_of_a_password_is_left(user, password):
    url = f"sftp://{user}:{password}@host:22/a@b.parquet"
    assert urlsplit(url).password == password
    assert redact(f"Cannot read {url}: no.") == "Cannot read sftp://host:22/a@b.parquet: no."


def test_a_container_is_not_taken_for_a_user():
    url = "abfs://container@account.dfs.core.windows.net/at=12:00/a.parquet"
    assert redact(url) == url
