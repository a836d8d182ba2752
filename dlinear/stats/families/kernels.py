"""Compiled loops of the families. NumPy takes the exponentials, which numba does not vectorise."""

from numba import float64, int64

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.compiling import kernel, read


@kernel(read(int64), int64, read(float64), float64[::1], float64[::1])
def finish_logistic(
    target: Ints, positive: int, predictor: Floats, loss: Floats, decay: Floats
) -> None:
    """From loss = log(1 + d) and d = exp(-|e|), to the loss and, in place of d, the residual."""
    for row in range(len(target)):
        sign = -1.0 if target[row] == positive else 1.0
        against = sign * predictor[row]
        loss[row] += max(against, 0.0)
        decay[row] = sign * (1.0 if against > 0 else decay[row]) / (1.0 + decay[row])
