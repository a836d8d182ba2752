"""From a two-class model of bins and categories to whole points for each bin."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from dlinear.errors import OptionError
from dlinear.expressions.tree import Call, Column, columns_of
from dlinear.model.grids import is_test
from dlinear.model.model import Model
from dlinear.model.scoring.points import FeaturePoints
from dlinear.sources.levels import Level, level_name
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.encoding import fills
from dlinear.terms.gaps import gap_name
from dlinear.terms.terms import Feature, Terms
from dlinear.terms.variables import POOL, Numeric, Variable

_Bin: TypeAlias = tuple[str, int | None]  # its label, and its rows in training

_UNSEEN = "<unseen>"
_MOST_POINTS = 10**9  # for one bin, so that sums are exact in doubles and in SQL's integers


@dataclass(frozen=True)
class Scale:
    """Log odds e of the positive class score points - pdo (e + ln odds) / ln 2."""

    points: float
    odds: float
    pdo: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
                raise OptionError(f"`{name}` must be a finite number, not {value!r}.")
            if name != "points" and value <= 0:
                raise OptionError(f"`{name}` must be above 0, not {value!r}.")

    def whole_points(self, effects: Floats, intercept: float, n_features: int) -> Ints:
        """For one feature's effects. Every feature takes an equal share of what is constant."""
        slope = self.pdo / math.log(2)
        share = (self.points - slope * (intercept + math.log(self.odds))) / n_features
        if not abs(share) + slope * float(np.abs(effects).max()) <= _MOST_POINTS:
            raise OptionError(
                f"A bin would have over {_MOST_POINTS:,} points. Choose smaller `points` or `pdo`."
            )
        return np.rint(share - slope * effects).astype(np.int64)


class Line(NamedTuple):
    """A line of the scorecard's table. rows: in training, or None if the model does not tell."""

    feature: str
    bin: str
    rows: int | None
    points: int


def scorecard(model: Model, scale: Scale) -> tuple[tuple[FeaturePoints, ...], list[Line]]:
    """The points that score rows, and the same points as a table."""
    _check(model)
    terms, scorer = model.terms, model.scorer()
    coefficients = scorer.coefficients[:, 0]
    spans = terms.placement(scorer.encoding.spared).spans
    features, lines = [], []
    for name, feature in zip(_names(terms), terms.features, strict=True):
        is_renamed = name != feature.name
        if factors := terms.factors_of(feature):
            (factor,) = factors
            effects = coefficients[spans[factor]]
            bins = _cells(terms, feature, is_renamed)
            if len(effects) > len(bins) and _can_be_unseen(model, feature):
                bins.append((_UNSEEN, 0))
        else:
            (test,) = terms.numbers(feature)
            values, bins = _outcomes(model, test, is_renamed)
            effects = coefficients[spans[test.name]] * values
        points = scale.whole_points(effects, float(coefficients[0]), len(terms.features))
        listed = points[: len(bins)].tolist()
        features.append(FeaturePoints(name, feature, points, max(listed)))
        lines += [Line(name, *each, own) for each, own in zip(bins, listed, strict=True)]
    return tuple(features), lines


def _check(model: Model) -> None:
    terms = model.terms
    assert model.classes
    if (n_classes := len(model.classes.labels)) > 2:
        raise OptionError(
            f"A scorecard needs two classes, and {model.target!r} has {n_classes}. Fit one class "
            "against the rest, with a test such as I(y == 'bad') on the left of the formula."
        )
    if terms.offset:
        raise OptionError(
            f"The offset {terms.offset.name!r} has no bins to give points to. Fit without it. To "
            "correct for a sample's share of positives, use `prevalence`."
        )
    if not terms.features:
        raise OptionError("The model has no features to give points to. Fit it with some.")
    if numeric := [each.name for each in terms.features if not _has_bins(model, each)]:
        raise OptionError(
            "A scorecard needs bins or categories, and these features have numeric terms: "
            f"{listing(numeric)}. Bin each number with qcut(x, 5) or cut(x, [18, 30]), or write "
            "C(x) for one of few values, and fit again."
        )
    if (is_separated := model.has_flag("separated")[0]).any():
        ridge = "" if model.fit.penalties else ", or set alpha above 0"
        raise OptionError(
            "These terms separate the classes, so they have no finite points: "
            f"{listing(np.array(terms.names())[is_separated].tolist())}. Use wider bins, or pool "
            f"rare levels with C(x, min_count=50){ridge}. Then fit again."
        )
    if not model.fit.converged:
        raise OptionError(
            "The fit did not converge, so its points would not be reliable. Follow the warning in "
            "its summary, for example by raising `max_iter`, and fit again."
        )


def _has_bins(model: Model, feature: Feature) -> bool:
    """Whether it has only categories, or is a single test: a number that is true or false."""
    if not (numbers := model.terms.numbers(feature)):
        return model.terms.is_scalar(feature)
    if len(feature.variables) > 1 or not numbers[0].is_plain:
        return False
    return is_test(numbers[0].expression, model.column_types)


def _names(terms: Terms) -> list[str]:
    """A feature is named by its raw column, if it is the only one made of that column alone."""
    columns = [
        tuple(columns_of(terms.named[name].expression for name in feature.variables))
        for feature in terms.features
    ]
    uses = Counter(columns)
    return [
        own[0] if len(own) == uses[own] == 1 else feature.name
        for feature, own in zip(terms.features, columns, strict=True)
    ]


def _cells(terms: Terms, feature: Feature, is_renamed: bool) -> list[_Bin]:
    """A bin for each level, or for each combination of levels."""
    labels = [
        [_label(variable, variable.levels[k], is_renamed) for k in positions]
        for variable, positions in zip(terms.categories(feature), terms.cells(feature), strict=True)
    ]
    rows = feature.rows or [None] * terms.n_cells(feature)
    return list(zip(map(":".join, zip(*labels, strict=True)), rows, strict=True))


def _can_be_unseen(model: Model, feature: Feature) -> bool:
    """A pool takes every new level, and so does a `cut` all of whose bins were met."""
    variable, *others = model.terms.categories(feature)
    if others:
        return True
    if variable.has_every_bin and (None in variable.levels or not fills(model.missing)):
        return False
    return not (variable.is_pooled and POOL in variable.levels)


def _outcomes(model: Model, test: Numeric, is_renamed: bool) -> tuple[list[float], list[_Bin]]:
    """The values that a test can have in a block, and the bin of each."""
    share, n_missing = test.mean or 0.0, model.fit.n_filled.get(gap_name(test), 0)
    n_known = model.fit.n_rows - n_missing
    n_true = round(share * n_known)
    # Only the test's mean is stored, and a weighted mean does not give the counts.
    is_weighted = model.weight or model.parameters.get("balance")
    rows: list[int | None] = [None, None] if is_weighted else [n_known - n_true, n_true]
    labels = [_label(test, level, is_renamed) for level in (False, True)]
    bins: list[_Bin] = list(zip(labels, rows, strict=True))
    is_always_known = isinstance(test.expression, Call) and test.expression.function == "isnull"
    if is_always_known or not fills(model.missing):
        return [0, 1], bins
    return [0, 1, share], [*bins, (level_name(None), n_missing)]


def _label(variable: Variable, level: Level, is_renamed: bool) -> str:
    """Under the name of a raw column, a computed value says what it is: isnull(x) = True."""
    if level in (_UNSEEN, level_name(None)):
        return repr(level)  # the quotes tell this text from the bin of new or missing values
    is_plain = isinstance(variable.expression, Column) or isinstance(level, str | None)
    return f"{variable.name} = {level}" if is_renamed and not is_plain else level_name(level)
