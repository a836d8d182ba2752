"""Scoring straight to Parquet, without pandas."""

from collections.abc import Sequence
from functools import partial

from dlinear.errors import OptionError
from dlinear.runtime.storage import Path, StorageOptions, locate, redact
from dlinear.scoring.scorer import Scorer
from dlinear.sources.parquet.files import is_listed_under
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source
from dlinear.sources.writing import write_folder


def write_predictions(
    source: Source,
    scorer: Scorer,
    keep: Sequence[str],
    url: Path,
    overwrite: bool,
    storage_options: StorageOptions = None,
) -> int:
    columns = scorer.columns_to_read(source.schema, keep)
    if isinstance(source, ParquetTable):
        _refuse_overlap(source, url, storage_options)
    as_codes = [name for name in scorer.encoding.categorical if name not in keep]
    return write_folder(
        source.pieces(columns, as_codes),
        partial(scorer.scored_batches, keep),
        url,
        overwrite=overwrite,
        label="Scoring",
        storage_options=storage_options,
    )


def _refuse_overlap(table: ParquetTable, url: Path, options: StorageOptions) -> None:
    filesystem, output = locate(url, options)
    if filesystem.protocol != table.filesystem.protocol:
        return
    if any(footer.file.path.startswith(output.rstrip("/") + "/") for footer in table.footers):
        raise OptionError(f"{redact(url)} holds the input. Write the predictions somewhere else.")
    if any(is_listed_under(path, output) for path in table.asked):
        raise OptionError(
            f"{redact(url)} lies inside the input, where it would be taken for data. Write the "
            "predictions somewhere else."
        )
