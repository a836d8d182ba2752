"""Every summary of some parts, once merged, is the summary of the whole."""

from functools import partial

import numpy as np
import pytest

from dlinear.stats.summaries.gram import Gram, with_target
from dlinear.stats.summaries.qr import QRFactor
from dlinear.stats.summaries.tally import Tally
from tests.summaries import assert_merges, random_block

NUMBERS = random_block(offset=np.linspace(0, 1, 200), slopes=(None, np.linspace(-1, 2, 200)))
CLASSES = random_block(n_classes=3)
COEFFICIENTS = np.linspace(-1, 1, NUMBERS.n_columns)


@pytest.mark.parametrize("block", [NUMBERS, CLASSES])
def test_gram(block):
    assert_merges(lambda rows: Gram.of(with_target(rows)), block, lambda g: g.about(np.ones(4)))


def test_qr_factor():
    mixing = np.eye(NUMBERS.n_columns)[:, 1:4]
    summarise = partial(QRFactor.of, shift=NUMBERS.shift, mixing=mixing, solution=COEFFICIENTS)
    assert_merges(
        summarise, NUMBERS, lambda qr: (qr.factor.T @ qr.factor, qr.products, qr.gradient.sum(0))
    )


def test_tally():
    assert_merges(partial(Tally.of, n_classes=3, piece=0), CLASSES)
