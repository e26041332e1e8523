"""Stretches of pure instructions are remembered and reordered, which no result may show."""

import gc

import numpy as np
import pytest

from mosaicgpu.sim import positions
from tests.sim.kernels import per_thread, run

COLLATZ = """and.b32 %r1, %t, 47; add.s32 %r1, %r1, %b; add.s32 %r1, %r1, 1; mov.b32 %r0, 0;
    HEAD: setp.eq.u32 %p1, %r1, 1; @%p1 bra DONE;
    and.b32 %r2, %r1, 1; setp.eq.u32 %p2, %r2, 0; @%p2 bra EVEN;
    mad.lo.u32 %r1, %r1, 3, 1; bra LATCH;
    EVEN: shr.u32 %r1, %r1, 1; setp.gt.u32 %p3, %r1, 20; @%p3 add.s32 %r0, %r0, 1000;
    LATCH: add.s32 %r0, %r0, 1; bra HEAD;
    DONE:"""


def collatz(n):
    score = 0
    while n != 1:
        n, score = (3 * n + 1, score + 1) if n % 2 else (n // 2, score + 1 + 1000 * (n // 2 > 20))
    return score


@pytest.mark.parametrize("room", [positions._MAX_ITEMS, 0], ids=["remembered", "often forgotten"])
def test_warps_that_take_the_same_turns_with_different_values(room, monkeypatch):
    monkeypatch.setattr(positions, "_MAX_ITEMS", room)
    expected = [[collatz((t & 47) + b + 1) for t in range(176)] for b in range(3)]
    np.testing.assert_array_equal(per_thread(COLLATZ, grid=3, block=176), expected)


def test_lanes_that_sit_out_keep_their_own_values():
    body = """ld.global.b32 %r3, [%arg0]; mul.lo.u32 %r0, %t, %r3; and.b32 %r1, %t, 1; setp.eq.u32 %p1, %r1, 0;
        bar.sync 0; @%p1 mov.b32 %r0, 7;"""
    t = np.arange(128)
    np.testing.assert_array_equal(per_thread(body, np.int32([3]), block=128), np.where(t % 2, 3 * t, 7))


def test_arithmetic_does_not_overtake_a_load_or_store_of_its_registers():
    data = np.int32([5, 0, 0])
    body = """mov.b32 %r1, 1; mov.b32 %r2, 2; st.global.b32 [%arg0+4], %r1; mov.b32 %r1, 9;
        ld.global.b32 %r2, [%arg0]; add.s32 %r3, %r2, %r1; ld.global.b32 %r4, [%arg0]; mov.b32 %r4, 100;
        add.s32 %r3, %r3, %r4; st.global.b32 [%arg0+8], %r3;"""
    run(body, data, block=1)
    assert data.tolist() == [5, 1, 114]


def test_the_collector_is_left_as_it_was():
    suites_own = gc.get_threshold()
    gc.set_threshold(700)
    try:
        before = gc.get_threshold()
        run("")
        assert gc.get_threshold() == before
    finally:
        gc.set_threshold(*suites_own)
