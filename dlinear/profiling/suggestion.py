"""The formula that a profile suggests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlinear.expressions.kinds import EXACT_IN_FLOAT64, Kind
from dlinear.expressions.syntax import MAX_LENGTH, quoted_name
from dlinear.expressions.texts import from_bytes
from dlinear.profiling.findings import Finding
from dlinear.profiling.reading import LABEL_BYTES
from dlinear.stats.arrays import Bools, Floats, Ints, ratio
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS
from dlinear.terms.limits import has_class_matrix
from dlinear.terms.terms import INTERCEPT

_MOST_COLUMNS = 1000
_MOST_LEVELS, _FEWEST_ROWS = 200, 10
# Where a column has too many levels to know each, one is kept if it should have this many rows of
# the rarest class.
_EXPECTED_ROWS = 20
# The rows of each class that a level needs. One of five folds holds out all k of them with a chance
# of 5^(1 - k). Of a class with few rows, it needs only a share.
_CLASS_ROWS, _CLASS_SHARE = 5, 0.1

_SEPARATES = "they could separate the classes in a fold, or only repeat another column's gaps"
_TOO_RARE = "their levels are too rare, or could separate the classes in a fold"
_NO_PARTS = "no part of their dates can be used"
_TOO_LONG = "their vectors are too long for these rows without a penalty"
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
    writer, length = _Writer(_most_levels(usable)), len(left)
    for each in sorted(usable, key=lambda each: -np.nan_to_num(each.strength)):
        terms = " + ".join(writer.terms(each))
        if terms and len(chosen) < _MOST_COLUMNS and length + len(terms) <= MAX_LENGTH:
            chosen[each.name], length = terms, length + len(terms) + len(" + ")
        else:
            left_out.setdefault(_TOO_MANY if terms else _reason(each), []).append(each.name)
    right = " + ".join(chosen[each.name] for each in usable if each.name in chosen)
    return Suggestion(left + (right or "1"), left_out)


def _reason(finding: Finding) -> str:
    if finding.vector_size:
        return _TOO_LONG
    if finding.kind is Kind.TIME or finding.parts:
        return _NO_PARTS
    return _TOO_RARE if _is_category(finding) else _SEPARATES


def _is_category(finding: Finding) -> bool:
    is_code = finding.is_code and finding.distinct > 2
    return finding.kind is Kind.TEXT or finding.has_tags or finding.is_declared or is_code


def _most_levels(usable: Sequence[Finding]) -> int:
    """The most for one column, so that all together leave the fit a dense Hessian."""
    sizes = np.array([len(f.rows) for f in usable if _is_category(f)], int)
    n_classes = len(usable[0].outcome.classes) if usable else 0
    others = len(usable) + sum(len(part.rows) for f in usable for part in f.parts.values())
    room = MAX_DENSE_LEVELS // (n_classes if n_classes > 2 else 1) - others
    fitting = (n for n in range(_MOST_LEVELS, 2, -1) if np.minimum(sizes, n + 1).sum() <= room)
    return next(fitting, 2)


class _Writer:
    """Writes each column's terms. Columns often have gaps in the very same rows. Only the first of
    them keeps its gaps, since their terms would be equal, and the others are filled."""

    def __init__(self, most_levels: int) -> None:
        self._most_levels = most_levels
        self._gaps: set[int] = set()

    def terms(self, finding: Finding) -> list[str]:
        name = quoted_name(finding.name)
        if finding.vector_size:
            return [name] * _has_rows_for_its_size(finding)
        if finding.kind is Kind.TIME or finding.parts:
            return self._date(finding, name)
        if finding.sums.extent.infinite:  # a fit refuses those, but arithmetic makes them missing
            return self._number(finding, f"{name} + 0")
        if _is_category(finding):
            return self._category(finding, name, self._most_levels)
        return self._number(finding, f"I({name})" if finding.name == INTERCEPT else name)

    def _date(self, finding: Finding, name: str) -> list[str]:
        terms = []
        for part, own in finding.parts.items():
            call = f"{part}({name})"
            if part == "year":
                # A few stray dates are not a trend.
                is_spread = own.rows[1:].max() < 0.99 * own.rows[1:].sum()
                terms += self._number(own, call) if is_spread else []
            # With only some months, later rows would have levels that the model does not know.
            elif own.distinct > (11 if part == "month" else 1):
                terms += self._category(own, call, _MOST_LEVELS)
        return terms

    def _number(self, finding: Finding, term: str) -> list[str]:
        outcomes, rows, bins = finding.outcomes, finding.rows, finding.sums.bins
        sides = np.array([outcomes[0], outcomes[1:].sum(axis=0)])
        is_varied = finding.distinct > 1
        if is_varied and finding.outcome.classes and bins.is_exact and _separates(finding):
            return []
        is_filled = rows[0] and (_lacks_a_class(finding, sides).any() or self._repeats(finding))
        if is_varied and not (is_filled or finding.sums.extent.infinite):
            return [term]
        median = bins.edges[0][np.searchsorted(np.cumsum(rows[1:]), rows[1:].sum() / 2)]
        filled = [f"coalesce({term}, {median:.6g})"] if is_varied else []
        return filled if is_filled else [*filled, f"isnull({term})"]

    def _category(self, finding: Finding, term: str, most_levels: int) -> list[str]:
        outcomes, rows = finding.outcomes.copy(), finding.rows.copy()
        if finding.has_tags or not finding.sums.bins.is_exact:
            classes = outcomes.sum(axis=0) if finding.outcome.classes else np.ones(1)
            fewest = int(_EXPECTED_ROWS * classes.sum() / classes.min())
            # Bins hold several levels each. Those of tags are by their number, and say nothing.
            commonest = rows.sum() if finding.has_tags else rows.max() - 3 * np.median(rows)
            if commonest < 2 * fewest:
                return []
            return [f"C({term}, min_count={fewest}, max_levels={most_levels})"]
        term = self._joined(finding, term, outcomes, rows)
        if (least := _min_count(finding, outcomes, rows, most_levels)) is None:
            return []
        return [f"C({term}, min_count={least})" if least else f"C({term})"]

    def _joined(self, finding: Finding, term: str, outcomes: Floats, rows: Floats) -> str:
        """The term, with each common level that has too few rows of a class merged into the level
        that has the lowest rate of that class. Pooling it would pool all the rarer levels too.

        It updates `outcomes` and `rows` to match.
        """

        def join(places: Ints, into: int) -> None:
            for sums in (rows, outcomes):
                sums[into] += sums[places].sum(axis=0)
                sums[places] = 0

        is_unfit = _lacks_a_class(finding, outcomes)
        common = np.flatnonzero(rows >= max(_FEWEST_ROWS, min(rows.sum() / 100, rows[1:].max())))
        spelt = {place: text for place in common.tolist() if (text := _literal(finding, place))}
        hosts = np.array([place for place in spelt if not is_unfit[place]], int)
        moved = np.array([place for place in spelt if is_unfit[place]], int)
        for lacked in range(2) if len(hosts) > 1 and len(finding.outcome.classes) == 2 else ():
            rates = ratio(outcomes[:, lacked], outcomes.sum(axis=1))
            host = hosts[np.argmin(rates[hosts])]
            limit = min(max(rates[host], outcomes[:, lacked].sum() / outcomes.sum()), 0.5)
            if len(own := moved[rates[moved] < limit]):
                listed = ", ".join(spelt[place] for place in own)
                term = f"ifelse({term} in [{listed}], {spelt[host]}, {term})"
                join(own, host)
        must_fill = rows[0] >= _FEWEST_ROWS if is_unfit[0] else self._repeats(finding)
        if must_fill and len(hosts):
            host = hosts[np.argmax(rows[hosts])]
            term = f"coalesce({term}, {spelt[host]})"
            join(np.array([0]), host)
        return term

    def _repeats(self, finding: Finding) -> bool:
        """Whether an earlier column had gaps in the same rows. It also records this one's."""
        is_repeat = finding.sums.gaps in self._gaps
        self._gaps.add(finding.sums.gaps)
        return is_repeat


def _has_rows_for_its_size(finding: Finding) -> bool:
    size, n_classes = finding.vector_size, len(finding.outcome.classes)
    rows = finding.outcomes[1:].sum(axis=0).min() if n_classes else finding.rows[1:].sum()
    return (
        bool(rows >= _FEWEST_ROWS * size)
        and has_class_matrix(n_classes, size)
        and size <= MAX_DENSE_LEVELS
    )


def _literal(finding: Finding, place: int) -> str | None:
    """A bin's level as a formula writes it. None if it is missing, or cannot be written exactly."""
    if not place:
        return None
    if (labels := finding.sums.labels) is None:
        value = finding.sums.bins.edges[0][place - 1]
        return f"{value:.0f}" if abs(value) < EXACT_IN_FLOAT64 else None
    text = from_bytes(labels[place - 1])
    is_string = pa.types.is_string(finding.dtype) or pa.types.is_large_string(finding.dtype)
    is_whole = is_string and len(labels[place - 1]) < LABEL_BYTES and text.isprintable()
    return "'" + text.replace("'", "''") + "'" if is_whole else None


def _separates(finding: Finding) -> bool:
    """Whether a number separates the classes, or may in a fold: one that is mostly at its least or
    greatest, such as zero, is like a level in its other rows."""
    outcomes, rows = finding.outcomes[1:], finding.rows[1:]
    ends = [end for end in (0, -1) if 2 * rows[end] > rows.sum()]
    others = outcomes.sum(axis=0) - outcomes[ends]
    return _has_threshold(outcomes) or bool(_lacks_a_class(finding, others).any())


def _has_threshold(outcomes: Floats) -> bool:
    """Whether some value has each class wholly on one side of it. outcomes: (values, classes)."""
    is_met = outcomes > 0
    first, last = is_met.argmax(axis=0), len(is_met) - 1 - is_met[::-1].argmax(axis=0)
    order = np.lexsort((last, first))
    return bool((np.maximum.accumulate(last[order])[:-1] <= first[order][1:]).any())


def _min_count(finding: Finding, outcomes: Floats, rows: Floats, most_levels: int) -> int | None:
    """The least that leaves every level, and the pool, with enough of each class. It is 0 if no
    pool is needed, and None if it would take every level."""
    order = np.argsort(rows, kind="stable")[np.count_nonzero(rows == 0) :]
    outcomes, rows = outcomes[order], rows[order]
    is_unfit = _lacks_a_class(finding, outcomes)
    is_unfit |= rows < min(_FEWEST_ROWS, rows.sum() / 100)
    is_unfit[:-most_levels] = True
    if not is_unfit.any():
        return 0 if len(rows) > 1 else None
    # The pool may end after the last unfit level, wherever the next level has more rows.
    can_end = (np.diff(rows) > 0) & ~_lacks_a_class(finding, np.cumsum(outcomes, axis=0))[:-1]
    can_end[: np.flatnonzero(is_unfit)[-1]] = False
    return int(rows[can_end.argmax()]) + 1 if can_end.any() else None


def _lacks_a_class(finding: Finding, outcomes: Floats) -> Bools:
    """For each bin, whether it has too few rows of a class to be sure of some in every fold. Under
    a numeric target, whether it has no weight."""
    if not finding.outcome.classes:
        return outcomes[:, :1].min(axis=1) == 0
    needed = np.minimum(_CLASS_ROWS, _CLASS_SHARE * finding.outcomes.sum(axis=0))
    return (outcomes <= np.maximum(needed - 0.51, 0)).any(axis=1)  # to the nearest row
