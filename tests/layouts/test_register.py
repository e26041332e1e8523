import collections
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.layouts.derived import default_layout, merge_layouts, reshaped
from mosaicgpu.layouts.register import copy_bits, register_count
from tests.support import WARPS, examples, reshapes


def held(layout, shape, thread):
    fitted = layout.fit(shape)
    return {fitted.element(offset, thread) for offset in layout.offsets(shape)}


@pytest.mark.parametrize("columns", [8, 24, 176, 192, 256])
def test_wgmma_layout_is_the_manuals_for_any_n(columns):
    for thread in range(256):
        warp, lane = divmod(thread, 32)
        rows = [16 * warp + lane // 4 + 8 * half for half in (0, 1)]
        cols = [first + 2 * (lane % 4) + i for first in range(0, columns, 8) for i in (0, 1)]
        assert held(mg.Layout.wgmma(8), (128, columns), thread) == set(itertools.product(rows, cols))


def test_blocked_layout():
    layout = mg.Layout.blocked((2, 4), (4, 8), (2, 2))
    for thread in range(128):
        warp, lane = divmod(thread, 32)
        row, col = warp // 2 * 8 + lane // 8 * 2, warp % 2 * 32 + lane % 8 * 4
        expected = itertools.product([row + i + 16 * t for i in (0, 1) for t in range(3)], range(col, col + 4))
        assert held(layout, (48, 64), thread) == set(expected)
    assert mg.Layout.blocked((1, 1), (8, 4), (1, 1), order=(0, 1)).lanes[:3] == ((1, 0), (2, 0), (4, 0))


def test_strided_layout():
    numbers = np.arange(32 * 64).reshape(32, 64)
    for thread in range(128):
        mine = {numbers[element] for element in held(mg.Layout.strided((32, 64), vector=8), (32, 64), thread)}
        assert mine == set(numbers.reshape(-1, 128, 8)[:, thread].ravel())


def test_layouts_that_place_elements_alike_are_equal():
    assert mg.Layout.strided((16, 64), vector=8) == mg.Layout.blocked((1, 8), (4, 8), (4, 1))
    wgmma = mg.Layout.wgmma()
    respelled = mg.Layout(registers=[(8, 1), (0, 8), (0, 0), (8, 0)], lanes=wgmma.lanes, warps=[*wgmma.warps, (0, 0)])
    assert respelled == wgmma
    assert hash(respelled) == hash(wgmma)
    assert eval(repr(wgmma), {"Layout": mg.Layout}) == wgmma
    assert wgmma != mg.Layout.wgmma(8)


def test_sliced_layouts_merge_into_their_parent():
    wgmma = mg.Layout.wgmma()
    rows, cols = mg.Layout.wgmma_rows(), mg.Layout.wgmma_columns()
    assert held(rows, (64,), 37) == {(17,), (25,)}
    assert held(cols, (16,), 37) == {(2,), (3,), (10,), (11,)}
    assert merge_layouts(rows.expand(1), cols.expand(0)) == wgmma


@given(st.data())
def test_each_element_has_exactly_one_owner(data):
    shape, warps = data.draw(testing.shapes(ranks=range(6), max_size=1024)), data.draw(WARPS)
    layout = data.draw(st.one_of(testing.layouts(shape, warps=warps), st.just(default_layout(shape, warps))))
    owners = [thread for thread in range(32 * warps) if not thread & copy_bits(layout, warps)]
    counts = collections.Counter(element for thread in owners for element in held(layout, shape, thread))
    assert counts == dict.fromkeys(np.ndindex(shape), 1)
    assert register_count(layout, shape) == len(held(layout, shape, 0))
    assert sorted(testing.elements(layout, shape, warps=warps)[owners].ravel()) == list(range(len(counts)))


@examples(150, on_card=300)
@given(st.data())
def test_transposes_and_reshapes_keep_each_element_in_its_thread(data):
    shape = data.draw(testing.shapes(max_size=1024))
    layout, axes = data.draw(testing.layouts(shape)), data.draw(st.permutations(range(len(shape))))
    before = np.sort(testing.elements(layout, shape))
    numbers = np.arange(math.prod(shape)).reshape(shape).transpose(axes)
    assert (np.sort(numbers.ravel()[testing.elements(layout.transpose(axes), numbers.shape)]) == before).all()

    new = data.draw(reshapes(shape))
    if (result := reshaped(layout, shape, new)) is None:
        assert math.prod(shape).bit_count() > 1
    else:
        assert (np.sort(testing.elements(result, new)) == before).all()


@pytest.mark.parametrize(("dtype", "run"), [(np.float32, 1), (np.float16, 2), (np.int8, 4)])
def test_operand_layouts_are_the_manuals(dtype, run):
    for thread in range(128):
        warp, lane = divmod(thread, 32)
        rows = [16 * warp + lane // 4 + 8 * half for half in (0, 1)]
        cols = [run * (4 * half + lane % 4) + i for half in (0, 1) for i in range(run)]
        assert held(mg.Layout.wgmma_operand(dtype), (64, 8 * run), thread) == set(itertools.product(rows, cols))


def test_the_transposed_wgmma_layout_mirrors_each_8x8_block():
    for thread in range(128):
        plain = held(mg.Layout.wgmma(), (64, 16), thread)
        mirrored = {(r // 8 * 8 + c % 8, c // 8 * 8 + r % 8) for r, c in plain}
        assert held(mg.Layout.wgmma_transposed(), (64, 16), thread) == mirrored


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mg.Layout(lanes=[(1,), (2,)]), "need 5 bases"),
        (lambda: mg.Layout(lanes=[(1,), (2,), (4,), (8,), (32,)]), r"holds element \(16,\)"),
        (lambda: mg.Layout(lanes=[(1,), (2,), (4,), (8,), (16, 0)]), "one rank"),
        (lambda: mg.Layout.blocked((1, 3), (4, 8), (4, 1)), "powers of two"),
        (lambda: mg.Layout.blocked((1, 1), (4, 4), (4, 1)), "32 lanes"),
        (lambda: mg.Layout.strided((6,), vector=4), "runs of 4"),
        (lambda: mg.Layout.wgmma(2), "whole warpgroups"),
        (lambda: mg.Layout.wgmma().fit((96, 8)), "cannot hold"),
        (lambda: mg.Layout.wgmma().reduce(2), "distinct axes"),
    ],
)
def test_malformed_layouts_are_refused(make, message):
    with pytest.raises(mg.LayoutError, match=message):
        make()
