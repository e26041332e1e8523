"""mbarrier instructions. A barrier is a pointer to its 8 bytes, in this block's shared memory or in the cluster's."""

from __future__ import annotations

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import CLUSTER_POINTER, I1, I32, I64, VOID
from mosaicgpu.nvvm.words import Integer


def initialize(e: Emitter, barrier: ir.Value, arrivals: int) -> None:
    e.intrinsic("nvvm.mbarrier.init.shared", VOID, barrier, I32(arrivals))


def fence_initialization(e: Emitter) -> None:
    e.intrinsic("nvvm.fence.mbarrier_init.release.cluster", VOID)


def _operation(e: Emitter, name: str, barrier: ir.Value, operand: Integer, among_blocks: bool) -> None:
    remote = barrier.type == CLUSTER_POINTER
    where = f"scope.{'cluster' if among_blocks else 'cta'}.space.{'cluster' if remote else 'cta'}"
    result = I64 if name.startswith("arrive") and not remote else VOID
    e.intrinsic(f"nvvm.mbarrier.{name}.{where}", result, barrier, e.value(operand))


def arrive(e: Emitter, barrier: ir.Value, count: int = 1, *, among_blocks: bool = False) -> None:
    """With `among_blocks`, earlier writes are released to the whole cluster, which costs a fence."""
    _operation(e, "arrive", barrier, count, among_blocks)


def expect_bytes(e: Emitter, barrier: ir.Value, nbytes: Integer, *, arrive: bool) -> None:
    _operation(e, "arrive.expect.tx" if arrive else "expect.tx", barrier, nbytes, barrier.type == CLUSTER_POINTER)


def wait(e: Emitter, barrier: ir.Value, parity: Integer, *, among_blocks: bool = False) -> None:
    """Waits until the phase with this parity is over. Each try sleeps in hardware, but may time out."""
    retry, done, phase = e.block("wait"), e.block("endwait"), e.value(parity)
    e.builder.branch(retry)
    e.builder.position_at_end(retry)
    scope = "cluster" if among_blocks else "cta"
    over = e.intrinsic(f"nvvm.mbarrier.try.wait.parity.scope.{scope}.space.cta", I1, barrier, phase)
    e.builder.cbranch(over, done, retry)
    e.builder.position_at_end(done)
