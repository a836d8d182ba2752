"""Fitting a model for each group."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.base import clone

from dlinear.docstrings import documented
from dlinear.errors import DataError, FitWarning, OptionError, warn
from dlinear.estimators.base import Estimator
from dlinear.estimators.by_group.file import Groups
from dlinear.estimators.by_group.models import GroupModels
from dlinear.estimators.by_group.results import name_of
from dlinear.estimators.predictor import as_list
from dlinear.fitting.faults.refusal import naming_all_faults
from dlinear.fitting.fit import fit, passes_of
from dlinear.fitting.options import Options
from dlinear.fitting.search.from_passes import n_fits_of
from dlinear.model.model import Model
from dlinear.passes.by_group.runner import GroupPasses
from dlinear.passes.sharing import Failure
from dlinear.sources.groups import GroupRows, in_key_order
from dlinear.sources.inputs import Inputs, open_source, with_keys
from dlinear.sources.source import Source
from dlinear.terms.formula import Formula


@documented(Estimator.fit)
def fit_by(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    by: str | Sequence[str],
) -> GroupModels:
    """Fit one model for each group of rows. All the groups share each pass over the data.

    Each model is the one that `estimator` would fit to that group's rows alone, with its own
    levels, knots, penalty and threshold. A group whose fit is refused, or does not converge, is
    listed in the result's `failed`, and the others go on.

    Parameters
    ----------
    estimator : estimator
        Any of dlinear's, without `reuse`. It is not changed.
    by : str or sequence of str
        The column, or columns, whose values make the groups. They are not features by default.
        There can be up to 10,000 groups.

    Returns
    -------
    GroupModels
        A mapping from each group's key to its fitted estimator, which also predicts, evaluates and
        saves as a whole.

    Raises
    ------
    DataError
        If no group can be fitted, or if the groups need too much memory.

    Warns
    -----
    FitWarning
        If some groups have no model, or their fits have warnings.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({
    ...     "city": ["Oslo", "Oslo", "Oslo", "Rome", "Rome", "Rome"],
    ...     "distance": [1, 2, 3, 1, 2, 3],
    ...     "fare": [9, 14, 17, 5, 6, 9],
    ... })
    >>> dl.fit_by(dl.LinearRegression(formula="fare ~ distance"), trips, by="city")
    2 models of fare, by city
    <BLANKLINE>
    city  rows  Intercept  distance
    Oslo     3    5.33333         4
    Rome     3    2.66667         2
    """
    options, names = check_by(estimator, by), as_list(by)
    inputs = estimator._inputs(with_keys(open_source(X), names, "by"), y, sample_weight)
    if inputs.target in names:
        raise OptionError(f"The target {inputs.target!r} is also in `by`. Leave it out of that.")
    with naming_all_faults(inputs, options):
        groups = _fit_groups(inputs, options, names)
        _report(groups)
    blank = clone(estimator)
    blank._trained_on = inputs.source.footprint
    return GroupModels(groups, partial(_with_model, blank))


def check_by(estimator: Estimator, by: str | Sequence[str]) -> Options:
    """The estimator's options, if it can be fitted by these groups."""
    if not isinstance(estimator, Estimator):
        raise OptionError(f"fit_by takes one of dlinear's estimators, and not {estimator!r:.60}.")
    is_list = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    if not by or not (is_list or isinstance(by, str)):
        raise OptionError(f"by={by!r:.60} is not valid: it must name one column or more.")
    options = estimator._checked_options()
    if options.reuse is not None:
        raise OptionError(
            "`reuse` cannot be honoured with `by`: a summary for each group in each file can take "
            "longer to read than the rows. Leave out one of them."
        )
    return options


def _fit_groups(inputs: Inputs, options: Options, by: Sequence[str]) -> Groups:
    schema = GroupRows(inputs.source, by).schema
    chosen = options.terms(schema, inputs.target, inputs.weight)
    n_columns = round(schema.n_stored(chosen.terms.all_columns)) + 1
    is_penalised = bool(options.alpha or options.cv)
    passes = GroupPasses(inputs.source, by, n_columns, is_penalised, n_fits_of(options))
    with passes_of(options):
        ends = passes.for_all(partial(_fit_group, inputs, options, chosen))
    groups = Groups(tuple(by), {}, {}, passes.count)
    for key in in_key_order(ends):
        if isinstance(end := ends[key], Failure):
            groups.failed[key] = end.reason
        else:
            groups.models[key] = end
    return groups


def _fit_group(inputs: Inputs, options: Options, chosen: Formula, rows: Source) -> Model:
    model = fit(replace(inputs, source=rows), options, chosen=chosen).model
    if not model.fit.converged:
        raise DataError(model.fit.warnings[0])
    return model


def _with_model(blank: Estimator, model: Model) -> Estimator:
    estimator = copy(blank)
    estimator.model_ = model
    return estimator


def _report(groups: Groups) -> None:
    """One warning for the groups without a model, and one for those whose fit has warnings."""
    models, failed = groups.models, groups.failed
    warned = {key: model.fit.warnings[0] for key, model in models.items() if model.fit.warnings}
    for what, reasons in (("Without a model", failed), ("With a warning", warned)):
        if reasons:
            key = next(iter(reasons))
            first = f"The first, {name_of(key)}: {reasons[key]}"
            if not models:
                raise DataError(f"No group can be fitted. {first}")
            count = f"{len(reasons):,} of {len(models) + len(failed):,} groups"
            warn(f"{what}: {count}. {first}", FitWarning)
