"""Arithmetic by `jax.numpy` on the CPU, one op at a time, from NumPy arrays to NumPy arrays.

XLA's CPU flushes what is subnormal in float32. The elements that this touches, and no others, come from NumPy.
"""

import jax
import jax.numpy as jnp
import numpy as np

from tests.generated import elements
from tests.generated.elements import BOOL, E2M1, E8M0, F32, FLOATS, I8, TINY_FLOATS, TINY_INTEGERS, U8, WIDE
from tests.support import converted

TINY = 2.0**-126
_PADDED = 4096


def call(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        return function(*arguments)


def _mode(*arrays_or_types):
    """64-bit mode is off, except for an op that is given a 64-bit type."""
    return jax.enable_x64(any(getattr(x, "dtype", x) in (*WIDE, np.dtype(np.float64)) for x in arrays_or_types))


def by_jax(function, *arrays):
    with _mode(*arrays):
        return np.asarray(function(*map(jnp.asarray, arrays)))


def _flat(function, *arrays):
    """An elementwise function, given one shape whatever the operands', so that JAX compiles it once for each type."""
    shape, size = arrays[0].shape, arrays[0].size
    padded = [np.resize(x, -(-size // _PADDED) * _PADDED) for x in arrays]
    return by_jax(function, *padded)[:size].reshape(shape)


def is_subnormal(x):
    """Also true of the least normal float32, to which a subnormal may have been rounded."""
    return (x != 0) & (abs(x) <= TINY)


def convert(x, dtype, saturate=False):
    x = np.asarray(x)
    if x.dtype == dtype and not saturate:
        return x
    if saturate:  # JAX has no such conversion.
        return np.asarray(converted(x, dtype, saturate))

    def cast(x):
        with _mode(x, dtype):
            return x.astype(dtype)

    result = _flat(cast, widen(x) if x.dtype == E2M1 else x)  # XLA makes e2m1's 6 the largest integer.
    if x.dtype in FLOATS:
        wide = x.astype(F32)
        by_manual = is_subnormal(wide) | (np.isnan(wide) & (dtype == E2M1))  # XLA goes by the NaN's sign.
        if by_manual.any():
            result = result.copy()
            result[by_manual] = converted(x[by_manual], dtype)
    return result


def promote(*operands):
    """Arrays and Python numbers, as arrays of their common type and shape."""
    with _mode(*(x for x in operands if isinstance(x, np.ndarray))):
        dtype = jnp.result_type(*operands)
    dtype = F32 if dtype == np.float64 else dtype
    return np.broadcast_arrays(
        *(convert(x, dtype) if isinstance(x, np.ndarray) else _number(x, dtype) for x in operands)
    )


def _number(x, dtype):
    return convert(np.float32(x), dtype) if dtype in FLOATS else np.array(x).astype(dtype)


def widen(x):
    """Tiny floats compute in float32 and tiny integers in 8 bits. JAX's own `uint4 >>` is arithmetic."""
    if x.dtype in TINY_INTEGERS:
        return x.astype(I8 if x.dtype == TINY_INTEGERS[0] else U8)
    return x.astype(F32) if x.dtype in TINY_FLOATS else x


def elementwise(function, *operands):
    """`function(module, *arrays)`, where the module is `jax.numpy`, or NumPy for subnormals."""
    operands = promote(*operands)
    dtype = operands[0].dtype
    result = _flat(lambda *arrays: function(jnp, *arrays), *map(widen, operands))
    if result.dtype != BOOL and dtype in TINY_FLOATS + TINY_INTEGERS:
        result = convert(result, dtype)
    if dtype not in FLOATS:
        return result
    wide = [x.astype(F32) for x in operands]
    kept = np.asarray(function(np, *wide))
    flushed = np.any([is_subnormal(x) for x in (*wide, kept) if x.dtype == F32], axis=0)
    return np.where(flushed, converted(kept, result.dtype), result)


def divide(a, b):
    if promote(a, b)[0].dtype not in FLOATS:  # Each integer goes straight to float32, as in `jnp.true_divide`.
        a, b = (convert(x, F32) if isinstance(x, np.ndarray) else x for x in (a, b))
    return elementwise(lambda _, a, b: a / b, a, b)


def divide_with_remainder(a, b):
    a, b = promote(a, b)
    if a.dtype not in FLOATS:
        return [elementwise(lambda _, a, b: a // b, a, b), elementwise(lambda _, a, b: a % b, a, b)]
    dtype, a, b = a.dtype, a.astype(F32), b.astype(F32)  # Narrow floats compute in float32, unlike JAX's.
    rest = np.fmod(a, b)  # What follows is JAX's formula. NumPy's gives other zeros and infinities.
    adjust = (rest != 0) & (np.sign(rest) != np.sign(b))
    quotient = (np.where(b == 0, a, a - rest) / b - adjust.astype(F32)).astype(np.float64)
    kept = np.copysign(np.floor(abs(quotient) + 0.5), quotient).astype(F32), np.where(adjust, rest + b, rest)
    flushed = np.any([is_subnormal(x) for x in (a, b, rest, a - rest, kept[1])], axis=0)
    results = _flat(jnp.floor_divide, a, b), _flat(jnp.remainder, a, b)
    return [convert(np.where(flushed, x, y), dtype) for x, y in zip(kept, results, strict=True)]


def _round_to_odd(rounded, error):
    """Makes a rounded float safe to round again, given the sign of what it lost."""
    is_even = rounded.view(f"u{rounded.itemsize}") & 1 == 0
    neighbour = np.nextafter(rounded, np.copysign(np.inf, error).astype(rounded.dtype))
    return np.where(is_even & np.isfinite(rounded) & (error != 0), neighbour, rounded)


def fma(*operands):
    """JAX has none. The product is exact in float64, and Knuth's two-sum gives what the sum loses."""
    a, b, c = promote(*operands)
    dtype, product, c = a.dtype, a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = np.asarray(product + c)
    share = total - product
    total = _round_to_odd(total, (product - (total - share)) + (c - share))
    single = total.astype(F32)
    return convert(_round_to_odd(single, total - single) if elements.width(dtype) == 16 else single, dtype)


def in_float64(function, *arrays):
    """Far more exact than a kernel, and no float32 is subnormal there."""
    wide = (x.astype(np.float64) for x in arrays)
    quiet = (np.where(np.isnan(x), np.nan, x) for x in wide)  # C's `pow(1, x)` is 1 only for a quiet NaN.
    return _flat(function, *np.broadcast_arrays(*quiet))


def bitcast(x, dtype):
    """NumPy's `view`, with 4-bit elements packed low half first."""
    old, new = elements.width(x.dtype), elements.width(dtype)
    raw = np.ascontiguousarray(x).reshape(-1).view(U8).reshape(x.size, -1)
    bits = np.unpackbits(raw, axis=1, bitorder="little")[:, :old].reshape(-1, new)
    shape = x.shape if old == new else (*x.shape[:-1], x.shape[-1] * old // new)
    return np.packbits(bits, axis=1, bitorder="little").view(dtype).reshape(shape)


def plus_zero(x):
    return np.where(x.astype(F32) == 0, np.zeros_like(x), x) if x.dtype in FLOATS and x.dtype != E8M0 else x


def without_nan(x):
    return np.where(np.isnan(x.astype(F32)), np.ones_like(x), x) if x.dtype in FLOATS else x
