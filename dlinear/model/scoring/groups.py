"""Scoring each row with its own group's model."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError, OptionError
from dlinear.model.scoring.counts import NULLS, ROWS, Cause, Counts
from dlinear.model.scoring.scorer import Outputs, Scored, Scorer, probability_name
from dlinear.runtime.pieces import Batch, Read
from dlinear.sizes import SIZES
from dlinear.sources.groups import Grouper, Key, joined_column, read_slices
from dlinear.sources.levels import Level, in_order
from dlinear.sources.schema import Schema


@dataclass(frozen=True)
class _AmongClasses(Outputs):
    """A probability for each of all the groups' classes. It is 0 for one that the model lacks."""

    labels: tuple[Level, ...]

    def schema(self, scorer: Scorer) -> pa.Schema:
        probabilities = dict.fromkeys(map(probability_name, self.labels), pa.float64())
        return pa.schema({"prediction": pa.array(self.labels).type} | probabilities)

    def columns(self, scorer: Scorer, scored: Scored) -> dict[str, pa.Array]:
        assert scorer.classes is not None
        predictor = scored.predictor
        own = dict(zip(scorer.classes.tolist(), scorer.probabilities(predictor).T, strict=True))
        null, zeros = np.isnan(predictor[:, 0]), np.zeros(len(predictor))
        return scorer.to_arrow(predictor, with_probabilities=False) | {
            probability_name(label): pa.array(own.get(label, zeros), mask=null)
            for label in self.labels
        }


@dataclass(frozen=True)
class GroupScorer:
    """A row of a group without a model gets a null, unless `must_know` makes that an error."""

    by: tuple[str, ...]
    scorers: Mapping[Key, Scorer]
    must_know: bool

    @classmethod
    def of(cls, by: tuple[str, ...], scorers: Mapping[Key, Scorer], must_know: bool) -> Self:
        """All groups give the same columns, even if they have different classes."""
        classes = {tuple(s.classes.tolist()) for s in scorers.values() if s.classes is not None}
        tops = {scorer.top for scorer in scorers.values()}
        if len(classes) > 1 and (len(tops) > 1 or 0 in tops):
            if any(scorer.outputs != Outputs() for scorer in scorers.values()):
                raise OptionError(
                    "`interval` applies to two classes, and the groups have more between them. "
                    "Leave it out."
                )
            outputs = _AmongClasses(in_order({label for each in classes for label in each}))
            scorers = {
                key: replace(scorer, outputs=outputs, top=0) for key, scorer in scorers.items()
            }
        return cls(by, scorers, must_know)

    @cached_property
    def features(self) -> list[str]:
        columns = (name for each in self._distinct for name in each.derivation.terms.columns)
        return list(dict.fromkeys([*columns, *self._first.outputs.needs]))

    @cached_property
    def schema(self) -> pa.Schema:
        return self._first.schema

    @property
    def coded_columns(self) -> Collection[str]:
        return set(self.by).union(*(each.coded_columns for each in self._distinct))

    def columns_to_read(self, schema: Schema, keep: Sequence[str]) -> list[str]:
        schema.require(self.by)
        # The rows with gaps may all be in groups that have no model.
        schema = replace(schema, gaps={})
        columns = [name for each in self._distinct for name in each.columns_to_read(schema, keep)]
        return list(dict.fromkeys([*columns, *self.by]))

    def scored_batches(
        self, keep: Sequence[str], read: Read, counts: Counts
    ) -> Iterator[pa.RecordBatch]:
        grouper = Grouper(self.by, self.scorers)
        width = max(len(self.features), self._first.encoding.width)
        n_rows = SIZES.group_load_cells // (width + len(self.by) + len(keep))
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

    @cached_property
    def _distinct(self) -> list[Scorer]:
        """One for each set of columns, since a group leaves out those in which it has one level."""
        scorers = reversed(list(self.scorers.values()))
        return list({each.derivation.terms.columns: each for each in scorers}.values())

    def _scored(
        self, key: Key, batch: Batch, counts: Counts
    ) -> Iterable[pa.RecordBatch | dict[str, pa.Array]]:
        if scorer := self.scorers.get(key):
            read = partial(read_slices, self.features, given=batch)
            return scorer.scored_batches((), read, counts)
        if self.must_know:
            raise DataError(
                f"There is no model for the group {key if len(key) > 1 else key[0]!r} in "
                f'{batch.origin}. Set unseen="null" to give its rows null predictions.'
            )
        n_rows = len(batch.rows)
        cause = Cause(f"no model for the group by {', '.join(self.by)!r}", is_null=True)
        counts.update({ROWS: n_rows, NULLS: n_rows, cause: n_rows})
        return [dict.fromkeys(self.schema.names, pa.nulls(n_rows))]
