"""Several fitted models, side by side."""

from collections.abc import Sequence
from typing import Any

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator
from dlinear.evaluation.comparison import PairedComparison
from dlinear.evaluation.paired import check_comparable
from dlinear.evaluation.weights import weights_for
from dlinear.model.comparison import Comparison
from dlinear.sources.inputs import Inputs
from dlinear.sources.schema import listing


def compare(
    *models: Estimator,
    names: Sequence[str] | None = None,
    data: Any = None,
    y: Any = None,
    sample_weight: Any = None,
) -> Comparison:
    """Put fitted models side by side, and with `data`, test which does better on those rows.

    Parameters
    ----------
    *models : estimators
        Fitted or loaded estimators, of any kinds. With `data`, they must have the same target and
        classes.
    names : sequence of str, default=None
        A different heading for each model. None numbers them.
    data : path, source, DataFrame or array, default=None
        Rows that none of the models was fitted on, in any form that `evaluate` takes. They are
        read twice, in constant memory.
    y : str or array-like of shape (n_rows,), default=None
        The target: the name of a column of `data`, or its values. None takes the models' own.
    sample_weight : str or array-like of shape (n_rows,), default=None
        The name of a column of weights, or its values. None takes the column that the models were
        fitted with, if `data` has it, and ``""`` weights all rows alike.

    Returns
    -------
    Comparison or PairedComparison
        It prints as text and shows as HTML. Its `table` has the estimates. With `data`, it also
        has `metrics`, their `intervals`, and each model's `differences` from the first.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4, 5], "z": [0, 1, 1, 0, 1], "y": [2, 3, 5, 8, 8]})
    >>> plain = dl.LinearRegression(formula="y ~ x").fit(rows)
    >>> adjusted = dl.LinearRegression(formula="y ~ x + z").fit(rows)
    >>> dl.compare(plain, adjusted, names=["plain", "adjusted"])
    Models compared
    <BLANKLINE>
    term         plain  adjusted
    Intercept      0.1 ...
    ...
    """
    if not models or not all(isinstance(model, Estimator) for model in models):
        raise OptionError("Give fitted estimators, as in compare(a, b). Open a file with load.")
    headings = [f"({k + 1})" for k in range(len(models))] if names is None else map(str, names)
    if len(named := list(dict.fromkeys(headings))) != len(models):
        raise OptionError("`names` must have a different name for each model.")
    fitted = {name: model._model() for name, model in zip(named, models, strict=True)}
    if data is None:
        if y is not None or sample_weight is not None:
            raise OptionError("A target and weights need `data` to measure the models on. Give it.")
        return Comparison(fitted)
    check_comparable(fitted)
    return PairedComparison(fitted, _shared_inputs(models, data, y, sample_weight))


def _shared_inputs(models: Sequence[Estimator], data: Any, y: Any, sample_weight: Any) -> Inputs:
    first, source = models[0], data
    for model in models:
        source = model._open(source)
    if sample_weight is None:
        own = dict.fromkeys(weights_for(model._fitted, source.schema, None) for model in models)
        if len(own) > 1:
            raise OptionError(
                f"The models were fitted with different weights: {listing(own)}. Give the column "
                'to measure them all by as `sample_weight`, or "" for none.'
            )
    if y is None and not first._fitted.terms.response:
        y = first._fitted.target
    columns = [name for model in models for name in model._fitted.terms.all_columns]
    return first._measured(source, y, sample_weight, columns)
