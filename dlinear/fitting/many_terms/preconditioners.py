"""Stand-ins for the Hessian, from the survey's X'WX and the loss's typical curvature.

Where levels have slopes, one more pass finds how those are related within each level.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import Elimination
from dlinear.solvers.first_order import Preconditioner, Refresh
from dlinear.solvers.many_classes import ClassPreconditioner
from dlinear.solvers.matrix_free import BlockPreconditioner, LevelSlopes
from dlinear.solvers.objective import Objective
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.gram import SlopeMoments
from dlinear.stats.summaries.merging import Together
from dlinear.terms.limits import MAX_SLOPE_CELLS, pooling_advice
from dlinear.terms.terms import Feature, Terms

# With so many rows for each slope, the columns within a level are about as related as overall.
_AMPLE_ROWS = 20


def eliminated(
    design: Design, coordinates: Coordinates, ridge: Floats | None = None, curvature: float = 1.0
) -> Elimination | None:
    """X'WX with its largest factor eliminated. None where the survey kept no sums by level."""
    if not design.gram.products.by_level:
        return None
    about = design.gram.about(np.append(coordinates.shift, 0.0))
    products = about.products.divided(about.weight / curvature).peeled()[0]
    ridge = np.zeros(coordinates.n_free) if ridge is None else ridge
    return Elimination(coordinates, products, ridge)


def elimination_of(design: Design, objective: Objective) -> Elimination | None:
    """For the objective. None also for several predictors, or terms that are nearly dependent."""
    if objective.family.n_predictors > 1:
        return None
    ridge, curvature = objective.penalty.diagonal, objective.baseline.curvature
    found = eliminated(design, objective.coordinates, ridge, curvature)
    return found if found and found.is_usable else None


def block_preconditioner(
    design: Design, objective: Objective, slopes: Sequence[LevelSlopes]
) -> Preconditioner:
    dense = _dense_part(design, objective.coordinates)
    return BlockPreconditioner.typical(objective, dense, design.level_shares, slopes)


def class_preconditioner(design: Design, objective: Objective) -> Refresh:
    return partial(ClassPreconditioner, objective, design.survey.vocabulary.n_levels)


def _dense_part(design: Design, coordinates: Coordinates) -> Floats:
    about = design.gram.about(np.append(coordinates.shift, 0.0))
    return about.products.dense[:-1, :-1] / about.weight


class _Sloped(NamedTuple):
    """A category, or a combination of them, that has slopes.

    feature: one that has its levels. slopes: by factor, the number that multiplies those.
    """

    name: str
    feature: Feature
    slopes: dict[str, str]


def level_slopes(design: Design, objective: Objective) -> list[LevelSlopes]:
    """One for each category that has slopes, as far as memory allows."""
    terms = design.terms
    if objective.family.n_predictors > 1 or not (chosen := list(_affordable(design))):
        return []
    places = {name: index for index, name in enumerate(terms.factors)}
    wanted = {
        each.name: partial(SlopeMoments.of, positions=[places[name] for name in each.slopes])
        for each in chosen
    }
    summarise = partial(Together.of, summarisers=wanted)
    parts = design.rows.summarise("slopes by level", objective.coordinates.shift, summarise).parts
    spans, found = terms.placement().spans, []
    for sloped, moments in zip(chosen, parts.values(), strict=True):
        found.append(_placed(sloped, moments.about(0.0) / design.gram.weight, spans))
        if not _is_shrunk(design, sloped):
            _check_determined(terms, sloped, found[-1], moments, objective.coordinates)
    return found


def _with_slopes(terms: Terms) -> list[_Sloped]:
    by_category: dict[str, dict[str, str]] = defaultdict(dict)
    features = {}
    for factor, (feature, slope) in terms.factors.items():
        if slope:
            name = ":".join(each.name for each in terms.categories(feature))
            by_category[name][factor], features[name] = slope, feature
    return [_Sloped(name, features[name], slopes) for name, slopes in by_category.items()]


def _is_shrunk(design: Design, sloped: _Sloped) -> bool:
    return all(design.penalty.shrinks(design.terms.factors[name].feature) for name in sloped.slopes)


def _affordable(design: Design) -> Iterator[_Sloped]:
    """Gradients alone must do for the others, which takes a penalty or ample rows."""
    room = MAX_SLOPE_CELLS
    for sloped in _with_slopes(design.terms):
        n_levels, n_slopes = design.terms.n_cells(sloped.feature), len(sloped.slopes)
        has_ample_rows = design.n_rows >= _AMPLE_ROWS * n_levels * n_slopes
        if (n_cells := n_levels * (1 + n_slopes) ** 2) <= room:
            room -= n_cells
            yield sloped
        elif not (has_ample_rows or _is_shrunk(design, sloped)):
            raise DataError(
                f"The model is too large to fit without a penalty: {sloped.name!r} has {n_slopes} "
                f"slopes for each level, and under {_AMPLE_ROWS} rows for each slope. Levels times "
                f"(slopes + 1) squared may then add up to {MAX_SLOPE_CELLS:,}. Set alpha above 0, "
                f"or use fewer slopes. {pooling_advice({sloped.name: n_levels})}".strip()
            )


def _placed(sloped: _Sloped, moments: Floats, spans: dict[str, slice]) -> LevelSlopes:
    factors = sloped.name, *sloped.slopes
    starts = np.array([spans[name].start if name in spans else 0 for name in factors])
    columns = (starts + np.arange(len(moments))[:, None]) * (starts > 0)
    numbers = np.array([0, *(spans[name].start for name in sloped.slopes.values())])
    return LevelSlopes(moments, numbers, columns)


def _check_determined(
    terms: Terms,
    sloped: _Sloped,
    slopes: LevelSlopes,
    exact: SlopeMoments,
    coordinates: Coordinates,
) -> None:
    """No number of passes would settle such a level's slopes."""
    is_weak = slopes.nearly_dependent(exact, coordinates, np.array(sloped.feature.rows))
    if is_weak.any():
        levels = np.array(terms.cell_names(sloped.feature))[is_weak].tolist()
        raise DataError(
            "The rows of some levels are too alike to determine their slopes: "
            f"{listing(levels, 3)}. Measure {listing(sloped.slopes.values())} from each level's "
            "own mean or first value, as with the time since a session began. If that is so "
            "already, use fewer slopes."
        )
