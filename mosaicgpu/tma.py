"""The tensor memory accelerator: asynchronous copies between global and shared memory.

A global slice may cross its array's edge. Loads fill what lies outside with zeros, and stores skip it.
"""

from __future__ import annotations

from mosaicgpu.dialect.ops import tma as _ops
from mosaicgpu.errors import static_int
from mosaicgpu.language.barriers import Barrier, barrier_operand
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import emit

__all__ = ["load", "store", "store_wait"]


def load(source: Ref, destination: Ref, barrier: Barrier, *, multicast: int | None = None) -> None:
    """Starts a copy from global to shared memory, which has landed when the phase of `barrier` ends.

    Args:
        source: A slice of an argument of the kernel.
        destination: A shared ref of the same shape and type.
        barrier: An `mg.Barrier`, on which the load counts as one arrival, or that of a ring's slot.
        multicast: An axis of the cluster. All blocks along it must make this same call. Each then fetches a share,
            and all receive the whole.
    """
    axis = None if multicast is None else static_int(multicast, "`multicast`, an axis of the cluster,")
    emit(_ops.load, ref_operand(source), ref_operand(destination), barrier_operand(barrier), multicast=axis)


def store(source: Ref, destination: Ref) -> None:
    """Starts a copy from shared to global memory. Call `store_wait` before changing `source`, and before the end."""
    emit(_ops.store, ref_operand(source), ref_operand(destination))


def store_wait(pending: int = 0, *, reads_only: bool = False) -> None:
    """Waits until at most `pending` of this group's stores, the latest, are unfinished.

    With `reads_only` it waits only until their sources have been read, which is enough to reuse them or to end.
    """
    emit(_ops.store_wait, pending=static_int(pending, "`pending`"), reads_only=bool(reads_only))
