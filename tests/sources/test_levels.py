"""Numbering levels, against a plain dictionary."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from dlinear.sources.levels import MISSING, UNSEEN, Coder, KnownLevels, Levels, canonical

ODD = ["b", "", "12", "null", "é", 12, -(2**70), 0.1, True, None]


def test_packed_levels_come_back_as_they_were():
    unpacked = pickle.loads(pickle.dumps(Levels.of(ODD)))
    assert list(map(repr, unpacked)) == list(map(repr, ODD))
    assert list(Levels.of([])) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_union_keeps_the_first_codes(seed):
    random = np.random.default_rng(seed)
    a, b = ([ODD[i] for i in random.permutation(10)[: random.integers(10)]] for _ in range(2))
    for other in (b, a[:2], [*a, "new"]):
        union, codes = Levels.of(a).union(Levels.of(other))
        assert list(union) == list(dict.fromkeys(a + other))
        assert [union[code] for code in codes] == other


@pytest.mark.parametrize(
    "values", [["a", " a", "b", None, "c\0"], [3, 2**60, None, -1], [2.0, 0.5, np.nan]]
)
@pytest.mark.parametrize("is_known", [False, True])
def test_codes_follow_dictionaries_that_grow_and_change(values, is_known):
    known = [canonical(values[0]), canonical(values[-2]) or "other"]
    coder = Coder("x", KnownLevels(known) if is_known else None)
    for batch in (values[:1], values[:2], values, values[::-1], values[1:2]):
        codes = coder.codes(pa.array(batch, pa.array(values).type))
        for level, code in zip(map(canonical, batch), codes, strict=True):
            if level is None or (is_known and level not in known):
                assert code == (MISSING if level is None else UNSEEN)
            else:
                assert coder.levels[code] == level
    assert len(set(coder.levels)) == len(coder)
