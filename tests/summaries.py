"""Random blocks, and the property that every summary must have."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.testing import assert_allclose

from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.summaries.merging import merged

TYPES = ["f8", "f4", "i8", "i4", "i1"]


def random_block(
    n_rows=200, n_numeric=3, n_levels=(3, 2), n_classes=0, seed=0, slopes=(), **changes
):
    """Its numeric columns take each of `TYPES` in turn. With no classes, the target is a number."""
    random = np.random.default_rng(seed)
    numbers = [(2 * random.standard_normal(n_rows)).astype(TYPES[j % 5]) for j in range(n_numeric)]
    dense = DenseColumns.of(numbers, n_rows, random.standard_normal(n_numeric))
    codes = [random.integers(0, size, n_rows, np.int32) for size in n_levels]
    factors = map(CodedColumns, codes, n_levels, [*slopes, *[None] * len(codes)])
    block = Block(
        (dense, *factors),
        random.integers(0, n_classes, n_rows) if n_classes else random.standard_normal(n_rows),
        random.random(n_rows),
        np.arange(n_rows),
    )
    return replace(block, **changes)


def design_matrix(block):
    numbers = [x - shift for x, shift in zip(block.numbers.arrays, block.shift, strict=True)]
    levels = [
        np.eye(each.width)[each.codes] * (1 if each.slope is None else each.slope[:, None])
        for each in block.factors
    ]
    return np.column_stack([np.ones(len(block)), *numbers, *levels])


def assert_merges(summarise, n_rows, view=lambda summary: summary, seed=0):
    """Any split of the rows, merged in any bracketing, gives the summary of the whole.

    summarise: takes a slice of the rows, which may be empty, and the number of that part. None
        stands for no rows, as from a reader.
    view: picks what to compare, for a summary that can hold the same facts in several ways.
    """
    random = np.random.default_rng(seed)
    cuts = random.integers(0, n_rows + 1, random.integers(1, 6)).tolist()
    # One part is always empty: the first, one in the middle or the last, by the seed.
    edges = sorted([0, *cuts, (0, cuts[0], n_rows)[seed % 3], n_rows])
    parts = [summarise(slice(*ends), number) for number, ends in enumerate(pairwise(edges))]
    while len(parts) > 1:
        at = random.integers(len(parts) - 1)
        parts[at : at + 2] = [merged(parts[at : at + 2])]
    _assert_close(view(parts[0]), view(summarise(slice(0, n_rows), 0)))


def _assert_close(a, b):
    if is_dataclass(a):
        a, b = ({field.name: getattr(each, field.name) for field in fields(a)} for each in (a, b))
    if isinstance(a, Mapping):
        assert a.keys() == b.keys()
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, tuple | list):
        for own, other in zip(a, b, strict=True):
            _assert_close(own, other)
    elif a is None or isinstance(a, str | frozenset):
        assert a == b
    else:
        assert_allclose(a, b, rtol=1e-10, atol=1e-10)
