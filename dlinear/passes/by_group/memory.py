"""The limit on the memory that all the groups' surveys and models take together."""

from collections.abc import Iterable, Sequence
from typing import Any

from dlinear.errors import DataError
from dlinear.passes.survey import Survey
from dlinear.sources.groups import Key
from dlinear.sources.schema import listing
from dlinear.terms import limits
from dlinear.terms.limits import Cost, pooling_advice


def can_hold(n_groups: int, cost: Cost, n_folds: int = 1) -> bool:
    """Whether so many surveys of this size are within the limit."""
    return n_groups * _peak(cost.survey(n_folds)) <= limits.MAX_GROUP_CELLS


def bounded(
    by: Sequence[str], summaries: Iterable[tuple[Key, Any]], is_penalised: bool | None = None
) -> dict[Key, Any]:
    """The groups' summaries, refused as soon as their surveys pass the limit.

    is_penalised: if it is given, the models that the surveys lead to count too.
    """
    gathered, n_cells = {}, 0
    for key, summary in summaries:
        gathered[key] = summary
        if not isinstance(summary, Survey):
            continue
        model = 0 if is_penalised is None else summary.cost.model(is_penalised)
        n_cells += _peak(summary.n_cells, model)
        if n_cells > limits.MAX_GROUP_CELLS:
            raise _too_large(by, len(gathered), summary)
    return gathered


def _peak(survey: int, model: int = 0) -> int:
    """A survey is held twice while it is merged, and then beside its model."""
    return survey + max(survey, model)


def _too_large(by: Sequence[str], n_groups: int, survey: Survey) -> DataError:
    n_levels = dict(zip(survey.vocabulary.levels, survey.cost.n_levels, strict=True))
    gigabytes = 8e-9 * limits.MAX_GROUP_CELLS
    return DataError(
        f"The models by {listing(by)} need more than {gigabytes:.2g} GB in all, which is the "
        f"limit: {n_groups:,} groups reach it, and the last has "
        f"{survey.cost.n_coefficients:,} coefficients. Choose a coarser `by`, or fit some of the "
        f"groups at a time with `where`. {pooling_advice(n_levels)}".strip()
    )
