"""Constants and elementwise ops. Operands have one shape, type and layout; the tracer broadcasts and promotes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from mosaicgpu.dialect.affine import Affine, affine_of, note_affine, unknown
from mosaicgpu.dialect.ir import Op, OpKind, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_index, layout_mismatch
from mosaicgpu.dialect.types import ArrayType, scalar_type
from mosaicgpu.dtypes import BOOL, DType, is_float, is_integer
from mosaicgpu.errors import KernelError

_DOMAINS: dict[str, Callable[[DType], bool]] = {
    "any values": lambda dtype: True,
    "numbers": lambda dtype: dtype != BOOL,
    "floats": is_float,
    "integers": is_integer,
    "integers or bools": lambda dtype: not is_float(dtype),
}


def _common_type(first: Value, *others: Value, dtypes: bool = True) -> ArrayType:
    for other in others:
        if other.array.shape != first.array.shape or (dtypes and other.array.dtype != first.array.dtype):
            raise KernelError(f"Elementwise operands must have one type, but they are {first.type} and {other.type}.")
        if other.array.layout != first.array.layout:
            raise layout_mismatch(first, other)
    return first.array


def _elementwise(name: str, arity: int, domain: str, result: DType | None = None) -> OpKind:
    def check(scope: Scope, *operands: Value) -> ArrayType:
        if len(operands) != arity:
            raise KernelError(f"mg.{name} takes {arity} operands, not {len(operands)}.")
        common = _common_type(*operands)
        if not _DOMAINS[domain](common.dtype):
            raise KernelError(f"`{name}` takes {domain}, but got {common}.", hint="convert it with `.astype`.")
        return common if result is None else replace(common, dtype=result)

    return define(f"mg.{name}", pure=True)(check)


negative = _elementwise("negative", 1, "numbers")
absolute = _elementwise("absolute", 1, "any values")
invert = _elementwise("invert", 1, "integers or bools")
add = _elementwise("add", 2, "any values")
subtract = _elementwise("subtract", 2, "numbers")
multiply = _elementwise("multiply", 2, "any values")
divide = _elementwise("divide", 2, "floats")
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
    if _common_type(condition, if_true, dtypes=False).dtype != BOOL:
        raise KernelError(f"The condition of `where` must be bool, but it is {condition.type}.")
    return _common_type(if_true, if_false)


@define("mg.cast", pure=True)
def cast(scope: Scope, value: Value, *, dtype: DType) -> ArrayType:
    return replace(value.array, dtype=dtype)


@define("mg.constant", pure=True)
def constant(scope: Scope, *, value: bool | int | float, dtype: DType) -> ArrayType:
    return scalar_type(dtype)


@define("mg.multiple_of")
def multiple_of(scope: Scope, value: Value, *, multiple: int) -> ArrayType:
    check_index(value, "What `multiple_of` speaks of")
    known = affine_of(value)
    if known.constant % math.gcd(known.step, multiple):
        raise KernelError(f"This value is never a multiple of {multiple}.")
    return value.array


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
_integer_facts(cast)(lambda a, dtype: a)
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
