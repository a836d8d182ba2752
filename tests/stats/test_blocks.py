"""A block's compiled products, against the matrix that it stands for."""

import pickle
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dlinear.stats.blocks.block import Block, PackedBlock
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.part import BlockPart
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.summaries.qr import exact_gradient, exact_residuals
from tests.summaries import design_matrix, random_block


def with_slope(block):
    slope = np.random.default_rng(1).standard_normal(len(block))
    slopes = zip(block.factors, (None, slope, -slope), strict=False)
    factors = (replace(factor, slope=own) for factor, own in slopes)
    return replace(block, parts=(block.numbers, *factors), offset=slope**2)


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [0, 5, 1100])
@pytest.mark.parametrize("n_numeric", [0, 1, 2, 3, 21, 318, 330])
@pytest.mark.parametrize("n_levels", [(), (1,), (4, 3, 2)])
def test_products_are_those_of_the_design_matrix(n_rows, n_numeric, n_levels):
    block, random = with_slope(random_block(n_rows, n_numeric, n_levels)), np.random.default_rng(2)
    X = design_matrix(block)
    for k in (1, 3):
        B, V = random.standard_normal((X.shape[1], k)), random.standard_normal((n_rows, k))
        assert_allclose(block.times(B), X @ B, atol=1e-10)
        assert_allclose(block.times_repeatably(B), X @ B, atol=1e-10)
        assert_allclose(block.transpose_times(V), X.T @ V, atol=1e-10)
    for diagonal in (block.weight, block.weight - 0.5, np.ones(n_rows)):
        assert_allclose(block.cross_products(diagonal).to_matrix(), X.T * diagonal @ X, atol=1e-10)


@pytest.mark.parametrize("n_levels", [(4, 3, 2), (2, 90, 3, 5), (300, 2), (1, 1, 7)])
@pytest.mark.parametrize("n_numeric", [0, 5, 330])
def test_crossed_factors_give_the_same_products(n_numeric, n_levels):
    block = random_block(2000, n_numeric, n_levels)
    X, values = design_matrix(block), block.weight[::-1, None] - 0.5
    products, gradient = block.both_products(block.weight, values)
    assert_allclose(products.to_matrix(), X.T * block.weight @ X, atol=1e-10)
    assert_allclose(gradient, X.T @ values, atol=1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_a_gram_of_whole_numbers_is_exact_whatever_the_last_one_left_behind(seed):
    random = np.random.default_rng(seed)
    n_rows, width = random.integers(1, 800), random.integers(1, 14)
    DenseColumns.of([np.full(600, np.nan)] * 16, 600).gram(np.full(600, 2.0))
    values, shift = random.integers(-99, 99, (width, n_rows)), random.integers(9, size=width)
    arrays = [each.astype(random.choice(["f8", "f4", "i8", "i4"])) for each in values]
    D = np.vstack([np.ones(n_rows), values - shift[:, None]])
    for weight in (np.ones(n_rows), random.integers(4, size=n_rows).astype(float)):
        columns = DenseColumns.of(arrays, n_rows, shift)
        assert_array_equal(columns.gram(weight), D * weight @ D.T)
        assert_array_equal(columns.extremes, [values.min(axis=1), values.max(axis=1)])
        assert_array_equal(columns.gram_and_product(weight, D[1])[1], D @ D[1])


def test_rows_survive_being_taken_pickled_and_stacked():
    block = with_slope(random_block(50, 6))
    B = np.random.default_rng(0).standard_normal((block.n_columns, 2))
    expected = block.times_repeatably(B)
    parts = [block.take(slice(0, None, 2)), block.take(np.arange(1, 50, 2))]
    for part in parts:
        part.times(B)
    again = Block.stacked(pickle.loads(pickle.dumps(parts)))
    assert_array_equal(again.times_repeatably(B), expected[again.row_id])
    assert_array_equal(again.offset, block.offset[again.row_id])


@pytest.mark.parametrize("n_parts", [1, 3, 300])
def test_a_split_keeps_the_order_within_each_part(n_parts):
    block = with_slope(random_block(9000, 6))
    parts = np.random.default_rng(0).integers(max(n_parts - 1, 1), size=9000)
    split = block.split(parts, n_parts)
    assert len(split) == n_parts
    for number, part in enumerate(split):
        assert_array_equal(part.row_id, block.row_id[parts == number])
        assert_array_equal(design_matrix(part), design_matrix(block.take(part.row_id)))


@pytest.mark.parametrize("odd", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extremes_show_any_value_that_is_not_finite(odd, dtype):
    clean = np.linspace(-7, -2, 1030).astype(dtype)
    spoilt = np.where(np.arange(1030) == 1029, odd, clean)
    alone, after_gram = (DenseColumns.of([clean, -clean, spoilt], 1030) for _ in range(2))
    after_gram.gram(np.ones(1030))
    for extremes in (alone.extremes, after_gram.extremes):
        assert_array_equal(extremes[:, :2], [[-7, 2], [-2, 7]])
        assert not np.isfinite(extremes[:, 2]).all()


def test_values_of_the_wrong_length_never_reach_a_kernel():
    block = random_block(10)
    for product in (block.times, block.transpose_times, block.cross_products):
        with pytest.raises(ValueError, match="values for"):
            product(np.ones((50, 1)))


def test_compensated_gradient_agrees_with_exact_fractions():
    block = with_slope(random_block(30, 5).shifted_to(np.zeros(5)))
    exact = np.vectorize(Fraction)
    X, b = exact(design_matrix(block)), np.random.default_rng(0).standard_normal(block.n_columns)
    residual = exact(block.target) - exact(block.offset) - X @ exact(b)
    gradient = exact(exact_gradient(block, *exact_residuals(block, b))).sum(axis=0)
    assert np.abs(gradient - X.T @ (exact(block.weight) * residual)).max() < 1e-27


def test_the_shift_comes_off_before_any_sum():
    small = np.arange(3000.0) % 7
    block = random_block(3000, parts=(DenseColumns.of([small + 2**52], 3000, [2**52]),))
    assert block.transpose_times(np.full((3000, 1), 3.0))[1] == 3 * small.sum()
    assert block.cross_products(np.full(3000, 3.0)).dense[1, 1] == 3 * small @ small
    assert_array_equal(block.times(np.array([[0], [3.0]]))[:, 0], 3 * small)


def test_distinct_rows_carry_the_weight_of_their_copies():
    rows, copies = with_slope(random_block(300, 4)), np.random.default_rng(0).integers(0, 300, 5000)
    distinct = rows.take(copies).distinct(300)
    assert sorted(distinct.row_id) == list(range(300))
    assert_allclose(distinct.weight, (np.bincount(copies) * rows.weight)[distinct.row_id])
    assert rows.take(copies).distinct(299) is None
    twins = replace(rows.take(np.zeros(2, int)), offset=np.array([0.0, 1.0]))
    assert len(twins.distinct(2)) == 2


def test_pair_grams_are_the_cross_products_of_each_pair():
    block = random_block(3000, 2, ())
    X, scales = design_matrix(block), np.random.default_rng(0).normal(size=(9, 3000))
    expected = np.einsum("n,an,ni,bn,nj->aibj", block.weight, scales, X, scales, X, optimize=True)
    assert_allclose(block.pair_grams(block.weight, scales), expected, rtol=1e-9, atol=1e-9)


def test_the_diagonal_is_kept_on_request_where_the_levels_are_too_many():
    block = random_block(200, 2, (3000, 3000))
    assert not block.cross_products(block.weight).squares
    diagonal = block.cross_products(block.weight, always_diagonal=True).diagonal()
    assert_allclose(diagonal, block.weight @ design_matrix(block) ** 2)


@pytest.mark.parametrize("n_levels", [128, 129, 40_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_packing_a_block_loses_nothing(n_levels, is_weighted):
    block = random_block(500, 2, (n_levels,), n_classes=3)
    block.codes[0][0] = n_levels - 1
    block = block if is_weighted else replace(block, weight=np.ones(500))
    back = pickle.loads(pickle.dumps(PackedBlock.of(block))).unpacked()
    for name in ("codes", "target", "weight", "row_id", "dense"):
        assert np.array_equal(getattr(back, name), getattr(block, name))
    assert (back.codes[0].dtype, back.target.dtype) == (np.int32, np.int64)


@dataclass(frozen=True)
class SparseColumns(BlockPart):
    matrix: sparse.csr_array

    width = property(lambda self: self.matrix.shape[1])
    n_bytes = property(lambda self: self.matrix.data.nbytes)

    def times(self, coefficients):
        return self.matrix @ coefficients

    def transpose_times(self, values):
        return self.matrix.T @ values

    def gram(self, diagonal):
        return self.cross(self, diagonal)

    def cross(self, other, diagonal):
        return other.transpose_times(diagonal[:, None] * self.matrix.toarray()).T

    def take(self, rows):
        return SparseColumns(self.matrix[rows])

    @classmethod
    def stacked(cls, parts):
        return cls(sparse.vstack([part.matrix for part in parts], "csr"))


@pytest.mark.parametrize("position", [1, 2, 4])
def test_a_new_kind_of_part_takes_its_place_in_every_product(position):
    block, random = random_block(600, 3, (4, 3, 2)), np.random.default_rng(3)
    own = random.standard_normal((600, 5)) * (random.random((600, 5)) < 0.3)
    X = np.insert(design_matrix(block), [block.spans[position - 1].stop] * 5, own, axis=1)
    before, after = block.parts[:position], block.parts[position:]
    block = block.with_parts(*before, SparseColumns(sparse.csr_array(own)), *after)
    block = Block.stacked(PackedBlock.of(block).unpacked().split(np.arange(600) // 250, 3))
    B, V = random.standard_normal((X.shape[1], 2)), random.standard_normal((600, 1))
    assert_allclose(block.times(B), X @ B, atol=1e-10)
    assert_allclose(block.transpose_times(V), X.T @ V, atol=1e-10)
    products, gradient = block.both_products(block.weight, V)
    assert_allclose(gradient, X.T @ V, atol=1e-10)
    assert_allclose(products.to_matrix(), X.T * block.weight @ X, atol=1e-10)
    backwards = Relabelling(tuple(np.arange(n)[::-1] for n in block.n_levels), np.arange(1))
    X = np.hstack([X[:, :4], *(X[:, span][:, ::-1] for span in block.spans[1:])])
    assert_allclose(products.relabelled(backwards).to_matrix(), X.T * block.weight @ X, atol=1e-10)
