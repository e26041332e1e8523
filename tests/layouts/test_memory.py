import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.layouts.memory import Start
from mosaicgpu.layouts.transforms import memory_layout
from mosaicgpu.layouts.views import bitcast_view, reshaped_view
from tests.support import bf16, examples, reshapes

DTYPES = testing.dtypes(wide=True)


def addresses(memory, base=0):
    return memory.swizzled(base + memory.offset(np.indices(memory.shape)))


@given(st.data())
def test_transforms_place_bytes_as_numpy_does(data):
    buffer = data.draw(testing.buffers(data.draw(testing.shapes()), data.draw(DTYPES)))
    memory = memory_layout(buffer)
    np.testing.assert_array_equal(addresses(memory), (testing.addresses(buffer) * buffer.dtype.itemsize))
    assert sorted(addresses(memory).ravel()) == list(
        range(0, math.prod(buffer.shape) * memory.itemsize, memory.itemsize)
    )


@pytest.mark.parametrize(("width", "units"), [(128, [0, 1, 2, 3, 4, 5, 6, 7]), (64, [0, 0, 1, 1, 2, 2, 3, 3])])
def test_swizzles_move_the_first_unit_of_each_row(width, units):
    memory = memory_layout(mg.Buffer((8, width), np.int8, (mg.Swizzle(width),)))
    assert list(addresses(memory)[:, 0] % width // 16) == units


@examples(150, on_card=400)
@given(st.data())
def test_a_window_shows_its_parents_bytes_or_is_refused(data):
    buffer = data.draw(testing.buffers(data.draw(testing.shapes(max_size=1024)), data.draw(DTYPES)))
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
        expected = (testing.addresses(buffer) * buffer.dtype.itemsize).take(range(first, first + size), axis)
        np.testing.assert_array_equal(addresses(window, base), expected)
        assert base % window.alignment == 0


@examples(150, on_card=400)
@given(st.data())
def test_views_compose(data):
    """Any chain of views shows the addresses that the same chain shows of an array of addresses."""
    buffer = data.draw(testing.buffers(data.draw(testing.shapes(max_size=1024)), data.draw(DTYPES)))
    memory, base = memory_layout(buffer), 0
    bits = testing.addresses(buffer) * memory.bits  # Where each element's first bit lies.
    for view in data.draw(st.lists(st.sampled_from(["slice", "transpose", "reshape", "bitcast"]), max_size=4)):
        try:
            if view == "slice":
                axis = data.draw(st.integers(0, bits.ndim - 1))
                size = data.draw(st.sampled_from([n for n in range(1, 1025) if bits.shape[axis] % n == 0][::-1]))
                first = size * data.draw(st.integers(0, bits.shape[axis] // size - 1))
                memory, base = memory.window(axis, Start(first), size), base + memory.axis_offset(axis, first)
                bits = bits.take(range(first, first + size), axis)
            elif view == "transpose":
                axes = data.draw(st.permutations(range(bits.ndim)))
                memory, bits = memory.transpose(axes), bits.transpose(axes)
            elif view == "reshape":
                memory = reshaped_view(memory, data.draw(reshapes(bits.shape)))
                bits = bits.reshape(memory.shape)
            else:
                old, memory = memory, bitcast_view(memory, data.draw(st.sampled_from([4, 8, 16, 32, 64])))
                pieces = (bits[..., None] + np.arange(0, old.bits, 4)).reshape(*memory.shape, -1)
                assert (pieces == pieces[..., :1] + np.arange(0, memory.bits, 4)).all()
                bits, base = pieces[..., 0], base * memory.per_byte // old.per_byte
        except mg.LayoutError:
            continue
        np.testing.assert_array_equal(addresses(memory, base) * 8 // memory.per_byte, bits)
        assert base % memory.alignment == 0


@given(st.data())
def test_a_plain_buffer_takes_any_shape(data):
    shape = data.draw(testing.shapes())
    view = reshaped_view(memory_layout(mg.Buffer(shape, np.int8)), data.draw(reshapes(shape)))
    assert list(addresses(view).ravel()) == list(range(math.prod(shape)))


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
