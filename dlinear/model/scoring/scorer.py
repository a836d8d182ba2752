"""Applying coefficients to rows. This is all of a model that a worker needs."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from dlinear.errors import DataError, OptionError
from dlinear.model.scoring.counts import NULLS, OUT_OF_RANGE, ROWS, UNSEEN_CAUSE, Cause, Counts
from dlinear.runtime.pieces import Batch, Read
from dlinear.sources.levels import Level, level_name
from dlinear.sources.schema import Schema
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.sparse import SparseColumns, rows_with
from dlinear.stats.families.exponential import Support
from dlinear.stats.families.links import Link
from dlinear.terms.computed import extended, with_types_of
from dlinear.terms.derivation import Derivation
from dlinear.terms.encoder import Encoded, Encoder, Skip
from dlinear.terms.encoding import Encoding, check_columns

Output: TypeAlias = Literal["prediction", "probabilities", "decision"]


class TableScorer(Protocol):
    """What it takes to score a table: one model's `Scorer`, or that of a model for each group."""

    @property
    def schema(self) -> pa.Schema:
        """Of the columns that it makes."""

    @property
    def coded_columns(self) -> Collection[str]: ...

    def columns_to_read(self, schema: Schema, keep: Sequence[str]) -> list[str]: ...

    def scored_batches(
        self, keep: Sequence[str], read: Read, counts: Counts
    ) -> Iterator[pa.RecordBatch]: ...


class Scored(NamedTuple):
    """A batch, its block, and the linear predictors (n, k) of the block's rows."""

    batch: Batch
    encoded: Encoded
    of_block: Floats

    @property
    def predictor(self) -> Floats:
        return self.by_row(self.of_block)

    def by_row(self, values: Floats) -> Floats:
        """From the block's rows to the batch's, with NaN for a row that cannot be scored."""
        if self.encoded.kept is None:
            return values
        spread = np.full((len(self.batch.rows), *values.shape[1:]), np.nan)
        spread[self.encoded.kept] = values
        return spread


@dataclass(frozen=True)
class Outputs:
    """The columns that are written for each row: here, the predictions."""

    with_probabilities: bool = field(default=True, kw_only=True)

    @property
    def needs(self) -> list[str]:
        """Raw columns beyond those of the terms."""
        return []

    def schema(self, scorer: "Scorer") -> pa.Schema:
        return pa.record_batch(scorer.to_arrow(scorer.no_rows, self.with_probabilities)).schema

    def columns(self, scorer: "Scorer", scored: Scored) -> dict[str, pa.Array]:
        return scorer.to_arrow(scored.predictor, self.with_probabilities)


@dataclass(frozen=True)
class Scorer:
    """coefficients: (design columns, k), in the data's own units.
    link: of the mean, or for a classifier that of the probability.
    classes: None for a regression.
    positive, threshold: for two classes, the code that is predicted above this probability.
    class_offset: for more classes, what is added to each one's predictor before the argmax.
    support: the range of a GLM's target, if its link can give means outside that.
    top: if not 0, so many of the likeliest classes are given, in place of every probability.
    """

    derivation: Derivation
    encoding: Encoding
    coefficients: Floats
    link: Link
    classes: np.ndarray | None = None
    positive: int = 1
    threshold: float = 0.5
    class_offset: Floats | float = 0.0
    support: Support | None = None
    outputs: Outputs = Outputs()
    top: int = 0

    @property
    def is_binary(self) -> bool:
        return self.classes is not None and len(self.classes) == 2

    @cached_property
    def probability_names(self) -> list[str]:
        """One column for two classes, that of the positive one. For more, one for each class."""
        if self.classes is None:
            return []
        if self.is_binary:
            return ["probability"]
        return list(map(probability_name, self.classes.tolist()))

    def with_top(self, top: int | None) -> Self:
        if top is None:
            return self
        if self.classes is None:
            raise OptionError("`top` applies to a model of classes. Leave it out.")
        if not (isinstance(top, Integral) and 1 <= top <= len(self.classes)):
            raise OptionError(
                f"top={top!r:.60} is not valid: it must be from 1 to {len(self.classes):,}, the "
                "number of classes."
            )
        return replace(self, top=int(top))

    def without_refusals(self) -> Self:
        """The same scorer, but a missing value or an unseen level gives a null and not an error."""
        encoding = self.encoding
        missing = "drop" if encoding.missing == "error" else encoding.missing
        unseen = "null" if encoding.unseen == "error" else encoding.unseen
        return replace(self, encoding=replace(encoding, missing=missing, unseen=unseen))

    @property
    def no_rows(self) -> Floats:
        return np.empty((0, self.coefficients.shape[1]))

    @property
    def schema(self) -> pa.Schema:
        return self.outputs.schema(self)

    @property
    def coded_columns(self) -> Collection[str]:
        labels = [self.encoding.target] if self.encoding.classify else []
        raw = (name for name in labels if name and name in self.outputs.needs)
        return [*self.derivation.coded_columns, *raw]

    def columns_to_read(self, schema: Schema, keep: Sequence[str]) -> list[str]:
        columns = self.derivation.terms.columns
        self.derivation.check_clocks(schema)
        read = list(dict.fromkeys([*columns, *self.outputs.needs]))
        made = self.derivation.start()(schema.no_rows(read))
        check_columns(with_types_of(made, schema), self.encoding)
        schema.require(keep)
        check_kept(keep, self.schema.names)
        return list(dict.fromkeys([*read, *keep]))

    def start(self) -> Callable[[Batch], Scored]:
        """Scores the batches of one piece."""
        derive = partial(extended, compute=self.derivation.start(), columns=self.encoding.columns)
        return partial(self._score, Encoder(self.encoding, piece=0), derive)

    def scored(self, read: Read, counts: Counts) -> Iterator[Scored]:
        for scored in map(self.start(), read(self.encoding.block_rows)):
            counts.update(self.counts(scored))
            yield scored

    def _score(self, encoder: Encoder, derive: Callable[[Batch], Batch], batch: Batch) -> Scored:
        encoded = encoder.encode(derive(batch))
        predictor, offset = encoded.block.times_repeatably(self.coefficients), encoded.block.offset
        return Scored(batch, encoded, predictor if offset is None else predictor + offset[:, None])

    def counts(self, scored: Scored) -> Counts:
        encoded = scored.encoded
        n_nulls = encoded.n_skipped + int(np.isnan(scored.of_block[:, 0]).sum())
        counts = Counts({ROWS: len(scored.batch.rows), NULLS: n_nulls})
        if n_outside := self.n_out_of_range(scored):
            counts[OUT_OF_RANGE] = n_outside
        unseen = {Skip(name, "unseen"): rows for name, rows in self.unseen_rows(scored).items()}
        for skips, is_null in [(encoded.skips, True), (unseen, False)]:
            for skip, rows in skips.items():
                # A factor with a slope shares its codes with one without, which is counted.
                if skip.column not in self.encoding.slopes:
                    counts[Cause(self._reason(skip), is_null)] = int(rows.sum())
        return counts

    def n_out_of_range(self, scored: Scored) -> int:
        if self.support is None:
            return 0
        return int(self.support.excludes(self.link.mean(scored.of_block[:, 0])).sum())

    def _reason(self, skip: Skip) -> str:
        if skip.cause == "missing":
            return f"a missing value in {skip.column!r}"
        cause = self.encoding.unseen_causes.get(skip.column, UNSEEN_CAUSE)
        return f"a level of {skip.column!r} {cause}"

    def unseen_rows(self, scored: Scored) -> dict[str, Bools]:
        """By factor, the block's rows that are scored although their level is not known."""
        if not (spared := self.encoding.spared):
            return {}
        parts = zip(self.encoding.categorical, scored.encoded.block.parts[1:], strict=True)
        return {name: _in_last_column(part) for name, part in parts if name in spared}

    def probabilities(self, predictor: Floats) -> Floats:
        """(n, classes)."""
        if not self.is_binary:
            return softmax(predictor, axis=1)
        return expit(predictor * np.where(np.arange(2) == self.positive, 1.0, -1.0))

    def class_codes(self, predictor: Floats) -> Ints:
        if not self.is_binary:
            return (predictor + self.class_offset).argmax(axis=1)
        is_flagged = expit(predictor[:, 0]) > self.threshold
        return (is_flagged if self.positive else ~is_flagged).astype(np.int64)

    def to_numpy(self, output: Output, predictor: Floats) -> np.ndarray:
        if output == "probabilities":
            return self.probabilities(predictor)
        if output == "decision" and self.is_binary and self.positive == 0:
            # scikit-learn's scorers take this to favour the second class, whichever is positive.
            return -predictor[:, 0]
        if self.classes is None:
            return self.link.mean(predictor[:, 0])
        if output == "decision":
            return predictor[:, 0] if predictor.shape[1] == 1 else predictor
        labels = self.classes[self.class_codes(predictor)]
        if not (null := np.isnan(predictor[:, 0])).any():
            return labels
        # NaN would turn integer labels into floats, so None marks their nulls.
        return np.where(null, np.array(np.nan if labels.dtype.kind == "f" else None), labels)

    def to_arrow(self, predictor: Floats, with_probabilities: bool) -> dict[str, pa.Array]:
        """The `prediction` column, and then those of `probability_names`."""
        null = np.isnan(predictor[:, 0])
        values = self._values(predictor, with_probabilities)
        columns = {name: pa.array(column, mask=null) for name, column in values.items()}
        for name in self._of_labels(columns):
            columns[name] = pa.array(self.classes).take(columns[name])
        return columns

    def to_dict(self, predictor: Floats) -> dict[str, Level]:
        """What `to_arrow` gives for a single row, as Python values."""
        row = {name: column.item() for name, column in self._values(predictor).items()}
        if math.isnan(predictor[0, 0]):
            return dict.fromkeys(row)
        for name in self._of_labels(row):
            row[name] = np.asarray(self.classes).item(row[name])
        return row

    def _of_labels(self, names: Iterable[str]) -> list[str]:
        return [] if self.classes is None else [n for n in names if n.startswith("prediction")]

    def _values(self, predictor: Floats, with_probabilities: bool = True) -> dict[str, np.ndarray]:
        """The output columns, with each predicted class as its code."""
        if self.classes is None:
            return {"prediction": self.link.mean(predictor[:, 0])}
        values: dict[str, np.ndarray] = {"prediction": self.class_codes(predictor)}
        if with_probabilities and self.top:
            values |= _likeliest(self.probabilities(predictor), self.top)
        elif with_probabilities:
            shares = expit(predictor) if self.is_binary else self.probabilities(predictor)
            values.update(zip(self.probability_names, shares.T, strict=True))
        return values

    def scored_batches(
        self, keep: Sequence[str], read: Read, counts: Counts
    ) -> Iterator[pa.RecordBatch]:
        for scored in self.scored(read, counts):
            kept = {name: scored.batch.rows.column(name) for name in keep}
            yield pa.record_batch(kept | self.outputs.columns(self, scored))


def _likeliest(shares: Floats, top: int) -> dict[str, np.ndarray]:
    """Of classes that tie, the first comes first. It overwrites `shares`."""
    rows, columns = np.arange(len(shares)), dict[str, np.ndarray]()
    for rank in range(1, top + 1):
        codes = shares.argmax(axis=1)
        columns |= {f"prediction_{rank}": codes, f"probability_{rank}": shares[rows, codes]}
        shares[rows, codes] = -1.0
    return columns


def _in_last_column(part: Any) -> Bools:
    if isinstance(part, SparseColumns):
        return rows_with(part.columns == part.width - 1, part.starts)
    return part.codes == part.width - 1


def probability_name(label: Level) -> str:
    return f"probability[{level_name(label)}]"


def check_kept(keep: Sequence[str], outputs: Iterable[str]) -> None:
    for name in set(keep).intersection(outputs):
        raise DataError(f"Column {name!r} cannot be kept: the output has its own. Rename it.")
