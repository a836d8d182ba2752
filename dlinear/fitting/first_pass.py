"""What the first pass is to make. Planning it reads no data."""

from dataclasses import dataclass

import numpy as np

from dlinear.fitting.many_terms.refusals import needing_a_matrix
from dlinear.fitting.options import Options
from dlinear.passes.passes import Passes
from dlinear.passes.warm_start import WarmStart
from dlinear.sizes import SIZES
from dlinear.stats.blocks.dense import WIDE
from dlinear.terms.encoding import Encoding
from dlinear.terms.terms import Terms


@dataclass(frozen=True)
class FirstPass:
    """What the first pass makes besides its counts and Gram matrices.

    n_folds: it sums a Gram matrix for each.
    sample_rows: about how many rows it draws.
    distinct_rows: it gathers the distinct rows, unless there are more than this.
    derivatives_at: where it sums the gradient and the Hessian.
    is_whole: whether it sums all of each Gram matrix, and not only the means and variances.
    """

    n_folds: int = 1
    sample_rows: float = 0
    distinct_rows: int = 0
    derivatives_at: WarmStart | None = None
    is_whole: bool = True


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


def is_better_by_gradients(passes: Passes, terms: Terms, options: Options, budget: int) -> bool:
    """Whether it is a ridge classifier of long vectors, on more rows than the survey could hold.

    Their cross-product would cost several gradients, and only errors need it to be exact.
    """
    is_ridge = options.alpha and not (options.cv or options.penalty_factor)
    if not (options.classifies and is_ridge) or any(needing_a_matrix(options)):
        return False
    is_plain = all(each.role == "fixed" and len(each.variables) == 1 for each in terms.features)
    lengths = [np.inf if piece.n_rows is None else piece.n_rows for piece in passes.pieces]
    return (
        is_plain and sum(v.size for v in terms.vectors.values()) >= WIDE and sum(lengths) > budget
    )


def if_alike(last: LastFit | None, encoding: Encoding) -> LastFit | None:
    """A fit to other columns gives no start."""
    columns = encoding.numeric, encoding.categorical
    return last if last and (last.numeric, last.categorical) == columns else None


def row_budget(passes: Passes, encoding: Encoding) -> int:
    """How many rows a survey may hold. A sample for each of many groups could hold the table."""
    in_vectors = sum(encoding.vectors.values())
    others = (name for name in encoding.columns if name not in encoding.vectors)
    width = in_vectors + round(passes.source.schema.n_stored(others))
    most_rows = min(SIZES.sample_rows, SIZES.sample_cells // (width + 1))
    return most_rows if passes.may_hold_rows else 0
