"""Divergence, reconvergence, and exchanges within a warp."""

import numpy as np
import pytest

from mosaicgpu.errors import DeadlockError, SimulationError
from tests.sim.kernels import init_barrier, per_thread, run, wait

LANES = np.arange(32)


@pytest.mark.parametrize(
    ("shuffle", "expected"),
    [
        ("idx.b32 %r0, %t, 5, 31", np.full(32, 5)),
        ("idx.b32 %r0, %t, 1, 0x181f", LANES // 8 * 8 + 1),
        ("bfly.b32 %r0, %t, 4, 31", LANES ^ 4),
        ("up.b32 %r0, %t, 3, 0", np.where(LANES >= 3, LANES - 3, LANES)),
        ("down.b32 %r0, %t, 3, 0x101f", np.where(LANES % 16 < 13, LANES + 3, LANES)),
    ],
)
def test_shuffles(shuffle, expected):
    np.testing.assert_array_equal(per_thread(f"shfl.sync.{shuffle}, -1;"), expected)


def test_votes_reductions_and_election():
    few = "setp.lt.u32 %p1, %t, 3;"
    assert set(per_thread(few + "vote.sync.ballot.b32 %r0, !%p1, -1;")) == {~7}
    for mode, expected in {"all": 0, "any": 1, "uni": 0}.items():
        assert set(per_thread(few + f"vote.sync.{mode}.pred %p2, %p1, -1; selp.b32 %r0, 1, 0, %p2;")) == {expected}
    assert set(per_thread("redux.sync.add.s32 %r0, %t, -1;")) == {LANES.sum()}
    assert per_thread("elect.sync _|%p1, -1; selp.b32 %r0, 1, 0, %p1;").sum() == 1


def test_an_inner_scope_hides_a_register_only_while_it_lasts():
    body = "mov.b32 %r0, 1; { .reg .b32 %r0; mov.b32 %r0, 20; { mov.b32 %r1, %r0; } } add.s32 %r0, %r0, %r1;"
    assert set(per_thread(body)) == {21}


def test_matching_values():
    alike = [sum(1 << other for other in range(lane % 3, 20, 3)) for lane in range(20)]
    body = "rem.u32 %r1, %t, 3; mov.b64 %rd1, {7, %r1}; match.any.sync.b64 %r0, %rd1, -1;"
    assert per_thread(body, block=20).tolist() == alike
    body = """setp.lt.u32 %p1, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p1; max.u32 %r2, %t, 15;
        match.all.sync.b32 %r0|%p2, %r2, %r1; @!%p2 add.s32 %r0, %r0, 5;"""
    assert per_thread(body).tolist() == [0xFFFF] * 16 + [5] * 16


def test_lane_masks():
    for name, holds in {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}.items():
        expected = holds(LANES, LANES[:, None]) @ (1 << LANES)
        np.testing.assert_array_equal(per_thread(f"mov.u32 %r0, %lanemask_{name};").view("u4"), expected)


def test_each_half_of_a_warp_may_name_its_own_mask():
    body = "setp.lt.u32 %p1, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p1; redux.sync.max.u32 %r0, %t, %r1;"
    np.testing.assert_array_equal(per_thread(body), LANES | 15)


def test_lanes_leave_a_loop_one_by_one_and_meet_after_it():
    """The exit is laid out before the loop, as LLVM often does."""
    body = """mov.b32 %r1, 0; mov.b32 %r2, 0; and.b32 %r3, %t, 7; bra HEAD;
        AFTER: activemask.b32 %r4; add.s32 %r0, %r2, %r4; bra END;
        HEAD: add.s32 %r2, %r2, %r1; add.s32 %r1, %r1, 1; setp.gt.u32 %p1, %r1, %r3; @%p1 bra AFTER; bra HEAD;
        END:"""
    np.testing.assert_array_equal(per_thread(body), LANES % 8 * (LANES % 8 + 1) // 2 - 1)


def test_an_indexed_branch_sends_each_lane_its_own_way():
    body = """rem.u32 %r1, %t, 3; TABLE: .branchtargets A, B, C; brx.idx %r1, TABLE;
        A: mov.b32 %r2, 10; bra END; B: mov.b32 %r2, 20; bra END; C: mov.b32 %r2, 30;
        END: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1;"""
    np.testing.assert_array_equal(per_thread(body), 10 + 10 * ((LANES ^ 1) % 3))


@pytest.mark.parametrize("seed", range(4))
def test_siblings_wait_at_a_shuffle_for_a_lane_that_waits_on_a_barrier(seed):
    body = f"""{init_barrier()} mov.b32 %r1, 0;
        setp.eq.u32 %p1, %t, 32; @%p1 st.shared.b32 [%smem+8], 77; @%p1 mbarrier.arrive.shared.b64 _, [%smem];
        @!%p0 bra JOIN; {wait()} ld.shared.b32 %r1, [%smem+8];
        JOIN: shfl.sync.idx.b32 %r0, %r1, 0, 31, -1;"""
    assert per_thread(body, block=64, seed=seed).tolist() == [77] * 32 + [0] * 32


def test_a_lane_may_spin_on_a_sibling():
    body = """st.shared.b32 [%smem], 0; bar.warp.sync -1; setp.ne.u32 %p1, %t, 0; @%p1 bra SET;
        SPIN: ld.volatile.shared.b32 %r0, [%smem]; setp.eq.u32 %p2, %r0, 0; @%p2 bra SPIN;
        SET: st.volatile.shared.b32 [%smem], 9; mov.b32 %r0, 9;"""
    assert set(per_thread(body)) == {9}


def test_a_warp_barrier_pairs_up_across_branches():
    body = """setp.eq.u32 %p1, %t, 0; @%p1 bra OTHER;
        bar.warp.sync -1; ld.shared.b32 %r0, [%smem]; bra END;
        OTHER: st.shared.b32 [%smem], 5; bar.warp.sync -1; mov.b32 %r0, 5; END:"""
    assert set(per_thread(body)) == {5}


def test_exited_lanes_are_not_waited_for():
    body = "setp.ge.u32 %p1, %t, 20; @%p1 exit; bar.sync 0; vote.sync.ballot.b32 %r0, !%p1, -1;"
    assert per_thread(body, block=64).tolist() == [2**20 - 1] * 20 + [0] * 44


def test_lanes_at_different_convergent_instructions_deadlock():
    body = "setp.lt.u32 %p1, %t, 8; @%p1 bra A; bar.sync 0; ret; A: shfl.sync.idx.b32 %r0, %t, 0, 31, -1;"
    with pytest.raises(DeadlockError, match="lanes 8-31 to converge"):
        run(body)


def test_a_lane_must_be_in_its_own_member_mask():
    with pytest.raises(SimulationError, match=r"not in its member mask 0xff\b[\s\S]*lane 8"):
        run("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xff;")
