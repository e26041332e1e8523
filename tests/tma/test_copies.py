import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, f16, f32, fetch, i32, patterns, python, refused, run, send, spec


@pytest.mark.parametrize("tile_rows", [8, 128])
def test_rows_from_any_run_time_offset(tile_rows):
    @mg.kernel(out_shape=spec((128, 128), bf16))
    def copy(offset, x, out):
        tile = mg.smem(mg.Buffer((128, 128), bf16, (mg.Tile(tile_rows, 64), mg.Swizzle(128))))
        fetch(x.at[mg.ds(offset[...], 128)], tile)
        send(tile, out)

    x = patterns((512, 128), bf16)
    for offset in (0, 1, 3, 7, 8, 13):
        assert_same(np.asarray(copy(np.int32(offset), x)).view(np.uint16), x[offset : offset + 128].view(np.uint16))


BUFFERS = [
    *(mg.Buffer((32, 128), bf16, (mg.Tile(rows, w // 2), mg.Swizzle(w))) for w in (32, 64, 128) for rows in (8, 32)),
    mg.Buffer((12, 128), bf16, (mg.Tile(3, 64), mg.Swizzle(128))),
    mg.Buffer((32, 64), f32, (mg.Tile(8, 32), mg.Transpose(1, 0, 2, 3), mg.Swizzle(128))),
    mg.Buffer((16, 32), bf16, (mg.Tile(8, 8),)),
    mg.Buffer.swizzled((320, 32), np.int8),
    mg.Buffer.swizzled((3, 16, 64), f32),
    mg.Buffer((1024,), f32),
    mg.Buffer((256,), f32, (mg.Tile(32), mg.Swizzle(128))),
    mg.Buffer((2, 3, 2, 4, 16), np.uint8),
    mg.Buffer((4, 48), bool),
]


@pytest.mark.parametrize("buffer", BUFFERS, ids=repr)
def test_tma_and_plain_accesses_agree_on_where_bytes_lie(buffer):
    def body(x, loaded, stored):
        s, t = mg.smem(buffer), mg.smem(buffer)
        fetch(x, s)
        loaded[...] = s[...]
        t[...] = x[...]
        send(t, stored)

    x = patterns(buffer.shape, bool if buffer.dtype == bool else buffer.dtype)
    for result in run(body, (spec(x.shape, x.dtype),) * 2, x):
        assert_same(result, x)


def test_edges_are_clipped():
    def body(x, seen, out):
        tile, (i, j) = mg.smem(mg.Buffer.swizzled((32, 128), bf16)), (mg.block_index(0), mg.block_index(1))
        fetch(x.at[mg.ds(i * 32 - 5, 32), mg.ds(j * 128 - 8, 128)], tile)
        seen[mg.ds(i * 32, 32), mg.ds(j * 128, 128)] = tile[...]
        send(tile, out.at[mg.ds(i * 32, 32), mg.ds(j * 128, 128)])

    x = patterns((50, 136), bf16)
    seen, out = run(body, (spec((96, 256), bf16), spec((45, 200), bf16)), x, grid=(3, 2))
    expected = np.zeros((96, 256), bf16)
    expected[5:55, 8:144] = x
    assert_same(seen, expected)
    assert_same(out, expected[:45, :200])


def test_a_start_beyond_32_bits_is_outside_the_array():
    def body(x, out):
        tile = mg.smem(mg.Buffer((8, 64), i32))
        for i, start in enumerate([2**32, mg.block_index(0).astype(np.int64) - 2**32]):
            fetch(x.at[mg.ds(start, 8)], tile)
            out[i] = tile[...]

    assert not run(body, spec((2, 8, 64), i32), np.ones((8, 64), i32)).any()


def test_slices_at_both_ends_with_dropped_and_transposed_axes():
    def body(x, out):
        tile, landed = mg.smem(mg.Buffer.swizzled((16, 128), bf16)), mg.Barrier(arrivals=2)
        mg.tma.load(x.at[:3, 2], tile.at[:3], landed)
        mg.tma.load(x.at[3:, 1].T, tile.at[3:].T, landed)
        landed.wait()
        out[...] = tile[...]

    x = patterns((16, 4, 128), bf16)
    assert_same(run(body, spec((16, 128), bf16), x), np.concatenate([x[:3, 2], x[3:, 1]]))


def test_tma_sees_earlier_plain_stores_to_global_memory():
    def body(x, first, second):
        tile = mg.smem(mg.Buffer((8, 64), i32))
        first[...] = x[...] + 1
        fetch(first, tile)
        tile[...] *= 2
        send(tile, second)
        first[...] = second[...] + 1

    x = np.arange(512, dtype=np.int32).reshape(8, 64)
    assert_same(run(body, (spec(x.shape, i32),) * 2, x)[0], 2 * x + 3)


@pytest.mark.parametrize("blocks", [2, 4])
@pytest.mark.parametrize("buffer", [BUFFERS[5], mg.Buffer.swizzled((64, 64), bf16), mg.Buffer((8, 8), bf16)], ids=repr)
def test_a_block_may_return_while_its_peers_still_send_to_it(buffer, blocks):
    def body(x, out):
        tile, place = mg.smem(buffer), mg.index_in_cluster(0)
        mg.loop(place * 50)(lambda _: mg.sync_threads())
        fetch(x.at[mg.cluster_index(0)], tile, multicast_axis=0)
        mg.when(place > 0)(lambda: out.at[mg.cluster_index(0), place - 1].store(tile[...]))

    x = patterns((2, *buffer.shape), bf16)
    result = run(body, spec((2, blocks - 1, *buffer.shape), bf16), x, grid=2 * blocks, cluster=blocks)
    assert_same(result, np.broadcast_to(x[:, None], result.shape))


def test_a_run_time_start_that_is_misaligned_is_reported(simulated):
    def body(step, x, out):
        tile, landed = mg.smem(mg.Buffer.swizzled((64, 64), f16)), mg.Barrier()
        mg.tma.load(x.at[:, mg.ds(step[...] * mg.block_index(0), 64)], tile, landed)  # <-
        landed.wait()
        out[mg.block_index(0)] = tile[...]

    x = patterns((64, 1024), f16)
    assert_same(run(body, spec((2, 64, 64), f16), np.int32(72), x, grid=2), np.stack([x[:, :64], x[:, 72:136]]))
    with refused("starts 132 bytes into a row", mg.SimulationError):
        run(body, spec((2, 64, 64), f16), np.int32(66), x, grid=2)


def test_a_swizzled_buffer_is_aligned_whatever_was_allocated_before():
    def body(odd, x, odd_out, by_threads, by_tma):
        first, tile = mg.smem(mg.Buffer(130, np.int8)), mg.smem(mg.Buffer.swizzled((64, 64), bf16))
        first[...] = odd[...]
        fetch(x, tile)
        odd_out[...], by_threads[...] = first[...], tile[...]
        send(tile, by_tma)

    odd, x = patterns((130,), np.int8), patterns((64, 64), bf16)
    assert_same(run(body, (odd, x, x), odd, x), (odd, x, x))


@pytest.mark.card
def test_an_array_of_more_than_2_to_the_32_bytes():
    """In a process of its own, since JAX would keep the memory from the other tests."""
    code = "import sys; from tests.tma.test_copies import check_giant_copy as check; list(map(check, sys.argv[1:]))"
    python(code, "threads", "tensor", "bulk", "descriptor", "cp.async")


def check_giant_copy(how):
    rows = 2**22 + 1

    def body(x, out):
        tile, here = mg.smem(mg.Buffer((5, 1024), np.int8, (mg.Tile(5, 256),))), mg.ds(mg.block_index(0) * 5, 5)
        source, destination = x.at[here], out.at[here]
        if how == "threads":
            destination[...] = source[...] + 1
            return
        if how == "descriptor":
            layout = {"block_shape": tile.shape, "transforms": (mg.Tile(5, 256),)}
            source, destination = (mg.tma.Descriptor(ref, **layout).at[0, 0] for ref in (source, destination))
        if how == "cp.async":
            mg.cp_async.load(source, tile)
            mg.cp_async.wait()
        else:
            fetch(source, tile, bulk=how == "bulk")
        tile[...] += 1
        send(tile, destination, bulk=how == "bulk")

    @jax.jit
    def ends_and_mismatches():
        x = jnp.broadcast_to((jnp.arange(rows) % 101).astype(np.int8)[:, None], (rows, 1024))
        y = mg.kernel(out_shape=x, grid=rows // 5)(body)(x)
        return y[0], y[-1], (y != x + 1).any(axis=1).sum()

    assert not jax.config.jax_enable_x64
    first, last, mismatches = ends_and_mismatches()
    assert (first == 1).all() and (last == (rows - 1) % 101 + 1).all() and mismatches == 0


def test_a_role_cannot_wait_for_the_blocks_store():
    def body(out):
        mg.tma.store(mg.smem(mg.Buffer(out.shape, f32)), out)
        mg.specialize(mg.role()(lambda: mg.tma.store_wait(0)))  # <-

    with refused("cannot wait for those of others"):
        compiled(body, spec((64,)))


def test_a_stride_that_tma_cannot_take_is_named():
    def body(weights, out):
        mg.tma.load(weights.at[:, :64], mg.smem(mg.Buffer.swizzled((128, 64), bf16)), mg.Barrier())  # <-

    with refused(r"`weights`, global bf16\[128,255\], has a 510-byte stride"):
        compiled(body, spec((1,)), spec((128, 255), bf16))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, out, s, b: mg.tma.load(x, s, b), "one shape and type at both ends"),  # <-
        (lambda x, out, s, b: mg.tma.load(s, x.at[:, :64], b), "must be in global memory"),  # <-
        (lambda x, out, s, b: mg.tma.load(x[:, :64], s, b), r"`ref.at\[index\]` is the ref"),  # <-
        (lambda x, out, s, b: mg.tma.load(x.at[:, :64], s, None), "Expected an `mg.Barrier`"),  # <-
        (lambda x, out, s, b: mg.tma.load(x.at[:, 4:68], s, b), "only at a multiple of 8"),  # <-
        (lambda x, out, s, b: mg.tma.load(x.at[:, mg.ds(66 * mg.block_index(0), 64)], s, b), "multiple of 4"),  # <-
        (lambda x, out, s, b: mg.tma.load(x.at[:, :64], s.T, b), "contiguous for 2 bytes"),  # <-
        (lambda x, out, s, b: mg.tma.load(x.at[:, :32], s.at[:, :32], b), "whole swizzled rows of 128"),  # <-
        (lambda x, out, s, b: mg.tma.load(x.at[:, :64], s, b, multicast_axis=3), "axis of the cluster"),  # <-
        (
            lambda x, out, s, b: mg.tma.load(x.at[mg.block_index(0), :64], s.at[0], b, multicast_axis=0),  # <-
            "one slice",
        ),
        (lambda x, out, s, b: mg.tma.store(s, x.at[:, :64]), "is an input"),  # <-
        (lambda x, out, s, b: mg.tma.store(s, out.at[mg.ds(-1, 64)]), "cannot start before"),  # <-
        (lambda x, out, s, b: mg.tma.store_wait(-1), "0 to 63"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(x, out):
        use(x, out, mg.smem(mg.Buffer.swizzled((64, 64), bf16)), mg.Barrier())

    with refused(message):
        compiled(body, spec((64, 64), bf16), spec((64, 1024), bf16), grid=2, cluster=2)
