"""Changes of layout: that they keep the data, and that they take the cheapest way."""

import itertools
import math
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import WARPS, WHOLE_WORDS, bf16, compiled, examples, f32, refused, run, sized, spec

WGMMA = mg.Layout.wgmma()
SHAPE = (64, 64)
NAMED = [
    WGMMA,
    WGMMA.T,
    mg.Layout.wgmma_transposed(),
    mg.Layout.wgmma_operand(np.int8),
    mg.Layout.wgmma_operand(f32),
    mg.Layout.wgmma_rows().expand(1),
    mg.Layout.strided(SHAPE, vector=8),
    mg.Layout.strided(SHAPE, vector=1),
    mg.Layout.blocked((4, 2), (4, 8), (2, 2), order=(0, 1)),
    mg.Layout(registers=[(0, 1)], lanes=[(1, 2), (2, 4), (4, 8), (0, 2), (0, 4)], warps=[(8, 1), (0, 8)]),
]
COLUMNS = mg.Layout.wgmma_columns().expand(0)  # Each thread holds 1,024 elements, so it is slow to compile.
TRANSFORMS = [
    (),
    (mg.Tile(8, 8),),
    (mg.Transpose(1, 0),),
    (mg.Swizzle(128),),
    (mg.Tile(8, 32), mg.Swizzle(64)),
    (mg.Tile(64, 16), mg.Swizzle(32)),
    (mg.Transpose(1, 0), mg.Tile(16, 64), mg.Swizzle(128)),
    (mg.Tile(16, 32), mg.Transpose(1, 0, 2, 3), mg.Swizzle(64)),
]
DISTINCT = np.random.default_rng(0).permutation(1 << 16)[: math.prod(SHAPE)].astype(np.uint16).reshape(SHAPE)


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        # On the CPU each goes to the five after it, so that any two meet in at least one direction.
        *((source, sized((NAMED * 2)[i + 1 : i + 6], on_card=NAMED)) for i, source in enumerate(NAMED)),
        (WGMMA, [COLUMNS]),
        (COLUMNS, [WGMMA.T]),
        *(pytest.param(source, [COLUMNS], marks=pytest.mark.card) for source in NAMED[1:]),
        pytest.param(COLUMNS, NAMED, marks=pytest.mark.card),
    ],
)
def test_distinct_patterns_survive_every_pair_of_named_layouts(source, targets):
    def body(x, out):
        v = x.load(source)
        for position, target in enumerate(targets):
            out[position] = v.to_layout(target)

    for result in run(body, spec((len(targets), *SHAPE), np.uint16), DISTINCT):
        assert_same(result, DISTINCT)


@pytest.mark.parametrize("transforms", TRANSFORMS, ids=str)
@pytest.mark.parametrize("layouts", [NAMED, pytest.param([WGMMA, COLUMNS], marks=pytest.mark.card)])
def test_distinct_patterns_survive_every_transform(transforms, layouts):
    # The two layouts of matrix instructions meet every transform on the CPU too, and the rest take turns.
    layouts = sized(layouts[:2] + layouts[2 + TRANSFORMS.index(transforms) % 3 :: 3], on_card=layouts)

    def body(x, out):
        s = mg.smem(mg.Buffer(SHAPE, x.dtype, transforms))
        for position, (stored, loaded) in enumerate(itertools.pairwise([*layouts, layouts[0]])):
            s[...] = x.load(stored) ^ position
            out[position] = s.load(loaded) ^ position

    for result in run(body, spec((len(layouts), *SHAPE), np.uint16), DISTINCT):
        assert_same(result, DISTINCT)


def least_cost(source, target, shape, warps):
    """By looking at which elements each thread and each warp holds."""
    have, want = (testing.elements(layout, shape, warps=warps) for layout in (source, target))
    for cost, groups in (("registers", 32 * warps), ("shuffle", warps)):
        if all(set(b) <= set(a) for a, b in zip(have.reshape(groups, -1), want.reshape(groups, -1), strict=True)):
            return cost
    return "shared"


@st.composite
def neighbours(draw, layout, shape):
    """Layouts that keep the warps' elements, or the threads', which two independent draws almost never do."""
    registers, lanes, warps = list(layout.registers), list(layout.lanes), list(layout.warps)
    if draw(st.booleans()):
        inside = draw(st.permutations(registers + lanes + [(0,) * len(shape)] * draw(st.integers(0, 2))))
        registers, lanes = inside[5:], inside[:5]
    for _ in range(draw(st.integers(0, 3))):
        bases = draw(st.sampled_from([lanes, warps or lanes]))
        i, other = (
            draw(st.integers(0, len(bases) - 1)),
            draw(st.sampled_from(registers + lanes * (bases is warps) or [None])),
        )
        if other is not None:
            bases[i] = tuple(a ^ b for a, b in zip(bases[i], other, strict=True))
    return mg.Layout(registers=registers, lanes=lanes, warps=warps)


@examples(15, on_card=60)
@given(st.data())
def test_a_conversion_is_the_identity_by_the_cheapest_way(data):
    shape, dtype, warps = data.draw(WHOLE_WORDS), data.draw(testing.dtypes(wide=True)), data.draw(WARPS)
    source = data.draw(testing.layouts(shape, warps=warps))
    target = data.draw(st.one_of(neighbours(source, shape), testing.layouts(shape, warps=warps)))
    if data.draw(st.booleans()):
        source, target = target, source
    cost = least_cost(source, target, shape, warps)

    def body(x, out, agrees):
        moved = x.load(source).to_layout(target, at_most=cost)
        out[...] = moved
        same = (moved == (direct := x.load(target))) | (direct != direct)  # In threads that hold copies too.
        mg.device_assert(same)
        agrees[...] = same.all()

    x = testing.random_array(shape, dtype)
    with jax.enable_x64(dtype.itemsize == 8):
        result, agrees = run(body, (spec(shape, dtype), spec((), bool)), x, warps=warps)
    assert_same(result, x)
    assert agrees


def conversion(source, target, shape, dtype, **options):
    def body(x, out):
        out[...] = x.load(source).to_layout(target, **options)  # <-

    return compiled(body, spec(shape, dtype), spec(shape, dtype))


def test_each_way_uses_only_its_own_instructions():
    spread = conversion(mg.Layout.wgmma_rows().expand(1), WGMMA, SHAPE, f32, at_most="registers")
    assert (spread.ptx.count("shfl"), spread.shared_bytes) == (1, 0)  # Every kernel shuffles its warp index.
    to_operand = conversion(WGMMA, mg.Layout.wgmma_operand(np.int8), SHAPE, np.int8, at_most="shuffle")
    assert (to_operand.ptx.count("shfl") - 1, to_operand.shared_bytes) == (32 // 4, 0)  # Full words, each sent once.
    to_rows = conversion(WGMMA, mg.Layout.strided(SHAPE, vector=8), SHAPE, bf16)
    assert (len(re.findall(r"\t(ld|st)\S*\.shared", to_rows.ptx)), to_rows.shared_bytes) == (
        4 + 4,
        8192,
    )  # 16 bytes each.


@pytest.mark.parametrize(
    ("target", "at_most", "message"),
    [
        (mg.Layout.wgmma_transposed(), "registers", "moves data between lanes[^F]*Fix: allow 'shuffle'"),
        (WGMMA.T, "shuffle", "moves data between warps[^F]*Fix: allow 'shared'"),
        (WGMMA, "free", "one of 'registers', 'shuffle', 'shared'"),
    ],
)
def test_a_conversion_that_costs_too_much_is_refused(target, at_most, message):
    with refused(message):
        conversion(WGMMA, target, SHAPE, f32, at_most=at_most)


def test_a_large_value_is_exchanged_in_rounds():
    shape, wgmma = (128, 176), mg.Layout.wgmma(8)
    rows = mg.Layout.blocked((1, 4), (8, 4), (8, 1))

    def body(x, out):
        out[...] = x.load(wgmma).to_layout(rows)

    x = testing.random_array(shape, np.int32)
    assert compiled(body, spec(shape, np.int32), x, warps=8).shared_bytes <= 32 * 1024
    assert_same(run(body, spec(shape, np.int32), x, warps=8), x)
