"""A guard against weights so unequal that the light rows are lost in the heavy ones' rounding."""

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.rank import Factor, Factoring
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import CrossProducts


def check_rank_is_not_from_weights(
    design: Design, coordinates: Coordinates, factor: Factor
) -> None:
    """Weights above zero cannot change which terms are dependent, except through rounding."""
    if not (factor.null.size and design.survey.tally.is_weighted):
        return
    products = design.summarise("checking dependence", coordinates.shift, _unweighted)
    if len(Factoring(products.to_matrix(), coordinates).from_gram().kept) > len(factor.kept):
        raise DataError(
            f"The weights in {design.encoding.weight!r} are too unequal for float64: some terms "
            "rest on rows that weigh under 1e-12 of the others. Raise the smallest weights, or "
            "fit those rows apart."
        )


def _unweighted(block: Block) -> CrossProducts:
    return block.cross_products(np.ones(len(block)))
