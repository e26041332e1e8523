"""Faults of synchronisation that users of other kernel languages have met, each beside its right form."""

import re

import numpy as np
import pytest

import mosaicgpu as mg
from tests.reports.reading import captions, headline, report_of
from tests.support import bf16, f32, i32, product, small_integers, spec

SEEDS = range(8)


def assert_right(kernel, arguments, expected):
    np.testing.assert_array_equal(kernel(*arguments), expected)
    for seed in SEEDS:
        np.testing.assert_array_equal(mg.simulate(kernel, *arguments, seed=seed).result, expected)


A, B = small_integers((128, 16), bf16, seed=1), small_integers((2, 16, 64), bf16, seed=2)
SUM_OF_PRODUCTS = product(A, B[0]) + product(A, B[1])


def two_roles_share_b(meet):
    @mg.kernel(out_shape=spec((128, 64)), warps=8)
    def share(a, b, out):
        b_tile = mg.smem(mg.Buffer.swizzled((16, 64), bf16))
        landed, both_done = mg.Barrier(length=2), mg.NamedBarrier(8)
        mg.tma.load(b.at[0], b_tile, landed[0])

        @mg.role(warps=4, copies=2)
        def multiply(copy):
            rows, acc = mg.ds(copy * 64, 64), mg.wgmma.Accumulator((64, 64))
            left = a.at[rows].load(mg.Layout.wgmma_operand(bf16))

            def step(i):
                landed[i].wait()
                mg.wgmma.mma(acc, left, b_tile)  # <- product
                mg.wgmma.wait(0)

            def refill():
                mg.tma.load(b.at[1], b_tile, landed[1])  # <- refill

            step(0)
            if meet:
                both_done.wait()
            mg.when(copy == 0)(refill)
            step(1)
            out[rows] = acc.read()

        mg.specialize(multiply)

    return share


def test_refilling_b_after_only_ones_own_wait_is_a_race():
    kernel = two_roles_share_b(meet=False)
    for seed in SEEDS:
        error = report_of(kernel, A, B, seed=seed)
        said = captions(error)
        assert said.keys() == {"refill", "product"}, str(error)
        assert "'multiply[0]'" in said["refill"] and "'multiply[1]'" in said["product"]
        assert "shared buffer 'b_tile'" in headline(error)


def test_b_may_be_refilled_once_both_warpgroups_have_met():
    assert_right(two_roles_share_b(meet=True), (A, B), SUM_OF_PRODUCTS)


def one_group_shares_b(auto_barriers):
    @mg.kernel(out_shape=spec((128, 64)), warps=8, auto_barriers=auto_barriers)
    def share(a, b, out):
        b_tile = mg.smem(mg.Buffer.swizzled((16, 64), bf16))
        landed, acc = mg.Barrier(length=2), mg.wgmma.Accumulator((128, 64))
        left = a.load(mg.Layout.wgmma_operand(bf16, warps=8))
        for step in range(2):
            mg.tma.load(b.at[step], b_tile, landed[step])  # <- refill
            landed[step].wait()
            mg.wgmma.mma(acc, left, b_tile)  # <- product
            mg.wgmma.wait(0)
        out[...] = acc.read()

    return share


def test_an_automatic_barrier_keeps_b_for_the_other_warpgroup_of_a_group():
    assert_right(one_group_shares_b(auto_barriers=True), (A, B), SUM_OF_PRODUCTS)
    unguarded = one_group_shares_b(auto_barriers=False)
    for seed in SEEDS:
        assert captions(report_of(unguarded, A, B, seed=seed)).keys() == {"refill", "product"}


X = np.arange(8 * 64, dtype=f32).reshape(8, 64)


def fence_in_a_loop(auto_barriers):
    @mg.kernel(out_shape=spec(X.shape), auto_barriers=auto_barriers)
    def increment(rounds, x, out):
        tile = mg.smem(mg.Buffer(X.shape, f32))
        tile[...] = x[...]  # <- fill

        @mg.loop(rounds[...])
        def _(i):
            tile[...] = tile[...] + 1
            mg.async_fence()

        mg.sync_threads()
        mg.tma.store(tile, out)  # <- store
        mg.tma.store_wait(0)

    return increment


@pytest.mark.parametrize(("auto_barriers", "rounds"), [(True, 0), (True, 3), (False, 3)])
def test_a_store_after_a_loop_with_the_only_fence(auto_barriers, rounds):
    assert_right(fence_in_a_loop(auto_barriers), (np.int32(rounds), X), X + rounds)


def test_a_fence_in_a_loop_that_never_runs_is_missed_on_every_run():
    kernel = fence_in_a_loop(auto_barriers=False)
    for seed in range(20):
        error = report_of(kernel, np.int32(0), X, seed=seed)
        assert headline(error).startswith("missing proxy fence in kernel 'increment'")
        assert list(captions(error)) == ["store", "fill"]
        assert "mg.async_fence()" in error.hint and "every path" in error.hint


ROWS = np.arange(4 * 256, dtype=i32).reshape(4, 256)
ROW = mg.Buffer((256,), i32)
TOTALS = np.stack([ROWS.sum(axis=0)] * 2)


def multicast_by_hand(tell_peer):
    """Each row has a barrier of its own, so that the slot is all that the blocks can race for."""

    @mg.kernel(out_shape=spec((2, 256), i32), grid=2, cluster=2, warps=8)
    def add_rows(x, out):
        slot = mg.smem(ROW)
        full, empty = mg.Barrier(length=len(ROWS)), mg.Barrier(arrivals=1 if tell_peer == "never" else 2)

        @mg.role(warps=1)
        def fetch():
            for i in range(len(ROWS)):
                mg.tma.load(x.at[i], slot, full[i], multicast_axis=0)  # <- refill
                empty.wait()

        @mg.role(warps=4)
        def add():
            total, peers_empty = 0, empty.peer(1 - mg.index_in_cluster(0))
            for i in range(len(ROWS)):
                full[i].wait()
                if tell_peer == "before reading":
                    peers_empty.arrive()
                total += slot[...]  # <- read
                mg.async_fence()
                empty.arrive()
                if tell_peer == "after reading":
                    peers_empty.arrive()
            out[mg.block_index(0)] = total

        mg.specialize(fetch, add)

    return add_rows


# A peer that is never heard from may not even have received the row that is overwritten.
@pytest.mark.parametrize(("tell_peer", "rivals"), [("never", {"refill", "read"}), ("before reading", {"read"})])
def test_a_multicast_into_a_slot_that_only_its_own_block_has_released_is_a_race(tell_peer, rivals):
    kernel = multicast_by_hand(tell_peer)
    for seed in SEEDS:
        error = report_of(kernel, ROWS, seed=seed)
        said = captions(error)
        assert any(said.keys() == {"refill", rival} for rival in rivals), str(error)
        issuer = 0 if "block 0, role 'fetch'" in said["refill"] else 1
        assert f"shared buffer 'slot' in block {1 - issuer}" in headline(error)
        if "read" in said:
            assert f"block {1 - issuer}, role 'add'" in said["read"]
        assert re.search("mg.Ring|other block", error.hint) and "sync_threads" not in error.hint


def test_a_multicast_into_a_slot_that_both_blocks_have_released():
    assert_right(multicast_by_hand(tell_peer="after reading"), (ROWS,), TOTALS)


def test_a_ring_waits_for_every_receiver_of_a_multicast():
    @mg.kernel(out_shape=spec((2, 256), i32), grid=2, cluster=2, warps=8)
    def add_rows(x, out):
        ring = mg.Ring(ROW, stages=1)

        @mg.role(warps=1)
        def fetch():
            for i in range(len(ROWS)):
                with ring.produce() as ((slot,), full):
                    mg.tma.load(x.at[i], slot, full, multicast_axis=0)

        @mg.role(warps=4)
        def add():
            total = 0
            for _ in ROWS:
                with ring.consume() as (slot,):
                    total += slot[...]
            out[mg.block_index(0)] = total

        mg.specialize(fetch, add)

    assert_right(add_rows, (ROWS,), TOTALS)
