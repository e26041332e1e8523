import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.layouts.register import copy_bits, default_layout, merge_layouts, register_count
from tests import strategies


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
    rows, cols = wgmma.reduce(1), wgmma.reduce(0)
    assert held(rows, (64,), 37) == {(17,), (25,)}
    assert held(cols, (16,), 37) == {(2,), (3,), (10,), (11,)}
    assert merge_layouts(rows.expand(1), cols.expand(0)) == wgmma


@given(st.data())
def test_each_element_has_exactly_one_owner(data):
    shape = data.draw(strategies.shapes(most=1024))
    layout = data.draw(st.one_of(strategies.layouts(shape), st.just(default_layout(shape, 4))))
    owners = [thread for thread in range(128) if not thread & copy_bits(layout)]
    counts = collections.Counter(element for thread in owners for element in held(layout, shape, thread))
    assert counts == dict.fromkeys(np.ndindex(shape), 1)
    assert register_count(layout, shape) == len(held(layout, shape, 0))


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
