"""Models side by side, with how they do on the same rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from dlinear.docstrings import documented
from dlinear.evaluation.paired import measure_together
from dlinear.model.comparison import Comparison
from dlinear.model.model import Model
from dlinear.model.rendering import Section
from dlinear.sources.inputs import Inputs


@documented()
class PairedComparison(Comparison):
    """Fitted models side by side, and measured on the same rows, as `compare` returns with `data`.

    It prints as text, and shows as HTML in a notebook. A row that any of the models cannot score is
    left out for all of them, and counts in `n_skipped`.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": np.arange(40) % 7, "z": np.arange(40) % 3})
    >>> rows["y"] = rows.x + 2 * rows.z + np.arange(40) % 2
    >>> plain = dl.LinearRegression(formula="y ~ x").fit(rows[:20])
    >>> adjusted = dl.LinearRegression(formula="y ~ x + z").fit(rows[:20])
    >>> comparison = dl.compare(plain, adjusted, names=["plain", "adjusted"], data=rows[20:])
    >>> comparison
    Models compared
    ...
    """

    def __init__(self, models: Mapping[str, Model], inputs: Inputs) -> None:
        super().__init__(models)
        self._measured = measure_together({name: [each] for name, each in models.items()}, inputs)

    @property
    def metrics(self) -> pd.DataFrame:
        """pandas.DataFrame: A row for each model, with the metrics that its `evaluate` gives.

        Examples
        --------
        >>> comparison.metrics["n_rows"].to_dict()
        {'plain': 20, 'adjusted': 20}
        """
        return self._measured.metrics

    @property
    def intervals(self) -> pd.DataFrame:
        """pandas.DataFrame: By name and metric, the `intervals` of each model's evaluation.

        Examples
        --------
        >>> comparison.intervals.loc["plain"].index.tolist()
        ['rmse', 'mae', 'r2']
        """
        return self._measured.intervals

    @property
    def differences(self) -> pd.DataFrame:
        """pandas.DataFrame: By name and metric, each model less the first, paired by row.

        The columns are `estimate`, `std_error`, `ci_low`, `ci_high` and the two-sided `p_value`.
        For `roc_auc` this is DeLong's test. The rows are taken to be independent.

        Examples
        --------
        >>> print(comparison.differences.loc[("adjusted", "rmse"), "ci_high"] < 0)
        True
        """
        return self._measured.differences

    def to_dict(self) -> dict[str, Any]:
        """Convert the comparison to plain values for JSON.

        Returns
        -------
        dict
            `models` has each one's `Summary.to_dict`, under its name. `metrics`, `intervals` and
            `differences` are by name and then by metric. There are also `weight`, `warnings` and
            `notes`.

        Examples
        --------
        >>> list(comparison.to_dict()["differences"]["adjusted"])
        ['rmse', 'mae', 'r2']
        """
        return {"models": super().to_dict()} | self._measured.to_dict()

    def _section(self) -> Section:
        fits, measured = super()._section(), self._measured
        return replace(
            fits,
            warnings=[*fits.warnings, *measured.warnings],
            tables=[*fits.tables, *measured.tables()],
            notes=[*fits.notes, measured._first._intervals_note, *measured.notes],
        )
