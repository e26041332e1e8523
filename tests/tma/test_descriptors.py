import re

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.dialect.ops import tma as tma_ops
from mosaicgpu.testing import assert_same
from mosaicgpu.tma import Descriptor
from tests.support import bf16, compiled, f32, fetch, i32, patterns, refused, run, send, spec

SWIZZLED = (mg.Tile(16, 64), mg.Swizzle(128))
OTHER = mg.Buffer.swizzled((16, 64), i32)


def read(descriptor, *corner):
    tile = mg.smem(descriptor.buffer)
    fetch(descriptor.at[corner], tile)
    return tile[...]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("stride", [0, 8, 200], ids=["repeated", "overlapping", "apart"])
def test_any_strides_from_any_base(stride, dynamic):
    def body(numbers, x, out):
        first, rows, step = (mg.multiple_of(numbers[i], 8) for i in range(3)) if dynamic else (24, 8, stride)
        window = Descriptor(x.at[first], shape=(rows, 61), strides=(step, 1), block_shape=(16, 64), transforms=SWIZZLED)
        out[...] = read(window, -2, 0)

    x, expected = patterns((2048,), bf16), np.zeros((16, 64), bf16)
    expected[2:10, :61] = [x[24 + row * stride :][:61] for row in range(8)]
    assert_same(run(body, spec((16, 64), bf16), np.int32([24, 8, stride]), x), expected)


def test_only_run_time_values_make_the_kernel_write_a_map():
    def body(x, out):
        base = x.reshape(4, 32, 64).at[2].bitcast(np.uint16).at[8:, 16:]
        out[...] = read(Descriptor(base, block_shape=(32, 64)), 0, 0)

    x, expected = patterns((128, 64), bf16), np.zeros((32, 64), np.uint16)
    expected[:24, :48] = x[72:96, 16:].view(np.uint16)
    assert_same(run(body, spec((32, 64), np.uint16), x), expected)
    assert "tensormap.replace" not in compiled(body, spec((32, 64), np.uint16), x).ptx


def test_a_producer_remakes_its_descriptor_for_each_ragged_group_while_loads_are_in_flight():
    sizes = np.random.default_rng(0).integers(0, 17, (3, 24), np.int32) * np.int32([1, 1, 0] * 8)
    starts = (np.cumsum(sizes) - sizes.ravel()).astype(np.int32).reshape(sizes.shape)
    tile = mg.Buffer((16, 64), bf16, SWIZZLED)

    def body(starts, sizes, x, out):
        ring, block = mg.Ring(tile, stages=8), mg.block_index(1)

        def group_of(array, g):
            base = array.at[mg.ds(starts[block, g], 1)]
            return Descriptor(base, shape=(sizes[block, g], 64), block_shape=tile.shape, transforms=SWIZZLED)

        @mg.role(warps=1)
        def load():
            @mg.loop(24)
            def _(g):
                with ring.produce() as ((slot,), full):
                    mg.tma.load(group_of(x, g).at[0, 0], slot, full)

        @mg.role(copies=2)
        def store(copy):
            staged = mg.smem(tile)

            @mg.loop(24)
            def _(g):
                with ring.consume() as (slot,):
                    staged[...] = slot[...].astype(f32).sum(0, keepdims=True).astype(bf16)
                send(staged, group_of(out.at[copy], g).at[0, 0])

        mg.specialize(load, store)

    x = np.random.default_rng(1).integers(1, 9, (sizes.sum(), 64)).astype(bf16)
    sums = [part.astype(f32).sum(0) for part in np.split(x, starts.ravel()[1:])]
    expected = np.repeat(sums, sizes.ravel(), axis=0).astype(bf16)
    found = run(body, spec((2, *x.shape), bf16), starts, sizes, x, grid=(1, 3), warps=12)
    assert_same(found, np.stack([expected] * 2))


def test_roles_use_a_descriptor_that_the_block_made_and_multicast_it():
    def body(rows, x, out):
        source = Descriptor(x, shape=(rows[...], 128), block_shape=(16, 128), transforms=SWIZZLED)
        tile, landed = mg.smem(source.buffer), mg.Barrier()
        load = mg.role(warps=1)(lambda: mg.tma.load(source.at[0, 0], tile, landed, multicast_axis=0))

        @mg.role()
        def keep():
            landed.wait()
            out[mg.block_index(0)] = tile[...]

        mg.specialize(keep, load)

    x = patterns((16, 128), bf16)
    expected = np.where(np.arange(16)[:, None] < 11, x, np.zeros_like(x))
    assert_same(
        run(body, spec((4, 16, 128), bf16), np.int32(11), x, grid=4, cluster=4, warps=5), np.stack([expected] * 4)
    )


@pytest.mark.card
@pytest.mark.parametrize("transforms", [(), (mg.Tile(8, 4),)], ids=["1 box", "128 boxes"])
def test_every_multiprocessor_remakes_its_map_while_loads_from_cold_memory_are_in_flight(transforms):
    blocks, steps, tile = mg.multiprocessor_count(), 256, mg.Buffer((64, 64), i32, transforms)

    def body(order, x, out):
        ring, block = mg.Ring(tile, stages=12), mg.block_index(0)

        @mg.role(warps=1)
        def load():
            @mg.loop(steps)
            def _(i):
                view = Descriptor(x.at[order[block, i]], block_shape=tile.shape, transforms=tile.transforms)
                with ring.produce() as ((slot,), full):
                    mg.tma.load(view.at[0, 0], slot, full)

        @mg.role()
        def add():
            @mg.loop(steps)
            def _(i):
                with ring.consume() as (slot,):
                    out[block, i] = slot[...].sum()

        mg.specialize(load, add)

    order = np.random.default_rng(0).permutation(blocks * steps).astype(np.int32).reshape(blocks, steps)
    x = jax.numpy.broadcast_to(jax.numpy.arange(order.size, dtype=i32)[:, None, None], (order.size, *tile.shape))
    assert_same(run(body, order, order, x, grid=blocks, warps=8), order * 64 * 64)


def test_a_multicast_through_descriptors_that_differ_between_blocks_is_refused():
    def body(x, out):
        view = Descriptor(x.at[mg.block_index(0)], block_shape=(16, 64))
        mg.tma.load(view.at[0, 0], mg.smem(view.buffer), mg.Barrier(), multicast_axis=0)  # <-

    with refused("must name one slice"):
        compiled(body, spec((1,)), spec((2, 16, 64)), grid=2, cluster=2)


def test_a_descriptor_made_on_the_device_survives_export():
    @mg.kernel(out_shape=spec((8, 32), i32))
    def kernel(rows, x, out):
        out[...] = read(Descriptor(x, shape=(rows[...], 32), block_shape=(8, 32)), 0, 0)

    x, checks = np.ones((8, 32), np.int32), [mg.ALLOW_EXPORT]
    stored = jax.export.export(jax.jit(kernel), disabled_checks=checks)(np.int32(0), x).serialize()
    assert [int(jax.export.deserialize(stored).call(np.int32(rows), x).sum()) for rows in (3, 0, -1)] == [96, 0, 0]


def test_a_run_time_shape_that_leaves_the_array_is_reported(simulated):
    def body(rows, x, out):
        view = Descriptor(x, shape=(rows[...], 32), block_shape=(8, 32))  # <-
        out[...] = read(view, 0, 0)

    with refused("`view` spans bytes 0 to 1152 of `x`, which has 1024", mg.SimulationError):
        run(body, spec((8, 32), i32), np.int32(9), np.ones((8, 32), np.int32))


def ones_stored_over_sevens(columns):
    def body(_, out):
        view = Descriptor(out.at[:, :columns], block_shape=(16, 256))
        ones = mg.smem(view.buffer)
        ones[...] = 1
        mg.tma.store(ones, view.at[0, 0])  # <-
        mg.tma.store_wait(0)

    sevens = np.full((16, 256), 7, np.int8)
    return run(body, sevens, sevens, input_output_aliases={0: 0})


def test_a_store_through_a_view_that_ends_inside_16_bytes_is_refused():
    with refused("could write past the end of the last axis of `view`: that has 201 bytes"):
        ones_stored_over_sevens(columns=201)


def test_what_that_refusal_prevents(monkeypatch):
    """The card writes on to the next multiple of 16 bytes, and so must the simulator."""
    monkeypatch.setattr(tma_ops, "_check_stored_range", lambda *arguments, **options: None)
    found = ones_stored_over_sevens(columns=201)
    assert (found[:, :208] == 1).all() and (found[:, 208:] == 7).all()


def test_a_store_through_a_view_leaves_the_other_columns():
    found = ones_stored_over_sevens(columns=192)
    assert (found[:, :192] == 1).all() and (found[:, 192:] == 7).all()


def misuse(x, n, base=None, use=None, **changes):
    options = {"shape": (64, 64), "strides": (64, 1), "block_shape": (16, 64), **changes}
    view = Descriptor(x if base is None else base(x, n), **options)  # <-
    use(view)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (), "strides": (), "block_shape": ()}, "1 to 5 axes, but the shape () has 0"),
        ({"shape": (1,) * 6}, "the shape (1, 1, 1, 1, 1, 1) has 6"),
        ({"strides": (64, 8, 1)}, "the strides (64, 8, 1) has 3"),
        ({"block_shape": (64,)}, "the block shape (64) has 1"),
        ({"strides": (64, 2)}, "a last stride of 1, but the strides are (64, 2)"),
        ({"block_shape": (16, 2)}, "the block shape (16, 2) gives 8 bytes"),
        ({"padding": "nan"}, "with NaN, not int32"),
        ({"padding": "edge"}, "not 'edge'"),
        ({"transforms": (mg.Transpose(1, 0),)}, "cannot write the layout i32[16,64] Transpose(1, 0)"),
        ({"strides": (62, 1)}, "that of axis 0 is 248 bytes"),
        ({"strides": (-64, 1)}, "that of axis 0 is -256 bytes"),
        ({"shape": (0, 64)}, "axis 0 has 0"),
        ({"shape": (65, 64)}, "spans bytes 0 to 16640 of `x`"),
        ({"shape": (64.0, 64)}, "it is 64.0"),
        ({"base": lambda x, n: x.at[0, 3:]}, "this part of `x` is at 12"),
        ({"base": lambda x, n: x.at[0, mg.ds(2 * n, 1)]}, "only known to be at a multiple of 8"),
        ({"base": lambda x, n: mg.smem(mg.Buffer((64, 64), i32))}, "must be in global memory"),
        ({"base": lambda x, n: x.T, "strides": None}, "the strides are (1, 64)"),
    ],
)
def test_an_illegal_descriptor_is_refused_by_its_value(changes, message):
    with refused(re.escape(message)):
        compiled(lambda n, x, out: misuse(x, n[...], **changes), spec((1,)), spec((), i32), spec((64, 64), i32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda d, x, n: Descriptor(x, strides=(n, 1), block_shape=(8, 8)), "only known to be a multiple of 4"),  # <-
        (lambda d, x, n: d[0, 0], "descriptor.at"),  # <-
        (lambda d, x, n: d.at[0], "the 2 coordinates"),  # <-
        (lambda d, x, n: d.at[0, 0][...], "only a tensor copy can reach"),  # <-
        (lambda d, x, n: d.at[0, 0].reshape(-1), "only a tensor copy can reach"),  # <-
        (lambda d, x, n: mg.tma.load(d, mg.smem(d.buffer), mg.Barrier()), "one block of a descriptor"),  # <-
        (lambda d, x, n: mg.tma.load(d.at[0, 1], mg.smem(d.buffer), mg.Barrier()), "multiple of 4"),  # <-
        (lambda d, x, n: mg.tma.store(mg.smem(d.buffer), d.at[0, 0]), "assert it with `mg.multiple_of`"),  # <-
        (lambda d, x, n: mg.tma.store(mg.smem(d.buffer), d.at[0, 0], bulk=True), "only a tensor copy"),  # <-
        (lambda d, x, n: mg.tma.load(d.at[0, 0], mg.smem(OTHER), mg.Barrier()), "descriptor.buffer"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(n, out):
        use(Descriptor(out, shape=(64, n[...]), block_shape=(16, 64)), out, n[...])

    with refused(message):
        compiled(body, spec((64, 64), i32), spec((), i32))
