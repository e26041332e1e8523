"""Data on which products are exact, so that every result is compared bit for bit."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.testing import assert_same
from tests.support import bf16, small_integers

ORDERS = list(itertools.product([False, True], repeat=2))
e4m3, e5m2 = jnp.float8_e4m3fn, jnp.float8_e5m2


def integers(*shapes, dtype=bf16):
    return [small_integers(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def wide(x):
    return np.asarray(x).astype(np.float64)


def stored(x, transposed):
    return x.swapaxes(-1, -2) if transposed else x


def assert_rounded(found, exact, dtype=bf16):
    """The sign of a zero depends on the order of a sum."""
    assert_same(np.asarray(found) + np.zeros((), found.dtype), (exact + 0.0).astype(dtype))


def two_device_mesh():
    return jax.sharding.Mesh(jax.devices()[:2], ("x",))
