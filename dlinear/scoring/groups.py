"""Scoring each row with its own group's model."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.passes.by_group import joined_column
from dlinear.runtime.pieces import Batch, Read
from dlinear.scoring.counts import NULLS, ROWS, Cause, Counts
from dlinear.scoring.scorer import Scorer
from dlinear.sizes import SIZES
from dlinear.sources.groups import Grouper, Key, read_slices
from dlinear.sources.schema import Schema


@dataclass(frozen=True)
class GroupScorer:
    """A row of a group without a model gets a null, unless `must_know` makes that an error."""

    by: tuple[str, ...]
    scorers: Mapping[Key, Scorer]
    must_know: bool

    @cached_property
    def features(self) -> list[str]:
        return list(
            dict.fromkeys([*self._first.derivation.terms.columns, *self._first.outputs.needs])
        )

    @cached_property
    def schema(self) -> pa.Schema:
        """A probability, and its bounds, are there only if all groups have the same classes."""
        classes = (scorer.classes for scorer in self.scorers.values())
        labels = {tuple(each.tolist()) for each in classes if each is not None}
        if len(labels) <= 1:
            return self._first.schema
        return pa.schema({"prediction": pa.array([x for each in labels for x in each]).type})

    @property
    def coded_columns(self) -> Collection[str]:
        return {*self.by, *self._first.coded_columns}

    def columns_to_read(self, schema: Schema, keep: Sequence[str]) -> list[str]:
        schema.require(self.by)
        # The rows with gaps may all be in groups that have no model.
        columns = self._first.columns_to_read(replace(schema, gaps={}), keep)
        return list(dict.fromkeys([*columns, *self.by]))

    def scored_batches(
        self, keep: Sequence[str], read: Read, counts: Counts | None
    ) -> Iterator[pa.RecordBatch]:
        grouper, counts = Grouper(self.by), Counts() if counts is None else counts
        n_rows = SIZES.group_load_cells // (len(self.features) + len(self.by) + len(keep))
        for rows, origin in read(max(n_rows, 1)):
            order, runs = grouper.runs(grouper.numbers(rows))
            ordered = pc.take(rows.select(self.features), order, boundscheck=False)
            parts = [
                part
                for key, run in runs.items()
                for part in self._scored(key, Batch(ordered[run], origin), counts)
            ]
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            columns = {name: rows.column(name) for name in keep}
            for field in self.schema:
                chunks = [part[field.name].cast(field.type) for part in parts]
                columns[field.name] = joined_column(chunks).take(places)
            yield pa.record_batch(columns)

    @property
    def _first(self) -> Scorer:
        return next(iter(self.scorers.values()))

    def _scored(self, key: Key, batch: Batch, counts: Counts) -> Iterable[Any]:
        if scorer := self.scorers.get(key):
            read = partial(read_slices, self.features, given=batch)
            return scorer.scored_batches((), read, counts)
        if self.must_know:
            raise DataError(
                f"There is no model for the group {key if len(key) > 1 else key[0]!r} in "
                f'{batch.origin}. Set unseen="null" to give its rows null predictions.'
            )
        n_rows, cause = len(batch.rows), Cause(", ".join(self.by), "group", is_null=True)
        counts.update({ROWS: n_rows, NULLS: n_rows, cause: n_rows})
        return [dict.fromkeys(self.schema.names, pa.nulls(n_rows))]
