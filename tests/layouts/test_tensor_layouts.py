"""Layouts in tensor memory, and the plans for their loads and stores, against the hardware's own tables."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.layouts.memory import Start
from mosaicgpu.layouts.tensor_memory import tensor_layout
from mosaicgpu.layouts.tensor_transfers import plan_tensor_transfer
from tests.support import bf16, examples, f32

BUFFERS = st.sampled_from([f32, bf16, np.int8, jnp.float4_e2m1fn]).flatmap(testing.tensor_buffers)
SCALES = st.builds(
    lambda stack, rows, blocks, split: mg.TensorBuffer.scales((*stack, rows, blocks), np.uint8, split=split),
    *map(st.sampled_from, ([(), (3,)], [64, 128, 192, 256], [4, 8, 12], [1, 2])),
)
# The registers of one repeat, and the lane and column of register j of thread t. `d` is the instruction's immediate.
INSTRUCTIONS = {
    "32x32b": (1, lambda t, j, d: (t + 0 * j, j + 0 * t)),
    "16x64b": (1, lambda t, j, d: (t // 4 + 8 * (t % 2) + 0 * j, t // 2 % 2 + 2 * j)),
    "16x128b": (2, lambda t, j, d: (t // 4 + 8 * (j % 2), t % 4 + 4 * (j // 2))),
    "16x256b": (4, lambda t, j, d: (t // 4 + 8 * (j // 2 % 2), 2 * (t % 4) + j % 2 + 8 * (j // 4))),
    "16x32bx2": (1, lambda t, j, d: (t % 16 + 0 * j, j + t // 16 * d)),
}


def places(memory, start=0):
    """Lane, column and bit."""
    bits = (start + memory.offset(np.indices(memory.shape))) * 8 // memory.per_byte
    return np.stack([bits >> 21, bits >> 5 & 0xFFFF, bits & 31])


@examples(150)
@given(buffer=BUFFERS | SCALES)
def test_every_element_has_its_own_place_within_the_columns(buffer):
    memory, expected = tensor_layout(buffer), testing.cells(buffer)
    np.testing.assert_array_equal(places(memory), expected[:, 0])
    np.testing.assert_array_equal(
        memory.cells()[np.argsort(memory.cells())], np.unique(expected[0] << 16 | expected[1])
    )
    assert len(np.unique(expected[0] << 21 | expected[1] << 5 | expected[2])) == expected[0].size
    assert expected[0].max() < 128
    assert expected[1].max() < buffer.columns <= 512


@examples(150)
@given(buffer=BUFFERS | SCALES, data=st.data())
def test_a_slice_keeps_its_cells_and_claims_no_false_alignment(buffer, data):
    memory, axis = tensor_layout(buffer), data.draw(st.integers(0, len(buffer.shape) - 1))
    size = data.draw(st.sampled_from([n for n in range(buffer.shape[axis], 0, -1) if buffer.shape[axis] % n == 0]))
    start = size * data.draw(st.integers(0, buffer.shape[axis] // size - 1))
    try:
        window = memory.window(axis, Start(start), size)
    except mg.LayoutError:
        assume(False)
    expected = testing.cells(buffer)[:, 0].take(range(start, start + size), axis + 1)
    np.testing.assert_array_equal(places(window, memory.axis_offset(axis, start)), expected)
    lane, column, bit = expected.reshape(3, -1)[:, 0]
    assert column % window.column_alignment == 0
    for lanes, columns in ((1, 1), (16, 8), (128, 4)):
        assert not window.starts_at(lanes=lanes, columns=columns) or lane % lanes == column % columns == bit == 0


def check_plan(buffer, layout, warps, registers=128):
    """Plays the plan's instructions. Each register must get the element that the layout gives it, from its quarter."""
    plan, bits = plan_tensor_transfer(layout, tensor_layout(buffer), registers), tensor_layout(buffer).bits
    owner = np.full((128, 512, 32), -1)
    owner[*testing.cells(buffer)] = np.arange(np.prod(buffer.shape)).reshape(buffer.shape)
    thread, found = np.arange(32 * warps)[:, None], {}
    first = sum((thread >> 5 + bit & 1) * distance for bit, distance in enumerate(plan.warp_addresses))
    per_repeat, place = INSTRUCTIONS[plan.shape]
    for address, repeats, offsets in plan.instructions:
        assert repeats.bit_count() == 1
        assert len(offsets) * bits == 32 * per_repeat * repeats <= 32 * max(registers, per_repeat)
        register, field = divmod(np.arange(len(offsets)), 32 // bits)
        lane, column = place(thread % 32, register, plan.second_half)
        column, bit = (2 * column + field, 0 * field) if plan.unpacked else (column, field * bits)
        lane, column = lane + (first + address >> 16), column + (first + address & 0xFFFF)
        assert (lane // 32 == thread // 32 % 4).all()
        found.update(zip(offsets, owner[lane, column, bit].T, strict=True))
    held = np.stack([found.pop(offset) for offset in layout.offsets(buffer.shape)], axis=1)
    np.testing.assert_array_equal(held, testing.elements(layout, buffer.shape, warps=warps))
    assert not found
    return plan


def layout_for(buffer, shape, warps):
    try:
        return mg.tcgen05.layout(buffer, shape, warps=warps)
    except mg.LayoutError:
        assume(False)


@pytest.mark.parametrize("shape", INSTRUCTIONS)
@examples(15, on_card=30)
@given(buffer=BUFFERS, warps=st.sampled_from([4, 8, 16]), registers=st.sampled_from([128, 16]))
def test_the_layout_of_each_shape_is_moved_by_that_shape(shape, buffer, warps, registers):
    assert check_plan(buffer, layout_for(buffer, shape, warps), warps, registers).shape == shape


def test_a_shape_of_two_halves_needs_two_columns():
    with pytest.raises(mg.LayoutError, match="no second run of columns"):
        mg.tcgen05.layout(mg.TensorBuffer((128, 1), f32), "16x32bx2")


@examples(100)
@given(buffer=BUFFERS, warps=st.sampled_from([4, 8]))
def test_every_matrix_has_a_layout(buffer, warps):
    assume(buffer.packed or buffer.shape[-1] > 2 * buffer.split)
    check_plan(buffer, mg.tcgen05.layout(buffer, warps=warps), warps)


@examples(150, on_card=300)
@given(buffer=BUFFERS, shape=st.sampled_from(list(INSTRUCTIONS)), data=st.data())
def test_a_disturbed_layout_is_refused_or_moved_rightly(buffer, shape, data):
    good = layout_for(buffer, shape, 8)
    bases = [*good.lanes, *good.warps, *good.registers]
    i, j = data.draw(st.permutations(range(len(bases))))[:2]
    mixed = tuple(a ^ b for a, b in zip(bases[i], bases[j], strict=True))
    bases[i], bases[j] = data.draw(st.sampled_from([(bases[j], bases[i]), (mixed, bases[j])]))
    layout = mg.Layout(lanes=bases[:5], warps=bases[5:8], registers=bases[8:])
    try:
        check_plan(buffer, layout, 8)
    except mg.LayoutError:
        assert layout != good
