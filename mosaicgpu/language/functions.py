"""Elementwise functions. Integers become float32 where a function needs floats, and narrow floats compute in it."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect.ops import arithmetic
from mosaicgpu.dtypes import is_float
from mosaicgpu.language.tracing import emit
from mosaicgpu.language.values import Value, apply_op, math_function, promoted, scalar_operand
from mosaicgpu.static import static_int


def minimum(a: Any, b: Any, /) -> Value:
    """The lesser of each pair of elements, or NaN if either is."""
    return apply_op(arithmetic.minimum, *promoted(a, b))


def maximum(a: Any, b: Any, /) -> Value:
    """The greater of each pair of elements, or NaN if either is."""
    return apply_op(arithmetic.maximum, *promoted(a, b))


def fma(a: Any, b: Any, c: Any, /) -> Value:
    """`a * b + c`, rounded once."""
    a, b, c = promoted(a, b, c)
    return apply_op(arithmetic.fma, a, b, c) if is_float(a.dtype) else a * b + c


def divide(a: Any, b: Any, /, *, approx: bool = False) -> Value:
    """`a / b`. With `approx`, it is a product with the hardware's reciprocal."""
    return apply_op(arithmetic.approximate_divide if approx else arithmetic.divide, *promoted(a, b, as_floats=True))


def exp(x: Any, /, *, approx: bool = False) -> Value:
    """e to the power of `x`. With `approx`, it is faster and looser."""
    return math_function("exp", x, approx=approx)


def exp2(x: Any, /, *, approx: bool = False) -> Value:
    """2 to the power of `x`. With `approx`, it is faster and looser."""
    return math_function("exp2", x, approx=approx)


def log(x: Any, /, *, approx: bool = False) -> Value:
    """The natural logarithm. With `approx`, it is faster and looser."""
    return math_function("log", x, approx=approx)


def log2(x: Any, /, *, approx: bool = False) -> Value:
    """The logarithm to base 2. With `approx`, it is faster and looser."""
    return math_function("log2", x, approx=approx)


def sqrt(x: Any, /, *, approx: bool = False) -> Value:
    """The square root. With `approx`, it is faster and looser."""
    return math_function("sqrt", x, approx=approx)


def rsqrt(x: Any, /, *, approx: bool = False) -> Value:
    """The reciprocal of the square root. With `approx`, it is faster and looser."""
    return math_function("rsqrt", x, approx=approx)


def sin(x: Any, /, *, approx: bool = False) -> Value:
    """The sine. With `approx`, it is faster and looser."""
    return math_function("sin", x, approx=approx)


def cos(x: Any, /, *, approx: bool = False) -> Value:
    """The cosine. With `approx`, it is faster and looser."""
    return math_function("cos", x, approx=approx)


def tanh(x: Any, /, *, approx: bool = False) -> Value:
    """The hyperbolic tangent. With `approx`, it is faster and looser."""
    return math_function("tanh", x, approx=approx)


def erf(x: Any, /, *, approx: bool = False) -> Value:
    """The error function. With `approx`, it is faster and looser."""
    return math_function("erf", x, approx=approx)


def multiple_of(value: Any, multiple: int) -> Value:
    """Asserts that an integer scalar is a multiple. Wider accesses may follow from it, and the simulator checks it."""
    multiple = static_int(multiple, "The multiple", 1)
    return Value(emit(arithmetic.multiple_of, scalar_operand(value), multiple=multiple).result)
