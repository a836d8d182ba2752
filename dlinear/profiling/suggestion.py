"""The formula that a profile suggests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlinear.expressions.kinds import Kind
from dlinear.expressions.syntax import MAX_LENGTH, quoted_name
from dlinear.profiling.findings import Finding
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS

_MOST_COLUMNS = 1000
_MOST_LEVELS, _FEWEST_ROWS = 200, 10
# Where a column has too many levels to know each, one is kept if it should have this many rows of
# the rarest class.
_EXPECTED_ROWS = 20

_SEPARATES = "they would separate the classes"
_TOO_RARE = "their levels are too rare, or would separate the classes"
_NO_PARTS = "no part of their dates can be used"
_TOO_MANY = "they are the weakest of too many"


class Suggestion(NamedTuple):
    """left_out: by reason, the columns without a flag that are not in the formula."""

    formula: str
    left_out: dict[str, list[str]]


def suggest(target: str | None, findings: Sequence[Finding]) -> Suggestion:
    usable = [each for each in findings if not each.flag]
    chosen: dict[str, str] = {}
    left_out: dict[str, list[str]] = {}
    left = f"{quoted_name(target)} ~ " if target is not None else "~ "
    most_levels, length = _most_levels(usable), len(left)
    for each in sorted(usable, key=lambda each: -np.nan_to_num(each.strength)):
        terms = " + ".join(_terms(each, most_levels))
        if terms and len(chosen) < _MOST_COLUMNS and length + len(terms) <= MAX_LENGTH:
            chosen[each.name], length = terms, length + len(terms) + len(" + ")
        else:
            reasons = {Kind.TEXT: _TOO_RARE, Kind.TIME: _NO_PARTS}
            reason = _TOO_MANY if terms else reasons.get(each.kind, _SEPARATES)
            left_out.setdefault(reason, []).append(each.name)
    right = " + ".join(chosen[each.name] for each in usable if each.name in chosen)
    return Suggestion(left + (right or "1"), left_out)


def _most_levels(usable: Sequence[Finding]) -> int:
    """The most for one column, so that all together leave the fit a dense Hessian."""
    sizes = np.array([len(f.rows) for f in usable if f.kind is Kind.TEXT or f.is_code], int)
    n_classes = len(usable[0].outcome.classes) if usable else 0
    others = len(usable) + sum(len(part.rows) for f in usable for part in f.parts.values())
    room = MAX_DENSE_LEVELS // (n_classes if n_classes > 2 else 1) - others
    fitting = (n for n in range(_MOST_LEVELS, 2, -1) if np.minimum(sizes, n + 1).sum() <= room)
    return next(fitting, 2)


def _terms(finding: Finding, most_levels: int) -> list[str]:
    name = quoted_name(finding.name)
    if finding.kind is Kind.TIME:
        return _date_terms(finding, name)
    if finding.kind is Kind.TEXT:
        return _category(finding, name, most_levels, is_text=True)
    if finding.sums.extent.infinite:  # a fit refuses those, but arithmetic makes them missing
        return _number(finding, f"I({name} + 0)")
    if finding.is_code and finding.distinct > 2:
        return _category(finding, name, most_levels)
    return _number(finding, name)


def _date_terms(finding: Finding, name: str) -> list[str]:
    terms = []
    for part, own in finding.parts.items():
        call = f"{part}({name})"
        if part == "year":
            # A few stray dates are not a trend.
            is_spread = own.rows[1:].max() < 0.99 * own.rows[1:].sum()
            terms += _number(own, call) if is_spread else []
        # With only some of the months, later rows would have levels that the model does not know.
        elif own.distinct > (11 if part == "month" else 1):
            terms += _category(own, call, _MOST_LEVELS)
    return terms


def _number(finding: Finding, term: str) -> list[str]:
    outcomes, classes = finding.outcomes, finding.outcome.classes
    sides = np.array([outcomes[0], outcomes[1:].sum(axis=0)])
    gaps_separate = bool(finding.rows[0]) and _lacks_a_class(finding, sides).any()
    if finding.distinct == 1:
        return [] if gaps_separate else [f"isnull({term})"]
    if len(classes) > 1 and finding.sums.bins.is_exact and _has_threshold(outcomes[1:] > 0):
        return []
    if gaps_separate:  # filled here, so that the fit adds no term for the gaps
        middle = np.searchsorted(np.cumsum(finding.rows[1:]), finding.rows[1:].sum() / 2)
        return [f"coalesce({term}, {finding.sums.bins.edges[0][middle]:.6g})"]
    return [term]


def _has_threshold(is_met: Bools) -> bool:
    """Whether some value has each class wholly on one side of it. is_met: (values, classes)."""
    first, last = is_met.argmax(axis=0), len(is_met) - 1 - is_met[::-1].argmax(axis=0)
    order = np.lexsort((last, first))
    return bool((np.maximum.accumulate(last[order])[:-1] <= first[order][1:]).any())


def _category(finding: Finding, term: str, most_levels: int, is_text: bool = False) -> list[str]:
    """Pools the fewest rare levels that leave every level, and the pool, with all the classes."""
    outcomes, rows = finding.outcomes, finding.rows
    if not finding.sums.bins.is_exact:
        classes = outcomes.sum(axis=0) if finding.outcome.classes else np.ones(1)
        fewest = int(_EXPECTED_ROWS * classes.sum() / classes.min())
        if rows.max() < 2 * fewest + 3 * np.median(rows):  # bins hold several levels each
            return []
        return [f"C({term}, min_count={fewest}, max_levels={most_levels})"]
    order = np.argsort(rows, kind="stable")[np.count_nonzero(rows == 0) :]
    outcomes, rows = outcomes[order], rows[order]
    is_unfit = _lacks_a_class(finding, outcomes)
    is_unfit |= rows < min(_FEWEST_ROWS, rows.sum() / 100)
    is_unfit[:-most_levels] = True
    if not is_unfit.any():
        return [term if is_text else f"C({term})"]
    # The pool may end after the last unfit level, wherever the next level has more rows.
    can_end = (np.diff(rows) > 0) & ~_lacks_a_class(finding, np.cumsum(outcomes, axis=0))[:-1]
    can_end[: np.flatnonzero(is_unfit)[-1]] = False
    return [f"C({term}, min_count={rows[can_end.argmax()] + 1:.0f})"] if can_end.any() else []


def _lacks_a_class(finding: Finding, outcomes: Floats) -> Bools:
    """For each bin. Under a numeric target, whether it has no weight."""
    return (outcomes if finding.outcome.classes else outcomes[:, :1]).min(axis=1) == 0
