"""Fences, and the meetings of a group or a cluster."""

from __future__ import annotations

from mosaicgpu.dialect.ops import sync
from mosaicgpu.language.tracing import emit
from mosaicgpu.static import static_bool


def sync_threads() -> None:
    """All threads of the group meet: the block's, or those of this copy of a role."""
    emit(sync.sync_threads)


def sync_cluster() -> None:
    """All threads of the cluster meet, after all their earlier accesses to memory."""
    emit(sync.sync_cluster)


def cluster_arrive() -> None:
    """The first half of `sync_cluster`. The block goes on, and must call `cluster_wait` before it arrives again."""
    emit(sync.cluster_arrive)


def cluster_wait() -> None:
    """Waits until all blocks of the cluster have arrived, and sees what they did before that."""
    emit(sync.cluster_wait)


def memory_fence(scope: str = "gpu") -> None:
    """Orders the group's earlier accesses before its later ones, as seen from the "block", "cluster" or "gpu"."""
    emit(sync.memory_fence, among=scope)


def async_fence(*, covers_global: bool = False) -> None:
    """Orders each thread's earlier shared-memory accesses before later TMA copies and MMAs, given a barrier after it.

    Only kernels with `auto_barriers=False` need it. `covers_global` extends it to global memory.
    """
    emit(sync.async_fence, covers_global=static_bool(covers_global, "covers_global"))
