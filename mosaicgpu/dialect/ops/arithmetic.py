"""Constants and elementwise ops. Operands have one shape, type and layout; the tracer broadcasts and promotes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from mosaicgpu.dialect.affine import Affine, affine_of, note_affine, unknown
from mosaicgpu.dialect.ir import Op, OpKind, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_index, common_type
from mosaicgpu.dialect.splitting import Dimension, Duty, aligned, shape_of
from mosaicgpu.dialect.types import ArrayType, array_type, scalar_type
from mosaicgpu.dtypes import BOOL, F32, DType, bit_width, integer_range, is_float, is_integer, is_storage_only
from mosaicgpu.errors import KernelError, LayoutError

# The functions of `mg.math`, by their names in C, with the number of operands of each.
MATH_FUNCTIONS = {
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "cbrt"), 1),
    **dict.fromkeys(
        ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1
    ),
    **dict.fromkeys(("erf", "erfc", "erfinv", "lgamma", "floor", "ceil", "rint", "round"), 1),
    **dict.fromkeys(("pow", "atan2", "fmod"), 2),
}
APPROXIMATE_FUNCTIONS = ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf")

_DOMAINS: dict[str, Callable[[DType], bool]] = {
    "any values": lambda dtype: True,
    "numbers": lambda dtype: dtype != BOOL,
    "floats": is_float,
    "integers": is_integer,
    "integers or bools": lambda dtype: not is_float(dtype),
}


def _elementwise(name: str, arity: int, domain: str, result: DType | None = None) -> OpKind:
    def check(scope: Scope, *operands: Value) -> ArrayType:
        if len(operands) != arity:
            raise KernelError(f"mg.{name} takes {arity} operands, not {len(operands)}.")
        common = common_type(*operands)
        if is_storage_only(common.dtype) or not _DOMAINS[domain](common.dtype):
            raise KernelError(f"`{name}` takes {domain}, but got {common}.", hint="convert it with `.astype`.")
        return common if result is None else replace(common, dtype=result)

    kind = define(f"mg.{name}", pure=True)(check)
    kind.splits(aligned)
    return kind


negative = _elementwise("negative", 1, "numbers")
absolute = _elementwise("absolute", 1, "any values")
invert = _elementwise("invert", 1, "integers or bools")
population_count = _elementwise("population_count", 1, "integers")
leading_zeros = _elementwise("leading_zeros", 1, "integers")
add = _elementwise("add", 2, "any values")
subtract = _elementwise("subtract", 2, "numbers")
multiply = _elementwise("multiply", 2, "any values")
divide = _elementwise("divide", 2, "floats")
approximate_divide = _elementwise("approximate_divide", 2, "floats")
fma = _elementwise("fma", 3, "floats")
floor_divide = _elementwise("floor_divide", 2, "integers")
remainder = _elementwise("remainder", 2, "integers")
minimum = _elementwise("minimum", 2, "any values")
maximum = _elementwise("maximum", 2, "any values")
bitwise_and = _elementwise("bitwise_and", 2, "integers or bools")
bitwise_or = _elementwise("bitwise_or", 2, "integers or bools")
bitwise_xor = _elementwise("bitwise_xor", 2, "integers or bools")
left_shift = _elementwise("left_shift", 2, "integers")
right_shift = _elementwise("right_shift", 2, "integers")
equal = _elementwise("equal", 2, "any values", BOOL)
not_equal = _elementwise("not_equal", 2, "any values", BOOL)
less = _elementwise("less", 2, "any values", BOOL)
less_equal = _elementwise("less_equal", 2, "any values", BOOL)


@define("mg.select", pure=True)
def select(scope: Scope, condition: Value, if_true: Value, if_false: Value) -> ArrayType:
    if common_type(condition, if_true, dtypes=False).dtype != BOOL:
        raise KernelError(f"The condition of `where` must be bool, but it is {condition.type}.")
    return common_type(if_true, if_false)


@define("mg.math", pure=True)
def math_(scope: Scope, *operands: Value, function: str, approx: bool = False) -> ArrayType:
    if MATH_FUNCTIONS.get(function) != len(operands) or (approx and function not in APPROXIMATE_FUNCTIONS):
        raise KernelError(f"There is no {'approximate ' * approx}function {function!r} of {len(operands)} operands.")
    if (common := common_type(*operands)).dtype != F32:
        raise KernelError(f"mg.math takes float32, but got {common}.")
    return common


def _keeps_bits(op: Op) -> bool:
    """Between integers a cast only renames, unless it clamps them or packs another number of them in a word."""
    old, new = op.operands[0].array.dtype, op["dtype"]
    packed_alike = min(bit_width(old), 32) == min(bit_width(new), 32)
    return is_integer(old) and is_integer(new) and packed_alike and (old == new or not op["saturate"])


@define("mg.cast", pure=True, keeps_registers=_keeps_bits)
def cast(scope: Scope, value: Value, *, dtype: DType, saturate: bool = False) -> ArrayType:
    """With `saturate`, what lies beyond the range of `dtype`, infinities too, becomes its nearest finite value."""
    return replace(value.array, dtype=dtype)


@define("mg.bitcast", pure=True, keeps_registers=True)
def bitcast(scope: Scope, value: Value, *, dtype: DType) -> ArrayType:
    """To a narrower type it adds a last axis, and to a wider one it takes that away. Low bits come first."""
    source = value.array
    old, new = bit_width(source.dtype), bit_width(dtype)
    if BOOL in (source.dtype, dtype):
        raise KernelError("A bool has no fixed bits to cast.", hint="convert it with `.astype`.")
    if new < old:
        return array_type((*source.shape, old // new), dtype, source.layout.expand(-1), scope.warps)
    if new == old:
        return replace(source, dtype=dtype)
    if source.shape[-1:] != (new // old,) or source.layout.tile[-1] != 1:
        raise LayoutError(
            f"To make {dtype.name} of {source}, each thread must hold all of a last axis of {new // old}."
        )
    return ArrayType(source.shape[:-1], dtype, source.layout.reduce(-1))


@define("mg.constant", pure=True)
def constant(scope: Scope, *, value: bool | int | float, dtype: DType) -> ArrayType:
    kind = float if is_float(dtype) else int if is_integer(dtype) else bool
    if type(value) is not kind or (kind is int and value not in integer_range(dtype)):
        raise KernelError(f"{value!r} is no constant of type {dtype.name}.")
    return scalar_type(dtype)


@define("mg.multiple_of")
def multiple_of(scope: Scope, value: Value, *, multiple: int) -> ArrayType:
    check_index(value, "What `multiple_of` speaks of")
    known = affine_of(value)
    if not 1 <= multiple < 2**63:
        raise KernelError(f"A multiple is a positive 64-bit integer, not {multiple}.")
    if known.constant % math.gcd(known.step, multiple):
        raise KernelError(f"This value is never a multiple of {multiple}.")
    return value.array


multiple_of.effects(lambda op: [])


def _common_axes(op: Op) -> Iterator[Dimension]:
    return aligned(op, range(min(len(shape_of(op.operands[0])), len(shape_of(op.result)))))


for _kind in (select, math_, cast):
    _kind.splits(aligned)
bitcast.splits(_common_axes, obstacle="joins the elements along that axis")
constant.splits(duty=Duty.EACH)
multiple_of.splits(duty=Duty.EACH)


def _integer_facts(*kinds: OpKind) -> Callable[[Callable[..., Affine | int]], None]:
    """Decorates a function from the operands' forms to the result's, or to a multiple of it."""

    def register(derive: Callable[..., Affine | int]) -> None:
        def record(op: Op) -> None:
            numbers = op.operands[1:] if op.kind is select else op.operands
            if all(not v.array.shape and is_integer(v.array.dtype) for v in (*numbers, op.result)):
                known = derive(*map(affine_of, numbers), **op.attributes)
                note_affine(op.result, unknown(op.result, known) if isinstance(known, int) else known)

        for kind in kinds:
            kind.facts(record)

    return register


_integer_facts(constant)(lambda value, dtype: Affine(value))
_integer_facts(cast)(lambda a, dtype, saturate=False: 1 if saturate else a)
_integer_facts(negative)(lambda a: a * -1)
_integer_facts(add)(lambda a, b: a + b)
_integer_facts(subtract)(lambda a, b: a - b)
_integer_facts(minimum, maximum, select)(lambda a, b: math.gcd(a.multiple, b.multiple))
_integer_facts(remainder)(lambda a, b: math.gcd(a.multiple, b.multiple))
_integer_facts(floor_divide)(lambda a, b: (b.static and b.static > 0 and a.divided(b.static)) or 1)
_integer_facts(left_shift)(lambda a, b: a * (1 << b.static) if b.static is not None and 0 <= b.static < 64 else 1)
_integer_facts(bitwise_and)(lambda a, b: max(a.multiple & -a.multiple, b.multiple & -b.multiple))
_integer_facts(multiple_of)(lambda a, multiple: a if a.multiple % multiple == 0 else math.lcm(a.multiple, multiple))


@_integer_facts(multiply)
def _product(a: Affine, b: Affine) -> Affine | int:
    if b.static is not None:
        return a * b.static
    return a.multiple * b.multiple if a.static is None else b * a.static
