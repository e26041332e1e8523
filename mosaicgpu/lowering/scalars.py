"""What elementwise ops do to one register. Each means what it means in `jax.numpy`, at every edge value."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from llvmlite import ir

from mosaicgpu.dtypes import BOOL, DType, is_float, is_signed
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import F32, I1

# `function(emitter, dtype of the operands, *registers)`
Function: TypeAlias = Callable[..., ir.Value]


def _instruction(*, floats: str = "", integers: str, bools: str = "") -> Function:
    def emit(e: Emitter, dtype: DType, *operands: ir.Value) -> ir.Value:
        name = floats if is_float(dtype) else bools if dtype == BOOL and bools else integers
        return getattr(e.builder, name)(*operands)

    return emit


def overloaded(e: Emitter, name: str, *operands: ir.Value) -> ir.Value:
    type = operands[0].type
    suffix = f"v{type.count}{type.element.intrinsic_name}" if isinstance(type, ir.VectorType) else type.intrinsic_name
    return e.intrinsic(f"{name}.{suffix}", type, *operands)


def _extremum(name: str) -> Function:
    def emit(e: Emitter, dtype: DType, a: ir.Value, b: ir.Value) -> ir.Value:
        # llvm.minimum and llvm.maximum pass NaN on.
        return overloaded(e, name if is_float(dtype) else ("s" if is_signed(dtype) else "u") + name[:3], a, b)

    return emit


def _comparison(relation: str) -> Function:
    def emit(e: Emitter, dtype: DType, a: ir.Value, b: ir.Value) -> ir.Value:
        if is_float(dtype):
            return (e.builder.fcmp_unordered if relation == "!=" else e.builder.fcmp_ordered)(relation, a, b)
        return (e.builder.icmp_signed if is_signed(dtype) else e.builder.icmp_unsigned)(relation, a, b)

    return emit


def _absolute(e: Emitter, dtype: DType, a: ir.Value) -> ir.Value:
    if is_float(dtype):
        return overloaded(e, "fabs", a)
    return overloaded(e, "abs", a, I1(0)) if is_signed(dtype) else a


def _floor_division(e: Emitter, dtype: DType, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The quotient and remainder. LLVM leaves x / 0 and MIN / -1 undefined, so neither is ever computed."""
    builder, zero, one, minus_one = e.builder, a.type(0), a.type(1), a.type(-1)
    if isinstance(b, ir.Constant) and b.constant > 0 and b.constant.bit_count() == 1:
        shift = builder.ashr if is_signed(dtype) else builder.lshr
        return shift(a, a.type(b.constant.bit_length() - 1)), builder.and_(a, a.type(b.constant - 1))
    by_zero = builder.icmp_signed("==", b, zero)
    if not is_signed(dtype):
        divisor = builder.select(by_zero, one, b)
        return builder.select(by_zero, minus_one, builder.udiv(a, divisor)), builder.urem(a, divisor)
    by_minus_one = builder.icmp_signed("==", b, minus_one)
    divisor = builder.select(builder.or_(by_zero, by_minus_one), one, b)
    quotient, rest = builder.sdiv(a, divisor), builder.srem(a, divisor)
    rounded_up = builder.and_(
        builder.icmp_signed("!=", rest, zero), builder.icmp_signed("<", builder.xor(rest, divisor), zero)
    )
    quotient = builder.select(by_minus_one, builder.neg(a), builder.sub(quotient, builder.zext(rounded_up, a.type)))
    undefined = builder.select(builder.icmp_signed("==", a, zero), minus_one, a.type(-2))  # As XLA gives it.
    return builder.select(by_zero, undefined, quotient), builder.select(rounded_up, builder.add(rest, divisor), rest)


def _shift(left: bool) -> Function:
    def emit(e: Emitter, dtype: DType, a: ir.Value, b: ir.Value) -> ir.Value:
        # LLVM leaves a shift by the whole width undefined, and miscompiles the usual guard at 64 bits. Halves are safe.
        shift = e.builder.shl if left else e.builder.ashr if is_signed(dtype) else e.builder.lshr
        count = overloaded(e, "umin", b, a.type(a.type.width))
        half = e.builder.lshr(count, a.type(1))
        return shift(shift(a, half), e.builder.sub(count, half))

    return emit


def _approximate_division(e: Emitter, dtype: DType, a: ir.Value, b: ir.Value) -> ir.Value:
    (quotient,) = e.ptx(
        "div.approx.ftz.f32 $0, $1, $2;", [F32], [e.builder.fpext(x, F32) for x in (a, b)], effects="none"
    )
    return e.builder.fptrunc(quotient, a.type)


# One instruction does these for a pair of 16-bit floats.
PAIRED = ("negative", "absolute", "add", "subtract", "multiply", "fma", "minimum", "maximum")

FUNCTIONS: dict[str, Function] = {
    "negative": _instruction(floats="fneg", integers="neg"),
    "absolute": _absolute,
    "invert": _instruction(integers="not_"),
    "population_count": lambda e, dtype, a: overloaded(e, "ctpop", a),
    "leading_zeros": lambda e, dtype, a: overloaded(e, "ctlz", a, I1(0)),
    "add": _instruction(floats="fadd", integers="add", bools="or_"),
    "subtract": _instruction(floats="fsub", integers="sub"),
    "multiply": _instruction(floats="fmul", integers="mul"),
    "divide": lambda e, dtype, a, b: e.builder.fdiv(a, b),
    "approximate_divide": _approximate_division,
    "fma": lambda e, dtype, a, b, c: overloaded(e, "fma", a, b, c),
    "floor_divide": lambda e, dtype, a, b: _floor_division(e, dtype, a, b)[0],
    "remainder": lambda e, dtype, a, b: _floor_division(e, dtype, a, b)[1],
    "minimum": _extremum("minimum"),
    "maximum": _extremum("maximum"),
    "bitwise_and": _instruction(integers="and_"),
    "bitwise_or": _instruction(integers="or_"),
    "bitwise_xor": _instruction(integers="xor"),
    "left_shift": _shift(left=True),
    "right_shift": _shift(left=False),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "select": lambda e, dtype, condition, a, b: e.builder.select(condition, a, b),
}
