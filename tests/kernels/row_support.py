"""References for the row ops, in float64. Each result comes with the size of the terms that make it."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.support import bf16, with_gradients

SLACK = 2.0**-19  # For float32 arithmetic, as a part of the size of the terms.


def inputs(shape, dtype=bf16, weight_dtype=None):
    """x, the weight and dy. Rows differ in scale, so that one row's summary will not do for another."""
    random = np.random.default_rng(0)
    x, dy = random.standard_normal((2, *shape), np.float32)
    x *= random.uniform(0.5, 2, (*shape[:-1], 1))
    return x.astype(dtype), random.normal(size=shape[-1]).astype(weight_dtype or dtype), (dy + 0.5).astype(dtype)


def _exact(*arrays):
    return (np.asarray(x, np.float64) for x in arrays)


def softmax_reference(x):
    with np.errstate(all="ignore"):
        (x,) = _exact(x)
        powers = np.exp(x - x.max(-1, keepdims=True))
        y = powers / powers.sum(-1, keepdims=True)
    return [(y, 4 * y)]


def softmax_gradient_reference(y, dy):
    y, dy = _exact(y, dy)
    return [(y * (dy - (y * dy).sum(-1, keepdims=True)), abs(y) * (abs(dy) + abs(y * dy).sum(-1, keepdims=True)))]


def norm_reference(x, weight, dy, eps=1e-6):
    """The result, dx and the weight's gradient."""
    x, weight, dy = _exact(x, weight, dy)
    scale = ((x * x).mean(-1, keepdims=True) + eps) ** -0.5
    normed, weighted, rows = x * scale, dy * weight, tuple(range(x.ndim - 1))
    dx = scale * (weighted - normed * (normed * weighted).mean(-1, keepdims=True))
    dx_size = scale * (abs(weighted) + abs(normed) * abs(normed * weighted).mean(-1, keepdims=True))
    return [
        (normed * weight, abs(normed * weight)),
        (dx, dx_size),
        ((dy * normed).sum(rows), abs(dy * normed).sum(rows)),
    ]


def assert_close(results, expected):
    """Within one rounding to the result's type, and NaN in the same places."""
    for number, (found, (exact, size)) in enumerate(zip(results, expected, strict=True)):
        info, (found,) = jnp.finfo(found.dtype), _exact(found)
        assert found.shape == exact.shape and (np.isnan(found) == np.isnan(exact)).all(), f"result {number}"
        least = max(float(info.smallest_subnormal), 2.0**-126)
        excess = np.nan_to_num(abs(found - exact) / (float(info.eps) / 2 * abs(exact) + SLACK * size + least))
        assert excess.max() <= 1, f"result {number} is off by {excess.max():.3g} times its bound"


def check_softmax(function, x, dy):
    y, dx = jax.jit(with_gradients(function))(x, dy)
    assert y.dtype == dx.dtype == x.dtype
    assert_close([y], softmax_reference(x))
    assert_close([dx], softmax_gradient_reference(y, dy))  # The gradient is that of the rounded result, now checked.


def check_norm(function, x, weight, dy, eps=1e-6):
    results = jax.jit(with_gradients(function))(x, weight, dy)
    assert [each.dtype for each in results] == [x.dtype, x.dtype, weight.dtype]
    assert_close(results, norm_reference(x, weight, dy, eps))
