"""The fitted model, which is also the content of its file. See docs/reference/model-file.md."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from dlinear.errors import OptionError
from dlinear.expressions.kinds import zone_in
from dlinear.model.packed import Covariance, Effects
from dlinear.model.scoring.counts import UNSEEN_CAUSE
from dlinear.model.scoring.explanation import Explanation
from dlinear.model.scoring.scorer import Scorer
from dlinear.sources.levels import Level, canonical
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.families.distributions import family_named
from dlinear.stats.families.exponential import FAMILIES, ExponentialFamily
from dlinear.stats.families.links import LINKS, Link
from dlinear.terms import smooths  # noqa: F401  (it defines a kind of variable)
from dlinear.terms.derivation import Derivation
from dlinear.terms.encoding import Missing
from dlinear.terms.limits import MANY_CLASSES
from dlinear.terms.terms import Feature, Terms
from dlinear.terms.vectors import SparseVector

ModelKind: TypeAlias = Literal["linear", "logistic", "glm"]
Flag: TypeAlias = Literal["constant", "absorbed", "dependent", "separated", "bound"]

_USUAL_TOP = 5


class Record(BaseModel):
    """An immutable part of a stored file. Its fields' names are the file's keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Coefficients(Record):
    """The estimates.

    values, std_errors: for each linear predictor, an entry for each term. There is one predictor,
        or one for each of three or more classes. The first term is the intercept, which is zero
        in a model without one.
    flags: the (predictor, term) positions of the values that are not ordinary estimates.
    covariance: None if there are no standard errors, or if the file was of version 1.
    unscaled: the inverse of X'WX, for leverages and inflation factors. None if `covariance` is
        None or a multiple of it, and with more than two classes.
    omitted: the positions of the features whose terms the covariance lacks, for their many levels.
    means: for each linear predictor, each feature's mean contribution to it in training.
    """

    values: tuple[tuple[float, ...], ...]
    std_errors: tuple[tuple[float | None, ...], ...] | None
    flags: dict[Flag, tuple[tuple[int, int], ...]]
    covariance: Covariance | None = None
    unscaled: Covariance | None = None
    omitted: tuple[int, ...] = ()
    means: tuple[tuple[float, ...], ...] | None = None


class Classes(Record):
    """A classifier's labels, and its rule for choosing among them.

    positive: the position of the positive class in `labels`; None for more than two classes.
    threshold: a probability, or the name of a rule in `cutoffs`.
    cutoffs: for each threshold rule that was computed in training, a number for each class. The
        predicted class is the one whose probability, divided by its cutoff, is greatest.
    """

    labels: tuple[Level, ...]
    positive: int | None
    threshold: float | str
    cutoffs: dict[str, tuple[float, ...]]

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        rule = self.threshold
        if isinstance(rule, str) and len(self.cutoffs.get(rule, ())) != len(self.labels):
            raise ValueError(f"there are no cutoffs for the threshold {rule!r}")
        return self

    @property
    def threshold_value(self) -> float | None:
        if self.positive is None:
            return None
        rule = self.threshold
        return self.cutoffs[rule][self.positive] if isinstance(rule, str) else rule


class Distribution(Record):
    """A GLM's family and link. null_intercept: the intercept of its model without features."""

    family: str
    link: str
    power: float | None = None
    theta: float | None = None
    null_intercept: float

    @classmethod
    def of(cls, family: ExponentialFamily, null_intercept: float) -> Self:
        shapes = {name: getattr(family, name, None) for name in ("power", "theta")}
        return cls(
            family=family.name, link=family.link.name, null_intercept=null_intercept, **shapes
        )

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        self.build()
        return self

    def build(self) -> ExponentialFamily:
        return family_named(self.family, self.link, power=self.power, theta=self.theta)


class Penalised(Record):
    """A feature whose penalty REML chose.

    edf: its effective degrees of freedom.
    strength: what its penalty is multiplied by, beside the deviance. None stands for infinity.
    std_dev: of a random effect.
    """

    edf: float
    strength: float | None
    std_dev: float | None = None


class Fit(Record):
    """How the fit went.

    n_filled: by column, the missing values that became a mean or a level.
    unpenalised: the features that `penalty_factor` exempts from alpha.
    cov_type: how the standard errors were estimated; None if there are none.
    df_tests: the degrees of freedom of t and F tests; None for z and chi-squared tests.
    clusters: for clustered errors, the number of clusters in each column.
    scale: the mean and standard deviation of a linear model's fitted values, which set the bins
        of its residual plot.
    warnings: what a reader must know before trusting the coefficients. notes: what may help.
    """

    n_rows: int
    n_dropped: int
    n_filled: dict[str, int] = {}
    n_passes: int
    n_iterations: int
    converged: bool
    solver: str
    alpha: float
    unpenalised: tuple[str, ...] = ()
    penalties: dict[str, Penalised] = {}
    cov_type: str | None
    df_tests: float | None = None
    clusters: dict[str, int] = {}
    statistics: dict[str, int | float | None]
    scale: tuple[float, float]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


class Search(Record):
    """A cross-validated search, from the largest alpha to the smallest.

    effects: for the terms that matter most, the coefficient times the term's standard deviation.
    """

    alpha: tuple[float, ...]
    mean_loss: tuple[float, ...]
    std_error: tuple[float, ...]
    n_nonzero: tuple[int, ...]
    effects: dict[str, tuple[float, ...]]


class Model(Record):
    """Everything that is known about a fitted model.

    kind: the kind of estimator that it belongs to. The file does not store it.
    parameters: the estimator's, as they were at the time of the fit.
    column_types: the name of each raw column's Arrow type in training. Version 1 had none.
    effects: the absorbed ones. `terms` and `estimates` then hold the slopes, with no intercept.

    A member that only some models have is optional, and null by default.
    """

    kind: ModelKind = Field(exclude=True)
    format: Literal["dlinear-model"] = "dlinear-model"
    version: Literal[4] = 4
    library_version: str | None = None
    target: str
    weight: str | None
    fit_intercept: bool
    missing: Missing
    unseen: Literal["auto", "null", "error", "reference"]
    classes: Classes | None
    distribution: Distribution | None = None
    fit: Fit
    parameters: dict[str, JsonValue]
    terms: Terms
    column_types: dict[str, str] = {}
    estimates: Coefficients
    effects: Effects | None = None
    search: Search | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        estimates, n_terms = self.estimates, len(self.terms.placement().columns)
        n_classes = len(self.classes.labels) if self.classes else 0
        n_predictors = n_classes if n_classes > 2 else 1
        for table in (estimates.values, estimates.std_errors or estimates.values):
            if list(map(len, table)) != [n_terms] * n_predictors:
                raise ValueError("the estimates do not match the features and the classes")
        by_feature = [len(self.terms.features)] * n_predictors
        if estimates.means is not None and list(map(len, estimates.means)) != by_feature:
            raise ValueError("the means do not match the features and the classes")
        for places in estimates.flags.values():
            if not all(0 <= k < n_predictors and 0 <= term < n_terms for k, term in places):
                raise ValueError("a flag is not on an estimate")
        if not set(estimates.omitted) <= set(range(len(self.terms.features))):
            raise ValueError("the covariance omits a feature that the model lacks")
        n_covered = int(self.is_covered.sum())
        for covariance in (estimates.covariance, estimates.unscaled):
            if covariance and not covariance.has_shape(n_covered, max(n_predictors - 1, 1)):
                raise ValueError("the covariance does not match the estimates")
        if self.effects and not set(self.terms.columns) >= set(self.effects.terms.columns):
            raise ValueError("an effect needs a column that is not listed")
        return self

    @property
    def link(self) -> Link:
        """The link of the mean, or for a classifier that of the probability."""
        name = "logit" if self.classes else "identity"
        return LINKS[self.distribution.link if self.distribution else name]

    @property
    def coefficients(self) -> Floats:
        """(terms, predictors)."""
        return np.array(self.estimates.values).T

    def has_flag(self, *flags: Flag) -> Bools:
        """(predictors, terms): whether each estimate has any of these flags."""
        is_flagged = np.zeros(self.coefficients.T.shape, bool)
        for flag in flags:
            for place in self.estimates.flags.get(flag, ()):
                is_flagged[place] = True
        return is_flagged

    def terms_of(self, features: Iterable[int]) -> Bools:
        """(terms,): whether each belongs to a feature at one of these positions."""
        placement = self.terms.placement()
        is_own = np.zeros(len(placement.columns), bool)
        for index in features:
            is_own[placement.features[index]] = True
        return is_own

    @property
    def is_covered(self) -> Bools:
        """(terms,): those that the covariance has."""
        return ~self.terms_of(self.estimates.omitted)

    @property
    def is_penalised(self) -> Bools:
        """(terms,): those of the smooths and the random effects."""
        features = enumerate(self.terms.features)
        return self.terms_of(k for k, each in features if self.terms.has_estimated_strength(each))

    def covered(self) -> Self:
        """For inference only: without the features that the covariance omits."""
        if not (omitted := self.estimates.omitted):
            return self
        old, is_kept = self.estimates, self.is_covered
        places = is_kept.cumsum() - 1
        estimates = Coefficients(
            values=(tuple(compress(old.values[0], is_kept)),),
            std_errors=old.std_errors and (tuple(compress(old.std_errors[0], is_kept)),),
            flags={
                flag: tuple((k, int(places[term])) for k, term in own if is_kept[term])
                for flag, own in old.flags.items()
            },
            covariance=old.covariance,
        )
        features = tuple(f for k, f in enumerate(self.terms.features) if k not in omitted)
        terms = replace(self.terms, features=features)
        return self.model_copy(update={"terms": terms, "estimates": estimates})

    @property
    def unseen_cause(self) -> str:
        """Why a level may have no estimate, for messages. Dropped levels are not stored, so a
        model with absorbed effects cannot tell them from new ones."""
        if not (self.effects and self.fit.n_dropped):
            return UNSEEN_CAUSE
        zeros = " or for having only zero targets" if self.distribution else ""
        return f"that is new, or that the fit dropped as a singleton{zeros}"

    def expanded(self) -> Self:
        """An equivalent model for scoring, in which absorbed effects are categorical features."""
        if self.effects is None:
            return self
        values = (*self.estimates.values[0], *self.effects.values.tolist())
        means = self.estimates.means and ((*self.estimates.means[0], *self.effects.means),)
        estimates = Coefficients(
            values=(values,), std_errors=None, flags=self.estimates.flags, means=means
        )
        terms = self.effects.after(self.terms)
        return self.model_copy(update={"terms": terms, "estimates": estimates, "effects": None})

    def is_shrunk(self, feature: Feature) -> bool:
        """Whether a penalty pulled its levels towards zero, so that none is a reference."""
        by_alpha = self.fit.alpha > 0 and feature.name not in self.fit.unpenalised
        return by_alpha or feature.role == "random"

    def on_design(self, by_term: Floats) -> Floats:
        """(terms, k) to (the scorer's design columns, k)."""
        return self.terms.on_design(by_term, self._spared())

    def _spared(self) -> dict[str, bool]:
        """As `Terms.on_design` takes it. A shrunk level without rows has an estimate of exactly
        zero. Any other has no estimate, unless the baseline's is asked for."""
        terms, spared = self.terms, {}
        for name, (feature, _) in terms.factors.items():
            if isinstance(terms.sparse.get(name), SparseVector):
                continue
            if feature.direction and not terms.categories(feature)[0].has_every_bin:
                continue  # neither zero nor the baseline's effect lies between its neighbours'
            users = [feature]
            if feature not in terms.features:  # a category that is only in interactions
                users = [each for each in terms.features if name in each.variables]
            is_shrunk = all(map(self.is_shrunk, users))
            if self.unseen == "reference" or (self.unseen == "auto" and is_shrunk):
                spared[name] = not is_shrunk and terms.is_scalar(feature)
        return spared

    def scorer(self) -> Scorer:
        """What a worker needs to apply the model to rows."""
        if self.effects:
            expanded = self.expanded()
            absorbed = expanded.terms.factors.keys() - self.terms.factors.keys()
            causes = dict.fromkeys(sorted(absorbed), self.unseen_cause)
            scorer = expanded.scorer()
            return replace(scorer, encoding=replace(scorer.encoding, unseen_causes=causes))
        classes, terms, spared = self.classes, self.terms, self._spared()
        encoding = terms.encoding(
            target=None,
            weight=None,
            classify=classes is not None,
            missing=self.missing,
            unseen="error" if self.unseen == "error" else "null",
            spared=tuple(spared),
            classes=tuple(map(canonical, classes.labels)) if classes else None,
        )
        encoding = replace(encoding, shift=np.zeros(len(encoding.numeric)))
        coefficients = terms.on_design(self.coefficients, spared)
        cells = (terms.categories(terms.factors[name].feature) for name in spared if spared[name])
        takes_baseline = tuple(tuple(v.name for v in each) for each in cells if len(each) > 1)
        zones = {name: zone for name, each in self.column_types.items() if (zone := zone_in(each))}
        derivation = Derivation(terms, self.missing, takes_baseline=takes_baseline, zones=zones)
        scorer = Scorer(derivation, encoding, coefficients, self.link)
        if classes is None:
            own = self.distribution  # scoring does not need a user's family to be defined
            family = own.build() if own and own.family in FAMILIES else None
            return replace(scorer, support=family.support if family and family.edges else None)
        scorer = replace(scorer, classes=np.array(classes.labels))
        if classes.positive is not None and classes.threshold_value is not None:
            return replace(scorer, positive=classes.positive, threshold=classes.threshold_value)
        offsets = -np.log(classes.cutoffs[str(classes.threshold)])
        top = _USUAL_TOP * (len(classes.labels) > MANY_CLASSES)
        return replace(scorer, class_offset=offsets - offsets[0], top=top)

    def explainer(self) -> Scorer:
        """A scorer that gives each feature's part of the linear predictor."""
        model = self.expanded()
        if model.estimates.means is None:
            raise OptionError(
                "The model lacks its features' training means. If its file is of version 1, refit "
                "it. Otherwise it has too many levels with slopes of their own."
            )
        return replace(model.scorer(), outputs=Explanation(np.array(model.estimates.means).T))
