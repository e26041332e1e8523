"""Copies of plain runs of bytes."""

import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same, random_array
from tests.support import bf16, compiled, f32, fetch, i32, patterns, refused, run, send, sized, spec


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize("stages", range(1, 6))
def test_blocks_of_16_bytes_through_any_number_of_stages(stages, bulk):
    each = sized(128, on_card=1024)

    def body(x, out):
        ring, first = mg.Ring(mg.Buffer(4, f32), stages=stages), mg.block_index(0) * each

        @mg.role(warps=1)
        def load():
            @mg.loop(first, first + each, 4)
            def _(i):
                with ring.produce() as ((block,), full):
                    mg.tma.load(x.at[mg.ds(i, 4)], block, full, bulk=bulk)

        @mg.role(warps=1)
        def store():
            @mg.loop(first, first + each, 4)
            def _(i):
                with ring.consume() as (block,):
                    send(block, out.at[mg.ds(i, 4)], bulk=bulk)

        mg.specialize(load, store)

    x = patterns((4 * each,), f32)
    assert_same(run(body, spec(x.shape), x, grid=4, warps=2), x)


@pytest.mark.parametrize(
    ("buffer", "index", "instructions"),
    [
        (mg.Buffer((8, 96), bf16), np.s_[8:16], 1),
        (mg.Buffer((8, 40), bf16), np.s_[1:9, 48:88], 8),
        (mg.Buffer((8, 96), f32, (mg.Tile(4, 8),)), np.s_[:8], 96),
        (mg.Buffer((16, 32), jnp.int4), np.s_[:, 64:], 16),
    ],
    ids=str,
)
def test_a_copy_takes_the_longest_runs_that_both_ends_have(buffer, index, instructions):
    def body(x, seen, out):
        tile = mg.smem(buffer)
        fetch(x.at[index], tile, bulk=True)
        seen[...] = tile[...]
        send(tile, out.at[index], bulk=True)

    x = random_array((16, 96), buffer.dtype)
    shapes = spec(buffer.shape, x.dtype), spec(x.shape, x.dtype)
    seen, out = run(body, shapes, x)
    assert_same((seen, out[index]), (x[index], x[index]))
    assert compiled(body, shapes, x).ptx.count("cp.async.bulk.global") == instructions


@pytest.mark.parametrize("length", [4, 1024])
def test_multicast(length):
    def body(x, out):
        tile = mg.smem(mg.Buffer(length, i32))
        fetch(x.at[mg.cluster_index(0)], tile, bulk=True, multicast_axis=0)
        out[mg.block_index(0)] = tile[...]

    x = patterns((2, length), i32)
    assert_same(run(body, spec((8, length), i32), x, grid=8, cluster=4), x.repeat(4, 0))


@pytest.mark.parametrize("buffer", [mg.Buffer((16, 64), bf16), mg.Buffer.swizzled((16, 128), bf16)], ids=repr)
def test_each_block_sends_to_the_next(buffer):
    def body(x, out):
        sent, received, landed = mg.smem(buffer), mg.smem(buffer), mg.Barrier()
        following = (mg.index_in_cluster(0) + 1) % 3
        sent[...] = x[mg.block_index(0)]
        mg.tma.load(sent, received.peer(following), landed.peer(following), bulk=True)
        landed.wait()
        out[mg.block_index(0)] = received[...]

    x = patterns((3, *buffer.shape), bf16)
    assert_same(run(body, spec(x.shape, bf16), x, grid=3, cluster=3), np.roll(x, 1, 0))


def test_a_run_time_slice_past_the_edge_is_reported(simulated):
    def body(i, x, out):
        tile, landed = mg.smem(mg.Buffer(16, i32)), mg.Barrier()
        mg.tma.load(x.at[0, mg.ds(4 * i[...], 16)], tile, landed, bulk=True)  # <-
        landed.wait()

    with refused("The slice 20:36 is outside axis 1 of `x`", mg.SimulationError):
        run(body, spec((1,)), np.int32(5), np.zeros((2, 32), np.int32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, s, b: mg.tma.load(x.at[:, :8], s.T, b, bulk=True), "runs of 4 "),  # <-
        (lambda x, s, b: mg.tma.load(x.at[:, 2:10], s, b, bulk=True), "only known to be at multiples of 8"),  # <-
        (lambda x, s, b: mg.tma.load(x.at[mg.ds(1, 8), :8], s, b, bulk=True), "Only a tensor copy clips"),  # <-
        (lambda x, s, b: mg.tma.load(x, mg.smem(mg.Buffer.swizzled(x.shape, f32)), b, bulk=True), "swizzle"),  # <-
        (lambda x, s, b: mg.tma.load(s, s, b, bulk=True), r"ref.peer\(block\)"),  # <-
        (lambda x, s, b: mg.tma.load(s, s.peer(1), b, bulk=True), r"barrier.peer\(block\)"),  # <-
        (lambda x, s, b: mg.tma.load(s, s.peer(1), b.peer(1), bulk=True, multicast_axis=0), "neither"),  # <-
        (lambda x, s, b: mg.tma.load(x.at[:, :8], s, b.peer(1), bulk=True), "this block's own barrier"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(x, out):
        use(x, mg.smem(mg.Buffer((8, 8), f32)), mg.Barrier())

    with refused(message):
        compiled(body, spec((1,)), spec((8, 32)), grid=2, cluster=2)
