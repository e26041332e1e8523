"""Barriers and fences."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import sync
from mosaicgpu.errors import KernelError, static_int
from mosaicgpu.language.refs import check_held
from mosaicgpu.language.tracing import choose_name, emit


class Barrier:
    """An mbarrier in shared memory. A phase ends after `arrivals` arrivals, and once their copies have landed.

    Each `arrive()` by a group is one arrival, and so is each `mg.tma.load` that is given the barrier. Inside a role,
    each copy gets its own barrier.
    """

    def __init__(self, arrivals: int = 1, *, name: str | None = None) -> None:
        arrivals = static_int(arrivals, "`arrivals`")
        self._value = emit(sync.barrier, arrivals=arrivals, name=choose_name(name, "barrier")).result

    def arrive(self) -> None:
        """Arrives once for the whole group, after all its earlier accesses to memory."""
        emit(sync.arrive, barrier_operand(self))

    def wait(self) -> None:
        """Waits for the next phase that this group has not waited for. A group must wait for every phase in turn."""
        emit(sync.wait, barrier_operand(self))


def slot_barrier(value: ir.Value) -> Barrier:
    barrier = object.__new__(Barrier)
    barrier._value = value
    return barrier


def barrier_operand(barrier: Any) -> ir.Value:
    if not isinstance(barrier, Barrier):
        raise KernelError(f"Expected an `mg.Barrier`, but got {barrier!r}.")
    check_held(barrier._value)
    return barrier._value


def sync_threads() -> None:
    """All threads of the group meet: the block's, or those of this copy of a role."""
    emit(sync.sync_threads)


def sync_cluster() -> None:
    """All threads of the cluster meet, after all their earlier accesses to memory."""
    emit(sync.sync_cluster)


def async_fence(*, covers_global: bool = False) -> None:
    """Orders each thread's earlier shared-memory accesses before later TMA copies and MMAs, given a barrier after it.

    Only kernels with `auto_barriers=False` need it. `covers_global` extends it to global memory.
    """
    emit(sync.async_fence, covers_global=bool(covers_global))
