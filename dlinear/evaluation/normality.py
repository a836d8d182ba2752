"""The points of a normal Q-Q plot."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from dlinear.stats.summaries.distribution import Quantiles

_MOST_POINTS = 201
_QUARTILES = np.array([0.25, 0.75])


def qq_table(residuals: Quantiles) -> pd.DataFrame:
    """Of n rows, that of rank i is at the normal quantile (i - 1/2) / n, as in R's `qqnorm`.

    The ranks are evenly spaced along that axis, so the tails have as many points as the middle.
    """
    n_rows = round(residuals.counts.sum())
    reach = -ndtri(0.5 / n_rows)
    ranks = np.unique(np.floor(n_rows * ndtr(np.linspace(-reach, reach, _MOST_POINTS))))
    normal, found = ndtri((ranks + 0.5) / n_rows), residuals.at(ranks / max(n_rows - 1, 1))
    low, high = residuals.at(_QUARTILES)
    line = (low + high) / 2 + normal * (high - low) / (2 * ndtri(_QUARTILES[1]))
    return pd.DataFrame({"normal": normal, "residual": found, "line": line})
