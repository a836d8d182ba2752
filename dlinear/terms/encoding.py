"""What every task of a pass must know to turn its columns into the same kind of block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self, TypeAlias

import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.sizes import SIZES
from dlinear.sources.coder import KnownLevels
from dlinear.sources.levels import Level, Positions, check_same_kind
from dlinear.sources.schema import Schema
from dlinear.sources.spellings import NUMBERS_ADVICE
from dlinear.sources.vectors import element_kind, is_list, is_spark_vector
from dlinear.stats.arrays import Floats
from dlinear.stats.families import ExponentialFamily
from dlinear.terms.limits import MAX_SPARSE_COLUMNS, MAX_VECTOR_SIZE

Missing: TypeAlias = Literal["error", "drop", "fill", "indicate"]

# What a row of tags or of a sparse vector is taken to store, in choosing the length of a batch.
_USUAL_ENTRIES = 128


def fills(missing: str) -> bool:
    """Whether a missing number becomes its mean, and a missing category a level of its own.

    To a row, "indicate" is "fill". They differ only in the terms that a fit gives the model.
    """
    return missing in ("fill", "indicate")


@dataclass(frozen=True)
class Encoding:
    """How columns become a block. Where `levels`, `classes`, `fill` or `shift` is None, each
    piece finds them from its own rows.

    unseen: "null" or "error", for a level that is not known.
    spared: the categorical columns in which such a level gets a code instead, the last.
    fill: what replaces a missing number, if `missing` says to fill. NaN where that is not known.
    shift: what is taken off each numeric column.
    offset, exposure: columns that are added to the linear predictor, the second as its logarithm.
    family: one whose range a numeric target must be in.
    slopes: for some categorical columns, the column that multiplies their indicators.
    cluster, absorbed: for each way of clustering and for each effect, the columns it combines.
    is_finite: whether an earlier pass found every number finite, so that no check is needed.
    unseen_causes: for messages, why a level of a column may lack a coefficient although it was in
        the training rows.
    vectors: the size of each column of vectors. Their numbers are the last of `numeric`.
    sparse: for the last of `categorical`, the size of their sparse vectors, or 0 for tags.
    """

    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    target: str | None
    weight: str | None
    classify: bool
    missing: str
    unseen: str = "null"
    spared: tuple[str, ...] = ()
    levels: tuple[Sequence[Level], ...] | None = None
    classes: tuple[Level, ...] | None = None
    fill: Floats | None = None
    shift: Floats | None = None
    offset: str | None = None
    exposure: str | None = None
    family: ExponentialFamily | None = None
    slopes: Mapping[str, str] = field(default_factory=dict)
    cluster: tuple[tuple[str, ...], ...] = ()
    absorbed: tuple[tuple[str, ...], ...] = ()
    is_finite: bool = False
    unseen_causes: Mapping[str, str] = field(default_factory=dict)
    vectors: Mapping[str, int] = field(default_factory=dict)
    sparse: Mapping[str, int] = field(default_factory=dict)

    def only(self, scalars: tuple[str, ...]) -> Self:
        """With no other features or effects, and nothing known of these."""
        none: dict[str, Any] = {"slopes": {}, "vectors": {}, "sparse": {}, "absorbed": ()}
        return replace(self, numeric=scalars, categorical=(), levels=None, fill=None, **none)

    @property
    def scalars(self) -> tuple[str, ...]:
        """Those of `numeric` that are columns of a batch."""
        return self.numeric[: len(self.numeric) - sum(self.vectors.values())]

    @cached_property
    def origins(self) -> list[str]:
        """For each of `numeric`, the column of a batch that it comes from."""
        in_vectors = (name for name, size in self.vectors.items() for _ in range(size))
        return [*self.scalars, *in_vectors]

    @property
    def cluster_columns(self) -> set[str]:
        return set(chain(*self.cluster))

    @property
    def id_columns(self) -> list[str]:
        """The columns of clusters and absorbed effects, whose values become keys."""
        return list(dict.fromkeys(chain(*self.cluster, *self.absorbed)))

    @cached_property
    def columns(self) -> list[str]:
        features = (*self.scalars, *self.vectors, *self.categorical, *self.slopes.values())
        names = (*features, self.target, self.weight, self.offset, self.exposure, *self.id_columns)
        return [name for name in dict.fromkeys(names) if name is not None]

    @property
    def coded_columns(self) -> list[str]:
        labels = [self.target] if self.classify and self.target else []
        numbers = (*self.numeric, self.target, self.weight, self.offset, self.exposure)
        return [
            *self.categorical,
            *labels,
            *(name for name in self.id_columns if name not in numbers),
        ]

    @cached_property
    def known_levels(self) -> Sequence[KnownLevels | None]:
        if self.levels:
            return list(map(KnownLevels, self.levels))
        sizes = map(self.sparse.get, self.categorical)
        return [KnownLevels(Positions.up_to(size)) if size else None for size in sizes]

    @property
    def width(self) -> int:
        """About how many values a row has."""
        in_lists = sum(self.vectors.values()) + _USUAL_ENTRIES * len(self.sparse)
        return len(self.columns) - len(self.vectors) + in_lists

    @property
    def batch_rows(self) -> int:
        n_cells = (
            SIZES.block_cells + len({*self.categorical, *self.id_columns}) * SIZES.cells_per_factor
        )
        return self._rows_in(min(n_cells, SIZES.max_batch_cells))

    @property
    def block_rows(self) -> int:
        if self.id_columns:  # merging each block's sums by key is slow, so blocks are long
            return self.batch_rows
        return min(self._rows_in(SIZES.block_cells), SIZES.max_block_rows, self.most_predicted)

    @property
    def most_predicted(self) -> int:
        """How many rows may have a predictor for every class at once."""
        return max(SIZES.max_batch_cells // len(self.classes or [None]), 1)

    def _rows_in(self, n_cells: int) -> int:
        width = max(self.width, 1)
        fewest = min(SIZES.min_batch_rows, SIZES.decoded_bytes // (8 * width))
        return min(max(n_cells // width, fewest, 1), SIZES.max_batch_rows)


def check_columns(schema: Schema, encoding: Encoding) -> None:
    """Refuses all that the schema alone shows to be wrong."""
    schema.require(encoding.columns)
    coded = set(encoding.coded_columns)
    known = dict(zip(encoding.categorical, encoding.levels or (), strict=False))

    def kind_in_use(name: str) -> Kind:
        return level_kind(schema.types[name]) if name in coded else schema.kind(name)

    for name in encoding.columns:
        kind = kind_in_use(name)
        if name in encoding.vectors or name in encoding.sparse:
            kind = _kind_in_lists(name, schema, has_tags=encoding.sparse.get(name) == 0)
        is_feature = name not in (encoding.target, encoding.weight)
        is_level = name in coded and name != encoding.target
        if kind is Kind.NESTED or (kind is Kind.TIME and not is_level):
            _check_vector_size(name, schema)
            advice = ", or leave it out" if is_feature else ""
            raise DataError(
                f"Column {name!r} holds {kind} ({schema.types[name]}), which a model cannot use. "
                f"Derive numbers or categories from it{advice}."
            )
        if kind is Kind.TEXT and name not in coded:
            advice = ", or use logistic regression for labels" if name == encoding.target else ""
            raise DataError(
                f"Column {name!r} holds text, where numbers are needed. Convert it{advice}. "
                + NUMBERS_ADVICE
            )
        if encoding.missing == "error" and name in schema.gaps:
            raise missing_values(
                name,
                schema.gaps[name],
                can_fill=is_feature and name not in encoding.cluster_columns,
            )
    for name, levels in known.items():
        if not encoding.sparse.get(name):
            check_same_kind(name, element_kind(schema.types[name]) or kind_in_use(name), levels)


def _kind_in_lists(name: str, schema: Schema, has_tags: bool) -> Kind:
    dtype = schema.types[name]
    kind = Kind.NUMBER if is_spark_vector(dtype) and not has_tags else element_kind(dtype)
    kind = kind or (Kind.EMPTY if schema.kind(name) is Kind.EMPTY else None)
    if kind not in (Kind.NUMBER, Kind.EMPTY, *[Kind.TEXT] * has_tags):
        raise not_as_in_training(name, dtype, has_tags)
    return kind


def not_as_in_training(name: str, dtype: pa.DataType, has_tags: bool) -> DataError:
    wanted = "lists of tags" if has_tags else "vectors of numbers"
    return DataError(f"Column {name!r} is of type {dtype}, but in training it held {wanted}.")


def _check_vector_size(name: str, schema: Schema) -> None:
    shape, is_dense = schema.vectors.get(name), is_list(schema.types[name])
    if shape and shape.size > (most := MAX_VECTOR_SIZE if is_dense else MAX_SPARSE_COLUMNS):
        raise DataError(
            f"Column {name!r} holds vectors of {shape.size:,} numbers, and the limit is {most:,}. "
            "Shorten them, or leave it out."
        )


def missing_values(column: str, where: str, can_fill: bool) -> DataError:
    fill = ', or missing="fill" or missing="indicate" to fill them in' if can_fill else ""
    undefined = ", or is undefined there, as log(0) is" if column.endswith(")") else ""
    return DataError(
        f"Column {column!r} {where}{undefined}. "
        f'Set missing="drop" to skip rows with a null or NaN{fill}.'
    )
