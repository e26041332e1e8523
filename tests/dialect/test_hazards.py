"""The compiler adds the barriers and fences that a hazard needs, and no others."""

import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.kernels import matmul
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, fetch, i32, op_names, patterns, run, spec

SQUARE = spec((64, 64), bf16)
TILE = mg.Buffer.swizzled((64, 64), bf16)
SHOWN = {"sync_threads": "|", "async_fence": "~", "load": "r", "store": "w", "tma.load": "L", "tma.store": "S"}
SHOWN |= {"wgmma.mma": "M", "barrier.arrive": "A", "ring.release": "R", "ring.commit": "C", "reduce": "+"}


def outline(kernel):
    return "".join(SHOWN[name] for name in op_names(kernel, *SHOWN))


def same_threads(x, out):
    s = mg.smem(TILE)
    s[...] = x[...]
    s[...] = s[...] + 1
    out[...] = s[...]


def other_threads(x, out):
    s = mg.smem(TILE)
    s[...] = x[...]
    v = s.T[...]
    s[...] = v
    out[...] = s[...]


def separate_buffers_and_rows(x, out):
    s, t = mg.smem(TILE), mg.smem(TILE)
    s[:32] = x[:32]
    t.T[...] = x[...]
    s.at[32:].T[...] = x[:, :32]


def copies_of_a_scalar(x, out):
    s = mg.smem(mg.Buffer((), bf16))
    s[...] = x[0, 0]
    out[0, 0] = s[...]


def streaming(x, out):
    @mg.loop(0, 64, 16)
    def _(i):
        out[mg.ds(i, 16)] = x[mg.ds(i, 16)]


def around_a_loop(x, out):
    s = mg.smem(TILE)

    @mg.loop(3)
    def _(i):
        s[...] = x[...]
        out[...] = s.T[...]


def through_global_memory(x, out):
    out[...] = x[...]
    out[...] = out.T[...]


def to_tma_and_back(x, out):
    s = mg.smem(TILE)
    for _ in range(2):
        s[...] = x[...]
        mg.tma.store(s, out)
        mg.tma.store_wait(0)


def fence_in_a_loop_that_may_not_run(x, out):
    s = mg.smem(TILE)
    s[...] = x[...]

    @mg.loop(mg.block_index(0))
    def _(i):
        mg.async_fence()
        mg.sync_threads()

    mg.tma.store(s, out)
    mg.tma.store_wait(0)


def by_hand(x, out):
    s = mg.smem(TILE)
    s[...] = x[...]
    mg.async_fence()
    mg.sync_threads()
    mg.tma.store(s, out)
    mg.tma.store_wait(0)


def refill_after_mma(x, out):
    s, landed, acc = mg.smem(TILE), mg.Barrier(), mg.wgmma.Accumulator((64, 64))
    mg.tma.load(x, s, landed)
    landed.wait()
    mg.wgmma.mma(acc, s, s)
    mg.wgmma.wait(0)
    mg.tma.load(x, s, mg.Barrier())


def barrier_used_again(x, out):
    s, t, landed = mg.smem(TILE), mg.smem(TILE), mg.Barrier()
    mg.tma.load(x, s, landed)
    landed.wait()
    mg.tma.load(x, t, landed)


def handed_to_another_role(x, out):
    s, written = mg.smem(TILE), mg.Barrier()

    @mg.role(warps=2)
    def write():
        s[...] = x[...]
        written.arrive()

    @mg.role(warps=2)
    def send():
        written.wait()
        mg.tma.store(s, out)
        mg.tma.store_wait(0)

    mg.specialize(write, send)


def ring_filled_by_stores(x, out):
    ring, acc = mg.Ring(TILE, stages=2), mg.wgmma.Accumulator((64, 64))

    @mg.loop(4)
    def _(i):
        with ring.produce() as ((tile,), _):
            tile[...] = x[...]
        with ring.consume() as (tile,):
            mg.wgmma.mma(acc, tile, tile)
            mg.wgmma.wait(0)


def slot_read_and_released_late(x, out):
    ring = mg.Ring(TILE, stages=2)

    for _ in range(2):
        with ring.produce() as ((tile,), full):
            mg.tma.load(x, tile, full)

    @mg.loop(2)
    def _(i):
        (tile,) = ring.acquire()
        mg.when(i > 0)(ring.release)
        out[...] = tile[...]


def hand_written_pipeline(x, out):
    s, full, empty = mg.smem(TILE), mg.Barrier(), mg.Barrier()

    @mg.role(warps=2)
    def produce():
        empty.wait()
        mg.tma.load(x, s, full)

    mg.specialize(produce, mg.role(warps=2)(empty.arrive))


def store_that_outlives_its_role(x, out):
    s = mg.smem(TILE)
    mg.specialize(mg.role(warps=2)(lambda: None), mg.role(warps=2)(lambda: mg.tma.store(s, out)))
    mg.tma.store_wait(0)
    mg.tma.load(x, s, mg.Barrier())


def store_waited_for_in_two_steps(x, out):
    s = mg.smem(TILE)
    mg.tma.store(s, out)
    mg.tma.store_wait(0, reads_only=True)
    s[...] = x[...]
    mg.tma.store_wait(0)
    s[...] = out[...]


def fence_that_idle_warps_skip(x, out):
    s = mg.smem(TILE)
    s[...] = x[...]
    mg.specialize(mg.role(warps=1)(mg.async_fence))
    mg.tma.store(s, out)


def two_sums(x, out):
    v = x[...]
    out[...] = v + v.sum() + v.max()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (same_threads, "rwrwrw"),
        (other_threads, "rw|r|wrw"),
        (separate_buffers_and_rows, "rwrwrw"),
        (copies_of_a_scalar, "rw|rw"),
        (streaming, "rw"),
        (around_a_loop, "r|w|rw"),
        (through_global_memory, "rw|r|w"),
        (to_tma_and_back, "rw~|Sr|w~|S"),
        (fence_in_a_loop_that_may_not_run, "rw~|~|S"),
        (by_hand, "rw~|S"),
        (refill_after_mma, "LM|L"),
        (barrier_used_again, "L|L"),
        (handed_to_another_role, "rw~|AS"),
        (ring_filled_by_stores, "rw~CMR"),
        (slot_read_and_released_late, "LCLC~Rrw"),
        (hand_written_pipeline, "|LA"),
        (store_that_outlives_its_role, "S|L"),
        (store_waited_for_in_two_steps, "Sr|w|rw"),
        (fence_that_idle_warps_skip, "rw|~~|S"),
        (two_sums, "r+|+w"),
    ],
)
def test_barriers_and_fences(body, expected):
    assert outline(compiled(body, SQUARE, SQUARE, grid=4)) == expected


def test_they_can_be_turned_off():
    assert outline(compiled(other_threads, SQUARE, SQUARE, auto_barriers=False)) == "rwrwrw"
    assert outline(compiled(two_sums, SQUARE, SQUARE, auto_barriers=False)) == "r+|+w"


def test_a_peers_tma_needs_a_fence_before_the_cluster_meets():
    def body(x, out):
        out[mg.ds(mg.block_index(0) * 32, 32)] = x[:32]
        mg.sync_cluster()
        mg.tma.load(out.at[mg.ds(mg.block_index(0) * 32 + 32, 32)], mg.smem(TILE).at[:32], mg.Barrier())

    assert outline(compiled(body, SQUARE, SQUARE, grid=2, cluster=2)) == "rw~L"


def test_the_matmuls_main_loop_has_none():
    big = spec((2048, 2048), bf16)  # One tile for each block, which is stored after the loop.
    (kernel,) = mg.compile(matmul, big, big, arch="sm_90a")
    assert outline(kernel) == "LLCMRR" + "|w~|S" * 4


def test_the_matmul_that_stores_a_tile_late_has_them_only_around_its_panels():
    big, panels = spec((4096, 4096), bf16), "|w~|S" * 4
    (kernel,) = mg.compile(matmul, big, big, arch="sm_90a")
    assert outline(kernel) == "LLCMR" + panels + "R" + panels


@pytest.mark.parametrize("body", [other_threads, around_a_loop, through_global_memory])
def test_accesses_act_in_program_order(body):
    x = patterns((64, 64), bf16)
    assert_same(run(body, SQUARE, x), x.T)


def test_a_window_that_slides_between_trips():
    def shift(x, out):
        s = mg.smem(mg.Buffer((136,), i32))
        s[:128] = x[...]

        @mg.loop(8)
        def _(i):
            s[mg.ds(i + 1, 128)] = s[mg.ds(i, 128)] + 1

        out[...] = s[8:]

    x = np.arange(128, dtype=np.int32) * 100
    assert_same(run(shift, spec((128,), i32), x), x + 8)


def test_many_windows_of_one_buffer():
    def rows(x, out):
        s = mg.smem(TILE)
        for i in range(64):
            s[i] = x[i]
        out[...] = s.T[...]

    x = patterns((64, 64), bf16)
    assert outline(compiled(rows, SQUARE, SQUARE)) == "rw" * 64 + "|rw"
    assert_same(run(rows, SQUARE, x), x.T)


@pytest.mark.parametrize("covers_global", [True, False])
def test_only_a_fence_that_covers_global_memory_orders_a_store_before_tma_reads_it(covers_global, simulated):
    def body(x, between, out):
        s = mg.smem(TILE)
        between[...] = x[...]
        mg.async_fence(covers_global=covers_global)
        mg.sync_threads()
        fetch(between, s)
        out[...] = s[...]

    x = patterns((64, 64), bf16)
    if covers_global:
        assert_same(run(body, (SQUARE, SQUARE), x, auto_barriers=False)[1], x)
    else:
        with pytest.raises(mg.RaceError, match="fence"):
            run(body, (SQUARE, SQUARE), x, auto_barriers=False)
