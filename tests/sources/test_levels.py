"""Numbering levels, against a plain dictionary."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from dlinear.sources.coder import MISSING, UNSEEN, Coder, KnownLevels
from dlinear.sources.levels import Levels, canonical, in_order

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


@pytest.mark.parametrize("seed", range(3))
def test_many_texts_are_numbered_as_a_dict_would(seed):
    random = np.random.default_rng(seed)
    texts = ["".join(random.choice(list("abé"), n)) for n in random.integers(9, size=3000)]
    coder, expected = Coder("x", None), {text: i for i, text in enumerate(dict.fromkeys(texts))}
    codes = [coder.codes(pa.array(texts)[start : start + 1000]) for start in (0, 1000, 2000)]
    assert np.concatenate(codes).tolist() == [expected[text] for text in texts]
    known = list(expected)[::2]
    found = Coder("x", KnownLevels(known)).codes(pa.array(texts))
    assert found.tolist() == [UNSEEN if expected[t] % 2 else expected[t] // 2 for t in texts]


def test_text_is_not_taken_for_the_number_whose_key_it_spells():
    coder = Coder("x", KnownLevels([12, None, "12"]))
    assert coder.codes(pa.array([" 12", " null", "12"])).tolist() == [2, UNSEEN, 2]
    assert coder.codes(pa.array([12, 13, None])).tolist() == [0, UNSEEN, MISSING]


@pytest.mark.parametrize("known", [[False, True], [0, 1]])
@pytest.mark.parametrize("dtype", [pa.bool_(), pa.int8(), pa.int64(), pa.float64()])
def test_booleans_and_the_numbers_0_and_1_are_the_same_levels(known, dtype):
    values = pa.array([1, 0, None, 1]).cast(dtype)
    assert Coder("x", KnownLevels(known)).codes(values).tolist() == [1, 0, MISSING, 1]
    assert Coder("x", KnownLevels(known)).codes(pa.array([1, 2])).tolist() == [1, UNSEEN]


def test_packed_levels_sort_as_plain_ones_and_keep_their_spellings():
    levels = Levels.of([*ODD, canonical(" a"), "\U0001f600", "\uffff"])
    listed = levels.take(levels.sorted_codes())
    assert list(map(repr, listed)) == list(map(repr, in_order(levels)))
    assert listed[list(listed).index("a")].given == " a"
