"""Exact arithmetic on float32 powers of two, by their exponent fields."""

from __future__ import annotations

from mosaicgpu.dtypes import F32, I32, U32
from mosaicgpu.language.values import Value

BIAS = 127
MANTISSA_BITS = 23
ONE = BIAS << MANTISSA_BITS


def exponent_field(x: Value) -> Value:
    return x.astype(F32).bitcast(I32) >> MANTISSA_BITS & 0xFF


def with_exponent_field(field: Value) -> Value:
    return (field << MANTISSA_BITS).bitcast(F32)


def inverse(power: Value) -> Value:
    """For powers from 2^-126 to 2^126."""
    return (2 * ONE - power.bitcast(U32)).bitcast(F32)


def halves(power: Value) -> tuple[Value, Value]:
    """2^e as 2^floor(e/2) and 2^ceil(e/2). NaN stays in the second."""
    low = with_exponent_field((power.bitcast(U32) + ONE) >> (MANTISSA_BITS + 1))
    return low, power * inverse(low)
