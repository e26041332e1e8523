"""Generated layouts and transforms, through the real instructions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import WARPS, WHOLE_WORDS, examples, i32, run, spec

DTYPES = testing.dtypes()


@examples(12, on_card=40)
@given(st.data())
def test_a_value_stored_in_one_layout_loads_in_any_other(data):
    shape, dtype, warps = data.draw(WHOLE_WORDS), data.draw(DTYPES), data.draw(WARPS)
    first, second, third = (data.draw(testing.layouts(shape, warps=warps)) for _ in range(3))
    buffer = data.draw(testing.buffers(shape, dtype))

    def body(x, out):
        s = mg.smem(buffer)
        s[...] = x.load(first)
        out[...] = s.load(second).to_layout(third)

    x = testing.random_array(shape, dtype)
    assert_same(run(body, spec(shape, dtype), x, warps=warps), x)


@examples(20, on_card=40)
@given(st.data())
def test_reductions_and_iotas_in_any_layout(data):
    shape = data.draw(testing.shapes(max_size=2048))
    layout = data.draw(testing.layouts(shape))
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))

    def body(x, out):
        v = x.load(layout)
        out[...] = v.sum(axes, keepdims=True) + v * mg.iota(shape, -1) - v.max(axes, keepdims=True)

    x = np.random.default_rng(0).integers(-999, 999, shape, np.int32)
    expected = x.sum(axes, keepdims=True) + x * np.arange(shape[-1]) - x.max(axes, keepdims=True)
    assert_same(run(body, spec(shape, i32), x), expected.astype(np.int32))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(64, 8), (64, 176), (192, 48), (128, 64)])
def test_matrix_instructions(shape, transposed):
    stored = shape[::-1] if transposed else shape
    buffer = mg.Buffer(stored, np.int16) if 8 in shape else mg.Buffer.swizzled(stored, np.int16)

    def body(x, stored_by_matrix, loaded_by_matrix):
        s, t = (ref.T if transposed else ref for ref in (mg.smem(buffer), mg.smem(buffer)))
        s[...] = x.load(mg.Layout.wgmma())
        stored_by_matrix[...] = s[...]
        t[...] = x[...]
        loaded_by_matrix[...] = t.load(mg.Layout.wgmma())

    x = np.arange(math.prod(shape), dtype=np.int16).reshape(shape)
    for result in run(body, (spec(shape, np.int16),) * 2, x):
        assert_same(result, x)
