"""What a generalised linear model asks of a row: a target in range, and some exposure."""

from dataclasses import replace

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.terms.encoding import Encoding


def check_range(block: Block, encoding: Encoding, origin: str) -> None:
    if (family := encoding.family) is None:
        return
    if (wrong := family.support.excludes(block.target) & (block.weight > 0)).any():
        raise DataError(
            f"Column {encoding.target!r} holds {block.target[wrong][0]:g} in {origin}, but the "
            f"{family.name} family needs values that are {family.support}. Choose another "
            "`family`, or leave those rows out with `where`."
        )


def with_exposure(block: Block, exposure: Floats, encoding: Encoding, origin: str) -> Block:
    """The block with log(exposure) added to its offset. That is -inf for none: a mean of 0."""
    name, counts = encoding.exposure, block.weight > 0
    if (negative := (exposure < 0) & counts).any():
        raise DataError(
            f"The exposure {name!r} holds {exposure[negative][0]:g} in {origin}, but must be 0 or "
            "more. Correct those rows, or leave them out with `where`."
        )
    if (impossible := (exposure == 0) & (np.abs(block.target) > 0) & counts).any():
        raise DataError(
            f"The exposure {name!r} is 0 in a row of {origin} where {encoding.target!r} is "
            f"{block.target[impossible][0]:g}, which no rate can explain. Correct those rows, or "
            "leave them out with `where`."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        offset = np.log(exposure)
    return replace(block, offset=offset if block.offset is None else offset + block.offset)
