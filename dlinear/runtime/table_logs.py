"""The engines whose tables have a commit log, and the paths by which each is known."""

import re
from typing import NamedTuple

LIST_ITS_FILES = "Pass the list of its current files, or export it to plain Parquet."
# For each engine: how a path inside its table's folder starts, and how to read the table.
_ENGINES = {
    "a Delta Lake": (r"_delta_log(/|$)", "Pass that folder alone, and filter it."),
    "an Iceberg": (
        r"metadata/[^/]*\.metadata\.json(\.gz)?$",
        "Pass the table from its pyiceberg catalog, or its current metadata file.",
    ),
    "a Hudi": (r"\.hoodie(/|$|_partition_metadata)", LIST_ITS_FILES),
    "a Paimon": (r"snapshot/(snapshot-\d+|LATEST)$|schema/schema-\d+$", LIST_ITS_FILES),
    "a Spark streaming": (r"_spark_metadata(/|$)", LIST_ITS_FILES),
    "a Hive ACID": (
        r"(base_\d{7}|(delete_)?delta_\d{7}_\d{7})(_v?\d+)*(/|$)|_(orc_acid_version|metadata_acid)$",
        LIST_ITS_FILES,
    ),
    "a Lance": (r"_versions/[^/]*\.manifest$", LIST_ITS_FILES),
    "a DuckLake": (r"ducklake-[-0-9a-f]{36}(-delete)?\.parquet$", LIST_ITS_FILES),
}
_ANY_LOG = re.compile("|".join(f"/(?:{pattern})" for pattern, _ in _ENGINES.values()))
LOG_FOLDERS = ("_delta_log", ".hoodie", "_spark_metadata", "metadata", "snapshot")


class LoggedTable(NamedTuple):
    """A table with a commit log. Its `engine` has an article, and `remedy` says how to read it."""

    folder: str
    engine: str
    remedy: str


def table_shown_by(path: str) -> LoggedTable | None:
    """The table that the path shows to exist, if it is that of a log or another engine's file."""
    if not (found := _ANY_LOG.search(path)):
        return None
    folder, inside = path[: found.start()], path[found.start() + 1 :]
    return next(
        LoggedTable(folder, engine, remedy)
        for engine, (pattern, remedy) in _ENGINES.items()
        if re.match(pattern, inside)
    )
