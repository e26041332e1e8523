"""Barriers and fences."""

from __future__ import annotations

from mosaicgpu.dialect.effects import Advance, Fence, Observe, Publish, Sync
from mosaicgpu.dialect.ir import Scope, Value, define
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.errors import KernelError

MAX_ARRIVALS = 2**20 - 1  # An mbarrier counts in 20 bits.


@define("mg.sync_threads")
def sync_threads(scope: Scope, *, automatic: bool = False) -> None:
    """All threads of the group meet."""


@define("mg.async_fence")
def async_fence(scope: Scope, *, covers_global: bool, automatic: bool = False) -> None:
    """Orders each thread's earlier accesses before those of TMA and the tensor cores."""


@define("mg.sync_cluster")
def sync_cluster(scope: Scope) -> None:
    if scope.role is not None:
        raise KernelError("Every thread of the cluster must reach `mg.sync_cluster`, so it cannot stand in a role.")


@define("mg.barrier", pure=True)
def barrier(scope: Scope, *, arrivals: int, name: str) -> BarrierType:
    if not 1 <= arrivals <= MAX_ARRIVALS:
        raise KernelError(f"A barrier counts from 1 to {MAX_ARRIVALS} arrivals, not {arrivals}.")
    return BarrierType()


def _check_own_barrier(scope: Scope, barrier: Value) -> None:
    if barrier.type_as(BarrierType).of_ring:
        raise KernelError(
            "A ring keeps its barriers itself; a slot's barrier is only for the copies that fill the slot.",
            hint="wait for the slot with `ring.consume()`.",
        )


arrive = define("mg.barrier.arrive")(_check_own_barrier)
wait = define("mg.barrier.wait")(_check_own_barrier)

sync_threads.effects(lambda op: [Sync()])
async_fence.effects(lambda op: [Fence(op["covers_global"])])
sync_cluster.effects(lambda op: [Publish(by_warp=True), Sync()])
arrive.effects(lambda op: [Publish(), Advance(op.operands[0])])
wait.effects(lambda op: [Observe(op.operands[0])])
