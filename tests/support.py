"""Helpers for tests that run kernels on whichever backend is present."""

import contextlib
import linecache
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg

bf16, f16, f32, i32 = jnp.bfloat16, jnp.float16, jnp.float32, jnp.int32


def spec(shape, dtype=f32):
    return jax.ShapeDtypeStruct(shape, dtype)


def run(body, out_shape, *arguments, **options):
    return jax.tree.map(np.asarray, mg.kernel(out_shape=out_shape, **options)(body)(*arguments))


def compiled(body, out_shape, *arguments, **options):
    (kernel,) = mg.compile(mg.kernel(out_shape=out_shape, **options)(body), *arguments, arch="sm_90a")
    return kernel


def op_names(kernel, *wanted):
    """The kernel's ops of the wanted kinds, in program order."""
    return [name for name in re.findall(r"(?:^ *|= )mg\.([\w.]+)", kernel.dialect, re.M) if name in wanted]


def small_integers(shape, dtype, seed=0):
    """Data whose products and sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def patterns(shape, dtype, seed=0):
    """Random bits, short of those of infinities and NaNs."""
    raw = np.random.default_rng(seed).integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
    raw[..., -1] &= 0xBF
    return raw[..., 0] > 100 if dtype is bool else raw.view(dtype)[..., 0]


def assert_same(actual, expected):
    """Equal in shape, type and value, down to the sign of zero. One NaN is as good as another."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if jnp.issubdtype(expected.dtype, jnp.floating):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))
    np.testing.assert_array_equal(actual, expected)


@contextlib.contextmanager
def refused(match, kind=mg.KernelError):
    """Expects an error that shows the line of the test which ends in `# <-`."""
    with pytest.raises(kind, match=match) as caught:
        yield caught
    location = caught.value.location
    line = linecache.getline(location.file, location.line).strip()
    assert line.endswith("# <-"), str(caught.value)
    assert line in str(caught.value)
