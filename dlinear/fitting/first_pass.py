"""What the first pass makes besides its counts and Gram matrices. Nothing here reads data."""

from dataclasses import dataclass

from dlinear.fitting.options import Options
from dlinear.passes.warm_start import WarmStart
from dlinear.sizes import SIZES


@dataclass(frozen=True)
class FirstPass:
    """n_folds: it sums a Gram matrix for each.
    sample_rows: about how many rows it draws.
    distinct_rows: it gathers the distinct rows, unless there are more than this.
    derivatives_at: where it sums the gradient and the Hessian.
    """

    n_folds: int = 1
    sample_rows: float = 0
    distinct_rows: int = 0
    derivatives_at: WarmStart | None = None


@dataclass(frozen=True)
class Pilot:
    """What the first rows of a few pieces showed. start: a fit to them, if one converged."""

    rows_repeat: bool = False
    start: WarmStart | None = None


@dataclass(frozen=True)
class LastFit:
    """What `reuse` keeps of the last fit of a model.

    start: its optimum, for these `numeric` and `categorical` columns.
    was_in_memory: whether its survey could hold all the rows, or all the distinct ones.
    has_surveys: whether each file's survey is kept too, with its derivatives at `start`.
    """

    start: WarmStart
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    was_in_memory: bool
    has_surveys: bool = False


def row_budget(n_columns: int) -> int:
    """How many rows a survey may hold."""
    return min(SIZES.sample_rows, SIZES.sample_cells // (n_columns + 1))


def needs_pilot(options: Options, last: LastFit | None) -> bool:
    return options.can_start_warm and not _replaces_pilot(last)


def plan_first_pass(
    options: Options, budget: int, last: LastFit | None = None, pilot: Pilot | None = None
) -> FirstPass:
    """`budget` is the number of rows that the survey may hold."""
    if options.is_quadratic:
        return FirstPass(n_folds=options.cv or 1)
    if options.absorbs:
        return FirstPass()
    if options.can_start_warm and last and _replaces_pilot(last):
        # Surveys that are kept in the reuse folder must hold no rows.
        return FirstPass(sample_rows=0 if last.has_surveys else budget, derivatives_at=last.start)
    if pilot and pilot.rows_repeat:
        return FirstPass(distinct_rows=budget)
    return FirstPass(sample_rows=budget, derivatives_at=pilot.start if pilot else None)


def _replaces_pilot(last: LastFit | None) -> bool:
    """Rows that fit in memory save more passes than any start, and only a pilot can tell if they
    still do. The survey sums derivatives for one predictor only."""
    return last is not None and not last.was_in_memory and last.start.family.n_predictors == 1
