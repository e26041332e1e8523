"""Ten times the work takes at most ten times the calls and the memory. Calls stand in for time, being repeatable."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

from tests.sim.checks.twins import SYNC, launch, repeat, spin, when
from tests.sim.kernels import FINISH_STORES, PROXY_FENCE, TILE, init_barrier, wait

SMALL, SLACK = 12, 1.25  # The slack is for ends that cost less than the rest.
COUNT = "%r20"  # The trips of a loop, which come from memory so that both sizes run one text.
READ, PARITY = "ld.global.b32 %r2, [%word];", "and.b32 %r3, %i, 1;"
OWN_ROW = "mad.wide.u32 %rd1, %b, 128, %word;"
LOAD = f"""@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%smem], 128;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{TILE}], [%arg0], 128, [%smem];"""
SUM = f"""st.shared.b32 [%own], 1; {PROXY_FENCE} {SYNC}
    @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%arg0], [{TILE}], 128; {FINISH_STORES} {SYNC}"""
LOCKED = when(
    "%first",
    spin("atom.acquire.gpu.global.cas.b32 %r9, [%arg1], 0, 1;", until=0)
    + "ld.global.b32 %r2, [%arg0]; st.global.b32 [%arg0], %b; atom.release.gpu.global.exch.b32 %r3, [%arg1], 0;",
)

LOOPS = {
    "reads": READ,
    "exchange": f"@%warp0 st.shared.b32 [%own], %i; {SYNC} ld.shared.b32 %r2, [%own]; {SYNC}",
    "equal stores": "st.global.b32 [%word], 1;",
    "atomics": "red.global.add.u32 [%arg0], 1;",
    "atomics of two scopes": "".join(f"@%first red.{scope}.global.add.u32 [%arg0], 1;" for scope in ("cta", "gpu")),
    "atomics and reads": f"red.global.add.u32 [%word], 1; {SYNC} {READ} {SYNC}",
    "releases": "@%first atom.acq_rel.gpu.global.add.u32 %r2, [%arg1], 1;",
    "TMA loads": f"{LOAD} {PARITY} {wait('%smem', '%r3')} ld.shared.b32 %r2, [%own]; {PROXY_FENCE} {SYNC}",
    "TMA sums": SUM,
    "cp.async": "@%warp0 cp.async.ca.shared.global [%own], [%word], 4; cp.async.wait_all;",
}
GRIDS = {
    "own rows": OWN_ROW + "st.global.b32 [%rd1], 1;",
    "common reads": READ,
    "common TMA loads": LOAD + wait(),
    "equal stores": "st.global.b32 [%word], 1;",
    "atomics": "red.global.add.u32 [%arg0], 1;",
    "tickets": "@%first atom.acq_rel.gpu.global.add.u32 %r2, [%arg1], 1;",
    "TMA sums": SUM,
    "lock": LOCKED,
    "last block reads all": f"""{OWN_ROW} st.global.b32 [%rd1], 1; {SYNC} @!%first ret;
        atom.acq_rel.gpu.global.add.u32 %r2, [%arg1], 1; add.s32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, {COUNT}; @%p1 ret;
        {repeat(COUNT, "mad.wide.u32 %rd1, %i, 128, %arg0; ld.global.b32 %r2, [%rd1];")}""",
    "chain": f"""{OWN_ROW} {spin("ld.acquire.gpu.global.b32 %r9, [%arg1];", until="%b")}
        ld.global.b32 %r2, [%rd1]; st.global.b32 [%rd1+128], %r2; {SYNC}
        @%p0 red.release.gpu.global.add.u32 [%arg1], 1;""",
}


def job(body, size, *, grows_grid):
    def arguments():
        return np.zeros(32 * (size + 1), np.int32), np.zeros(1, np.int32), np.int32([size])

    text = f"ld.global.b32 {COUNT}, [%arg2]; {init_barrier()} {body}"
    shape = {"grid": size} if grows_grid else {"block": 64}
    return lambda: launch(text, arguments, **shape)


def calls_of(work):
    calls, previous = 0, sys.getprofile()

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(previous)
    return calls


def peak_memory_of(work):
    gc.collect(0)  # What ran before must not decide when the collector next does.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_linear(measure, body, *, grows_grid):
    small, large = (job(body, size, grows_grid=grows_grid) for size in (SMALL, 10 * SMALL))
    small()  # Decodes the text.
    assert measure(large) <= 10 * SLACK * measure(small)


@pytest.mark.parametrize("measure", [calls_of, peak_memory_of])
class TestGrowth:
    @pytest.mark.parametrize("step", LOOPS.values(), ids=LOOPS)
    def test_a_longer_loop(self, step, measure):
        assert_linear(measure, repeat(COUNT, step), grows_grid=False)

    @pytest.mark.parametrize("body", GRIDS.values(), ids=GRIDS)
    def test_a_larger_grid(self, body, measure):
        assert_linear(measure, body, grows_grid=True)


def test_memory_that_a_kernel_does_not_touch_costs_less_than_its_own_size():
    data = np.zeros(1 << 23, np.uint8)
    body = "ld.global.b8 %rs1, [%arg0]; st.global.b8 [%arg0], 1;"
    assert peak_memory_of(lambda: launch(body, lambda: [data], block=1)) < data.nbytes
