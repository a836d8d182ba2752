"""Copying the part of a Delta Lake log that one version needs from a store to a local folder.

`deltalake` has clients of its own, which take other credentials than fsspec's. Given a copy, it
makes no request.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.runtime.storage import for_each, retried

LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
# In one file, in numbered parts, or named by a UUID.
_CHECKPOINT = re.compile(
    r"(?P<version>\d{20})\.checkpoint"
    r"(\.parquet|\.\d{10}\.(?P<n_parts>\d{10})\.parquet|\.[-0-9a-fA-F]{36}\.(json|parquet))"
)


def copy_log(filesystem: AbstractFileSystem, root: str, version: int | None, folder: Path) -> None:
    """The last checkpoint up to the version, its sidecars, and the commits from there on."""

    def copy(names: Iterable[str]) -> None:
        for_each(lambda name: filesystem.get_file(f"{root}/{LOG}/{name}", str(log / name)), names)

    log = folder / LOG
    (log / "_sidecars").mkdir(parents=True)
    entries = retried(filesystem.ls, f"{root}/{LOG}", detail=True)
    sizes = {posixpath.basename(entry["name"]): entry["size"] for entry in entries}
    commits = {int(found[1]): name for name in sizes if (found := _COMMIT.fullmatch(name))}
    checkpoints = _whole_checkpoints(sizes)
    last = max([*commits, *checkpoints], default=0) if version is None else version
    first = max((number for number in checkpoints if number <= last), default=0)
    parts = checkpoints.get(first, [])
    copy([*parts, *(name for number, name in commits.items() if first <= number <= last)])
    if len(parts) == 1:  # one in several parts has no sidecars
        copy(f"_sidecars/{unquote(name)}" for name in _localise_sidecars(log / parts[0]))


def _whole_checkpoints(sizes: Mapping[str, int | None]) -> dict[int, list[str]]:
    """The files of one checkpoint for each version. A writer that died leaves some out or empty."""
    parts: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name in sorted(sizes):
        if sizes[name] != 0 and (found := _CHECKPOINT.fullmatch(name)):
            parts[int(found["version"]), int(found["n_parts"] or 1)].append(name)
    return {version: names[:n] for (version, n), names in parts.items() if len(names) >= n}


def _localise_sidecars(checkpoint: Path) -> list[str]:
    """The file names of a checkpoint's sidecars. It is rewritten to give those, not URLs."""
    if checkpoint.suffix == ".json":
        actions = [json.loads(line) for line in checkpoint.read_bytes().splitlines() if line]
        names = _shorten([action.get("sidecar") for action in actions])
        checkpoint.write_text("\n".join(map(json.dumps, actions)))
        return names
    if "sidecar" not in pq.read_schema(checkpoint).names:
        return []
    column = pq.read_table(checkpoint, columns=["sidecar"], partitioning=None)["sidecar"]
    if column.null_count == len(column):
        return []
    names = _shorten(sidecars := column.to_pylist())
    others = pq.read_table(checkpoint, partitioning=None).drop_columns("sidecar")
    pq.write_table(others.append_column("sidecar", pa.array(sidecars, column.type)), checkpoint)
    return names


def _shorten(sidecars: Iterable[dict[str, str] | None]) -> list[str]:
    present = [sidecar for sidecar in sidecars if sidecar]
    for sidecar in present:
        sidecar["path"] = quote(posixpath.basename(unquote(sidecar["path"])))
    return [sidecar["path"] for sidecar in present]
