"""Rings and barriers that products signal, in one block, in pairs and across larger clusters."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.blackwell.support import finish, run
from tests.support import bf16, f32, product, small_integers, spec, staged

pytestmark = pytest.mark.blackwell

STEPS, DEPTH, N = 5, 32, 64


def by_tma(source, tile, full, **options):
    mg.tma.load(source, tile, full, **options)


def by_stores(source, tile, full, **options):
    tile[...] = source[...]


def by_cp_async(source, tile, full, **options):
    mg.cp_async.load(source, tile, full)


def pipeline(fill, *, cluster, collective, multicast_axis=None, issuing_warps=1, through_lanes=False, roles=True):
    """Each block has its own rows of a. Two tiles of the result go through one accumulator."""
    own = N // (1 + collective)

    def body(a, b, out):
        block = mg.block_index(0) + cluster[0] * mg.block_index(1)
        operands = mg.Ring(mg.Buffer.swizzled((128, DEPTH), bf16), mg.Buffer.swizzled((own, DEPTH), bf16), stages=2)
        results, lanes = mg.Ring(mg.TensorBuffer((128, N), f32), stages=1), mg.tmem(mg.TensorBuffer((128, DEPTH), bf16))

        def load(tile, step):
            half, depth = mg.block_index(0) % 2 if collective else 0, mg.ds(step * DEPTH, DEPTH)
            with operands.produce() as ((a_tile, b_tile), full):
                fill(a.at[block, :, depth], a_tile, full)
                fill(b.at[mg.ds(tile * N + half * own, own), depth], b_tile, full, multicast_axis=multicast_axis)

        def multiply(tile, before=lambda tile, step: None):
            with results.produce() as ((acc,), _):

                @mg.loop(0, STEPS)
                def _(step):
                    before(tile, step)
                    with operands.consume() as (a_tile, b_tile):
                        if through_lanes:
                            mg.tcgen05.copy(a_tile, lanes, collective=collective)
                        left = lanes if through_lanes else a_tile
                        mg.tcgen05.mma(acc, left, b_tile.T, accumulate=step > 0, collective=collective)

        def store(tile):
            with results.consume() as (acc,):
                out[block, :, mg.ds(tile * N, N)] = acc[...]

        def each_tile(work, warps):
            return mg.role(warps=warps)(lambda: mg.loop(0, 2)(work))

        if roles:
            loading = each_tile(lambda tile: mg.loop(0, STEPS)(lambda step: load(tile, step)), 2)
            mg.specialize(each_tile(store, 4), loading, each_tile(multiply, issuing_warps))
        else:
            mg.loop(0, 2)(lambda tile: multiply(tile, load) or store(tile))

    a = small_integers((cluster[0] * cluster[1], 128, STEPS * DEPTH), bf16)
    b = small_integers((2 * N, STEPS * DEPTH), bf16, 1)
    found = run(body, spec((len(a), 128, 2 * N)), a, b, grid=cluster, cluster=cluster, warps=8 if roles else 4)
    assert_same(found + 0, product(a, b.T))


@pytest.mark.parametrize(
    ("fill", "collective"),
    [(by_tma, False), (by_stores, False), (by_cp_async, False), (by_tma, True), (by_stores, True)],
)
@pytest.mark.parametrize("options", [{}, {"issuing_warps": 2}, {"roles": False}], ids=str)
def test_rings_need_no_commit_or_wait(fill, collective, options):
    pipeline(fill, cluster=(1 + collective, 1), collective=collective, **options)


@pytest.mark.parametrize("collective", [False, True])
def test_operands_go_on_to_tensor_memory(collective):
    pipeline(by_tma, cluster=(2, 1), collective=collective, through_lanes=True)


@pytest.mark.parametrize(
    ("cluster", "collective", "multicast"),
    [
        ((2, 1), False, 0),
        ((2, 2), False, 1),
        ((2, 2), True, 1),
        ((2, 3), True, 1),
        ((4, 1), True, None),
        ((4, 2), True, 1),
    ],
)
def test_larger_clusters_and_multicast(cluster, collective, multicast):
    pipeline(by_tma, cluster=cluster, collective=collective, multicast_axis=multicast)


@pytest.mark.parametrize("collective", [False, True])
def test_a_ring_of_operands_in_tensor_memory(collective):
    blocks = 1 + collective

    def body(a, b, out):
        block, done = mg.block_index(0), mg.Barrier()
        left, acc = mg.Ring(mg.TensorBuffer((128, DEPTH), bf16), stages=2), mg.tmem(mg.TensorBuffer((128, N), f32))
        right = staged(b.at[mg.ds(block * (N // blocks), N // blocks)]).T
        mg.sync_cluster()

        @mg.role(warps=4)
        def negate():
            @mg.loop(0, STEPS)
            def _(step):
                with left.produce() as ((lanes,), _):
                    lanes[...] = -a.at[block, :, mg.ds(step * DEPTH, DEPTH)].load(mg.tcgen05.layout(lanes))

            done.wait()
            out[block] = acc[...]

        @mg.role(warps=1)
        def multiply():
            @mg.loop(0, STEPS)
            def _(step):
                with left.consume() as (lanes,):
                    depth = mg.ds(step * DEPTH, DEPTH)
                    mg.tcgen05.mma(acc, lanes, right.at[depth], accumulate=step > 0, collective=collective)

            mg.tcgen05.commit(done, collective=collective)

        mg.specialize(negate, multiply)

    a, b = small_integers((blocks, 128, STEPS * DEPTH), bf16), small_integers((N, STEPS * DEPTH), bf16, 1)
    assert_same(run(body, spec((blocks, 128, N)), a, b, grid=blocks, cluster=blocks, warps=5) + 0, product(-a, b.T))


def test_both_blocks_of_a_pair_load_to_one_barrier():
    def body(a, b, out):
        block, acc, landed = mg.block_index(0), mg.tmem(mg.TensorBuffer((128, N), f32)), mg.Barrier(arrivals=4)
        left, right = (mg.smem(mg.Buffer.swizzled(x.shape[1:], bf16)) for x in (a, b))
        mg.tma.load(a.at[block], left, landed.peer(0))
        mg.tma.load(b.at[block], right, landed.peer(0))
        mg.when(block == 0)(landed.wait)
        mg.tcgen05.mma(acc, left, right.T, accumulate=False, collective=True)
        finish(collective=True)
        out[block] = acc[...]

    a, b = small_integers((2, 128, DEPTH), bf16), small_integers((2, N // 2, DEPTH), bf16, 1)
    assert_same(run(body, spec((2, 128, N)), a, b, grid=2, cluster=2) + 0, product(a, b.reshape(N, DEPTH).T))


def test_a_multicast_commit_frees_a_tile_in_every_block():
    def body(a, b, out):
        block, acc = mg.block_index(0), mg.tmem(mg.TensorBuffer((128, N), f32))
        left, right = staged(a.at[block]), mg.smem(mg.Buffer.swizzled((DEPTH, N), bf16))
        landed, multiplied = mg.Barrier(), mg.Barrier(arrivals=3)

        @mg.loop(0, STEPS)
        def _(step):
            mg.tma.load(b.at[step], right, landed, multicast_axis=0)
            landed.wait()
            mg.tcgen05.mma(acc, left, right, accumulate=step > 0)
            mg.tcgen05.commit(multiplied, multicast_axis=0)
            multiplied.wait()

        out[block] = acc[...]

    a, b = small_integers((3, 128, DEPTH), bf16), small_integers((STEPS, DEPTH, N), bf16, 1)
    assert_same(run(body, spec((3, 128, N)), a, b, grid=3, cluster=3) + 0, product(a, b.astype(np.float32).sum(0)))
