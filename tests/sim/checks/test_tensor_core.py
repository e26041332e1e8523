"""wgmma's operands and accumulators. A is 2048 bytes at the tile, and B the 256 bytes after it."""

import pytest

from mosaicgpu.errors import SimulationError
from tests.sim.checks.twins import SYNC, assert_caught, assert_clean, at, fix, repeat, when
from tests.sim.kernels import PROXY_FENCE, TILE, init_barrier, wait

GROUP = {"block": 128}
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WAIT = "wgmma.wait_group.sync.aligned 0;"
A_REGISTERS = "{%r4, %r5, %r6, %r7}"
STRIDES = 256 // 16 << 32 | 128 // 16 << 16
DESCRIBE = f"""bfe.u32 %r3, %smem, 4, 14; cvt.u64.u32 %rd3, %r3;
    add.s64 %rd1, %rd3, {STRIDES + 1024 // 16}; add.s64 %rd2, %rd3, {STRIDES + 3072 // 16};
    mad.lo.u32 %r3, %t, 16, %smem; setp.eq.u32 %p1, %t, %t; setp.lt.u32 %p2, %t, 16; setp.lt.u32 %p3, %t, 128;
    {"".join(f"mov.b32 %acc{i}, 0; mov.b32 %r{4 + i % 4}, 0;" for i in range(8))}"""
WRITES = {"A": "@%p3 st.shared.v2.b64 [%r3+1024], {0, 0};", "B": "@%p2 st.shared.v2.b64 [%r3+3072], {0, 0};"}
READY = DESCRIBE + WRITES["A"] + WRITES["B"] + PROXY_FENCE + SYNC
KEEP = "mad.wide.u32 %rd4, %t, 4, %arg0; st.global.b32 [%rd4], %acc{};"


def mma(a="%rd1", first=0, n=8):
    accumulators = ", ".join(f"%acc{first + i}" for i in range(n // 2))
    flags = "1, 1, 0, 0" if a == "%rd1" else "1, 1, 0"
    return f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 {{{accumulators}}}, {a}, %rd2, %p1, {flags};"


def issue(line, **form):
    return FENCE + at(line, mma(**form)) + COMMIT


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
class TestSharedOperands:
    def test_need_a_proxy_fence(self, write):
        assert_caught(READY + at(1, write) + fix(PROXY_FENCE) + SYNC + issue(2) + WAIT, "missing proxy fence", **GROUP)

    def test_need_a_barrier(self, write):
        assert_caught(READY + at(1, write) + PROXY_FENCE + fix(SYNC) + issue(2) + WAIT, **GROUP)

    def test_are_not_written_in_flight(self, write):
        assert_caught(READY + issue(1) + fix(WAIT) + SYNC + at(2, write) + WAIT, **GROUP)

    def test_are_not_written_while_another_warpgroup_reads_them(self, write):
        body = "not.pred %p4, %p3;" + when("%p4", issue(1) + WAIT) + fix(SYNC) + at(2, write)
        assert_caught(READY + body, block=256)


def test_operands_may_be_read_and_their_neighbours_written_in_flight():
    assert_clean(READY + issue(1) + "ld.shared.b32 %r2, [%own]; st.shared.b32 [%smem+3328], 1;" + WAIT, **GROUP)


LOAD_A = f"""@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem], 2048;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{TILE}], [%arg0], 2048, [%smem];"""


def test_a_loaded_operand_needs_its_wait_and_no_fence():
    assert_caught(init_barrier() + READY + at(1, LOAD_A) + fix(wait()) + issue(2) + WAIT + wait(), **GROUP)


def test_every_warp_must_know_that_an_operand_has_landed():
    body = at(1, LOAD_A) + when("%warp0", wait()) + fix(SYNC) + issue(2) + WAIT
    assert_caught(init_barrier() + READY + body, **GROUP)


def test_a_slot_is_freed_only_after_the_wait_for_its_wgmma():
    free = "@%first mbarrier.arrive.shared.b64 _, [%smem+8];"
    produce = "and.b32 %r8, %i, 1; xor.b32 %r8, %r8, 1;" + wait("%smem+8", "%r8") + at(1, LOAD_A)
    consume = "and.b32 %r8, %i, 1;" + wait("%smem", "%r8") + issue(2) + fix(WAIT + free, free + WAIT)
    body = "setp.eq.u32 %p0, %t, 128;" + when("%p0", repeat(3, produce)) + when("%p3", repeat(3, consume))
    assert_caught(init_barrier() + init_barrier("%smem+8", 4) + READY + body, block=160)


def test_an_operand_that_nothing_wrote():
    body = DESCRIBE + WRITES["A"] + fix(WRITES["B"]) + PROXY_FENCE + SYNC + issue(1) + WAIT
    assert_caught(body, "uninitialised read", lines=[1], error=SimulationError, **GROUP)


@pytest.mark.parametrize(
    "use",
    [KEEP.format(3), "add.f32 %r2, %acc0, %acc0;", "mov.b32 %r2, %acc1; neg.f32 %r2, %r2;", "neg.f32 %acc2, %r4;"],
    ids=["stored", "added", "moved and negated", "overwritten"],
)
def test_an_accumulator_in_flight(use):
    assert_caught(READY + issue(1) + fix(WAIT) + at(2, use) + WAIT, "race in .* an accumulator", **GROUP)


def test_a_wait_does_not_cover_a_wgmma_that_is_not_committed():
    body = FENCE + at(1, mma()) + fix(COMMIT) + WAIT + at(2, KEEP.format(0)) + COMMIT + WAIT
    assert_caught(READY + body, **GROUP)


def test_a_wait_leaves_the_latest_group_in_flight():
    body = issue(3) + issue(1, first=4) + "wgmma.wait_group.sync.aligned 1;" + at(2, KEEP.format(fix(0, 4))) + WAIT
    assert_caught(READY + body, **GROUP)


def test_an_accumulator_is_in_flight_until_its_last_wgmma_is_over():
    body = issue(3) + issue(1) + f"wgmma.wait_group.sync.aligned {fix(0, 1)};" + at(2, KEEP.format(0)) + WAIT
    assert_caught(READY + body, **GROUP)


def test_only_wgmmas_of_one_shape_may_share_an_accumulator_in_flight():
    more_of_b = "@%p2 st.shared.v2.b64 [%r3+3328], {0, 0};" + PROXY_FENCE + SYNC
    assert_caught(READY + more_of_b + issue(1) + fix(WAIT) + issue(2, n=16) + WAIT, **GROUP)


def test_an_accumulator_in_flight_is_no_operand():
    a = "{%acc0, %acc1, %acc2, %acc3}"
    assert_caught(READY + issue(1) + fix(WAIT) + issue(2, a=a, first=4) + WAIT, **GROUP)


@pytest.mark.parametrize("write", ["add.s32 %r5, %t, 1;", "mov.b32 %r7, %t;", "ld.shared.b32 %r4, [%own];"])
def test_registers_of_a_are_not_written_in_flight(write):
    body = issue(1, a=A_REGISTERS) + fix(WAIT) + at(2, write) + WAIT
    assert_caught(READY + body, "race in .* an operand is overwritten", **GROUP)


def test_a_descriptor_may_change_in_flight():
    assert_clean(READY + issue(1) + "add.s64 %rd1, %rd1, 1; add.s64 %rd2, %rd2, 1;" + WAIT, **GROUP)


@pytest.mark.parametrize(
    "before",
    [
        "",
        issue(3) + WAIT + "neg.f32 %acc0, %acc0;",
        issue(3) + WAIT + "add.s32 %r4, %t, 1;",
        issue(3) + WAIT + "st.shared.f32 [%own], %acc0;",
    ],
    ids=["first", "accumulator written", "operand written", "accumulator read"],
)
def test_a_wgmma_needs_a_fence_after_its_registers_are_accessed(before):
    body = before + fix(FENCE) + at(1, mma(A_REGISTERS)) + COMMIT + WAIT
    assert_caught(READY + body, "missing wgmma fence", lines=[1], **GROUP)


def test_a_wgmma_needs_a_fence_after_its_accumulator_is_cleared_again():
    clear = "".join(f"mov.b32 %acc{i}, 0;" for i in range(4))
    body = issue(2) + WAIT + clear + fix(FENCE) + at(1, mma()) + COMMIT + WAIT
    assert_caught(READY + body, "missing wgmma fence", lines=[1], **GROUP)


def test_a_wgmma_that_only_continues_an_accumulator_needs_no_fence():
    assert_clean(READY + issue(1) + mma() + COMMIT + WAIT, **GROUP)


def test_a_wgmma_must_end_before_the_block_exits():
    assert_caught(READY + issue(1) + fix(WAIT), "a block exits with a wgmma", lines=[1], error=SimulationError, **GROUP)
