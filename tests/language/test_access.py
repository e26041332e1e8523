"""Masks, gathers, scatters and cache hints."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import WARPS, WHOLE_WORDS, bf16, compiled, examples, f32, i32, op_names, refused, run, spec


@examples(10, on_card=40)
@given(st.data())
def test_masks_in_any_layout_and_memory(data):
    shape, dtype, warps = data.draw(WHOLE_WORDS), data.draw(testing.dtypes()), data.draw(WARPS)
    layout, buffer = data.draw(testing.layouts(shape, warps=warps)), data.draw(testing.buffers(shape, dtype))
    mask_shape = [data.draw(st.sampled_from([extent, 1])) for extent in shape]
    mask = np.random.default_rng(0).random(mask_shape) < data.draw(st.sampled_from([0.5, 0.98]))

    def body(x, y, mask, loaded, stored):
        m, other, s = mask.load(layout), y.load(layout), mg.smem(buffer)
        s[...] = other
        s.store(x.load(mask=m, fill_value=other), mask=m)
        loaded[...] = s.load(layout, mask=~m, fill_value=s.load(layout, mask=m))
        stored[...] = other
        stored.store(x.load(layout), mask=m)

    x, y = (testing.random_array(shape, dtype, seed=seed) for seed in range(2))
    for result in run(body, (spec(shape, dtype),) * 2, x, y, mask, warps=warps):
        assert_same(result, np.where(mask, x, y))


@pytest.mark.parametrize("dtype", [f32, np.int8, jnp.int4])
@pytest.mark.parametrize("shape", [(50, 100), (40, 37)])
def test_tiles_that_cross_the_edges(shape, dtype):
    def body(x, out, padded):
        row, col = mg.block_index(0) * 32 - 3, mg.block_index(1) * 64
        tile, r, c = (mg.ds(row, 32), mg.ds(col, 64)), row + mg.iota((32, 64), 0), col + mg.iota((32, 64), 1)
        inside = (r >= 0) & (r < shape[0]) & (c < shape[1])
        v = x.at[tile].load(mask=inside, fill_value=7)
        out.at[tile].store(v, mask=inside)
        padded[mg.ds(row + 3, 32), tile[1]] = v

    x, expected = testing.random_array(shape, dtype), np.full((64, 128), 7, dtype)
    expected[3 : 3 + shape[0], : shape[1]] = x
    out, padded = run(body, (spec(shape, dtype), spec((64, 128), dtype)), x, grid=(2, 2))
    assert_same(out, x)
    assert_same(padded, expected)


def accesses(body, *shapes):
    return re.findall(r"(@?)\S* ?(?:ld|st)\.global\S*?(\.v4)?\.b32", compiled(body, spec((16, 128)), *shapes).ptx)


def test_masks_keep_vectors():
    def by_row(x, n, out):
        out[...] = x.load(mask=mg.iota(x.shape, 0) < n[...])

    def by_column(x, n, out):
        out[...] = x.load(mask=mg.iota(x.shape, 1) < n[...])

    assert accesses(by_row, spec((16, 128)), spec((), i32)).count(("@", ".v4")) == 4
    assert accesses(by_column, spec((16, 128)), spec((), i32)).count(("", ".v4")) == 4 + 4


@pytest.mark.parametrize(
    "write",
    [
        lambda ref: ref.store(7, mask=mg.iota(128) < 100),
        lambda ref: ref.store(7, cache="streaming"),
        lambda ref: ref.atomic_add(7),
    ],
)
def test_a_load_stays_before_a_later_write(write):
    def body(flag, _, buffer, out):
        old = buffer[...]
        write(buffer)
        mg.when(flag[...])(lambda: out.store(old))

    x = np.arange(128, dtype=i32)
    assert_same(run(body, (spec((128,), i32),) * 2, np.True_, x, input_output_aliases={1: 0})[1], x)


def test_a_masked_window_may_start_before_a_reshaped_array():
    def body(x, start, out):
        first = mg.multiple_of(start[...], 64)
        out[...] = x.at[:, :64].reshape(512).at[mg.ds(first, 128)].load(mask=first + mg.iota(128) >= 0)

    x = testing.random_array((8, 100), i32)
    assert_same(run(body, spec((128,), i32), x, -64), np.concatenate([np.zeros(64, i32), x[0, :64]]))


@pytest.mark.card
def test_a_masked_window_may_be_far_larger_than_its_array():
    def body(x, start, out):
        rows = start[...] + mg.iota((8, 128), 0)
        out[...] = x.at[mg.ds(start[...], 8), :128].load(mg.Layout.strided((1, 128)), mask=(rows >= 0) & (rows < 3))

    x = jnp.broadcast_to(jnp.arange(1, 4, dtype=jnp.int8)[:, None], (3, 2**29))
    assert list(run(body, spec((8, 128), np.int8), x, -5)[:, 0]) == [0, 0, 0, 0, 0, 1, 2, 3]


ROWS, COLS = np.array([5, 0, 7, 2], np.int32), np.array([[3], [1]], np.uint8)
GATHERS = [
    lambda r, c: r,
    lambda r, c: (slice(None), r),
    lambda r, c: (..., r),
    lambda r, c: (r, c),
    lambda r, c: (slice(2, 6), c, r),
    lambda r, c: (r, slice(None), c),
    lambda r, c: (1, slice(None), r),
    lambda r, c: (slice(None), 3, r),
    lambda r, c: (r, c, r),
]


@pytest.mark.parametrize("index", GATHERS)
def test_index_arrays_mean_what_numpys_do(index):
    def body(x, gathered, from_shared, scattered):
        rows, cols = 5 * (mg.iota(4) == 0) + 7 * (mg.iota(4) == 2) + 2 * (mg.iota(4) == 3), 3 - 2 * mg.iota((2, 1), 0)
        picked, s = (
            index(rows, cols.astype(np.uint8)),
            mg.smem(mg.Buffer(x.shape, x.dtype, (mg.Tile(4, 16), mg.Swizzle(64)))),
        )
        s[...], scattered[...] = x[...], 0
        gathered[...], from_shared[...], scattered[picked] = x[picked], s[picked], x[picked]

    x = testing.random_array((8, 8, 32), i32)
    picked, only_picked = x[index(ROWS, COLS)], np.zeros_like(x)
    only_picked[index(ROWS, COLS)] = picked
    results = run(body, [spec(picked.shape, i32)] * 2 + [spec(x.shape, i32)], x)
    for result, expected in zip(results, (picked, picked, only_picked), strict=True):
        assert_same(result, expected)


@examples(10, on_card=25)
@given(st.data())
def test_a_scatter_undoes_a_gather_in_any_layout(data):
    shape, dtype = data.draw(WHOLE_WORDS), data.draw(testing.dtypes())
    layout, x = data.draw(testing.layouts(shape)), testing.random_array((np.prod(shape),), dtype)
    order = np.random.default_rng(0).permutation(x.size).reshape(shape).astype(np.int16)

    def body(x, order, gathered, restored):
        at = order.load(layout)
        gathered[...] = v = x[at]
        restored[at] = v

    gathered, restored = run(body, (spec(shape, dtype), spec(x.shape, dtype)), x, order)
    assert_same(gathered, x[order])
    assert_same(restored, x)


def test_gathered_rows_keep_their_vectors_and_take_masks():
    layout = mg.Layout.strided((16, 128), vector=4)

    def body(x, rows, out):
        at = rows.load(layout.reduce(1))
        out[...] = x.at[at].load(layout, mask=(at >= 0)[:, None], fill_value=-1)

    x, rows = testing.random_array((50, 128), f32), np.arange(16, dtype=i32) * 4 - 12
    assert accesses(body, x, rows).count(("@", ".v4")) == 4
    assert_same(run(body, spec((16, 128)), x, rows), np.where(rows[:, None] >= 0, x[rows], np.float32(-1)))


def test_a_gather_waits_for_the_stores_of_other_threads():
    def body(x, out):
        s = mg.smem(mg.Buffer(128, f32))
        s[...] = x[...]
        out[...] = s[127 - mg.iota(128)]

    assert op_names(compiled(body, spec((128,)), spec((128,))), "sync_threads") == ["sync_threads"]


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.float4_e2m1fn])
def test_two_threads_may_share_a_byte(dtype):
    split = mg.Layout.blocked((1, 1), (1, 32), (4, 1))

    def body(x, direct, staged):
        s = mg.smem(mg.Buffer.swizzled(x.shape, dtype))
        direct[...] = s[...] = x.load(split)
        staged[...] = s.load(mg.Layout.strided(x.shape, vector=8))

    x = testing.random_array((16, 64), dtype)
    for result in run(body, (spec(x.shape, dtype),) * 2, x):
        assert_same(result, x)


@pytest.mark.parametrize(
    ("cache", "spelling"),
    [("streaming", ".cs"), ("bypass_l1", ".cg"), ("evict_first", "L2::evict_first"), ("evict_last", "L2::evict_last")],
)
def test_cache_hints(cache, spelling):
    def body(x, out):
        out.store(x.load(cache=cache, mask=mg.iota(512) < 300), cache=cache)

    x = testing.random_array((512,), bf16)
    assert spelling in compiled(body, spec((512,), bf16), x).ptx
    assert_same(run(body, spec((512,), bf16), x), np.where(np.arange(512) < 300, x, np.zeros_like(x)))


@pytest.mark.parametrize(
    ("access", "message"),
    [
        (lambda x: x[mg.iota(128)], "index (10[0-9]|1[12][0-9]) is outside axis 0 of `x`"),  # <-
        (lambda x: x[mg.iota(64) - 1], "index -1 is outside axis 0 of `x`"),  # <-
        (lambda x: x.at[mg.ds(0, 128)].load(mask=mg.iota(128) <= 100), "index 100 is outside axis 0 of `x`"),  # <-
        (lambda x: x.at[:50].at[mg.iota(64)].load(mask=mg.iota(64) <= 50), "index 50 is outside axis 0"),  # <-
    ],
)
def test_the_simulator_checks_each_unmasked_index(simulated, access, message):
    def body(x, out):
        out[...] = access(x).sum()

    with refused(message, mg.SimulationError):
        run(body, spec(()), np.zeros(100, f32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, out: x.load(mask=mg.iota(128)), "A mask must hold bools"),  # <-
        (lambda x, out: x.load(mask=mg.iota(64) < 3), "do not broadcast"),  # <-
        (lambda x, out: x.load(fill_value=1), "there is no `mask=`"),  # <-
        (lambda x, out: x.load(mask=True, fill_value=mg.iota(128)), "cannot be stored"),  # <-
        (lambda x, out: x.load(cache="fast"), "`cache` is one of 'streaming'"),  # <-
        (lambda x, out: mg.smem(mg.Buffer(4, f32)).load(cache="streaming"), "must be in global memory"),  # <-
        (lambda x, out: x[x[...]], "must hold integers"),  # <-
        (lambda x, out: x[x[...] > 0], "pass them as `mask=`"),  # <-
        (lambda x, out: x.at[mg.iota(8)].T, "can only be loaded, stored and updated"),  # <-
        (lambda x, out: x.at[mg.iota(8)].at[0], "can only be loaded, stored and updated"),  # <-
        (lambda x, out: x.load(mg.Layout.strided((128,), 2), mask=x[...] > 0), "is needed here in"),  # <-
        (lambda x, out: out.store(0), "(?s)half a byte.*pad the array"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(use, spec((9,), jnp.int4), spec((128,)))
