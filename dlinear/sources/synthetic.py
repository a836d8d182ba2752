"""Synthetic Parquet of any size, with known coefficients."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit

from dlinear.errors import OptionError
from dlinear.runtime.output.folder import TRUTH, FolderKind, FolderOutput
from dlinear.runtime.pieces import Batch, Piece, Read
from dlinear.runtime.storage import Path
from dlinear.sources.writing import write_folder

_FILE_CELLS = 12_500_000  # bounds a file at 100 MB
_BATCH_CELLS = 2**19  # bounds what a task draws at once, at 4 MB
_CORRELATION = 0.5  # between neighbouring columns
_LOG_ODDS_SPREAD = 1.5  # the standard deviation of the linear predictor
_LINEAR_INTERCEPT = 3.0


class _TrueModel:
    """x = mean + scale * z, for correlated standard normal z. `effects` act on z."""

    def __init__(self, n_columns: int, positive_rate: float, seed: int) -> None:
        self.seed = seed
        random = np.random.default_rng([seed, 0])
        self.scale = 10 ** random.uniform(-2, 3, n_columns)
        effects = random.standard_normal(n_columns)
        lags = np.abs(np.subtract.outer(np.arange(n_columns), np.arange(n_columns)))
        spread = np.sqrt(effects @ _CORRELATION**lags @ effects)
        self.effects = effects * (_LOG_ODDS_SPREAD / spread)
        self.mean = self.scale * random.uniform(-5, 5, n_columns)
        nodes, weights = np.polynomial.hermite_e.hermegauss(64)

        def excess_rate(log_odds: float) -> float:
            chances = expit(log_odds + _LOG_ODDS_SPREAD * nodes)
            return np.average(chances, weights=weights) - positive_rate

        self.log_odds = brentq(excess_rate, -60, 60)

    def batches(self, file: int, n_rows: int, batch_rows: int) -> Iterator[Batch]:
        random = np.random.default_rng([self.seed, 1, file])
        for start in range(0, n_rows, batch_rows):
            z = random.standard_normal((len(self.mean), min(batch_rows, n_rows - start)))
            for column in range(1, len(z)):
                z[column] = _CORRELATION * z[column - 1] + np.sqrt(1 - _CORRELATION**2) * z[column]
            signal = self.effects @ z
            columns = {f"x{j}": self.mean[j] + self.scale[j] * z[j] for j in range(len(z))}
            columns["y"] = _LINEAR_INTERCEPT + signal + random.standard_normal(len(signal))
            chance = expit(self.log_odds + signal)
            columns["label"] = (random.random(len(signal)) < chance).astype(np.int8)
            yield Batch(pa.record_batch(columns), "generated data")

    def truth(self, intercept: float) -> dict[str, float]:
        slopes = self.effects / self.scale
        named = {f"x{j}": float(slope) for j, slope in enumerate(slopes)}
        return {"Intercept": intercept - float(slopes @ self.mean), **named}


def generate(
    url: Path,
    n_rows: int,
    n_columns: int,
    *,
    positive_rate: float = 0.02,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write columns x0, x1, ..., `y` and a rare `label`, and their coefficients in _truth.json."""
    if n_rows < 1 or n_columns < 1 or not 0 < positive_rate < 1:
        raise OptionError("Give at least one row and one column, and a rate between 0 and 1.")
    model = _TrueModel(n_columns, positive_rate, seed)
    file_rows = min(max(_FILE_CELLS // n_columns, 1), 1_000_000)
    lengths = [min(file_rows, n_rows - start) for start in range(0, n_rows, file_rows)]
    truth = {
        "version": 1,
        "y": model.truth(_LINEAR_INTERCEPT),
        "label": model.truth(model.log_odds),
    }
    write_folder(
        [Piece(partial(model.batches, *file)) for file in enumerate(lengths)],
        partial(_rows, max(_BATCH_CELLS // n_columns, 1)),
        FolderOutput(FolderKind.GENERATED, url, overwrite),
        "Generating",
        notes={TRUTH: truth},
    )


def _rows(batch_rows: int, read: Read, counts: object) -> Iterator[pa.RecordBatch]:
    return (batch.rows for batch in read(batch_rows))
