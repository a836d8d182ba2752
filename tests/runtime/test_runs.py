"""However pieces are cut into tasks, their summaries merge on the same tree."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlinear.runtime import cluster
from dlinear.runtime.pieces import Piece
from dlinear.runtime.runs import runs_of
from dlinear.runtime.subtrees import Subtrees


@dataclass(frozen=True)
class Brackets:
    """A summary that shows the order of its merges."""

    text: str

    def merge(self, other):
        return Brackets(f"({self.text} {other.text})")


def fixed_tree(leaves):
    """Neighbours merge two by two, level by level. None is a piece without rows."""
    while len(leaves) > 1:
        pairs = (list(filter(None, leaves[at : at + 2])) for at in range(0, len(leaves), 2))
        leaves = [reduce(Brackets.merge, pair) if pair else None for pair in pairs]
    return leaves[0]


def test_the_tree_of_seven_pieces():
    parts = (Subtrees.of(n, Brackets(str(n))) for n in range(7))
    assert reduce(Subtrees.merge, parts).total().text == "(((0 1) (2 3)) ((4 5) 6))"


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.randoms(use_true_random=True))
def test_any_order_of_merging_neighbours_gives_the_fixed_tree(n_pieces, random):
    leaves = [Brackets(str(n)) if random.random() < 0.85 else None for n in range(n_pieces)]
    nodes = [Subtrees.of(*each) for each in enumerate(leaves)]
    while len(nodes) > 1:
        at = random.randrange(len(nodes) - 1)
        nodes[at : at + 2] = [nodes[at].merge(nodes[at + 1])]
    assert nodes[0].total() == fixed_tree(leaves)
    assert len(nodes[0].parts) == n_pieces.bit_count()


def stored(n_cells=1, is_continuation=False):
    return Piece(iter, fetches=(SimpleNamespace(n_cells=n_cells, is_continuation=is_continuation),))


def cut(monkeypatch, pieces, n_threads, longest=256):
    monkeypatch.setattr(cluster, "threads_in_all", lambda: n_threads)
    return [run.pieces for run in runs_of(pieces, longest, True, None)]


@pytest.mark.parametrize("piece", [Piece(iter), stored(), stored(2**26)])
def test_runs_hold_every_piece_once_and_in_order(monkeypatch, piece):
    for n_pieces in (1, 2, 7, 16, 33, 300):
        for n_threads, longest in [(1, 256), (2, 1), (2, 3), (3, 256), (64, 256)]:
            runs = cut(monkeypatch, [piece] * n_pieces, n_threads, longest)
            assert [number for run in runs for number in run] == list(range(n_pieces))
            assert all(1 <= len(run) <= longest for run in runs)
            assert len(runs) >= min(n_threads, n_pieces)


def test_each_thread_fetches_an_equal_stretch(monkeypatch):
    expected = [range(*ends) for ends in pairwise([0, 4, 8, 12])]
    assert cut(monkeypatch, [stored()] * 12, 3) == expected


def test_the_parts_of_a_row_group_share_a_task(monkeypatch):
    assert cut(monkeypatch, [stored(), stored(is_continuation=True)], 2) == [range(2)]
