"""Mathematical functions of one float32 register or two."""

from __future__ import annotations

import math

from llvmlite import ir

from mosaicgpu import dtypes
from mosaicgpu.errors import Location
from mosaicgpu.lowering.scalars import overloaded
from mosaicgpu.nvvm import libdevice
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import F32, constant

_INSTRUCTIONS = ("sqrt", "floor", "ceil", "rint", "round")  # LLVM needs no library for these.
_LIBRARY_NAMES = {"rsqrt": "frsqrt_rn"}
_SPECIAL_FUNCTION_UNIT = {
    "exp2": "ex2.approx.ftz",
    "log2": "lg2.approx.ftz",
    "tanh": "tanh.approx",
    **{name: f"{name}.approx.ftz" for name in ("sqrt", "rsqrt", "sin", "cos")},
}


def exact(e: Emitter, function: str, location: Location | None, *operands: ir.Value) -> ir.Value:
    if function in _INSTRUCTIONS:
        return overloaded(e, function, *operands)
    libdevice.require_libdevice(function, location)
    return e.inlined_call(libdevice.PREFIX + _LIBRARY_NAMES.get(function, f"{function}f"), F32, *operands)


def approximate(e: Emitter, function: str, x: ir.Value) -> ir.Value:
    """One instruction of the special function unit, with a few products around it."""

    def number(value: float) -> ir.Value:
        return constant(value, dtypes.F32)

    if function == "exp":
        return approximate(e, "exp2", e.builder.fmul(x, number(math.log2(math.e))))
    if function == "log":
        return e.builder.fmul(approximate(e, "log2", x), number(math.log(2)))
    if function == "erf":
        # atanh(erf(x)) is close to a cubic. Its slope at 0 is exact, and the cubic term is fitted.
        slope = overloaded(e, "fma", e.builder.fmul(x, x), number(0.1009), number(2 / math.sqrt(math.pi)))
        return approximate(e, "tanh", e.builder.fmul(x, slope))
    return e.ptx(f"{_SPECIAL_FUNCTION_UNIT[function]}.f32 $0, $1;", [F32], [x], effects="none")[0]
