"""What kernels need of the processor and numba lacks: addresses, prefetching and vector registers.

numba vectorises a loop of sums by itself, but then adds up each register's lanes separately.
"""

from typing import Any

import numba
from llvmlite import binding, ir
from numba.extending import intrinsic, models, register_model

_ASKED = numba.config.CPU_FEATURES
_FEATURES = binding.get_host_cpu_features().flatten() if _ASKED is None else _ASKED
# The float64 in a register. LLVM makes up four lanes from two registers where those are narrower.
LANES = 8 if "+avx512f" in _FEATURES.split(",") else 4

_INDEX = ir.IntType(32)
_REGISTER, _FOUR = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.DoubleType(), 4)


class _Lanes(numba.types.Type):
    pass


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, dtype: _Lanes) -> None:
        super().__init__(manager, dtype, _REGISTER)


_LANES = _Lanes("lanes")


@intrinsic
def pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


@intrinsic
def prefetch(_context: Any, address: Any) -> Any:
    """Start to bring a line into the cache. It is a hint, so any address is safe."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to_bytes = context.get_value_type(numba.types.voidptr)
        kind = ir.FunctionType(ir.VoidType(), [to_bytes, _INDEX, _INDEX, _INDEX])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [to_bytes], kind)
        to_read, to_keep, as_data = _INDEX(0), _INDEX(3), _INDEX(1)
        builder.call(hint, [builder.inttoptr(arguments[0], to_bytes), to_read, to_keep, as_data])

    return numba.void(address), generate


@intrinsic
def zero_lanes(_context: Any) -> Any:
    return _LANES(), lambda *_: _REGISTER([0.0] * LANES)


@intrinsic
def lanes_at(_context: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], _REGISTER.as_pointer()), align=8)

    return _LANES(address), generate


@intrinsic
def plus_product(_context: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a * b in each lane, rounded once if the processor can."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _LANES(total, a, b), generate


@intrinsic
def add_totals(_context: Any, address: Any, four: Any) -> Any:
    """Add to each of the four float64 at `address` all the lanes of one of `four` registers."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        def pair_sums(left: Any, right: Any, count: int = LANES) -> Any:
            evens, odds = (
                builder.shuffle_vector(left, right, ir.VectorType(_INDEX, count)(list(lanes)))
                for lanes in (range(0, 2 * count, 2), range(1, 2 * count, 2))
            )
            return builder.fadd(evens, odds)

        a, b, c, d = (builder.extract_value(arguments[1], index) for index in range(4))
        totals = pair_sums(pair_sums(a, b), pair_sums(c, d))
        if LANES == 8:
            totals = pair_sums(totals, totals, 4)
        cells = builder.inttoptr(arguments[0], _FOUR.as_pointer())
        builder.store(builder.fadd(builder.load(cells, align=8), totals), cells, align=8)

    return numba.void(address, four), generate
