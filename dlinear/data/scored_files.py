"""Scoring straight to Parquet, without pandas."""

from collections.abc import Sequence
from functools import partial

from dlinear.data.parquet import ParquetTable
from dlinear.data.scoring import Scorer
from dlinear.data.source import Source
from dlinear.data.storage import Path, StorageOptions, locate, redact
from dlinear.data.writing import write_folder
from dlinear.errors import OptionError


def write_predictions(
    source: Source,
    scorer: Scorer,
    keep: Sequence[str],
    url: Path,
    overwrite: bool,
    storage_options: StorageOptions = None,
) -> int:
    columns = scorer.columns_to_read(source.schema, keep)
    inside = locate(url, storage_options)[1].rstrip("/") + "/"
    if isinstance(source, ParquetTable) and any(
        footer.file.path.startswith(inside) for footer in source.footers
    ):
        raise OptionError(f"{redact(url)} holds the input. Write the predictions somewhere else.")
    as_codes = [name for name in scorer.encoding.categorical if name not in keep]
    return write_folder(
        source.pieces(columns, as_codes),
        partial(scorer.scored_batches, keep),
        url,
        overwrite=overwrite,
        label="Scoring",
        storage_options=storage_options,
    )
