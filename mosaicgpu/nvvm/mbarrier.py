"""mbarrier instructions. A barrier is a pointer to its 8 bytes of shared memory."""

from __future__ import annotations

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import CLUSTER_POINTER, I1, I32, I64, VOID
from mosaicgpu.nvvm.words import Integer


def initialize(e: Emitter, barrier: ir.Value, arrivals: int) -> None:
    e.intrinsic("nvvm.mbarrier.init.shared", VOID, barrier, I32(arrivals))


def fence_initialization(e: Emitter) -> None:
    e.intrinsic("nvvm.fence.mbarrier_init.release.cluster", VOID)


def arrive(e: Emitter, barrier: ir.Value) -> None:
    e.intrinsic("nvvm.mbarrier.arrive.scope.cta.space.cta", I64, barrier, I32(1))


def arrive_at_block(e: Emitter, barrier: ir.Value, rank: Integer) -> None:
    """Arrives on the same barrier in block `rank` of the cluster."""
    remote = e.intrinsic("nvvm.mapa.shared.cluster", CLUSTER_POINTER, barrier, e.value(rank))
    e.intrinsic("nvvm.mbarrier.arrive.scope.cta.space.cluster", VOID, remote, I32(1))


def expect_bytes(e: Emitter, barrier: ir.Value, nbytes: int, *, arrive: bool) -> None:
    if arrive:
        e.intrinsic("nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta", I64, barrier, I32(nbytes))
    else:
        e.intrinsic("nvvm.mbarrier.expect.tx.scope.cta.space.cta", VOID, barrier, I32(nbytes))


def wait(e: Emitter, barrier: ir.Value, parity: Integer) -> None:
    """Waits until the phase with this parity is over. Each try sleeps in hardware, but may time out."""
    retry, done, phase = e.block("wait"), e.block("endwait"), e.value(parity)
    e.builder.branch(retry)
    e.builder.position_at_end(retry)
    over = e.intrinsic("nvvm.mbarrier.try.wait.parity.scope.cta.space.cta", I1, barrier, phase)
    e.builder.cbranch(over, done, retry)
    e.builder.position_at_end(done)
