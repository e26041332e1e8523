"""Reducing stores, bounded ones, predicates and commit groups."""

import jax
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, f16, f32, i32, op_names, refused, run, send, small_integers, spec, staged

COMBINE = {"add": np.add, "min": np.minimum, "max": np.maximum}
COMBINE |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
WORDS = (i32, np.uint32, np.int64, np.uint64)
TYPES = {"add": (i32, np.uint32, np.uint64, f16, bf16, f32), "min": (*WORDS, f16, bf16), "max": (*WORDS, f16, bf16)}
TYPES |= dict.fromkeys(("and", "or", "xor"), (i32, np.uint32, np.uint64))


@pytest.mark.parametrize(("reduce", "dtype"), [(r, np.dtype(t)) for r, types in TYPES.items() for t in types], ids=str)
def test_blocks_reduce_into_one_array(reduce, dtype):
    def body(rows, x, _, out):
        tile = mg.smem(mg.Buffer((8, 16), dtype))
        tile[...] = x[mg.block_index(0)]
        mg.tma.store(tile, out.at[0], reduce=reduce)
        mg.tma.store(tile, out.at[1], reduce=reduce, bulk=True, cache="evict_last")
        send(tile, out.at[2], reduce=reduce, rows=rows[...], cache="evict_first")

    x, old = (small_integers(shape, i32, seed).astype(dtype) for seed, shape in enumerate([(5, 8, 16), (3, 8, 16)]))
    expected = COMBINE[reduce](old, COMBINE[reduce].reduce(x, dtype=dtype))
    expected[2, 3:] = old[2, 3:]
    with jax.enable_x64(True):
        found = run(body, spec(old.shape, dtype), np.int32(3), x, old, grid=5, input_output_aliases={2: 0})
    assert_same(found, expected)


@pytest.mark.parametrize("bulk", [False, True])
def test_sums_keep_subnormals_and_a_maximum_ignores_nan(bulk):
    def reduced(x, old, reduce):
        def body(x, _, out):
            send(staged(x, mg.Buffer(x.shape, x.dtype)), out, reduce=reduce, bulk=bulk)

        return run(body, x, x, old, input_output_aliases={1: 0})

    tiny = np.uint32([1, 2, 3, 4])
    assert_same(reduced(tiny.view(f32), tiny.view(f32), "add").view(np.uint32), 2 * tiny)
    x = np.array([np.nan, 1, np.nan, 2] * 2, f16)
    assert_same(reduced(x, np.roll(x, 1), "max"), np.fmax(x, np.roll(x, 1)))


def test_tiles_of_ragged_groups_write_only_their_own_rows():
    """Each tile holds its group's number in all 16 rows, and neighbours write at once."""
    sizes = np.random.default_rng(0).integers(0, 17, 48, np.int32)
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)

    def body(starts, sizes, out):
        @mg.role(warps=2, copies=2)
        def work(copy):
            tiles = mg.smem(mg.Buffer.swizzled((2, 16, 96), bf16))

            @mg.loop(8)
            def _(i):
                group = 6 * i + 2 * mg.block_index(0) + copy
                mg.tma.store_wait(1, reads_only=True)
                tiles[i % 2] = group.astype(bf16)
                mg.tma.store(tiles.at[i % 2], out.at[mg.ds(starts[group], 16)], rows=sizes[group])

            mg.tma.store_wait(0, reads_only=True)

        mg.specialize(work)

    expected = np.repeat(np.arange(48), sizes)[:, None].repeat(96, 1).astype(bf16)
    assert_same(run(body, spec(expected.shape, bf16), starts, sizes, grid=3), expected)


def test_a_store_whose_later_boxes_pass_2_to_the_31_is_skipped():
    def body(start, _, out):
        send(mg.smem(mg.Buffer((32, 32), i32, (mg.Tile(8, 16),))), out.at[mg.ds(start[...], 32)])

    zeros = np.zeros((32, 32), np.int32)
    assert_same(run(body, zeros, np.int32(2**31 - 10), zeros, input_output_aliases={1: 0}), zeros)


def test_the_rows_of_a_slice_are_its_own_first_axis():
    def body(n, _, out):
        tile = mg.smem(mg.Buffer((8, 32), i32))
        tile[...] = 1
        send(tile, out.at[0], rows=n[...])
        send(tile.at[0], out.at[1, 2], rows=4 * n[...])

    expected = np.zeros((2, 8, 32), np.int32)
    expected[0, :3] = expected[1, 2, :12] = 1
    assert_same(run(body, spec(expected.shape, i32), np.int32(3), 0 * expected, input_output_aliases={1: 0}), expected)


@pytest.mark.parametrize("bulk", [False, True])
def test_a_false_predicate_moves_nothing_but_still_counts(bulk):
    def body(x, _, out):
        tile, landed = mg.smem(mg.Buffer((64,), i32)), mg.Barrier()
        tile[...] = -1

        @mg.loop(-1, 7)
        def _(i):
            mg.tma.prefetch(x.at[i + 1], predicate=i < 5)
            mg.tma.load(x.at[i], tile, landed, predicate=(i % 2 == 0) & (i < 6), bulk=bulk, cache="evict_first")
            landed.wait()
            send(tile, out.at[i], predicate=(i >= 0) & (i != 4) & (i < 6), bulk=bulk)

    x = np.arange(6 * 64, dtype=np.int32).reshape(6, 64)
    expected = x[[0, 0, 2, 2, 4, 4]] * (np.arange(6) != 4)[:, None]
    assert_same(run(body, spec(x.shape, i32), x, 0 * x, input_output_aliases={1: 0}), expected)


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("pending", [0, 1, 3])
def test_waiting_with_groups_of_stores_pending(pending, explicit):
    def body(x, out):
        staged = mg.smem(mg.Buffer((pending + 1, 2, 128), i32))

        @mg.loop(8)
        def _(i):
            mg.tma.store_wait(pending, reads_only=True)
            slot = staged.at[i % (pending + 1)]
            slot[...] = x[i]
            mg.tma.store(slot.at[0], out.at[i, 0], commit=False)
            mg.tma.store(slot.at[1], out.at[i, 1], commit=not explicit)
            mg.when(explicit)(mg.tma.commit)

        mg.tma.store_wait(0)

    x = np.arange(2048, dtype=np.int32).reshape(8, 2, 128)
    assert_same(run(body, spec(x.shape, i32), x), x)


@pytest.mark.parametrize(("commit", "barriers"), [(True, 2), (False, 1)])
def test_a_wait_covers_only_what_was_committed_before(commit, barriers):
    """The threads need a barrier to learn of the issuing thread's wait, but only if that ended the store."""

    def body(out):
        s = mg.smem(mg.Buffer((128,), i32))
        s[...] = 1
        mg.tma.store(s, out, commit=commit)
        mg.tma.store_wait(0)
        s[...] = 2
        mg.tma.commit()

    assert len(op_names(compiled(body, spec((128,), i32)), "sync_threads")) == barriers


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s, out, n: mg.tma.store(s, out, reduce="min"), "no `min` of float32"),  # <-
        (lambda s, out, n: mg.tma.store(s.bitcast("i8"), out.bitcast("i8"), reduce="or"), "no `or` of int64"),  # <-
        (lambda s, out, n: mg.tma.store(s, out, reduce="mul"), "not 'mul'"),  # <-
        (lambda s, out, n: mg.tma.store(s, out, cache="streaming"), "not 'streaming'"),  # <-
        (lambda s, out, n: mg.tma.store(s, out, predicate=n), "must be a bool scalar"),  # <-
        (lambda s, out, n: mg.tma.store(s, out, rows=0.5), "`rows` must be an integer"),  # <-
        (lambda s, out, n: mg.tma.store(s, out, rows=n, bulk=True), "cannot be bounded"),  # <-
        (lambda s, out, n: mg.tma.store(s.at[0], out.at[0], rows=n), "counts along the array's last axis"),  # <-
        (lambda s, out, n: mg.tma.store(s, out, commit=False), "Nothing commits this TMA store"),  # <-
        (lambda s, out, n: mg.tma.prefetch(s), "must be in global memory"),  # <-
        (lambda s, out, n: mg.tma.prefetch(out.at[mg.ds(0, 2**20)]), "the limit is 512"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(lambda n, out: use(mg.smem(mg.Buffer((8, 32), f32)), out, n[...]), spec((8, 32)), spec((), i32))
