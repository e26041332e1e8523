import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.layouts import gf2
from mosaicgpu.layouts.boxes import plan_boxes
from mosaicgpu.layouts.exchange import plan_exchange
from mosaicgpu.layouts.memory import Start
from mosaicgpu.layouts.operands import Operand, plan_operand
from mosaicgpu.layouts.transfer import plan_transfer
from mosaicgpu.layouts.transforms import memory_layout
from tests.support import bf16, examples, f32

WGMMA = mg.Layout.wgmma()
SWIZZLED = mg.Buffer.swizzled


def bytes_moved(plan, address, corner, thread, itemsize):
    """The address of each element that a thread moves in one instruction, as the PTX manual describes it."""

    def passed_by(lane):
        return address[gf2.xor(corner, gf2.apply(len(corner), plan.address_bases, thread - thread % 32 + lane))]

    lane, count, in_word = thread % 32, len(plan.offsets), max(1, 4 // itemsize)
    if plan.kind == "vector":
        assert passed_by(lane) % (count * itemsize) == 0
        return [passed_by(lane) + i * itemsize for i in range(count)]
    assert passed_by(lane) % 16 == 0
    if plan.kind == "matrix":
        return [passed_by(8 * (i // in_word) + lane // 4) + lane % 4 * 4 + i % in_word * itemsize for i in range(count)]
    return [passed_by(8 * (i // 2) + lane % 4 * 2 + i % 2) + lane // 4 * 2 for i in range(count)]


def check_plan(layout, buffer):
    plan, address = (
        plan_transfer(layout, memory_layout(buffer), matrices=True),
        (testing.addresses(buffer) * buffer.dtype.itemsize),
    )
    assert sorted(r for corner in plan.corners for r in plan.registers(corner)) == list(layout.offsets(buffer.shape))
    for thread in (0, 1, 6, 31, 45, 90, 127):
        for corner in plan.corners:
            expected = [address[layout.element(register, thread)] for register in plan.registers(corner)]
            assert bytes_moved(plan, address, corner, thread, buffer.dtype.itemsize) == expected
    return plan


@examples(100, on_card=200)
@given(st.data())
def test_any_plan_moves_each_register_to_its_elements_bytes(data):
    shape = data.draw(st.one_of(testing.shapes(), st.sampled_from([(64, 48), (64, 64), (192, 16)])))
    options = [testing.layouts(shape)] + [st.just(WGMMA)] * (shape in [(64, 48), (64, 64), (192, 16)])
    dtype = data.draw(st.sampled_from([np.int8, bf16, f32, np.int64]))
    check_plan(data.draw(st.one_of(options)), data.draw(testing.buffers(shape, dtype)))


@pytest.mark.parametrize(
    ("layout", "buffer", "kind", "nbytes"),
    [
        (WGMMA, SWIZZLED((64, 256), bf16), "matrix", 16),
        (WGMMA, SWIZZLED((64, 176), bf16), "matrix", 16),
        (WGMMA, mg.Buffer((64, 8), bf16), "matrix", 8),
        (WGMMA, mg.Buffer((64, 64), bf16, (mg.Transpose(1, 0), mg.Swizzle(128))), "transposed matrix", 16),
        (WGMMA, SWIZZLED((64, 64), f32), "vector", 8),
        (mg.Layout.blocked((1, 1), (8, 4), (4, 1)), SWIZZLED((64, 32), f32), "matrix", 16),
        (mg.Layout.blocked((1, 4), (8, 4), (4, 1)), SWIZZLED((64, 32), np.int8), "matrix", 16),
        (mg.Layout.strided((64, 64), vector=8), SWIZZLED((64, 64), bf16), "vector", 16),
        (mg.Layout.strided((64, 64), vector=8), mg.Buffer((64, 64), bf16, (mg.Tile(8, 2),)), "vector", 4),
        (mg.Layout.strided((512, 2), vector=4), mg.Buffer((512, 2), f32), "vector", 16),
    ],
)
def test_the_widest_instruction_is_found(layout, buffer, kind, nbytes):
    plan = check_plan(layout, buffer)
    assert (plan.kind, len(plan.offsets) * buffer.dtype.itemsize) == (kind, nbytes)


def counted_conflicts(layout, buffer, warps):
    """Lists the words that each request touches, from the bytes that each thread moves, and counts them by bank."""
    plan, itemsize = plan_transfer(layout, memory_layout(buffer), matrices=True), buffer.dtype.itemsize
    address, worst = testing.addresses(buffer) * itemsize, 0
    for corner, warp in itertools.product(plan.corners, range(warps)):
        threads = range(32 * warp, 32 * warp + 32)
        moved = np.array([[address[layout.element(r, thread)] for r in plan.registers(corner)] for thread in threads])
        if plan.kind == "vector":  # As many lanes as fill 128 bytes.
            requests = moved.reshape(max(1, len(plan.offsets) * itemsize // 4), -1)
        else:  # One matrix: a 32-bit register of every lane.
            requests = moved.reshape(32, -1, 4 // itemsize).transpose(1, 0, 2)
        for request in requests:
            words = {first // 4 + word for first in request.ravel() for word in range(max(1, itemsize // 4))}
            worst = max(worst, *collections.Counter(word % 32 for word in words).values())
    return worst - 1


@examples(80, on_card=200)
@given(st.data())
def test_predicted_bank_conflicts_equal_a_count(data):
    shape = data.draw(st.one_of(testing.shapes(), st.sampled_from([(64, 48), (64, 64), (32, 32)])))
    options = [testing.layouts(shape)] + [st.just(WGMMA)] * (shape in [(64, 48), (64, 64)])
    layout = data.draw(st.one_of(options))
    buffer = data.draw(testing.buffers(shape, data.draw(st.sampled_from([f32, np.int8, bf16, np.int64]))))
    assert mg.bank_conflicts(layout, buffer) == counted_conflicts(layout, buffer, 4)


@pytest.mark.parametrize(
    ("layout", "buffer", "conflicts"),
    [
        (mg.Layout.blocked((1, 1), (32, 1), (1, 4)), mg.Buffer((32, 32), f32), 31),
        (mg.Layout.blocked((1, 1), (32, 1), (4, 1)), mg.Buffer((128, 33), f32), 0),
        (mg.Layout.blocked((1, 1), (1, 32), (4, 1)), mg.Buffer((32, 32), f32), 0),
        (WGMMA, mg.Buffer((64, 64), bf16), 7),
        (WGMMA, mg.Buffer((64, 72), bf16), 0),
        (WGMMA, SWIZZLED((64, 64), bf16), 0),
    ],
)
def test_well_known_bank_conflicts(layout, buffer, conflicts):
    assert mg.bank_conflicts(layout, buffer) == conflicts


@examples(50, on_card=100)
@given(st.data())
def test_an_exchange_between_any_two_layouts_has_at_most_two_way_conflicts(data):
    shape, dtype = data.draw(testing.shapes()), np.dtype(data.draw(st.sampled_from([f32, bf16, np.int8, np.int64])))
    sides = [data.draw(testing.layouts(shape)) for _ in range(2)]
    plan = plan_exchange(*sides, shape, dtype)
    for side in sides:
        assert counted_conflicts(plan.in_line(side), mg.Buffer(plan.memory.shape, dtype), 4) <= 1


@pytest.mark.parametrize(("start", "vector"), [(Start(0), 4), (Start(2), 2), (Start(0, 1), 1), (Start(4, 8), 4)])
def test_vectors_are_as_wide_as_the_slices_known_alignment(start, vector):
    memory = memory_layout(mg.Buffer((1024,), f32)).window(0, start, 512)
    assert len(plan_transfer(mg.Layout.strided((512,), vector=4), memory, matrices=False).offsets) == vector


@pytest.mark.parametrize(
    ("buffer", "shares", "box", "count"),
    [
        (SWIZZLED((128, 64), bf16), 1, (128, 64), 1),
        (SWIZZLED((128, 64), bf16), 2, (64, 64), 2),
        (SWIZZLED((64, 256), bf16), 2, (64, 64), 4),
        (SWIZZLED((384, 32), bf16), 1, (192, 32), 2),
        (mg.Buffer((16, 128), bf16, (mg.Tile(8, 64), mg.Swizzle(128))), 1, (8, 64), 4),
        (mg.Buffer((1024,), f32), 1, (256,), 4),
        (mg.Buffer((4,), f32), 2, (4,), 1),
        (mg.Buffer((16,), f32), 8, (16,), 1),
    ],
)
def test_boxes_are_as_large_as_the_layout_allows(buffer, shares, box, count):
    boxes = plan_boxes(memory_layout(buffer), shares)
    assert (boxes.box, len(boxes.corners)) == (box, count)


def test_descriptor_strides():
    assert plan_operand(memory_layout(SWIZZLED((256, 64), bf16)), 256, "b") == Operand(True, (128, 16), 0, 1024)
    assert plan_operand(memory_layout(SWIZZLED((64, 256), bf16)).transpose((1, 0)), 256, "b") == Operand(
        False, (128, 16), 8192, 1024
    )
    unswizzled = memory_layout(mg.Buffer((64, 32), bf16, (mg.Tile(8, 8),)))
    assert plan_operand(unswizzled, 64, "a") == Operand(True, (0, 16), 128, 512)
