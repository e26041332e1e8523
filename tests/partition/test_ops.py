"""Each family of ops, before and after the MMA."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.dialect.ir import OP_KINDS
from mosaicgpu.dialect.passes.partition.parts import buffer_part
from mosaicgpu.dialect.splitting import UNSTATED
from mosaicgpu.testing import assert_same
from mosaicgpu.tools.opt import optimize
from tests.partition.support import A, B, C, after_product, meetings, multiplied, ops, role_bodies, run_and_parse
from tests.support import f16, f32, fetch, i32, product, run, send, small_integers, spec, staged

ORDER = np.random.default_rng(0).permutation(128).astype(np.int32)


def test_every_op_says_how_it_splits():
    """Those of tensor memory are meant to be refused."""
    assert [kind for kind in OP_KINDS.values() if kind.splitting is UNSTATED and kind.feature != "tcgen05"] == []


def test_causal_attention():
    """One iota numbers both the queries and the keys, and the second MMA takes the first's result from registers."""
    q, k, v = np.random.default_rng(0).normal(size=(3, 256, 32)).astype(f16)

    def body(q, k, v, out):
        rows, tile = mg.ds(mg.block_index(0) * 128, 128), mg.Buffer.swizzled((128, 32), f16)
        queries, landed, ring = mg.smem(tile), mg.Barrier(), mg.Ring(tile, tile, stages=2)

        @mg.role(warps=1)
        def load():
            mg.tma.load(q.at[rows], queries, landed)

            @mg.loop(mg.block_index(0) + 1)
            def _(step):
                with ring.produce() as (slot, full):
                    for array, buffer in zip((k, v), slot, strict=True):
                        mg.tma.load(array.at[mg.ds(step * 128, 128)], buffer, full)

        @mg.role(groups=2)
        def work():
            result, place = mg.wgmma.Accumulator((128, 32)), mg.iota(128)

            def step(index, carry):
                with ring.consume() as (keys, values):
                    visible = index * 128 + place[None, :] <= mg.block_index(0) * 128 + place[:, None]
                    s = mg.where(visible, multiplied(queries, keys.T), -np.inf)
                    top = mg.maximum(carry[0], s.max(axis=1, keepdims=True))
                    p, shrink = mg.exp2(s - top, approx=True), mg.exp2(carry[0] - top, approx=True)
                    result.scale(shrink)
                    mg.wgmma.mma(result, p.astype(f16), values)
                    mg.wgmma.wait(0)
                return top, carry[1] * shrink + p.sum(axis=1, keepdims=True)

            landed.wait()
            column = mg.zeros((128, 1), layout=result.layout)
            _, total = mg.fori_loop(0, mg.block_index(0) + 1, step, (column - np.inf, column))
            queries[...] = (result.read() * (1 / total)).astype(f16)
            send(queries, out.at[rows])

        mg.specialize(load, work)

    found, kernel = run_and_parse(body, spec((256, 32), f16), q, k, v, grid=2, warps=12)
    s = np.where(np.tri(256, dtype=bool), product(q, k.T, np.float64), -np.inf)
    p = np.exp2(s - s.max(axis=1, keepdims=True))
    np.testing.assert_allclose(found, p / p.sum(axis=1, keepdims=True) @ v, atol=4e-3)
    assert [op["shape"] for op in ops(kernel, "wgmma.accumulator")] == [(64, 32), (64, 128)] * 2
    assert [op["buffer"].shape for op in ops(kernel, "smem")] == [(64, 32)] * 2
    assert meetings(kernel) == 0


def test_shapes_change_around_the_split_axis():
    def epilogue(c, turned, stacked, mixed, bits, top):
        turned[...] = c.T.to_layout(mg.Layout.strided((32, 128), 4))
        stacked[...] = c.reshape(2, 64, 4, 8).sum(axis=2)
        mixed[...] = mg.concatenate([c[:, 16:], c[:, :16]], 1) + c[:, 3:4]
        bits[...] = mg.inline_ptx("add.f32 $0, $1, $1;", f32, c).bitcast(jnp.uint16).bitcast(i32)
        top[...] = c.argmax(axis=1)

    expected = (
        C.T,
        C.reshape(2, 64, 4, 8).sum(axis=2),
        np.roll(C, 16, 1) + C[:, 3:4],
        (2 * C).view(np.int32),
        C.argmax(axis=1).astype(np.int32),
    )
    found = run(after_product(epilogue), tuple(spec(x.shape, x.dtype) for x in expected), A, B, warps=8)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_every_kind_of_control_carries_parts():
    def epilogue(c, three, out):
        n, rows = three[...], mg.iota(c.shape, 0, layout=c.layout).astype(f32)
        _, c, rows = mg.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + s[2], s[2] + 1), (0, c, rows))
        c = mg.cond(n > 2, lambda: 2 * c, lambda: rows)
        c = mg.switch(n - 2, [lambda: rows, lambda: mg.optimization_barrier(c) - rows])
        out[...] = c + rows.max()  # The same carry is needed whole here.

    rows = np.arange(128, dtype=np.float32)[:, None]
    found = run(after_product(epilogue), spec(C.shape), A, B, np.int32(3), warps=8)
    assert_same(found, 2 * (C + 3 * rows + 3) - (rows + 3) + 130)


def test_gathers_scatters_and_atomics():
    def epilogue(c, order, table, _, by_row, by_column, sums):
        rows, columns = order.load(c.layout.reduce(1)), 31 - mg.iota(32)
        by_row.at[rows, :].store(c + table.at[rows, :].load(c.layout))
        by_column.at[:, columns].store(c)
        old = sums.atomic_add(c, mask=mg.iota(c.shape, 0) < 100)
        mg.device_assert(old == (mg.iota(c.shape, 0) < 100).astype(f32), "old values")

    table, ones = small_integers(C.shape, f32, seed=2), np.ones_like(C)
    options = {"warps": 8, "input_output_aliases": {4: 2}}
    by_row, by_column, sums = run(after_product(epilogue), (spec(C.shape),) * 3, A, B, ORDER, table, ones, **options)
    assert_same(by_row[ORDER], C + table[ORDER])
    assert_same(by_column, C[:, ::-1])
    assert_same(sums, 1 + C * (np.arange(128) < 100)[:, None])


def test_a_failed_assertion_leads_to_its_element(simulated):
    def epilogue(c, out):
        mg.device_assert((c < 99) & (mg.iota(c.shape, 0) != 70), "row")

    with pytest.raises(mg.SimulationError, match=r"\[6, \d+\]: row \(add 64 to the index along axis 0\)"):
        run(after_product(epilogue), spec(()), A, B, warps=8)


def test_a_producer_that_gathers_and_prefetches_into_registers():
    """Its loop carries a part for each group, and what it cannot make in parts it slices."""
    a, layout = small_integers((128, 48), f16), mg.Layout.blocked((1, 8), (16, 2), (4, 1))

    def body(a, b, order, out):
        ring, b_tile = mg.Ring(mg.Buffer.swizzled((128, 16), f16), stages=2), staged(b)

        @mg.role()
        def load():
            rows = order.load(layout.reduce(1))[::-1].to_layout(layout.reduce(1))

            def step(index, ahead):
                with ring.produce() as ((slot,), _):
                    slot[...] = ahead
                return a.at[rows, mg.ds((index + 1) % 3 * 16, 16)].load(layout)

            mg.fori_loop(0, 3, step, a.at[rows, :16].load(layout))

        @mg.role(groups=2)
        def work():
            def step(_, total):
                with ring.consume() as (slot,):
                    return total + multiplied(slot, b_tile)

            out[...] = mg.fori_loop(0, 3, step, mg.zeros(C.shape, layout=mg.Layout.wgmma()))

        mg.specialize(load, work)

    found, kernel = run_and_parse(body, spec(C.shape), a, B, ORDER, warps=12)
    assert_same(found, product(a[ORDER[::-1]], np.tile(B, (3, 1))))
    (loop,) = ops(role_bodies(kernel)["load"], "for")
    assert [result.array.shape for result in loop.results] == [(64, 16)] * 2


@pytest.mark.parametrize("clipped", [True, False])
def test_descriptors_predicates_and_bounded_stores(clipped):
    def body(a, b, count, _, out):
        shape = (count[1], 16) if clipped else A.shape
        view = mg.tma.Descriptor(a, shape=shape, block_shape=A.shape, transforms=(mg.Swizzle(32),))
        b_tile = staged(b)

        @mg.role(groups=2)
        def work():
            a_tile, result = mg.smem(view.buffer), mg.smem(mg.Buffer(C.shape, f32))
            fetch(view.at[0, 0], a_tile, predicate=count[0] > 0)
            result[...] = multiplied(a_tile, b_tile)
            for index in range(2):
                send(result, out.reshape(2, 128, 32).at[index], rows=count[2 * index])

        mg.specialize(work)

    counts, before = np.uint8([40, 90, 100]), np.full((256, 32), 7, f32)
    found = run(body, spec((256, 32)), A, B, counts, before, warps=8, input_output_aliases={3: 0})
    before[:40], before[128:218], before[218:228] = C[:40], C[:90], 0 if clipped else C[90:100]
    assert_same(found, before)


def test_a_divided_buffer_through_views_and_in_another_block():
    def body(a, b, out):
        a_tile, b_tile, other = staged(a), staged(b), 1 - mg.index_in_cluster(0)
        inbox, received = mg.smem(mg.Buffer((128, 4, 8), i32)), mg.Barrier()

        @mg.role(groups=2)
        def work():
            inbox.reshape(128, 32).bitcast(f32).peer(other)[...] = multiplied(a_tile, b_tile) + other.astype(f32)
            received.peer(other).arrive()
            received.wait()
            out[mg.block_index(0)] = inbox.bitcast(f32)[...].reshape(128, 32)

        mg.specialize(work)

    found, kernel = run_and_parse(body, spec((2, *C.shape)), A, B, grid=2, cluster=2, warps=8)
    assert_same(found, np.stack([C, C + 1]))
    assert [op["buffer"].shape for op in ops(kernel, "smem") if op["name"].startswith("inbox")] == [(64, 4, 8)] * 2


def test_a_buffer_whose_parts_tma_could_not_fill_stays_whole():
    def body(a, b, bias, out):
        a_tile, b_tile, row = staged(a), staged(b), mg.smem(mg.Buffer(bias.shape, bias.dtype))
        fetch(bias, row)

        @mg.role(groups=4)
        def work():
            c = multiplied(a_tile, b_tile)
            out[...] = c + row.load(c.layout.reduce(0))

        mg.specialize(work)

    bias = np.arange(32, dtype=np.int8)
    assert_same(run(body, spec((64, 32)), A[:64], B, bias, warps=16), C[:64] + bias)


def test_the_least_bound_on_rows_does_not_wrap():
    def epilogue(c, rows, out):
        tile = mg.smem(mg.Buffer(c.shape, c.dtype))
        tile[...], out[...] = c, 7.0
        send(tile, out, rows=rows[...])

    assert (run(after_product(epilogue), spec(C.shape), A, B, np.int32(-(2**31)), warps=8) == 7).all()


def test_a_buffer_that_is_both_operands_stays_whole():
    def body(a, out):
        tile = staged(a)
        mg.specialize(mg.role(groups=2)(lambda: out.store(multiplied(tile, tile.T))))

    found, kernel = run_and_parse(body, spec((128, 128)), A, warps=8)
    assert_same(found, product(A, A.T))
    assert [op["buffer"].shape for op in ops(kernel, "smem")] == [A.shape]


@pytest.mark.parametrize(("reduced", "part"), [(1, (32, 32)), (0, (96, 8))])
def test_mma_sync_is_split_along_the_axis_that_is_not_reduced(reduced, part):
    groups = 96 * 32 // np.prod(part).item()

    def body(a, b, out):
        mg.specialize(mg.role(warps=1, groups=groups)(lambda: out.store(mg.mma(a, b).sum(axis=reduced))))

    expected = C[:96].sum(axis=reduced)
    found, kernel = run_and_parse(body, spec(expected.shape), A[:96], B, warps=groups)
    assert_same(found, expected)
    assert [op.result.array.shape for op in ops(kernel, "mma")] == [part] * groups


@pytest.mark.parametrize(
    ("whole", "axis", "count", "part"),
    [
        (mg.Buffer.swizzled((128, 128), f16), 0, 2, mg.Buffer.swizzled((64, 128), f16)),
        (mg.Buffer.swizzled((64, 192), f16), 1, 2, mg.Buffer.swizzled((64, 96), f16)),
        (mg.Buffer.swizzled((64, 32), f16), 1, 4, mg.Buffer((64, 8), f16, (mg.Tile(64, 8),))),
        (
            mg.Buffer((64, 8), f16, (mg.Transpose(1, 0), mg.Tile(8, 64), mg.Swizzle(128))),
            *(0, 2),
            mg.Buffer((32, 8), f16, (mg.Transpose(1, 0), mg.Tile(8, 32), mg.Swizzle(64))),
        ),
    ],
)
def test_a_part_of_a_buffer_keeps_what_it_can_of_its_transforms(whole, axis, count, part):
    assert buffer_part(whole, axis, count) == part


TEXT = """
#layout = #mg.layout<registers = [[0, 1], [8, 0]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = []>
#right = #mg.layout<registers = [[1, 0]], lanes = [[2, 0], [4, 0], [0, 1], [0, 2], [0, 4]], warps = []>
mg.kernel @"k"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 2, names = [], \
buffers = []} {
  %s = mg.smem {buffer = #mg.buffer<32x16xf16>, name = "s"}
  %t = mg.smem {buffer = #mg.buffer<16x16xf16>, name = "t"}
  mg.specialize {roles = [#mg.role<name = "r", warps = 1, copies = 1, registers = none, groups = 2>]} ({
  ^bb0(%copy):
    %a = mg.load %s {layout = #layout}
    %b = mg.load %t {layout = #right}
    %c = mg.mma %a, %b, %a
    mg.store %s, %c
  })
}
"""


def test_the_pass_runs_on_text():
    unsplit, split = optimize(TEXT, []), optimize(TEXT, ["partition"])
    assert "groups = 2" in unsplit and "groups" not in split
    assert optimize(unsplit, ["partition"]) == split == optimize(split, ["partition"])
    assert re.findall(r'name = "(.*?)"', split) == ["s[0]", "s[1]", "t", "r[0]", "r[1]"]
    assert re.findall(r"mg.mma .*<(\w+)", split) == ["16x16xf16"] * 2
