"""Copies by the tensor memory accelerator.

A tensor copy goes through a tensor map, and clips at the array's edge. A `bulk` one moves plain runs of bytes. Where
its `predicate` is false a copy moves nothing, but still counts as an arrival or a commit group.
"""

from __future__ import annotations

from collections.abc import Iterator

from mosaicgpu.dialect.affine import Affine, affine_of
from mosaicgpu.dialect.effects import Access, Commit, Effect, Retire, Unit
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.barriers import check_kind, copy_arrival
from mosaicgpu.dialect.ops.checks import (
    check_choice,
    check_cluster_axis,
    check_condition,
    check_index,
    check_pair,
    check_pending,
    check_space,
    check_swizzle,
    check_writable,
)
from mosaicgpu.dialect.ops.copies import Copy, check_global_end, plan_bulk_copy, plan_copy, plan_prefetch
from mosaicgpu.dialect.ops.descriptors import descriptor, is_made_on_device, tensor_of
from mosaicgpu.dialect.ops.peers import multicast_blocks
from mosaicgpu.dialect.splitting import Duty, aligned
from mosaicgpu.dialect.types import BarrierKind, Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BF16, F16, F32, I32, I64, U32, U64
from mosaicgpu.errors import KernelError
from mosaicgpu.layouts.boxes import GRANULE

CACHE_HINTS = ("evict_first", "evict_last")
REDUCTIONS = {
    "add": (I32, U32, U64, F16, BF16, F32),
    **dict.fromkeys(("min", "max"), (I32, U32, I64, U64, F16, BF16)),
    **dict.fromkeys(("and", "or", "xor"), (I32, U32, U64)),
}


def _check_options(predicate: Value | None, cache: str | None) -> None:
    if predicate is not None:
        check_condition(predicate)
    if cache is not None:
        check_choice("cache", cache, CACHE_HINTS)


@define("mg.tma.load")
def load(
    scope: Scope,
    source: Value,
    destination: Value,
    barrier: Value,
    predicate: Value | None = None,
    *,
    multicast: int | None,
    bulk: bool = False,
    arrive: bool = True,
    cache: str | None = None,
) -> None:
    """With `multicast`, the blocks along that axis of the cluster each fetch a share, and all receive the whole.

    A bulk load may also go from this block's shared memory to a peer's. On Blackwell, any other may end on a barrier in
    either block of this one's pair. Without `arrive`, a load announces no bytes either.
    """
    _check_options(predicate, cache)
    if bulk and source.ref.space is Space.SHARED:
        _check_peer_end(destination, barrier, plain=multicast is None and cache is None)
    else:
        check_global_end(scope, source, "The source of a TMA load", bulk=bulk, certain=predicate is None)
        check_space(destination, Space.SHARED, "The destination of a TMA load")
        in_pairs = not bulk and "tcgen05" in scope.launch.target.features and scope.launch.cluster[0] % 2 == 0
        check_kind(barrier, BarrierKind.OWN, BarrierKind.SLOT, *[BarrierKind.PEER] * in_pairs)
        _check_multicast(source, multicast)
    check_pair("A TMA copy", source, destination)
    check_swizzle(scope, destination.ref.memory)
    (plan_bulk_copy if bulk else plan_copy)(source, destination, multicast_blocks(scope, multicast))


def _check_peer_end(destination: Value, barrier: Value, *, plain: bool) -> None:
    if destination.ref.space is not Space.PEER:
        raise KernelError(
            f"A bulk copy from shared memory goes to global memory or another block's, but this is {destination.type}.",
            hint="pass `ref.peer(block)`.",
        )
    check_kind(barrier, BarrierKind.PEER)
    if not plain:
        raise KernelError("A copy between blocks takes neither a multicast nor `cache`.")


def _check_multicast(source: Value, axis: int | None) -> None:
    check_cluster_axis(axis)
    if any(symbol.key == ("block", axis) for form in _numbers_of(source) for symbol, _ in form.terms):
        raise KernelError(
            f"The blocks of a multicast must name one slice, but this slice of {window_of(source).name} differs "
            f"between the blocks along axis {axis} of the cluster.",
            hint="derive it from `mg.cluster_index`, or load it without `multicast_axis`.",
        )


def _numbers_of(source: Value) -> Iterator[Affine]:
    """All that decides which elements `source` is."""
    for window in window_of(source).outwards():
        yield from map(window.start, range(len(window.sizes)))
        if (made_by := window.root.op) is not None and made_by.kind is descriptor:
            yield from _numbers_of(made_by.operands[0])
            yield from map(affine_of, made_by.operands[1:])


@load.effects
def _(op: Op) -> Iterator[Effect]:
    source, destination, barrier = op.operands[:3]
    yield Access(source, writes=False, unit=Unit.TMA_LOAD)
    yield Access(destination, writes=True, unit=Unit.TMA_LOAD)
    yield from copy_arrival(barrier)  # Even with no arrival, its bytes may be what ends the phase.


@define("mg.tma.store")
def store(
    scope: Scope,
    source: Value,
    destination: Value,
    predicate: Value | None = None,
    rows: Value | None = None,
    *,
    bulk: bool = False,
    reduce: str | None = None,
    commit: bool = True,
    cache: str | None = None,
) -> None:
    """Only the first `rows` along the destination's first axis are written. With `commit` it ends a commit group."""
    _check_options(predicate, cache)
    check_space(source, Space.SHARED, "The source of a TMA store")
    check_global_end(scope, destination, "The destination of a TMA store", bulk=bulk, certain=predicate is None)
    check_writable(destination)
    check_pair("A TMA copy", source, destination)
    check_swizzle(scope, source.ref.memory)
    if reduce is not None:
        check_choice("reduce", reduce, list(REDUCTIONS))
        if source.ref.dtype not in REDUCTIONS[reduce]:
            known = ", ".join(dtype.name for dtype in REDUCTIONS[reduce])
            raise KernelError(f"TMA has no `{reduce}` of {source.ref.dtype.name}.", hint=f"use one of {known}.")
    if not bulk:
        _check_stored_range(destination, rows, certain=scope.certain and predicate is None)
    elif rows is not None:
        raise KernelError("A bulk copy cannot be bounded to a number of rows.")
    plan_bulk_copy(source, destination) if bulk else plan_copy(destination, source)


def _check_stored_range(destination: Value, rows: Value | None, *, certain: bool) -> None:
    window, itemsize = window_of(destination), destination.ref.dtype.itemsize
    ends: list[tuple[Affine, str]] = [(tensor_of(destination).shape[-1], f"the last axis of {window.name}")]
    if rows is not None:
        check_index(rows, "`rows`")
        if not window.axes:
            raise KernelError("A single element has no rows to bound.")
        if window.axes[0] == len(window.sizes) - 1:
            ends.append((affine_of(rows), "`rows`, which counts along the array's last axis"))
    for size, what in ends:
        if (known := size.multiple * itemsize) % GRANULE:
            found = f"is only known to be a multiple of {known}" if size.terms else f"has {known}"
            raise KernelError(
                f"TMA stores whole {GRANULE}-byte units, so it could write past the end of {what}: that {found} bytes.",
                hint="assert it with `mg.multiple_of`." if size.terms else f"pad it to a multiple of {GRANULE} bytes.",
            )
    for axis in range(len(window.sizes)):
        bounds = window.start(axis).bounds()
        if bounds and bounds[0] < 0 and certain:
            raise KernelError(f"A TMA store cannot start before the array, but this one starts at {bounds[0]}.")


@store.effects
def _(op: Op) -> Iterator[Effect]:
    yield Access(op.operands[0], writes=False, unit=Unit.TMA_STORE)
    yield Access(op.operands[1], writes=True, unit=Unit.TMA_STORE)
    if op["commit"]:
        yield Commit(Unit.TMA_STORE)


@define("mg.tma.prefetch")
def prefetch(scope: Scope, source: Value, predicate: Value | None = None) -> None:
    _check_options(predicate, None)
    check_global_end(scope, source, "What is prefetched", bulk=False, certain=predicate is None)
    plan_prefetch(source)


@define("mg.tma.commit")
def commit(scope: Scope) -> None:
    """Ends a group of stores."""


@define("mg.tma.store_wait")
def store_wait(scope: Scope, *, pending: int, reads_only: bool) -> None:
    check_pending(pending)


prefetch.effects(lambda op: [])  # It only warms L2.
commit.effects(lambda op: [Commit(Unit.TMA_STORE)])
store_wait.effects(lambda op: [Retire(Unit.TMA_STORE, op["pending"], op["reads_only"])])

for _kind in (load, store, prefetch):
    _kind.splits(aligned, duty=Duty.FIRST)
for _kind in (commit, store_wait):
    _kind.splits(duty=Duty.EACH)


def tensor_copy(op: Op) -> Copy | None:
    """The plan of an op that goes through a tensor map."""
    if op.kind is prefetch:
        return plan_prefetch(op.operands[0])
    if op.kind not in (load, store) or op["bulk"]:
        return None
    if op.kind is store:
        return plan_copy(op.operands[1], op.operands[0])
    return plan_copy(op.operands[0], op.operands[1], multicast_blocks(op.scope, op["multicast"]))


def makes_map(op: Op) -> bool:
    """Whether `op` writes a tensor map on the device. A bounded store makes one whose edge is the bound."""
    return is_made_on_device(op) or (op.kind is store and _has_rows(*op.operands))


def _has_rows(source: Value, destination: Value, predicate: Value | None = None, rows: Value | None = None) -> bool:
    return rows is not None
