"""Comparing estimators on the same folds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from dlinear.docstrings import documented
from dlinear.errors import ConvergenceWarning, FitWarning, OptionError, warn
from dlinear.estimators.base import Estimator
from dlinear.estimators.predictor import as_list
from dlinear.evaluation.cross_validation import CrossValidation
from dlinear.evaluation.paired import measure_together
from dlinear.expressions.tree import Column
from dlinear.fitting.folds import fit_folds
from dlinear.fitting.options import Options
from dlinear.model.model import Model
from dlinear.model.rendering import printable
from dlinear.passes.by_fold.assignment import FOLD, MAX_FOLDS
from dlinear.runtime.scratch_space import using_scratch
from dlinear.sources.inputs import Inputs, open_source, with_keys
from dlinear.sources.matrices import by_column, by_its_chunks
from dlinear.terms.computed import with_column

_ONLY_NAME = "model"
_KEY_PREFIX = "__dlinear_key__"


@documented(Estimator.fit)
def cross_validate(
    estimators: Estimator | Mapping[str, Estimator],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    cv: int = 5,
    key: str | Sequence[str] | None = None,
    random_state: int = 0,
) -> CrossValidation:
    """Measure estimators on rows that they were not fitted to, and compare them on the same folds.

    Each fold is scored by the model that an estimator would fit to the other folds alone. So its
    resampling, threshold, penalty, levels, knots and fill means never see the rows that measure
    it. All the fits share their passes over the data.

    Parameters
    ----------
    estimators : estimator or dict of str to estimator
        Any of dlinear's, all with the same target. They are not changed. The others are compared
        with the first, and one that is given alone is named "model".
    cv : int, default=5
        The number of folds, from 2 to 100. Each has the same share of every class, to the nearest
        row.
    key : str or sequence of str, default=None
        Columns, such as a customer's id, whose rows all fall in one fold. The folds' shares then
        hold only on average. These columns are not features by default.
    random_state : int, default=0
        The seed of the folds. The same seed and row order give the same folds, however the rows
        are cut into files.

    Returns
    -------
    CrossValidation
        The out-of-fold metrics, with their intervals and the paired differences.

    Raises
    ------
    DataError
        If an estimator cannot be fitted to some fold's training rows.

    Warns
    -----
    FitWarning, ConvergenceWarning
        As `fit` does, but once for each estimator.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": range(20), "y": [x * x + x % 3 for x in range(20)]})
    >>> formulas = {"line": "y ~ x", "curve": "y ~ poly(x, 2)"}
    >>> estimators = {name: dl.LinearRegression(formula=each) for name, each in formulas.items()}
    >>> dl.cross_validate(estimators, rows).metrics["rmse"].idxmin()
    'curve'
    """
    named, keys = _by_name(estimators), check_folds(cv, key, random_state)
    return compare_on_folds(named, X, y, sample_weight, int(cv), keys, int(random_state))


def compare_on_folds(
    named: Mapping[str, Estimator],
    X: Any,
    y: Any,
    sample_weight: Any,
    cv: int,
    keys: Sequence[str],
    seed: int,
    keys_are_features: bool = False,
) -> CrossValidation:
    """keys_are_features: whether the keys stay among the default features, as in a plain fit."""
    candidates = {name: each._checked_options() for name, each in named.items()}
    inputs = _inputs(named, candidates, X, y, sample_weight, keys)
    deciding = keys
    if keys_are_features:  # the columns that decide the folds are not, so copies decide them
        deciding = [_KEY_PREFIX + name for name in keys]
        for copy, name in zip(deciding, keys, strict=True):
            inputs = replace(inputs, source=with_column(inputs.source, copy, Column(name)))
    with using_scratch():
        fits = fit_folds(candidates, inputs, cv, deciding, seed)
        measured = measure_together(fits.models, fits.inputs, FOLD, keys)
    messages = []
    for name, models in fits.models.items():
        if message := _fit_warning(name, models):
            has_converged = all(model.fit.converged for model in models)
            warn(message, FitWarning if has_converged else ConvergenceWarning)
            messages.append(message)
    n_passes = fits.n_passes + measured.n_passes
    return CrossValidation(measured, cv, keys, n_passes, messages)


def _by_name(estimators: Any) -> dict[str, Estimator]:
    named = dict(estimators) if isinstance(estimators, Mapping) else {_ONLY_NAME: estimators}
    if not named:
        raise OptionError("There are no estimators to cross-validate. Give at least one.")
    for name, estimator in named.items():
        if not isinstance(estimator, Estimator):
            raise OptionError(
                "cross_validate takes one of dlinear's estimators, or a dict of them by name, and "
                f"not {estimator!r:.60}."
            )
        if not isinstance(name, str):
            raise OptionError(f"The estimators' names must be text, and not {name!r:.60}.")
    return named


def check_folds(cv: object, key: Any, random_state: object) -> list[str]:
    """The columns of the key."""
    if not (isinstance(cv, Integral) and 2 <= int(cv) <= MAX_FOLDS):
        raise OptionError(
            f"cv={cv!r:.60} is not valid: it must be a number of folds from 2 to {MAX_FOLDS}. To "
            "keep related rows together, give `key`."
        )
    if not (isinstance(random_state, Integral) and int(random_state) >= 0):
        raise OptionError(
            f"random_state={random_state!r:.60} is not valid: it must be an integer, 0 or more."
        )
    is_list = isinstance(key, list | tuple) and all(isinstance(name, str) for name in key)
    if not (key is None or is_list or isinstance(key, str)):
        raise OptionError(f"key={key!r:.60} is not valid: it must name one column or more.")
    return list(dict.fromkeys(as_list(key))) if key else []


def _inputs(
    named: Mapping[str, Estimator],
    candidates: Mapping[str, Options],
    X: Any,
    y: Any,
    sample_weight: Any,
    keys: Sequence[str],
) -> Inputs:
    """One source for all the estimators, which must predict the same thing."""
    (first_name, first), *others = candidates.items()
    source = with_keys(open_source(X, first.features), keys, "key")
    if source.is_array and any(options.features != first.features for _, options in others):
        raise OptionError(
            "`features` names the columns of an array, so it must be the same for every estimator. "
            "To compare sets of features, give a DataFrame."
        )
    if any(options.names_columns for options in candidates.values()):
        source = by_column(source, first.features)
    else:
        source = by_its_chunks(source)
    inputs = named[first_name]._inputs(source, y, sample_weight)
    if inputs.target in keys:
        raise OptionError(f"The target {inputs.target!r} is also in `key`. Leave it out of that.")
    for name, options in others:
        other = named[name]._inputs(source, y, sample_weight)
        target, shapes = other.target, other.source.schema.vectors
        own, wanted = _predicted(options, target), _predicted(first, inputs.target)
        if own != wanted:
            raise OptionError(
                f"{first_name!r} predicts {wanted}, but {name!r} predicts {own}. Cross-validate "
                "them apart."
            )
        written = named[name]._with_levels_as_written(inputs.source, target)
        inputs = replace(inputs, source=written.with_vectors(shapes))
    return inputs


def _predicted(options: Options, target: str) -> str:
    return f"the {'classes of' if options.classifies else 'number'} {target!r}"


def _fit_warning(name: str, models: Sequence[Model]) -> str | None:
    """The warnings of the first fit that has any. One that has not converged comes first."""
    warned = sorted((m.fit for m in models if m.fit.warnings), key=lambda fit: fit.converged)
    if not warned:
        return None
    count = f"{len(warned)} of {len(models)} fits have a warning"
    return f"{printable(name)}: {count}. The first: {' '.join(warned[0].warnings)}"
