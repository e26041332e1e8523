"""Fences, and the meetings of a group or a cluster."""

from __future__ import annotations

from mosaicgpu.dialect.effects import Fence, Publish, Sync
from mosaicgpu.dialect.ir import Scope, define
from mosaicgpu.dialect.ops.checks import SCOPES, check_choice
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.errors import KernelError


@define("mg.sync_threads")
def sync_threads(scope: Scope, *, automatic: bool = False) -> None:
    """All threads of the group meet."""


sync_threads.effects(lambda op: [Sync()])
sync_threads.splits(duty=Duty.EACH)


@define("mg.async_fence")
def async_fence(scope: Scope, *, covers_global: bool, automatic: bool = False) -> None:
    """Orders each thread's earlier accesses before those of TMA and the tensor cores."""


async_fence.effects(lambda op: [Fence(op["covers_global"])])
async_fence.splits(duty=Duty.EACH)


@define("mg.memory_fence")
def memory_fence(scope: Scope, *, among: str) -> None:
    """Orders all the group's earlier accesses before all its later ones, for observers in that scope."""
    check_choice("scope", among, SCOPES)


memory_fence.effects(lambda op: [Publish(by_warp=True, to_grid=True), Sync()])
memory_fence.splits(duty=Duty.EACH)


def _check_whole_block(scope: Scope) -> None:
    if scope.role is not None:
        raise KernelError(
            "Every thread of the cluster must reach a cluster barrier, so it cannot stand in a role.",
            hint="signal a role of another block with `barrier.peer(block).arrive()`.",
        )


sync_cluster = define("mg.sync_cluster")(_check_whole_block)
cluster_arrive = define("mg.cluster_arrive")(_check_whole_block)
cluster_wait = define("mg.cluster_wait")(_check_whole_block)

sync_cluster.effects(lambda op: [Publish(by_warp=True), Sync()])
cluster_arrive.effects(lambda op: [Publish(by_warp=True)])
cluster_wait.effects(lambda op: [])  # It is no `Sync`: the threads have met only as far as their arrivals.
for _kind in (sync_cluster, cluster_arrive, cluster_wait):
    _kind.splits(duty=Duty.EACH)
