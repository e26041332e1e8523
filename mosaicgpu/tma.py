"""The tensor memory accelerator: asynchronous copies between global and shared memory.

A global slice may cross its array's edge. Loads fill what lies outside with zeros, and stores skip it. A copy whose
`predicate`, a bool scalar, is false moves nothing, but still counts as its arrival or its commit group.
"""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import tma as _ops
from mosaicgpu.errors import KernelError
from mosaicgpu.language.barriers import Barrier, barrier_operand
from mosaicgpu.language.descriptors import Descriptor
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import emit
from mosaicgpu.language.values import scalar_operand
from mosaicgpu.misnomers import publish
from mosaicgpu.static import static_bool, static_bools, static_int

__all__ = ["Descriptor", "commit", "load", "prefetch", "store", "store_wait"]
publish(__name__)


def load(
    source: Ref,
    destination: Ref,
    barrier: Barrier,
    *,
    predicate: Any = None,
    multicast_axis: int | None = None,
    bulk: bool = False,
    arrive: bool = True,
    cache: str | None = None,
) -> None:
    """Starts a copy to shared memory, which has landed when the phase of `barrier` ends.

    Args:
        source: A slice of a global array, or a block of a descriptor.
        destination: A shared ref of the same shape and type.
        barrier: An `mg.Barrier`, on which the load counts as one arrival, or that of a ring's slot. On Blackwell it
            may be `barrier.peer(block)` for either block of this one's pair.
        predicate: Whether anything is copied.
        multicast_axis: An axis of the cluster. All blocks along it must make this same call. Each then fetches a
            share, and all receive the whole.
        bulk: Copies plain runs of bytes, with no tensor map: it neither clips nor swizzles. It can also go from this
            block's shared memory to `ref.peer(block)`, and then ends on `barrier.peer(block)`.
        arrive: If false, the load neither arrives nor announces its bytes: `barrier.expect_bytes` must.
        cache: "evict_first" or "evict_last", for L2.
    """
    axis = None if multicast_axis is None else static_int(multicast_axis, "`multicast_axis`")
    operands = _end(source), _end(destination), barrier_operand(barrier), *_optional(predicate)
    emit(_ops.load, *operands, multicast=axis, cache=cache, **static_bools(bulk=bulk, arrive=arrive))


def store(
    source: Ref,
    destination: Ref,
    *,
    predicate: Any = None,
    rows: Any = None,
    reduce: str | None = None,
    bulk: bool = False,
    commit: bool = True,
    cache: str | None = None,
) -> None:
    """Starts a copy from shared to global memory. Call `store_wait` before changing `source`, and before the end.

    Args:
        source: A shared ref.
        destination: A slice of a global array, or a block of a descriptor, of the same shape and type.
        predicate: Whether anything is copied.
        rows: An integer scalar. Only this many entries along the first axis are written.
        reduce: "add", "min", "max", "and", "or" or "xor": combines each element atomically with what is there.
        bulk: Copies plain runs of bytes, with no tensor map: it neither clips nor swizzles.
        commit: If false, the store joins the commit group of the next.
        cache: "evict_first" or "evict_last", for L2.
    """
    scalars = _optional(predicate) if rows is None else _optional(True if predicate is None else predicate, rows)
    options = {"reduce": reduce, "cache": cache, **static_bools(bulk=bulk, commit=commit)}
    emit(_ops.store, _end(source), _end(destination), *scalars, **options)


def prefetch(source: Ref, *, predicate: Any = None) -> None:
    """Starts fetching a slice of a global array, or a block of a descriptor, into L2. Nothing waits for it."""
    emit(_ops.prefetch, _end(source), *_optional(predicate))


def commit() -> None:
    """Ends a commit group: the stores since the last one, of which there may be none."""
    emit(_ops.commit)


def store_wait(pending: int = 0, *, reads_only: bool = False) -> None:
    """Waits until at most `pending` of this group's commit groups, the latest, are unfinished.

    With `reads_only` it waits only until their sources have been read, which is enough to reuse them or to end.
    """
    emit(_ops.store_wait, pending=static_int(pending, "`pending`"), reads_only=static_bool(reads_only, "reads_only"))


def _end(ref: Any) -> ir.Value:
    if isinstance(ref, Descriptor):
        raise KernelError("A copy takes one block of a descriptor.", hint="write `descriptor.at[row, column]`.")
    return ref_operand(ref)


def _optional(*scalars: Any) -> list[ir.Value]:
    return [scalar_operand(scalar) for scalar in scalars if scalar is not None]
