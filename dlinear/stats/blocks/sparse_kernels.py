"""The compiled loops over sparse columns that SciPy lacks. Each adds to `out`, or fills it.

A matrix comes as the three arrays of its CSR format: values, columns, and where each row starts.
"""

from numba import float64, int32, uint32

from dlinear.stats.arrays import Codes, Floats
from dlinear.stats.blocks.compiling import kernel, read

_VECTOR = read(float64)
_CSR = _VECTOR, read(int32), read(int32)


@kernel(*_CSR, *_CSR, _VECTOR, float64[:, ::1])
def add_cross(
    s: Floats,
    s_columns: Codes,
    s_starts: Codes,
    t: Floats,
    t_columns: Codes,
    t_starts: Codes,
    weight: Floats,
    out: Floats,
) -> None:
    """out += S' diag(weight) T."""
    for row in range(len(weight)):
        for i in range(uint32(s_starts[row]), uint32(s_starts[row + 1])):
            for j in range(uint32(t_starts[row]), uint32(t_starts[row + 1])):
                out[uint32(s_columns[i]), uint32(t_columns[j])] += s[i] * t[j] * weight[row]


@kernel(*_CSR, *_CSR, read(float64, 2), float64[::1])
def add_forms(
    s: Floats,
    s_columns: Codes,
    s_starts: Codes,
    t: Floats,
    t_columns: Codes,
    t_starts: Codes,
    matrix: Floats,
    out: Floats,
) -> None:
    """out += the diagonal of S matrix T'."""
    for row in range(len(out)):
        for i in range(uint32(s_starts[row]), uint32(s_starts[row + 1])):
            for j in range(uint32(t_starts[row]), uint32(t_starts[row + 1])):
                out[row] += s[i] * t[j] * matrix[uint32(s_columns[i]), uint32(t_columns[j])]


@kernel(*_CSR, _VECTOR, float64[:, ::1])
def add_moments(values: Floats, columns: Codes, starts: Codes, weight: Floats, out: Floats) -> None:
    """As `SparseColumns.moments`, whose four figures for a column share a cache line."""
    for row in range(len(weight)):
        for i in range(uint32(starts[row]), uint32(starts[row + 1])):
            column, value = uint32(columns[i]), values[i]
            out[column, 0] += weight[row] * value
            out[column, 1] += weight[row] * value * value
            out[column, 2] = min(out[column, 2], value)
            out[column, 3] = max(out[column, 3], value)


@kernel(read(float64, 2), read(float64, 2), float64[:, ::1])
def fill_merged_moments(a: Floats, b: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j, 0], out[j, 1] = a[j, 0] + b[j, 0], a[j, 1] + b[j, 1]
        out[j, 2], out[j, 3] = min(a[j, 2], b[j, 2]), max(a[j, 3], b[j, 3])
