"""Kernels that LLVM or ptxas would get wrong, but for a workaround. Those of ptxas show only on a card."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, f16, f32, i32, run, spec


@pytest.mark.parametrize("through_memory", [False, True])
@pytest.mark.parametrize(("old", "new"), [(bf16, f16), (f16, bf16)])
def test_one_16_bit_float_cast_to_the_other_compares_with_zero(old, new, through_memory):
    def body(x, out):
        v, s = x[...].astype(old), mg.smem(mg.Buffer(128, old))
        s[...] = v
        out[...] = (s.bitcast(new)[...] if through_memory else v.bitcast(np.int16).bitcast(new)) != 0

    x = np.arange(128, dtype=f32) % 3
    assert_same(run(body, spec((128,), bool), x), x != 0)


@pytest.mark.parametrize("dtype", [bf16, f16, f32])
@pytest.mark.parametrize("shape", [(), (256,)])
def test_a_negated_bool_keeps_its_sign_as_a_float(shape, dtype):
    def body(x, out):
        out[...] = ((x[...] > 0).astype(i32) - 1).astype(dtype)

    assert_same(run(body, spec(shape, dtype), np.zeros(shape, i32)), np.full(shape, -1, dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
@pytest.mark.parametrize("function", [lambda v: -v, lambda v: v * -1, abs])
def test_the_least_integer_wraps_before_it_is_compared(function, dtype):
    def body(x, y, out):
        out[...] = function(x[...]) <= y[...]

    x, y = np.resize(testing.edge_values(dtype), 128), np.zeros(128, dtype)
    assert_same(run(body, spec((128,), bool), x, y), function(x) <= y)


def test_an_odd_number_of_halves_as_bytes():
    def body(out):
        v = mg.iota(7, 0, f16)
        out[...] = mg.where(v != v, 1, v).bitcast(np.uint8).to_layout(mg.Layout(lanes=[(1,), *[(0,)] * 4]))

    assert_same(run(body, spec((14,), np.uint8)), np.arange(7, dtype=f16).view(np.uint8))


def test_sums_of_pairs_of_16_bit_integers():
    layout = mg.Layout(lanes=[(0, 1), (0, 2), (1, 0), (2, 0), (8, 0)], warps=[(0, 4), (4, 0)])

    def body(x, least, total):
        v = x.load(layout)
        least[...], total[...] = mg.associative_scan(lambda a, b: (mg.minimum(a[0], b[0]), a[1] + b[1]), (v, v), axis=1)

    x = testing.random_array((16, 56), np.int16)
    assert "16x2" not in compiled(body, (spec(x.shape, x.dtype),) * 2, x).ptx
    assert_same(run(body, (spec(x.shape, x.dtype),) * 2, x), (np.minimum.accumulate(x, 1), x.cumsum(1, np.int16)))


def test_lanes_meet_again_after_contending_for_a_word():
    layout = mg.Layout(registers=[(0, 1), (0, 16)], lanes=[(0, 4), (0, 8), (1, 0), (0, 32), (2, 0)], warps=[(0, 2)])

    def body(x, bits, half, out):
        s = mg.smem(mg.Buffer(x.shape, x.dtype, (mg.Transpose(1, 0),)))

        def step(i, v):
            s[...] = v
            s.at[:, mg.ds(half[...] * 64, 64)].atomic_or(bits.load(layout))
            return s.load(mg.Layout.wgmma_transposed()).to_layout(v.layout)

        out[...] = mg.fori_loop(5, 8, step, x[...], step=2)

    x, bits = testing.random_array((4, 128), np.uint16), testing.random_array((4, 64), np.uint16, seed=1)
    assert_same(run(body, spec(x.shape, x.dtype), x, bits, 1), x | np.pad(bits, ((0, 0), (64, 0))))
