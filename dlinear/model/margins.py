"""Average marginal effects, with standard errors by the delta method, from one pass."""

from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np
import pandas as pd

from dlinear.errors import DataError, OptionError
from dlinear.expressions.tree import columns_of
from dlinear.model.combinations import (
    in_covariance_order,
    stored_covariance,
    variances,
    with_tests,
)
from dlinear.model.model import Model
from dlinear.model.scoring.counts import report
from dlinear.model.scoring.margins import MarginReader
from dlinear.runtime.execution import Pass, on_dask
from dlinear.sources.schema import listing
from dlinear.sources.source import Source
from dlinear.stats.arrays import Bools, Floats
from dlinear.terms.changes import Input, inputs

# Each level has a gradient in all the coefficients, and can cost a mean over all the rows.
MAX_LEVELS = 500
_FAN_IN = 8
# A gradient times its coefficient counts as zero below this share of the marginal effect.
_NEGLIGIBLE = 1e-4


def margins(
    model: Model, source: Source, columns: Sequence[str] | None, weight: str | None
) -> pd.DataFrame:
    """The table that an estimator's `margins` returns."""
    has_errors = model.fit.cov_type is not None and not model.estimates.omitted
    has_errors = has_errors and bool(stored_covariance(model))
    absorbed = set(model.effects.terms.columns if model.effects else ())
    if model.link.name == "identity":
        model = model.model_copy(update={"effects": None})  # margins do not depend on them
    # Under any other link a margin depends on the absorbed effects, which have no covariance.
    has_errors &= model.effects is None
    scorer = model.scorer()
    scorer = replace(scorer, encoding=replace(scorer.encoding, weight=weight))
    weights = [] if weight is None else [weight]
    source.schema.require(weights)
    read = list(dict.fromkeys([*scorer.columns_to_read(source.schema, keep=()), *weights]))
    for name in set(columns or ()).intersection(model.terms.list_columns):
        raise OptionError(f"{name!r} has no marginal effect, since it has several values in a row.")
    chosen = _chosen(inputs(model.terms, source.schema), absorbed, columns)
    pieces = source.pieces(read, list(scorer.coded_columns))
    reader = MarginReader(scorer, chosen, has_errors)
    sums = on_dask(Pass("Margins", pieces, reader, source.in_memory, _FAN_IN))
    if sums is None or not sums.weight.any():
        raise DataError(f"There are no rows in {source.name} that the model can score.")
    report(sums.counts)
    with np.errstate(invalid="ignore"):
        means = sums.totals / sums.weight[:, None, None]
    effects, start = [], 0
    for each in chosen:
        own = means[start : (start := start + max(len(each.levels), 1))]
        effects.append(own[1:] - own[0] if each.levels else own)
    by_outcome = np.concatenate(effects).swapaxes(0, 1)
    estimate, gradient = by_outcome[:, :, 0].ravel(), np.concatenate(by_outcome[:, :, 1:])
    std_error, by_term = np.full_like(estimate, np.nan), None
    if has_errors:
        by_term = _without_separated(model, chosen, _on_terms(model, gradient), estimate)
        std_error = np.sqrt(variances(model, by_term))
    # As in the summary, there is no error where the data cannot tell a term from the others.
    unknown = _depends_on(model.has_flag("absorbed"), model, chosen, by_term)
    is_redundant = model.has_flag("constant", "dependent", "bound")
    redundant = _depends_on(is_redundant, model, chosen, by_term)
    estimate[np.resize(unknown, len(estimate))] = np.nan
    std_error[np.resize(unknown | redundant, len(estimate))] = np.nan
    index = pd.Index([name for each in chosen for name in each.effect_names], name="term")
    if model.classes and not scorer.is_binary:
        index = pd.MultiIndex.from_product([model.classes.labels, index], names=["class", "term"])
    return with_tests(pd.DataFrame({"estimate": estimate, "std_error": std_error}, index), model)


def _chosen(every: list[Input], absorbed: Set[str], columns: Sequence[str] | None) -> list[Input]:
    # An absorbed column is no input, since changing it would change its effect too.
    every = [x for x in every if absorbed.isdisjoint(columns_of([x.expression]))]
    used = columns_of(each.expression for each in every)
    for name in set(columns or ()).difference(used):
        raise OptionError(f"`columns` has {name!r}, but the features are made of {listing(used)}.")
    chosen = [x for x in every if columns is None or {*columns} & {*columns_of([x.expression])}]
    if not chosen:
        raise OptionError("There is no column to take a marginal effect of. Give `columns`.")
    for each in (each for each in chosen if len(each.levels) > MAX_LEVELS):
        raise OptionError(
            f"{each.name!r} has {len(each.levels):,} levels, and the limit for marginal effects is "
            f"{MAX_LEVELS}. Name the others in `columns`."
        )
    return chosen


def _flagged_terms_of(is_flagged: Bools, model: Model, chosen: list[Input]) -> Bools:
    """(effects, terms): whether the term is flagged and uses one of the effect's raw columns."""
    terms, any_class = model.terms, np.asarray(is_flagged.any(axis=0))
    own = [set(columns_of([x.expression])) for x in chosen for _ in x.effect_names]
    uses = np.zeros((len(own), len(any_class)), bool)
    for feature, run in zip(terms.features, terms.placement().features, strict=True):
        if any_class[run].any():
            used = columns_of(terms.named[name].expression for name in feature.variables)
            uses[[not each.isdisjoint(used) for each in own], run] = any_class[run]
    return uses


def _depends_on(
    is_flagged: Bools, model: Model, chosen: list[Input], gradient: Floats | None
) -> Bools:
    """Which effects depend on a flagged term. Without a gradient, any that shares a column does."""
    uses = _flagged_terms_of(is_flagged, model, chosen)
    if gradient is not None:
        n_effects, n_terms = uses.shape
        is_moved = (gradient != 0).reshape(len(gradient), -1, n_terms).any(axis=1)
        uses &= np.reshape(is_moved, (-1, n_effects, n_terms)).any(axis=0)
    return np.asarray(uses.any(axis=1))


def _without_separated(
    model: Model, chosen: list[Input], gradient: Floats, effects: Floats
) -> Floats:
    """The gradient, with zeros in the separated terms for effects that do not use their columns.

    Separated rows have means at the edge of their range, which no other input changes. Those
    entries are therefore zero in the limit, and are merely tiny where the solver stopped.
    """
    is_separated = model.has_flag("separated")
    is_other = ~_flagged_terms_of(is_separated, model, chosen).any(axis=1)
    sizes = np.abs(gradient * in_covariance_order(model.coefficients.T))
    is_zero = (sizes <= _NEGLIGIBLE * np.abs(effects)[:, None]) & in_covariance_order(is_separated)
    return np.where(is_zero & np.resize(is_other, len(effects))[:, None], 0.0, gradient)


def _on_terms(model: Model, gradient: Floats) -> Floats:
    """Convert a gradient from (n, design columns * predictors) to (n, estimates)."""
    n_terms, n_predictors = model.coefficients.shape
    # Number the terms from 1, to find which one each design column belongs to. 0 is none.
    numbered = np.arange(1.0, n_terms + 1)[:, None]
    owners = model.on_design(numbered)[:, 0].astype(int)
    by_term = np.zeros((n_terms + 1, n_predictors, len(gradient)))
    np.add.at(by_term, owners, gradient.T.reshape(len(owners), n_predictors, -1))
    return by_term[1:, int(n_predictors > 1) :].T.reshape(len(gradient), -1)
