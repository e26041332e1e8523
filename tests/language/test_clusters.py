"""Cluster barriers, and other blocks' shared memory and mbarriers."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, f16, f32, i32, patterns, product, refused, run, small_integers, spec


@pytest.mark.parametrize("buffer", [mg.Buffer((8, 32), i32), mg.Buffer.swizzled((64, 64), bf16)], ids=repr)
@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_each_block_reads_the_next_ones_memory_and_may_return_first(blocks, buffer):
    def body(x, out):
        own, place = mg.smem(buffer), mg.index_in_cluster(0)
        own[...] = x[mg.block_index(0)]
        mg.cluster_arrive()
        mg.loop(place * 30)(lambda _: mg.sync_threads())
        mg.cluster_wait()
        out[mg.block_index(0)] = own.peer((place + 1) % blocks).T.load(mg.Layout.wgmma()).T

    x = patterns((2, blocks, *buffer.shape), buffer.dtype)
    flat = x.reshape(-1, *buffer.shape)
    assert_same(run(body, flat, flat, grid=2 * blocks, cluster=blocks), np.roll(x, -1, 1).reshape(flat.shape))


@pytest.mark.parametrize(("pushes", "barriers"), [(True, 2), (False, 3)])
def test_blocks_that_are_done_with_their_peers_exit_with_no_barrier(pushes, barriers):
    def body(out):
        own, place = mg.smem(mg.Buffer(2, i32)), mg.index_in_cluster(0)
        (own.peer(1 - place) if pushes else own)[0] = place
        mg.sync_cluster()
        out[place] = (own if pushes else own.peer(1 - place))[0]

    assert run(body, spec((2,), i32), grid=2, cluster=2).tolist() == [1, 0]
    assert compiled(body, spec((2,), i32), grid=2, cluster=2).ptx.count("barrier.cluster.wait") == barriers


def test_blocks_are_found_by_rank_or_by_their_index_along_each_axis():
    def body(by_index, by_rank):
        own, (i, j) = mg.smem(mg.Buffer((), i32)), map(mg.index_in_cluster, range(2))
        own[...] = 10 * i + j
        mg.sync_cluster()
        by_index[i, j], by_rank[i, j] = own.peer((1 - i, 2 - j))[...], own.peer(3)[...]

    by_index, by_rank = run(body, (spec((2, 3), i32),) * 2, grid=(2, 3), cluster=(2, 3))
    assert by_index.tolist() == [[12, 11, 10], [2, 1, 0]] and (by_rank == 11).all()


@pytest.mark.parametrize(
    ("dtype", "update"), [(i32, "add"), (f32, "add"), (f16, "add"), (f32, "max"), (np.int8, "min")]
)
def test_all_blocks_update_the_first_ones_memory(dtype, update):
    def body(x, out):
        total, inside = mg.smem(mg.Buffer(256, dtype)), mg.iota(256) < 201
        total[...] = 0
        mg.sync_cluster()
        getattr(total.peer(0), f"atomic_{update}")(x[mg.block_index(0)], mask=inside, scope="cluster")
        mg.sync_cluster()
        out[mg.block_index(0)] = total.peer(0).load(mask=mg.iota(256) < 250, fill_value=1)

    x = small_integers((4, 256), dtype)
    expected = {"add": np.sum, "max": np.max, "min": np.min}[update](x, axis=0, initial=0).astype(dtype)
    expected[201:250], expected[250:] = 0, 1
    assert_same(run(body, x, x, grid=4, cluster=4) + 0, np.stack([expected] * 4))


def test_roles_write_to_a_peer_and_signal_it_and_its_tensor_cores_read_that():
    def body(x, out):
        tiles, other = mg.smem(mg.Buffer.swizzled((64, 64), bf16)), 1 - mg.index_in_cluster(0)
        full, empty = mg.Barrier(length=2)

        @mg.role()
        def give():
            @mg.loop(4)
            def _(i):
                empty.wait(parity=i ^ 1)
                tiles.peer(other)[...] = x[mg.block_index(0), i]
                full.peer(other).arrive()

        @mg.role()
        def multiply():
            acc = mg.wgmma.Accumulator((64, 64))

            @mg.loop(4)
            def _(i):
                full.wait()
                mg.wgmma.mma(acc, tiles, tiles)
                mg.wgmma.wait(0)
                empty.peer(other).arrive()

            out[mg.block_index(0)] = acc.read()

        mg.specialize(give, multiply)

    x, options = small_integers((2, 4, 64, 64), bf16), {"grid": 2, "cluster": 2, "warps": 8}
    assert_same(run(body, spec((2, 64, 64)), x, **options) + 0, product(x, x).sum(1)[::-1])
    ptx = compiled(body, spec((2, 64, 64)), x, **options).ptx
    assert "arrive.release.cluster.shared::cluster" in ptx and "try_wait.parity.acquire.cluster" in ptx
    assert "fence.proxy.async" in ptx[ptx.rindex("try_wait", 0, ptx.index("wgmma.mma")) : ptx.index("wgmma.mma")]


def test_the_fence_between_a_store_to_a_peer_and_a_copy_there_covers_other_blocks():
    def body(out):
        source, target, landed = mg.smem(mg.Buffer(128, i32)), mg.smem(mg.Buffer(128, i32)), mg.Barrier()
        target.peer(1)[...] = 1
        mg.tma.load(source, target.peer(1), landed.peer(1), bulk=True)

    assert "fence.proxy.async;" in compiled(body, spec((1,)), grid=2, cluster=2).ptx


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s, out: s.peer(2), "must be from 0 to 1, but it is 2"),  # <-
        (lambda s, out: s.peer(mg.index_in_cluster(0) + 1), "but it is 2"),  # <-
        (lambda s, out: s.peer((0, 1)), "along axis 1 .* from 0 to 0"),  # <-
        (lambda s, out: s.peer(()), "known by its rank"),  # <-
        (lambda s, out: out.peer(0), "must be in shared memory"),  # <-
        (lambda s, out: mg.tma.store(s.peer(1), out), "must be in shared memory"),  # <-
        (lambda s, out: mg.Barrier().peer(1).wait(), "only takes arrivals"),  # <-
        (lambda s, out: s.peer(1).atomic_add(1, scope="block"), 'scope="cluster"'),  # <-
        (lambda s, out: mg.cluster_wait(), "follows no `mg.cluster_arrive"),  # <-
        (lambda s, out: mg.cluster_arrive(), "No `mg.cluster_wait"),  # <-
        (lambda s, out: (mg.cluster_arrive(), mg.sync_cluster()), "No `mg.cluster_wait"),  # <-
        (lambda s, out: mg.specialize(mg.role()(lambda: mg.cluster_arrive())), "cannot stand in a role"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(out):
        use(mg.smem(mg.Buffer(32, f32)), out)

    with refused(message):
        compiled(body, spec((32,)), grid=2, cluster=2)
