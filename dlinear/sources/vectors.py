"""Columns that hold several values in a row: vectors of numbers, and lists of tags.

A vector is a list of numbers, or Spark ML's struct. That has a `type`, which is 0 if it is sparse;
a `size` and `indices`, which only a sparse one uses; and `values`.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, level_kind, to_float64
from dlinear.stats.arrays import Bools, Codes, Ints, floats
from dlinear.stats.blocks.sparse import SparseColumns, rows_with

_SPARK_FIELDS = {"type", "size", "indices", "values"}


class VectorShape(NamedTuple):
    """What the first rows of a column of vectors or tags showed.

    size: the length of its vectors; 0 for tags.
    n_stored: about how many values a row stores.
    is_matrix: whether it is a whole SciPy matrix, whose columns are named as an array's.
    """

    size: int
    n_stored: float
    is_matrix: bool = False


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(_storage(dtype), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_spark_vector(dtype: pa.DataType) -> bool:
    return pa.types.is_struct(dtype) and {field.name for field in dtype} == _SPARK_FIELDS


def element_kind(dtype: pa.DataType) -> Kind | None:
    """The kind of a list's values. None if it is no list."""
    return level_kind(_storage(dtype).value_type) if is_list(dtype) else None


def element_bytes(dtype: pa.DataType) -> int:
    """Of each of a vector's numbers."""
    return _storage(dtype).value_type.bit_width // 8 if is_list(dtype) else 8


def holds_vectors(dtype: pa.DataType) -> bool:
    return is_spark_vector(dtype) or element_kind(dtype) is Kind.NUMBER


def _storage(dtype: pa.DataType) -> pa.DataType:
    """Arrow's tensors are lists underneath."""
    return getattr(dtype, "storage_type", dtype)


def n_stored(array: pa.Array) -> Ints:
    """How many values each row stores."""
    lists = _field(array, "values") if is_spark_vector(array.type) else array
    if not is_list(lists.type):  # it is all null
        return np.zeros(len(array), np.int64)
    lengths = pc.list_value_length(getattr(lists, "storage", lists))
    return lengths.fill_null(0).to_numpy().astype(np.int64)


def sizes_of(array: pa.Array) -> Ints:
    """The length of each vector, or -1 for a null."""
    sizes = n_stored(array)
    if is_spark_vector(array.type):
        declared = _field(array, "size").cast(pa.int64()).fill_null(0).to_numpy()
        sizes = np.where(_is_sparse(array), declared, sizes)
    return np.where(is_null(array), -1, sizes)


def has_infinity(vectors: pa.Array) -> Bools:
    starts = np.append(0, n_stored(vectors).cumsum())
    return rows_with(np.isinf(_stored(vectors)), starts)


def check_sizes(
    name: str, array: pa.Array, size: int, origin: str, row_numbers: Ints | None = None
) -> None:
    """row_numbers: in the file, if they are known."""
    sizes = sizes_of(array)
    for odd in np.flatnonzero((sizes != size) & (sizes >= 0))[:1]:
        row = "" if row_numbers is None else f"row {row_numbers[odd]:,} (counting from 0) of "
        raise DataError(
            f"Column {name!r} holds a vector of {sizes[odd]:,} numbers in {row}{origin}, where "
            f"{size:,} are needed. Give its vectors one length, or leave it out."
        )


def as_matrix(name: str, array: pa.Array, size: int, origin: str) -> np.ndarray:
    """(n, size), with NaN for what is missing. Lists without nulls are not copied."""
    if is_spark_vector(array.type):
        columns, is_missing = as_sparse(name, array, size, origin)
        return np.where(is_missing[:, None], np.nan, columns.matrix.toarray())
    check_sizes(name, array, size, origin)
    rows = _stored(array).reshape(-1, size)
    if len(rows) == len(array):
        return rows
    matrix = np.full((len(array), size), np.nan, np.result_type(rows, np.float32))
    matrix[~is_null(array)] = rows
    return matrix


def as_sparse(name: str, array: pa.Array, size: int, origin: str) -> tuple[SparseColumns, Bools]:
    """Also the rows that are missing, because they are null or hold a NaN."""
    check_sizes(name, array, size, origin)
    is_spark, lengths = is_spark_vector(array.type), n_stored(array)
    values = floats(_stored(array))
    starts, is_sparse = np.append(0, lengths.cumsum()), _is_sparse(array) & (lengths > 0)
    indices = _field(array, "indices") if is_spark else pa.nulls(len(array))
    listed = _numbers(_flat(indices))
    is_paired = np.array_equal(n_stored(indices), lengths * is_sparse)
    if not (is_paired and listed.min(initial=0) >= 0 and listed.max(initial=0) < size):
        raise DataError(
            f"Column {name!r} holds a sparse vector in {origin} whose indices do not match its "
            "values or its size. Correct it, or leave it out."
        )
    if len(columns := listed) < len(values):  # a dense vector has every column in turn
        columns = np.arange(len(values)) - starts[:-1].repeat(lengths)
        columns[is_sparse.repeat(lengths)] = listed
    columns, is_missing = columns.astype(np.int32, copy=False), is_null(array)
    part = SparseColumns(values, columns, starts.astype(np.int32), size)
    if not np.isfinite(values).all():
        if np.isinf(values).any():
            raise infinity_in(name, origin)
        is_missing = is_missing | rows_with(np.isnan(values), part.starts)
    if not (part.matrix.has_canonical_format and values.all()):
        part = SparseColumns.of(_canonical(part.matrix.copy()))
    return part, is_missing


def from_sparse(matrix: Any) -> pa.Array:
    """The rows of a sparse matrix, as Spark's vectors."""
    rows = csr_array(matrix.tocsr())
    starts, n_rows = pa.array(rows.indptr, pa.int32()), rows.shape[0]
    fields = {
        "type": pa.array(np.zeros(n_rows, np.int8)),
        "size": pa.array(np.full(n_rows, rows.shape[1], np.int32)),
        "indices": pa.ListArray.from_arrays(starts, rows.indices.astype(np.int32, copy=False)),
        "values": pa.ListArray.from_arrays(starts, floats(rows.data)),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def infinity_in(name: str, origin: str) -> DataError:
    return DataError(
        f"Column {name!r} holds an infinity (inf) in {origin}. Replace it with a number "
        "or a null, or filter those rows out."
    )


class TagLists(NamedTuple):
    """tags: those of all the rows. starts: (n + 1,), where each row's begin."""

    tags: pa.Array
    starts: Codes
    is_missing: Bools

    @classmethod
    def of(cls, array: pa.Array, missing_is_tag: bool) -> Self:
        """A null in a list is no tag. With `missing_is_tag`, a null list has the one tag null."""
        tags, is_missing = _flat(array), is_null(array)
        rows = np.arange(len(array)).repeat(n_stored(array))
        if tags.null_count:
            tags, rows = tags.drop_null(), rows[~is_null(tags)]
        if missing_is_tag and is_missing.any():
            rows = np.append(rows, np.flatnonzero(is_missing))
            order = rows.argsort(kind="stable")
            tags = tags.take(pa.array(order, mask=order >= len(tags)))
            is_missing = np.zeros_like(is_missing)
        starts = np.append(0, np.bincount(rows, minlength=len(array)).cumsum())
        return cls(tags, starts.astype(np.int32), is_missing)

    def holding(self, tags: pa.Array) -> pa.Array:
        """The lists, with these values in place of their own."""
        return pa.ListArray.from_arrays(self.starts, tags, mask=pa.array(self.is_missing))

    def indicators(self, codes: Codes, width: int) -> SparseColumns:
        """codes: one for each of `tags`. Those that are negative are left out."""
        entries = 1.0 * (codes >= 0), np.maximum(codes, 0), self.starts.copy()
        matrix = _canonical(csr_array(entries, (len(self.is_missing), max(width, 1))))
        part = SparseColumns.of(matrix)
        return SparseColumns(np.ones(matrix.nnz), part.columns, part.starts, width)


def _canonical(matrix: csr_array) -> csr_array:
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _field(array: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(array, name)


def is_null(array: pa.Array) -> Bools:
    return array.is_null().to_numpy(zero_copy_only=False)


def _is_sparse(array: pa.Array) -> Bools:
    if not is_spark_vector(array.type):
        return np.zeros(len(array), bool)
    return _field(array, "type").cast(pa.int8()).fill_null(1).to_numpy() == 0


def _flat(array: pa.Array) -> pa.Array:
    """The values of the lists that are not null."""
    return getattr(array, "storage", array).flatten() if is_list(array.type) else pa.nulls(0)


def _stored(vectors: pa.Array) -> np.ndarray:
    return _numbers(_flat(_field(vectors, "values") if is_spark_vector(vectors.type) else vectors))


def _numbers(values: pa.Array) -> np.ndarray:
    is_plain = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
    return (values if is_plain else to_float64(values)).to_numpy(zero_copy_only=False)
