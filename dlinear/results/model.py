"""The fitted model, which is also the content of its file. docs/model-file.md describes it."""

from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from dlinear.scoring.scorer import Scorer
from dlinear.sources.levels import Level, level_name
from dlinear.stats.arrays import Floats
from dlinear.terms.encoding import Encoding

INTERCEPT = "Intercept"

Flag: TypeAlias = Literal["constant", "dependent", "separated"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Feature(Record):
    """levels: None for a numeric feature.
    reference: the position among `levels` of the one without a term, if there is one.
    mean: of a numeric feature in training. It stands in for a missing value under missing="fill".
    """

    name: str
    levels: tuple[Level, ...] | None = None
    reference: int | None = None
    mean: float | None = None

    @property
    def term_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        names = [f"{self.name}[{level_name(level)}]" for level in self.levels]
        return [name for position, name in enumerate(names) if position != self.reference]


class Term(Record):
    """One entry for each linear predictor: one in all, or one for each of three or more classes."""

    name: str
    coefficients: tuple[float, ...]
    std_errors: tuple[float | None, ...]
    flags: tuple[Flag | None, ...]


class Classes(Record):
    """positive: a position among `labels`; for two classes only, like `threshold`.
    cutoffs: for each threshold rule that was worked out in training, a weight for each class. The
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


class Fit(Record):
    """cov_type: how the standard errors were made; None if there are none.
    scale: the mean and standard deviation of a linear model's fitted values, to bin them by.
    warnings: what a reader must know before trusting the coefficients. notes: what may help.
    """

    n_rows: int
    n_dropped: int
    n_passes: int
    n_iterations: int
    converged: bool
    solver: str
    alpha: float
    cov_type: str | None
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
    """terms: the intercept, which is zero in a model without one, then each feature's in turn.
    parameters: the estimator's, as they were at the time of the fit.
    """

    format: Literal["dlinear-model"] = "dlinear-model"
    version: Literal[1] = 1
    target: str
    weight: str | None
    fit_intercept: bool
    missing: Literal["error", "drop", "fill"]
    unseen: Literal["null", "error", "reference"]
    classes: Classes | None
    fit: Fit
    parameters: dict[str, JsonValue]
    features: tuple[Feature, ...]
    terms: tuple[Term, ...]
    search: Search | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        names = [name for feature in self.features for name in feature.term_names]
        if [term.name for term in self.terms] != [INTERCEPT, *names]:
            raise ValueError("the terms do not match the features")
        n_classes = len(self.classes.labels) if self.classes else 0
        sizes = {len(x) for t in self.terms for x in (t.coefficients, t.std_errors, t.flags)}
        if sizes != {n_classes if n_classes > 2 else 1}:
            raise ValueError("the terms do not match the classes")
        return self

    @property
    def kind(self) -> str:
        return "logistic" if self.classes else "linear"

    @property
    def coefficients(self) -> Floats:
        """(terms, predictors)."""
        return np.array([term.coefficients for term in self.terms])

    def scorer(self) -> Scorer:
        encoding, coefficients, classes = self._encoding(), self._on_design(), self.classes
        if classes is None:
            return Scorer(encoding, coefficients)
        labels = np.array(classes.labels)
        if classes.positive is not None and classes.threshold_value is not None:
            return Scorer(encoding, coefficients, labels, classes.positive, classes.threshold_value)
        leaning = -np.log(classes.cutoffs[str(classes.threshold)])
        return Scorer(encoding, coefficients, labels, leaning=leaning - leaning[0])

    def _encoding(self) -> Encoding:
        numeric = [feature for feature in self.features if feature.levels is None]
        levels = {f.name: f.levels for f in self.features if f.levels is not None}
        return Encoding(
            numeric=tuple(feature.name for feature in numeric),
            categorical=tuple(levels),
            target=None,
            weight=None,
            classify=self.classes is not None,
            missing=self.missing,
            unseen=self.unseen,
            levels=tuple(levels.values()),
            classes=self.classes.labels if self.classes else None,
            fill=np.array([feature.mean for feature in numeric], dtype=float),
            shift=np.zeros(len(numeric)),
        )

    def _on_design(self) -> Floats:
        """Coefficients in a block's order: the intercept, numeric columns, then every level."""
        edges = np.cumsum([1, *(len(feature.term_names) for feature in self.features)])
        intercept, *by_feature = np.split(self.coefficients, edges[:-1])
        numeric, levels = [], []
        for feature, rows in zip(self.features, by_feature, strict=True):
            if feature.levels is None:
                numeric.append(rows)
                continue
            if feature.reference is not None:
                rows = np.insert(rows, feature.reference, 0.0, axis=0)
            levels.append(rows)
            if self.unseen == "reference":
                # A penalty pulls every level towards zero, so zero is what no evidence gives.
                reference = rows[[feature.reference or 0]]
                levels.append(np.zeros_like(reference) if self.fit.alpha else reference)
        return np.vstack([intercept, *numeric, *levels])
