"""The shares of the classes: in the population, in the data, and as a fit is made to see them.

Resampling a class by a factor moves its log odds by the logarithm of that factor, and nothing
else. So training adds that known offset to the predictors, and the coefficients that it finds are
the population's own.
"""

from functools import cached_property

import numpy as np
from scipy.special import softmax

from dlinear.errors import OptionError
from dlinear.fitting.design import Design
from dlinear.fitting.likelihood import Response
from dlinear.fitting.options import LogisticOptions
from dlinear.model.model import Classes
from dlinear.solvers.objective import Baseline
from dlinear.sources.levels import as_given, canonical
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.draws import Plan, resampled_sizes
from dlinear.stats.families import Bernoulli, Family, Multinomial
from dlinear.stats.summaries.scores import ScoreBins, Sweep
from dlinear.stats.summaries.tally import Tally

TUNED_RULES = ("f1", "youden")
# With fewer rows of a class than this for each term, a logistic fit is badly biased.
_ROWS_PER_TERM = 10
# Undersampling could leave a level with one class, or none, and so with an infinite coefficient.
# Where it would keep fewer rows of a class than this, they are weighted down instead of drawn.
_MIN_DRAWN_PER_CELL = 20


class ClassMix:
    """positive: the position of that class; None with more than two.
    draws: whether `balance` may draw rows, or must weight them.
    """

    def __init__(self, design: Design[LogisticOptions], draws: bool = True) -> None:
        self._options = options = design.options
        self._tally = design.survey.tally
        dtype = design.passes.source.schema.types[design.target]
        self._labels = tuple(as_given(label, dtype) for label in design.classes)
        self.positive = _positive(design, options)
        self.family: Family = (
            Multinomial(len(self._labels)) if self.positive is None else Bernoulli(self.positive)
        )
        self.weight = float(self._tally.class_weight.sum())
        self._observed = self._population = self._tally.class_weight / self.weight
        if options.prevalence is not None:
            self._population = self._two_classes(options.prevalence)
        self.balance = None
        self._rates: Floats = np.ones(len(self._labels))
        asked: Floats = self._rates
        if options.balance:
            # Folds and the sample draw on the same row ids, so each has a seed of its own.
            seed = options.random_state + 2
            least = _ROWS_PER_TERM * (1 + len(design.encoding.numeric)) if draws else np.inf
            balance = _balance(self._tally, options.balance, options.balance_ratio, seed, least)
            asked = balance.rates
            # Resampling distorts the little that each level shows, and no offset undoes that.
            if all(feature.role != "random" for feature in design.terms.features):
                self.balance, self._rates = balance, asked
        self._factors = self._rates * (self._observed / self._population)
        self._cutoffs = softmax(-np.log(asked * (self._observed / self._population)))

    @cached_property
    def response(self) -> Response:
        offset, classes = self._as_predictors(self._factors), np.arange(len(self._labels))
        intercept = self._as_predictors(self._population) * self._options.fit_intercept
        shares = self._observed * self._rates / (self._observed @ self._rates)
        predictors = np.tile(intercept + offset, (len(classes), 1))
        loss = float(shares @ self.family.loss_and_residual(classes, predictors)[0])
        curvature = float(np.mean(shares * (1 - shares)))
        baseline = Baseline(self.family, intercept, loss, curvature, 1.0, offset, is_separable=True)
        return Response(baseline, self.balance, self._as_predictors(self._rates))

    @property
    def variance_of_fixed_totals(self) -> Floats:
        """(predictors, predictors): what the intercepts' covariance is overstated by.

        It treats the class totals as random, but a draw of an exact size fixes them, and so does
        sampling by class from a population whose shares are known.
        """
        tally = self._tally
        variance: Floats = np.zeros(len(self._labels))
        if self.balance:
            variance = variance + self.balance.relative_variance / tally.class_rows
        if self._options.prevalence is not None:
            variance = variance + 1 / tally.class_weight
        if self.positive is not None:
            return np.array([[variance.sum()]])
        contrasts = np.eye(len(variance))
        contrasts[:, 0] -= 1
        return contrasts * variance @ contrasts.T

    @property
    def dispersion(self) -> float:
        """How many times the gradient's variance is the Hessian, in the model without features.

        Copies are not independent rows. For c copies of a row, its class has E[c^2] / E[c].
        """
        if (balance := self.balance) is None:
            return 1.0
        repeats = balance.rates * (1 + balance.relative_variance)
        if balance.unit is not None:
            repeats = np.maximum(repeats, 1.0)  # a row that is drawn weighs about one
        shares = self._observed * self._rates / (self._observed @ self._rates)
        return float(repeats @ (1 - shares) / (len(shares) - 1))

    def classes(self, scores: ScoreBins | None) -> Classes:
        """`scores` are those of the training rows, if a threshold is to be tuned on them."""
        cutoffs = {"auto": self._cutoffs, "prior": self._population}
        if scores is not None:
            to_population = self._as_predictors(self._population / self._observed)
            sweep = Sweep.of(scores, float(np.exp(to_population[0])))
            cutoffs |= {rule: self._two_classes(sweep.best(rule)) for rule in TUNED_RULES}
        return Classes(
            labels=self._labels,
            positive=self.positive,
            threshold=self._options.threshold,
            cutoffs={rule: tuple(values.tolist()) for rule, values in cutoffs.items()},
        )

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


def _balance(tally: Tally, method: str, ratio: float, seed: int, least: float) -> Balance:
    """Undersampling that would leave a class under `least` rows weights them instead."""
    rates = resampled_sizes(tally.class_weight, method, ratio) / tally.class_weight
    sizes, plan, unit = tally.class_rows, None, None
    # A count is that many rows. Weights that average under 1 are drawn in units of their mean.
    units = np.minimum(tally.class_weight / sizes, 1.0)
    drawn = (rates * tally.class_weight / units)[rates < 1]
    if method == "undersample" and drawn.min(initial=np.inf) < least:
        method = "weights"
    if method == "undersample" and tally.is_weighted:
        unit = np.where(rates < 1, units, 0.0)
    elif method != "weights" and not tally.is_weighted:
        plan = Plan(sizes, np.maximum(np.rint(sizes * rates), 1).astype(np.int64), seed)
        rates = plan.totals / sizes
    spared = tuple(
        (rows > 0) & (rates < 1) & (rows * rates < _MIN_DRAWN_PER_CELL) for rows in tally.cell_rows
    )
    return Balance(rates, plan, unit, seed, tally.first_ranks(), spared)
