"""`mg.block_call` against NumPy."""

import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, examples, f32, i32, op_names, patterns, product, small_integers, spec

EXAMPLE = Path(__file__).parents[2] / "examples" / "block_ops.py"
OPS = runpy.run_path(str(EXAMPLE))


def same(*indices):
    return indices


def copy(x, out):
    out[...] = x[...]


def numbers(*shape, dtype=np.float32):
    return (np.arange(math.prod(shape)).reshape(shape) % 251).astype(dtype)


@st.composite
def cuts(draw):
    """Half have rows that TMA can address, in both the array and the block."""
    dtype = draw(st.sampled_from([np.float32, bf16, np.int8, bool, jnp.uint4]))
    unit = draw(st.sampled_from([32, 1])) if dtype is not jnp.uint4 else draw(st.sampled_from([32, 8]))
    outer = draw(st.lists(st.tuples(st.integers(1, 9), st.sampled_from([None, 1, 3, 4, 8])), max_size=2))
    shape, block = zip(*outer, (unit * draw(st.integers(1, 5)), unit * draw(st.integers(1, 3))), strict=True)
    options = {"stages": draw(st.sampled_from([None, 1, 2, 3])), "gpu_blocks": draw(st.integers(1, 3))}
    return shape, block, dtype, {**options, "warps": draw(st.sampled_from([1, 2, 4]))}


@examples(12, on_card=120)
@given(cuts())
def test_any_array_in_any_blocks(cut):
    shape, block, dtype, options = cut
    x = patterns(shape, dtype) if dtype is not jnp.uint4 else numbers(*shape, dtype=np.uint8).astype(dtype)
    grid, each = [mg.cdiv(n, b or 1) for n, b in zip(shape, block, strict=True)], mg.BlockSpec(block, same)
    assert_same(mg.block_call(copy, out_shape=x, grid=grid, in_specs=each, out_specs=each, **options)(x), x)


@pytest.mark.parametrize(("columns", "by_tma"), [(40, True), (37, False)])
def test_a_reduction_sees_zeros_past_the_edges(columns, by_tma):
    def row_sums(x, out):
        @mg.when(mg.block_index(0) == 0)
        def _():
            out[...] = 0

        out[...] += x[...].sum(1)

    x = numbers(20, columns)
    call = mg.block_call(
        row_sums,
        out_shape=spec((20,)),
        grid=(3, 3),
        in_specs=mg.BlockSpec((8, 16), lambda k, i: (i, k)),
        out_specs=mg.BlockSpec(8, lambda k, i: i),
        gpu_blocks=2,
    )
    assert_same(call(x), x.sum(1))
    assert op_names(mg.compile(call, x)[0], "tma.load") == ["tma.load"] * by_tma


def test_a_load_that_takes_another_layout_still_sees_what_was_there():
    def body(x, out, kept):
        kept[...] = x[0]
        before = kept[...]
        kept[...] = 1000
        out[...] = x[...].sum(0) + before + kept[...]

    x, whole, scratch = numbers(8, 32), mg.BlockSpec(), lambda: mg.Buffer(32, f32)
    call = mg.block_call(body, out_shape=x[0], in_specs=whole, out_specs=whole, scratch=scratch)
    assert_same(call(x), x.sum(0) + x[0] + 1000)


def test_index_maps_and_scratch_see_the_same_grid_as_the_body():
    def body(x, out, row):
        out[...] = x[...] + 1000 * row.astype(f32)

    x, each = numbers(3, 2, 4), mg.BlockSpec((None, None, 4), lambda i, j: (i, j, jnp.int32(0)))
    mirrored = mg.BlockSpec((None, None, 4), lambda i, j: (mg.block_index(0), mg.grid_size(1) - 1 - j, 0))
    options = {"in_specs": mirrored, "out_specs": each, "scratch": lambda: mg.block_index(0), "gpu_blocks": 2}
    assert_same(mg.block_call(body, out_shape=x, grid=(3, 2), **options)(x), x[:, ::-1] + 1000 * numbers(3, 1, 1))


def test_outputs_may_differ_in_length_and_scales_are_padded_with_zero_bits():
    def body(x, long, short):
        long[...] = short[...] = x[...]

    x, each = numbers(5, dtype=np.uint8) + 120, mg.BlockSpec(4, same)
    outputs = [spec((n,), jnp.float8_e8m0fnu) for n in (8, 3)]
    long, short = mg.block_call(body, out_shape=outputs, grid=2, in_specs=each, out_specs=each)(
        x.view(outputs[0].dtype)
    )
    assert_same(np.asarray(long).view(np.uint8), np.pad(x, (0, 3)))
    assert_same(np.asarray(short).view(np.uint8), x[:3])


def test_a_large_array_that_tma_cannot_copy_is_warned_of():
    each, x = mg.BlockSpec((8, 128), same), spec((2048, 1001))
    with pytest.warns(UserWarning, match="`(x|out)` are copied by threads.*4004-byte stride") as warned:
        mg.compile(mg.block_call(copy, out_shape=x, grid=(256, 8), in_specs=each, out_specs=each), x)
    assert warned[0].filename == __file__


def test_scratch_lasts_along_sequential_axes():
    def running_sum(x, out, total, fresh):
        is_first = (mg.block_index(1) == 0) & (mg.block_index(3) == 0)
        total[...] = x[...] + mg.cond(is_first, lambda: mg.zeros(32), lambda: total[...])
        fresh[...] += 1
        out[...] = total[...] + 1000 * fresh[...]

    def zeros():
        (made := mg.smem(mg.Buffer(32, f32)))[...] = 0
        return made

    x, each = numbers(2, 3, 2, 2, 32), mg.BlockSpec((None, None, None, None, 32), lambda *point: (*point, 0))
    options = {"scratch": [mg.Buffer(32, f32), zeros], "sequential": (3, 1), "gpu_blocks": 3, "warps": 1}
    found = mg.block_call(running_sum, out_shape=x, grid=x.shape[:4], in_specs=each, out_specs=each, **options)(x)
    in_order = x.transpose(0, 2, 1, 3, 4).reshape(2, 2, 6, 32) + 1000
    assert_same(found, in_order.cumsum(2).reshape(2, 2, 3, 2, 32).transpose(0, 2, 1, 3, 4))


def test_inputs_are_fetched_only_as_often_as_they_change(simulated):
    def body(each_step, each_run, once, out):
        total = each_step[...] + each_run[...] + once[...]
        out[...] = total + mg.cond(mg.block_index(1) == 0, lambda: mg.zeros(32), lambda: out[...])

    x, y, z = numbers(4, 5, 32), numbers(4, 32), numbers(32)
    row = mg.BlockSpec((None, 32), lambda i, k: (i, 0))
    specs = [mg.BlockSpec((None, None, 32), lambda i, k: (i, k, 0)), row, mg.BlockSpec()]
    call = mg.block_call(body, out_shape=y, grid=(4, 5), in_specs=specs, out_specs=row, gpu_blocks=2, warps=1)
    assert_same(call(x, y, z), x.sum(1) + 5 * (y + z))
    loads = [line for line in mg.compile(call, x, y, z)[0].dialect.splitlines() if "mg.tma.load" in line]
    assert [(len(line) - len(line.lstrip())) // 2 for line in loads] == [2, 3, 4]  # In no loop, one, and two.


@pytest.mark.parametrize("width", [32, 5])
def test_index_maps_read_tables_and_blocks_outside_are_zeros_or_skipped(width):
    def move(table, x, _, out):
        out[...] = x[...] + table["to"][mg.block_index(0)].astype(f32) / 2**31

    x, kept = numbers(4, 2, width) + 1, np.full((5, 2, width), -1, np.float32)
    table = {"from": np.int32([3, -1, 0, 2**31 - 1, 1, 1]), "to": np.int32([0, 4, -2, 2, 2**30, 5])}
    picked, placed = (mg.BlockSpec((None, 2, width), lambda i, t, key=key: (t[key][i], 0, 0)) for key in table)
    options = {"input_output_aliases": {3: 0}, "gpu_blocks": 2}
    call = mg.block_call(move, out_shape=kept, grid=6, in_specs=[None, picked, None], out_specs=placed, **options)
    expected = kept.copy()
    expected[0], expected[4], expected[2] = x[3], 4 / 2**31, 2 / 2**31
    assert_same(call(table, x, kept), expected)


def test_an_output_is_kept_for_as_long_as_a_table_names_the_same_block():
    def segment_sum(segments, x, out):
        i = mg.block_index(0)
        continues = (i > 0) & (segments[i] == segments[mg.maximum(i - 1, 0)])
        out[...] = x[...] + mg.cond(continues, lambda: out[...], lambda: mg.zeros(32))

    x, segments = numbers(7, 32), np.int32([2, 2, 2, 0, 1, 1, 3])
    call = mg.block_call(
        segment_sum,
        out_shape=spec((4, 32)),
        grid=7,
        in_specs=[None, mg.BlockSpec((None, 32), lambda i: (i, 0))],
        out_specs=mg.BlockSpec((None, 32), lambda i, *tables: (tables[0][i], 0)),
        sequential=0,
    )
    assert_same(call(segments, x), np.stack([x[segments == n].sum(0) for n in range(4)]))


def test_trees_scalars_transforms_and_outputs_in_global_memory():
    def body(pair, scale, out, places):
        out["sum"][...] = (pair[0][...] + pair[1][...]) * scale[...]
        out["flipped"][...] = pair[0][...].T
        places[mg.block_index(0)] = mg.grid_size(0) - mg.block_index(0)

    x, rows = numbers(24, 32), mg.BlockSpec((8, 32), lambda i: (i, 0), transforms=())
    columns = mg.BlockSpec((32, 8), lambda i: (0, i), transforms=[mg.Transpose(1, 0)])
    out, places = mg.block_call(
        body,
        out_shape=({"sum": x, "flipped": x.T}, spec((3,), i32)),
        grid=3,
        in_specs=[rows, mg.BlockSpec()],
        out_specs=[{"sum": rows, "flipped": columns}, None],
    )((x, 2 * x), 0.5)
    assert_same(out["sum"], 1.5 * x)
    assert_same(out["flipped"], x.T)
    assert_same(places, np.int32([3, 2, 1]))


def test_in_place_empty_and_mapped():
    def double(x):
        each = mg.BlockSpec((8, 32), same)
        options = {"in_specs": each, "out_specs": each, "input_output_aliases": {0: 0}, "gpu_blocks": 1}
        return mg.block_call(lambda x, y: y.store(2 * x[...]), out_shape=x, grid=(mg.cdiv(len(x), 8), 1), **options)(x)

    assert_same(jax.vmap(double)(x := numbers(2, 19, 32)), 2 * x)
    assert double(numbers(0, 32)).shape == (0, 32)
    first = mg.BlockSpec(4)
    assert_same(
        mg.block_call(copy, out_shape=spec((4,)), in_specs=first, out_specs=first)(numbers(0)), np.zeros(4, f32)
    )


def test_every_point_of_a_banded_grid_runs_once():
    def outer(a, b, out):
        out[...] = 100 * a[0] + b[...]

    a, b = numbers(10, 4), numbers(9, 4)
    specs = [mg.BlockSpec((None, 4), lambda i, j: (i, 0)), mg.BlockSpec((None, 4), lambda i, j: (j, 0))]
    cell = mg.BlockSpec((None, None, 4), lambda i, j: (i, j, 0))
    call = mg.block_call(
        outer, out_shape=spec((10, 9, 4)), grid=(10, 9), in_specs=specs, out_specs=cell, gpu_blocks=2, warps=1
    )
    assert_same(call(a, b), 100 * a[:, None, :1] + b)


@pytest.mark.parametrize(
    ("rows", "columns", "blocks", "cluster"), [(4, 3, 4, 2), (3, 2, None, 2), (2, 9, 2, 2), (2, 2, 3, 1), (3, 1, 2, 1)]
)
def test_large_blocks_share_their_inputs_in_pairs_where_the_grid_is_even(rows, columns, blocks, cluster):
    def body(a, b, out, total):
        total[:4] = (
            mg.cond(mg.block_index(2) == 0, lambda: mg.zeros(4), lambda: total[:4]) + 1000 * a[0, :4] + b[-1, :4]
        )
        out[...] = total[:4]

    a, b = numbers(rows, 2, 8, 256), numbers(columns, 2, 8, 256)[::-1].copy()
    call = mg.block_call(
        body,
        out_shape=spec((rows, columns, 4)),
        grid=(rows, columns, 2),
        in_specs=[
            mg.BlockSpec((None, None, 8, 256), lambda *p, n=n: (p[n], p[2], 0, 0), transforms=()) for n in (0, 1)
        ],
        out_specs=mg.BlockSpec((None, None, 4), lambda i, j, k: (i, j, 0)),
        scratch=mg.Buffer(30_000, f32),
        gpu_blocks=blocks,
        warps=1,
    )
    assert_same(call(a, b), 1000 * a[:, None, :, 0, :4].sum(2) + b[:, :, -1, :4].sum(1))
    dialect = mg.compile(call, a, b)[0].dialect
    assert (f"cluster = [{cluster}, 1, 1]" in dialect, dialect.count("multicast = 0")) == (True, cluster - 1)


def test_the_pipeline_leaves_room_for_the_bodys_own_memory():
    def body(x, out):
        (spare := mg.smem(mg.Buffer(100_000, np.int8)))[0] = 1
        out[0, 0] = x[0, 0] + spare[0].astype(f32)

    x, each = spec((4096, 256)), mg.BlockSpec((32, 256), lambda i: (i, 0))
    options = {"out_shape": x, "grid": 128, "in_specs": each, "out_specs": each, "gpu_blocks": 2}
    assert "stages = 3" in mg.compile(mg.block_call(body, **options), x)[0].dialect
    with pytest.raises(mg.ResourceError, match="shared memory"):
        mg.compile(mg.block_call(body, **options, stages=4), x)


@pytest.mark.parametrize(("m", "n", "k"), [(130, 72, 200), (70, 33, 65)])
def test_the_matmul_in_small_tiles(m, n, k):
    a, b = small_integers((m, k), bf16), small_integers((k, n), bf16, 1)
    assert_same(OPS["matmul"](a, b, bm=64, bn=64, gpu_blocks=2), product(a, b, bf16))


@pytest.mark.card
@pytest.mark.filterwarnings("ignore:The blocks of")
@pytest.mark.parametrize(("m", "n", "k"), [(4000, 5000, 3000), (1001, 777, 515), (1, 8, 8)])
def test_the_matmul_on_large_and_odd_shapes(m, n, k):
    a, b = small_integers((m, k), bf16), small_integers((k, n), bf16, 1)
    assert_same(OPS["matmul"](a, b), product(a, b, bf16))


def test_the_examples_are_short_and_neither_spill_nor_serialise():
    x = spec((4096, 4096), bf16)
    for name, arguments in (("matmul", (x, x)), ("bias_gelu", (x, spec((4096,), bf16)))):
        (kernel,) = mg.compile(OPS[name], *arguments, arch="sm_90a")
        assert (kernel.spill_bytes, kernel.warnings) == (0, ())
        assert len(EXAMPLE.read_text().split(f"def {name}")[1].split("\n\n\n")[0].splitlines()) < 25


def test_an_unfinished_product_is_a_race_with_the_next_fetch(simulated):
    def hasty(a, out, acc):
        mg.wgmma.mma(acc, a, a)

        @mg.when(mg.block_index(0) == 2)
        def _():
            mg.wgmma.wait(0)
            out[...] = acc.read()

    steps, scratch = mg.BlockSpec((64, 64), lambda k: (k, 0)), lambda: mg.wgmma.Accumulator((64, 64))
    options = {"in_specs": steps, "out_specs": mg.BlockSpec(), "scratch": scratch, "stages": 2}
    with pytest.raises(mg.RaceError, match=r"mg.wgmma.mma\(acc, a, a\)"):
        mg.block_call(hasty, out_shape=spec((64, 64)), grid=3, **options)(small_integers((192, 64), bf16))


@pytest.mark.blackwell
@pytest.mark.parametrize(("depth", "stages"), [(152, 2), (130, 2), (152, 4)], ids=["by TMA", "by threads", "paired"])
def test_a_matmul_on_blackwell(depth, stages):
    def body(a, b, out, acc, done):
        k = mg.block_index(1)
        mg.tcgen05.mma(acc, a, b, accumulate=k > 0)

        @mg.when(k == 2)
        def _():
            mg.tcgen05.commit(done)
            done.wait()
            out[...] = acc[...]

    a, b = small_integers((256, depth), bf16), small_integers((depth, 64), bf16, 1)
    call = mg.block_call(
        body,
        out_shape=spec((256, 64)),
        grid=(2, 3),
        in_specs=[mg.BlockSpec((128, 64), same), mg.BlockSpec((64, 64), lambda i, k: (k, 0))],
        out_specs=mg.BlockSpec((128, 64), lambda i, k: (i, 0)),
        scratch=[mg.TensorBuffer((128, 64), f32), mg.Barrier],
        gpu_blocks=2 if stages > 2 else 1,
        stages=stages,
        arch="sm_100a",
    )
    assert_same(call(a, b), product(a, b))


@pytest.mark.filterwarnings("ignore:The blocks of")
@pytest.mark.parametrize("block", [0, 2**23 + 1])
def test_a_fixed_block_of_an_axis_that_int32_cannot_index(block):
    fixed = mg.BlockSpec(256, lambda: block)
    call = mg.block_call(lambda x, out: out.store(x[...]), out_shape=spec((256,), np.int8), in_specs=fixed)
    (kernel,) = mg.compile(call, spec((2**32,), np.int8))
    assert f"value = {block}, dtype = i64" in kernel.dialect
