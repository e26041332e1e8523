import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.layouts.memory import Start
from mosaicgpu.layouts.transforms import memory_layout
from tests import strategies
from tests.support import bf16, f32

DTYPES = st.sampled_from([np.int8, bf16, f32])


def addresses(memory, base=0):
    return memory.swizzled(base + memory.offset(np.indices(memory.shape)))


@given(st.data())
def test_transforms_place_bytes_as_numpy_does(data):
    buffer = data.draw(strategies.buffers(data.draw(strategies.shapes()), data.draw(DTYPES)))
    memory = memory_layout(buffer)
    np.testing.assert_array_equal(addresses(memory), strategies.stored_bytes(buffer))
    assert sorted(addresses(memory).ravel()) == list(range(0, memory.nbytes, memory.itemsize))


@pytest.mark.parametrize(("width", "units"), [(128, [0, 1, 2, 3, 4, 5, 6, 7]), (64, [0, 0, 1, 1, 2, 2, 3, 3])])
def test_swizzles_move_the_first_unit_of_each_row(width, units):
    memory = memory_layout(mg.Buffer((8, width), np.int8, (mg.Swizzle(width),)))
    assert list(addresses(memory)[:, 0] % width // 16) == units


@settings(max_examples=400)
@given(st.data())
def test_a_window_shows_its_parents_bytes_or_is_refused(data):
    buffer = data.draw(strategies.buffers(data.draw(strategies.shapes(most=1024)), data.draw(DTYPES)))
    memory, axis = memory_layout(buffer), data.draw(st.integers(0, len(buffer.shape) - 1))
    extent = buffer.shape[axis]
    size = data.draw(st.integers(1, extent))
    start = Start(data.draw(st.integers(0, extent - size)), data.draw(st.sampled_from([0, 0, 1, 4, 8, 16, size])))
    try:
        window = memory.window(axis, start, size)
    except mg.LayoutError:
        assert memory.boundaries(axis)
        return
    for first in range(start.constant, extent - size + 1, start.step or extent):
        base = memory.axis_offset(axis, first)
        expected = strategies.stored_bytes(buffer).take(range(first, first + size), axis)
        np.testing.assert_array_equal(addresses(window, base), expected)
        assert base % window.alignment == 0


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ((mg.Tile(8, 48),), "does not divide"),
        ((mg.Tile(1, 1, 1),), "does not divide"),
        ((mg.Transpose(0, 0),), "no permutation"),
        ((mg.Swizzle(128),), r"have 256[\s\S]*mg.Tile\(rows, 64\)"),
        ((mg.Tile(8, 64), mg.Swizzle(128), mg.Tile(8)), "must be the last"),
        (mg.Swizzle(128), "must be a tuple"),
    ],
)
def test_transforms_that_do_not_fit_are_refused(transforms, message):
    with pytest.raises(mg.LayoutError, match=message):
        mg.Buffer((64, 128), bf16, transforms)


def test_swizzled_buffers_take_the_widest_swizzle():
    assert mg.Buffer.swizzled((64, 96), bf16).transforms == (mg.Tile(64, 32), mg.Swizzle(64))
    with pytest.raises(mg.LayoutError, match="multiple of 32 bytes"):
        mg.Buffer.swizzled((64, 8), bf16)
    with pytest.raises(mg.LayoutError, match="32, 64 or 128"):
        mg.Swizzle(16)
