"""The shares of the classes: in the population, in the data, and as a fit is made to see them.

Resampling a class by a factor moves its log odds by the logarithm of that factor, and nothing
else. So training adds that known offset to the predictors, and the coefficients that it finds are
the population's own.
"""

import numpy as np
from scipy.special import softmax

from dlinear.errors import OptionError
from dlinear.fitting.design import Design
from dlinear.fitting.options import LogisticOptions
from dlinear.results.model import Classes
from dlinear.sources.levels import as_given, canonical
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.curves import Sweep
from dlinear.stats.families import Binomial, Family, Multinomial
from dlinear.stats.summaries.scores import ScoreBins

TUNED_RULES = ("f1", "youden")


class ClassMix:
    """positive: the position of that class; None with more than two."""

    def __init__(self, design: Design, options: LogisticOptions) -> None:
        self._options, self._tally = options, design.survey.tally
        dtype = design.passes.source.schema.types[design.target]
        self._labels = tuple(as_given(label, dtype) for label in design.classes)
        self.positive = _positive(design, options)
        self.family: Family = (
            Multinomial(len(self._labels)) if self.positive is None else Binomial(self.positive)
        )
        self.weight = float(self._tally.class_weight.sum())
        self._observed = self._population = self._tally.class_weight / self.weight
        if options.prevalence is not None:
            self._population = self._two_classes(options.prevalence)
        self.balance = None
        self._rates: Floats = np.ones(len(self._labels))
        if options.balance:
            # Folds and the sample draw on the same row ids, so each has a seed of its own.
            seed = options.random_state + 2
            self.balance = Balance.of(self._tally, options.balance, options.balance_ratio, seed)
            self._rates = self.balance.rates
        self._factors = self._rates * (self._observed / self._population)

    @property
    def offset(self) -> Floats:
        """(predictors,): from the population's predictors to those in training."""
        return self._as_predictors(self._factors)

    @property
    def balance_offset(self) -> Floats:
        """The part of `offset` that held-out rows, which are not rebalanced, must do without."""
        return self._as_predictors(self._rates)

    @property
    def null_intercept(self) -> Floats:
        """(predictors,): the optimum of the model without features."""
        intercept = self._as_predictors(self._population)
        return intercept if self._options.fit_intercept else np.zeros_like(intercept)

    @property
    def null_loss(self) -> float:
        classes = np.arange(len(self._labels))
        predictors = np.tile(self.null_intercept + self.offset, (len(classes), 1))
        return float(self._in_training @ self.family.loss_and_residual(classes, predictors)[0])

    @property
    def curvature(self) -> float:
        return float(np.mean(self._in_training * (1 - self._in_training)))

    @property
    def variance_of_fixed_totals(self) -> Floats:
        """(predictors,): what a covariance overstates each intercept's variance by.

        It treats the class totals as random, but a draw of an exact size fixes them, and so does
        sampling by class from a population whose shares are known.
        """
        tally = self._tally
        variance: Floats = np.zeros(len(self._labels))
        if self.balance:
            variance = variance + self.balance.relative_variance / tally.class_rows
        if self._options.prevalence is not None:
            variance = variance + 1 / tally.class_weight
        return variance + variance[0] if self.positive is None else variance.sum(keepdims=True)

    def classes(self, scores: ScoreBins | None) -> Classes:
        """`scores` are those of the training rows, if a threshold is to be tuned on them."""
        cutoffs = {"auto": softmax(-np.log(self._factors)), "prior": self._population}
        if scores is not None:
            sweep = Sweep.of(scores, float(np.exp(self.balance_offset - self.offset)[0]))
            cutoffs |= {rule: self._two_classes(sweep.best(rule)) for rule in TUNED_RULES}
        return Classes(
            labels=self._labels,
            positive=self.positive,
            threshold=self._options.threshold,
            cutoffs={rule: tuple(values.tolist()) for rule, values in cutoffs.items()},
        )

    @property
    def _in_training(self) -> Floats:
        weight = self._observed * self._rates
        return weight / weight.sum()

    def _as_predictors(self, factors: Floats) -> Floats:
        if self.positive is None:
            return np.log(factors / factors[0])
        return np.log(factors[[self.positive]] / factors[1 - self.positive])

    def _two_classes(self, positive: float) -> Floats:
        return np.where(np.arange(2) == self.positive, positive, 1 - positive)


def _positive(design: Design, options: LogisticOptions) -> int | None:
    labels, wanted = design.classes, canonical(options.positive)
    if len(labels) > 2:
        given = {
            "positive": wanted is not None,
            "prevalence": options.prevalence is not None,
            f"threshold={options.threshold!r}": options.threshold not in ("auto", "prior"),
        }
        for option in filter(given.__getitem__, given):
            raise OptionError(
                f"{option} applies to two classes, but {design.target!r} has {len(labels)}: "
                f"{listing(labels)}. Leave it out."
            )
        return None
    if wanted is None:
        return 1
    # The command line can only give text.
    for position, label in enumerate(labels):
        spellings = (str(label).casefold(), f"{label}.0" if isinstance(label, int) else None)
        if label == wanted or str(wanted).casefold() in spellings:
            return position
    raise OptionError(
        f"positive={options.positive!r} is not a class of {design.target!r}. Choose one of "
        f"{listing(labels)}."
    )
