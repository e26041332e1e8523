"""The element types, in the families that the manual gives rules for."""

import jax.numpy as jnp
import numpy as np


def _types(names):
    return tuple(jnp.dtype(name) for name in names.split())


BOOL, I8, U8, I32, F32, E8M0, E2M1 = _types("bool int8 uint8 int32 float32 float8_e8m0fnu float4_e2m1fn")
WIDE = _types("int64 uint64")
PLAIN_INTEGERS = _types("int8 uint8 int16 uint16 int32 uint32") + WIDE
PLAIN_FLOATS = _types("float16 bfloat16 float32")
TINY_INTEGERS = _types("int4 uint4")
TINY_FLOATS = _types("float8_e4m3fn float8_e5m2 float8_e8m0fnu float4_e2m1fn")
INTEGERS = PLAIN_INTEGERS + TINY_INTEGERS
FLOATS = PLAIN_FLOATS + TINY_FLOATS
NUMBERS = INTEGERS + FLOATS
ALL = (BOOL, *NUMBERS)


def width(dtype):
    return 4 if dtype in (*TINY_INTEGERS, E2M1) else 8 * np.dtype(dtype).itemsize


def promote_together(a, b):
    """Whether an operator takes these two types."""
    pair = {a, b}
    if len(pair) == 1 or BOOL in pair:
        return True
    if pair & set(TINY_INTEGERS):
        return False
    if pair & set(TINY_FLOATS):
        return not pair <= set(FLOATS)
    return not (WIDE[1] in pair and "i" in (a.kind, b.kind))  # That would take a float64.


def spell(dtype):
    return f"jnp.{dtype.name}"
