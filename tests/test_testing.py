"""The helpers with which authors test their own layouts and kernels."""

import copy
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, find, settings
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing


@pytest.mark.parametrize(
    ("strategy", "wanted"),
    [
        (testing.shapes(), lambda shape: len(shape) == 3 and shape[1] % 3 == 0),
        (testing.dtypes(), lambda dtype: dtype == jnp.float4_e2m1fn),
        (testing.layouts((64, 64)), lambda layout: (0, 0) in layout.lanes),
        (testing.layouts((64, 64)), lambda layout: any(all(basis) for basis in layout.lanes)),
        (testing.layouts((64, 64), warps=32), lambda layout: len(layout.warps) == 5),
        (testing.transforms((8, 256), jnp.int4), lambda chosen: mg.Swizzle(128) in chosen),
        (testing.buffers((8, 6), bool), lambda buffer: {type(t) for t in buffer.transforms} == {mg.Tile, mg.Transpose}),
        (st.one_of(testing.layouts(()), st.none()), lambda layout: layout is not None and layout.rank == 0),
    ],
)
def test_strategies_reach_the_hard_cases(strategy, wanted):
    assert wanted(find(strategy, wanted, settings=settings(max_examples=2000, phases=[Phase.generate])))


def test_addresses_of_a_small_buffer():
    buffer = mg.Buffer((2, 4), np.int8, (mg.Tile(2, 2),))
    assert testing.addresses(buffer).tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_random_arrays_hold_edge_values_and_repeat():
    x = testing.random_array((40, 50), np.float16, seed=3)
    assert {np.inf, -np.inf, 65504, 2.0**-24} <= set(x.ravel().tolist())
    assert x.tobytes() == testing.random_array((40, 50), np.float16, seed=3).tobytes()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.float32([0.0]), np.float32([-0.0])),
        (np.float32([1]), np.float16([1])),
        (np.int32([1]), np.int32([[1]])),
        (np.array([np.nan], jnp.float8_e4m3fn), np.array([448], jnp.float8_e4m3fn)),
        ((np.int32([1]), np.float32([1])), (np.float32([1]), np.int32([1]))),
        (np.int64([2**60]), np.int64([2**60 + 1])),
    ],
)
def test_assert_same_tells_apart(a, b):
    testing.assert_same(a, copy.deepcopy(a))
    with pytest.raises(AssertionError):
        testing.assert_same(a, b)


def test_only_the_testing_module_needs_hypothesis():
    program = "import sys; sys.modules['hypothesis'] = None; import mosaicgpu as mg; print('imported'); mg.testing"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "imported\n"
    assert 'pip install "mosaicgpu[testing]"' in ran.stderr
