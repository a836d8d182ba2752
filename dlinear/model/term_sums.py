"""Many weighted sums of a few terms each, with their standard errors, class by class."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from dlinear.model.combinations import variances
from dlinear.model.model import Model
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.terms import Feature

# (sums, terms): the weight of each term in each sum.
Weights: TypeAlias = csr_array

# The covariance is asked for this many sums at a time, which bounds the size of their matrix.
_SUMS_AT_ONCE = 512


class TermSums:
    """No sum uses the intercept, so its place, 0, stands for a cell that has no term.

    terms: the model's, followed by its absorbed effects.
    classes: the labels of those that have effects of their own, or None for a single predictor.
        As in the summary, an unpenalised model measures them against its first class.
    """

    def __init__(self, model: Model) -> None:
        self._model, expanded = model, model.expanded()
        self.terms, self._placement = expanded.terms, expanded.terms.placement()
        self._term_of = np.zeros(self._placement.n_columns, np.int64)
        self._term_of[self._placement.columns] = np.arange(len(self._placement.columns))

        estimates = expanded.coefficients.T
        self._n_own_terms = len(model.estimates.values[0])
        errors = np.full(estimates.shape, np.nan)
        errors[:, : self._n_own_terms] = np.array(model.estimates.std_errors or np.nan, float)
        flags = np.full(estimates.shape, "", object)
        for name in model.estimates.flags:
            flags[expanded.has_flag(name)] = name
        self.classes: tuple[Level, ...] | None = None
        if model.classes and len(estimates) > 1:
            self.classes = model.classes.labels
            if not model.fit.alpha:
                self.classes = self.classes[1:]
                estimates, errors, flags = estimates[1:] - estimates[0], errors[1:], flags[1:]
        estimates[(flags == "separated") | (flags == "absorbed")] = np.nan
        self._estimates, self._errors, self._flags = estimates, errors, flags

    def places(self, feature: Feature) -> Ints:
        """(cells, numeric columns): the position of each of its terms."""
        names = self.terms.factors_of(feature) or self.terms.products(feature)
        return np.array([self._term_of[self._placement.spans[name]] for name in names]).T

    def weights(self, places: Ints, values: Floats) -> Weights:
        """From two (sums, parts) arrays. Values in one place add up. A NaN makes its sum NaN."""
        sums = np.arange(len(places)).repeat(places.shape[1])
        entries = (values * (places > 0)).ravel(), (sums, places.ravel())
        weights = csr_array(entries, shape=(len(places), self._estimates.shape[1]))
        weights.eliminate_zeros()
        return weights

    def estimates(self, weights: Weights) -> Floats:
        """(classes, sums). NaN for one that uses a term of which the data gives no estimate."""
        return np.array([weights @ estimates for estimates in self._estimates])

    def std_errors(self, weights: Weights) -> Floats:
        """(classes, sums), with NaN where there is none."""
        errors = np.full((len(self._errors), weights.shape[0]), np.nan)
        if self._model.estimates.std_errors is None:
            return errors
        is_one_term = np.diff(weights.indptr) <= 1
        is_fitted = weights[:, self._n_own_terms :].astype(bool).sum(axis=1) == 0
        estimates = self.estimates(weights)
        can_have_error = is_fitted & ~np.isnan(estimates)
        for k, own in enumerate(errors):
            # The variance of a sum that a constraint holds at zero is only rounding.
            is_free = abs(weights) @ (self._flags[k] == "bound") == 0
            can_have_error[k] &= is_free | (estimates[k] != 0)
            own[is_one_term] = (abs(weights) @ self._errors[k])[is_one_term]
            # A term without an error may still have a variance, unless it is redundant.
            unknown = np.flatnonzero(can_have_error[k] & np.isnan(own))
            rows = weights[unknown]
            firsts = self._flags[k, rows.indices[rows.indptr[:-1]]]
            is_redundant = is_one_term[unknown] & ((firsts == "constant") | (firsts == "dependent"))
            if len(asked := unknown[~is_redundant]):
                own[asked] = np.sqrt(self._variances(weights[asked], k))
        return np.where(can_have_error, errors, np.nan)

    def flags(self, weights: Weights, k: int) -> list[str]:
        """Those of the terms that any of the sums uses, for the k-th class."""
        return list(filter(None, dict.fromkeys(self._flags[k, weights.indices])))

    def _variances(self, weights: Weights, k: int) -> Floats:
        found, covariance = np.full(weights.shape[0], np.nan), self._model.estimates.covariance
        if covariance is None or len(np.unique(weights.indices)) > covariance.size:
            return found
        for start in range(0, len(found), _SUMS_AT_ONCE):
            run = slice(start, start + _SUMS_AT_ONCE)
            used = np.unique(weights[run].indices).astype(np.int64)
            rows = weights[run][:, used].toarray()
            found[run] = variances(self._model, rows, k * self._n_own_terms + used)
        return found
