"""Compile time is linear in a kernel's size, and that size has a limit."""

import time

import jax.numpy as jnp
import pytest

import mosaicgpu as mg
from benchmarks import bandwidth, scaling
from mosaicgpu import testing
from tests.support import compiled, refused, spec


@pytest.mark.parametrize("step", [scaling.arithmetic, scaling.global_memory, scaling.reductions])
def test_ten_times_the_ops_take_at_most_twelve_times_as_long(step):
    """A busy machine only ever adds time, so the best of a few pairs of runs counts."""
    scaling.seconds_to_ptx(step, 1)
    growths = (scaling.seconds_to_ptx(step, 300, salt) / scaling.seconds_to_ptx(step, 30, salt) for salt in range(4))
    assert any(growth <= 12 for growth in growths)


@pytest.mark.parametrize(
    ("shape", "function", "limit"),
    [((), abs, "50,000 ops"), ((128, 128), abs, "500,000 operations"), ((128, 128), mg.sin, "500,000 operations")],
)
def test_a_kernel_past_the_limit_is_refused_quickly(shape, function, limit):
    def body(x, out):
        v = x[...]
        for _ in range(10**9):
            v = function(v)  # <-

    start = time.process_time()
    with refused(f"past the limit of {limit}[^F]*Fix: Python loops unroll", mg.ResourceError):
        compiled(body, spec(shape), spec(shape))
    assert time.process_time() - start < 20


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_the_bandwidth_benchmarks_kernels(dtype):
    x = testing.random_array((128, 256), dtype)
    testing.assert_same(bandwidth.transpose(jnp.asarray(x)), x.T)
    testing.assert_same(bandwidth.elementwise(jnp.negative, jnp.asarray(x[:31, :99])), -x[:31, :99])
