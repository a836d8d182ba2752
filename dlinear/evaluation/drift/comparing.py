"""Comparing rows with a reference, in one pass over each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dlinear.errors import OptionError
from dlinear.evaluation.drift.bins import FIGURES, LevelBins, NumberBins
from dlinear.evaluation.drift.counting import BinCounter, Limit, Reference, ReferenceReader
from dlinear.evaluation.drift.quantities import Quantities
from dlinear.evaluation.metrics import json_columns
from dlinear.evaluation.segmenting import segment_of, with_segments
from dlinear.evaluation.tallies import MAX_SEGMENTS
from dlinear.model.model import Model
from dlinear.model.rendering import Displayed, Section, Table, largest, printable
from dlinear.passes.passes import Passes
from dlinear.sources.levels import Level, level_name
from dlinear.sources.schema import listing
from dlinear.sources.source import Source
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.summaries.distribution import MAX_EXACT_VALUES
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import MAX_LEVELS

PREDICTION = "prediction"
# The usual rule of thumb for a large shift.
_LARGE_PSI = 0.25
# These bound the summaries of the two passes: the exact values of all numbers, and all counts.
_EXACT_VALUES, _COUNTS = 2**20, 2**23
_FEWEST_RANGES = 512
_MOST_PRINTED = 60


@dataclass(frozen=True, repr=False, eq=False)
class Drift(Displayed):
    """table: what `drift` returns.
    n_rows: of each segment. Without `by`, the only one is None.
    """

    table: pd.DataFrame
    by: str | None
    n_rows: dict[Level, int]
    n_reference_rows: int

    @property
    def warnings(self) -> list[str]:
        large = self.table[self.table["psi"] > _LARGE_PSI].index.get_level_values(-1)
        # Within a segment, the column that makes the segments has only one value.
        if not (names := listing(name for name in large.unique() if name != self.by)):
            return []
        where = f", in some segments of {self.by!r}" if self.by else ""
        return [f"These have drifted, with a psi above {_LARGE_PSI}{where}: {names}."]

    def to_dict(self) -> dict[str, Any]:
        n_columns = len(self.table) // len(self.n_rows)
        segments = [level for level in self.n_rows for _ in range(n_columns)]
        names = {"segment": segments} if self.by else {}
        names["column"] = self.table.index.get_level_values(-1).tolist()
        return {
            "n_rows": sum(self.n_rows.values()),
            "n_reference_rows": self.n_reference_rows,
            "by": self.by,
            "warnings": self.warnings,
            "table": names | json_columns(self.table),
        }

    def _section(self) -> Section:
        labels = list(map(printable, self.table.index.get_level_values(-1)))
        header = ["column", *FIGURES]
        rows = [
            [label, *(f"{x:.4f}" for x in figures)]
            for label, figures in zip(labels, self.table.to_numpy(), strict=True)
        ]
        if self.by:
            own = [[printable(level_name(level)), f"{n:,}"] for level, n in self.n_rows.items()]
            header = [printable(self.by), "rows", *header]
            rows = [own[index * len(own) // len(rows)] + row for index, row in enumerate(rows)]
        shown = largest(self.table["psi"].to_numpy(), _MOST_PRINTED)
        hidden = len(rows) - len(shown)
        notes = [f"{hidden:,} more lines, with a lower psi, are in the JSON."] if hidden else []
        title = f"Drift of {sum(self.n_rows.values()):,} rows from {self.n_reference_rows:,}"
        return Section(title, self.warnings, [Table(header, [rows[i] for i in shown])], notes)


def drift(model: Model, source: Source, reference: Source, by: str | None = None) -> Drift:
    if not isinstance(by, str | None):
        raise OptionError("`by` must be one column's name, or an expression such as month(t).")
    if by is not None:
        source = with_segments(source, [segment_of(by, source.schema)], used=model.terms.columns)
    quantities = Quantities.of(model.scorer(), reference.schema, source.schema)
    found = _survey(quantities, reference)
    bins = dict(zip(quantities.names, found.bins(), strict=True))
    most = min(MAX_SEGMENTS, _COUNTS // sum(len(each.expected) for each in bins.values()))
    limit = Limit(
        most,
        f"{by!r} has more than {most:,} values, which is the limit for segments with this model. "
        "Put them in groups, as with cut(x, [10, 100]) or month(t).",
    )
    reading = _reading(quantities, by)
    counter = BinCounter(bins, by, limit, reading.batch_rows)
    counted = Passes(quantities.added_to(source), reading).run("measuring drift", counter)

    order = counted.levels.sorted_codes()
    segments = list(counted.levels.take(order))
    figures, n_rows = _figures(quantities.described, list(bins.values()), counted.rows[order])
    index = pd.Index(_labels(list(figures)), name="column")
    if by is not None:
        # Beside a null, pandas would turn integers into floats.
        outer = pd.Index(segments, object if None in segments else None, name=by)
        index = pd.MultiIndex.from_product([outer, index])
    values = np.array(list(figures.values())).transpose(2, 0, 1).reshape(-1, len(FIGURES))
    table = pd.DataFrame(values, index, FIGURES)
    return Drift(table, by, dict(zip(segments, n_rows, strict=True)), found.n_rows)


def _reading(quantities: Quantities, by: str | None = None) -> Encoding:
    """An encoding that only says which columns a pass reads. No block is made from it."""
    coded = (*quantities.with_levels, *filter(None, [by]))
    return Encoding(tuple(quantities.names), coded, None, None, classify=False, missing="drop")


def _survey(quantities: Quantities, reference: Source) -> Reference:
    # Absorbed effects may have more levels than a feature can, and a fit may drop many of them.
    variables = quantities.scorer.derivation.terms.categorical_variables.values()
    most = max([MAX_LEVELS, *(10 * len(each.levels) for each in variables)])
    message = f"has more than {most:,} distinct values in the reference. Give fewer of its rows."
    limits = {n: Limit(most, f"Column {c!r} {message}") for n, c in quantities.with_levels.items()}
    names, reading = tuple(quantities.names), _reading(quantities)
    most_exact = min(
        max(_EXACT_VALUES // (len(names) - len(limits)), _FEWEST_RANGES), MAX_EXACT_VALUES
    )
    reader = ReferenceReader(names, limits, most_exact, reading.batch_rows)
    return Passes(quantities.added_to(reference), reading).run("reading the reference", reader)


def _figures(
    columns: Sequence[str | None], bins: Sequence[LevelBins | NumberBins], rows: Ints
) -> tuple[dict[str | None, Floats], list[int]]:
    """By column, (`FIGURES`, segments); and the rows of each segment.

    A column of several quantities takes the greatest of their figures, but its own `missing`.
    """
    each_ones = np.split(rows, np.cumsum([len(each.expected) for each in bins])[:-1], axis=1)
    figures: dict[str | None, Floats] = {}
    for column, own_bins, own_rows in zip(columns, bins, each_ones, strict=True):
        own = own_bins.figures(own_rows)
        greatest = figures.setdefault(column, own)
        np.maximum(greatest, own, out=greatest, where=np.not_equal(FIGURES, "missing")[:, None])
    return figures, each_ones[0].sum(axis=1).tolist()


def _labels(columns: Sequence[str | None]) -> list[str]:
    """A raw column that is named like the prediction's row is put in backticks."""
    quoted = PREDICTION
    while quoted in columns:
        quoted = f"`{quoted}`"
    return [PREDICTION if c is None else quoted if c == PREDICTION else c for c in columns]
