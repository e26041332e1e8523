"""Rules for TMA copies. One thread of the group issues each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from llvmlite import ir

from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import tma
from mosaicgpu.dialect.ops.copies import Copy, plan_bulk_copy
from mosaicgpu.dialect.ops.peers import Team, multicast_blocks
from mosaicgpu.dialect.types import BarrierKind, BarrierType
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.lowering import bounds
from mosaicgpu.lowering.addresses import Address, Barrier, in_bytes
from mosaicgpu.lowering.clusters import team_mask
from mosaicgpu.lowering.context import Context, TensorMap, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.masks import both, predicate_at
from mosaicgpu.lowering.tensor_maps import DescribedAddress, Map, Strided, clamped, coordinates, make_map, strided_of
from mosaicgpu.nvvm import mbarrier
from mosaicgpu.nvvm import tma as instructions
from mosaicgpu.nvvm.types import I32, I64
from mosaicgpu.nvvm.words import Integer

T = TypeVar("T")


def _map_of(context: Context, copy: Copy, address: Address) -> Map:
    if isinstance(address, DescribedAddress) and address.made is not None:
        return address.made
    item = context.placement.item(context.arrays.index(copy.tensor.buffer))
    return Map(context.tensor_maps[TensorMap.of(copy)], item=item)


def _run_pointers(
    context: Context, refs: Sequence[Value], ends: Sequence[Address], offsets: Sequence[int]
) -> Iterator[ir.Value]:
    for ref, end, offset in zip(refs, ends, offsets, strict=True):
        yield context.emitter.offset(end.base, in_bytes(end.offset, ref.ref.memory) + offset)


def _own_share(context: Context, op: Op, parts: Sequence[T]) -> Iterator[T]:
    """Enters code for the block that fetches each part of a multicast."""
    e, blocks = context.emitter, multicast_blocks(op.scope, op["multicast"])
    for block in range(min(blocks, len(parts))):
        with e.when(e.compare(context.placement.in_cluster(op["multicast"]), "==", block) if blocks > 1 else None):
            yield from parts[block::blocks]


@rule(tma.load)
def _load(
    context: Context,
    op: Op,
    source: Address,
    destination: Address,
    barrier: Barrier,
    predicate: FragmentedArray | None = None,
) -> None:
    e, blocks, refs = context.emitter, multicast_blocks(op.scope, op["multicast"]), op.operands[:2]
    with context.one_thread():
        if op["arrive"]:
            # Clipped elements count too, as do the shares that other blocks send.
            nbytes: Integer = refs[1].ref.memory.nbytes
            if predicate is not None:
                nbytes = e.word(e.builder.select(predicate.scalar, I32(nbytes), I32(0)))
            of_ring = op.operands[2].type_as(BarrierType).kind is BarrierKind.SLOT
            mbarrier.expect_bytes(e, barrier.pointer, nbytes, arrive=not of_ring)
        receivers = team_mask(context, Team.along(op.scope.launch.cluster, [op["multicast"]]))
        ending = barrier.pointer, receivers, op["cache"]
        with e.when(predicate_at(predicate, ())):
            if copy := tma.tensor_copy(op):
                tensor_map = _map_of(context, copy, source)
                for corner in _own_share(context, op, copy.boxes.corners):
                    box = context.shared_pointer(destination.offset + copy.shared_offset(corner))
                    at = coordinates(e, tensor_map, source.starts, corner)
                    instructions.load(e, tensor_map.pointer, at, box, *ending)
            else:
                bounds.check_window(context, refs[0], source)
                runs = plan_bulk_copy(refs[0], refs[1], blocks)
                for offsets in _own_share(context, op, runs.offsets):
                    start, target = _run_pointers(context, refs, (source, destination), offsets)
                    instructions.bulk_load(e, start, target, runs.nbytes, *ending)


@rule(tma.store)
def _store(
    context: Context,
    op: Op,
    source: Address,
    destination: Address,
    predicate: FragmentedArray | None = None,
    rows: FragmentedArray | None = None,
) -> None:
    e, copy, enabled = context.emitter, tma.tensor_copy(op), predicate_at(predicate, ())
    if copy is not None:
        tensor_map = _map_of(context, copy, destination)
        if rows is not None:
            enabled = both(e.builder, enabled, e.compare(context.index(rows), ">", 0))
            tensor_map = _bounded(context, op, copy, destination, tensor_map, context.index(rows), enabled)
    with context.one_thread():
        with e.when(enabled):
            if copy is not None:
                # Were a coordinate to wrap around, a load would still miss the array, but a store would fault.
                starts = [at if isinstance(at, int) else at.resized(64) for at in destination.starts]
                for corner in copy.boxes.corners:
                    box = context.shared_pointer(source.offset + copy.shared_offset(corner))
                    at = coordinates(e, tensor_map, starts, corner)
                    instructions.store(e, box, tensor_map.pointer, at, op["reduce"], op["cache"])
            else:
                _store_runs(context, op, source, destination)
        if op["commit"]:
            instructions.commit(e)


def _store_runs(context: Context, op: Op, source: Address, destination: Address) -> None:
    refs = op.operands[:2]
    bounds.check_window(context, refs[1], destination)
    runs = plan_bulk_copy(refs[0], refs[1])
    for offsets in runs.offsets:
        start, target = _run_pointers(context, refs, (source, destination), offsets)
        instructions.bulk_store(
            context.emitter, start, target, runs.nbytes, op["reduce"], refs[0].ref.dtype, op["cache"]
        )


def _bounded(
    context: Context, op: Op, copy: Copy, destination: Address, whole: Map, rows: Integer, enabled: ir.Value | None
) -> Map:
    """The hardware clips only at a map's edge, so a store that is cut short gets a map whose edge is the bound."""
    e, window, strided = context.emitter, window_of(op.operands[1]), strided_of(destination, copy.tensor)
    axis, shape = window.axes[0], list(strided.shape)

    def shortened() -> list[ir.Value]:
        shape[axis] = clamped(e, e.word(e.value(destination.starts[axis], I64)) + rows, 1, shape[axis])
        short, box = replace(strided, shape=shape), copy.boxes.box
        if whole.item is not None:  # One instruction serves both maps, and this one starts at its item already.
            short, box = Strided(short.origin, [context.kernel.batch.items, *shape], [0, *short.strides]), (1, *box)
        return [make_map(context, op, copy.tensor, short, box, copy.swizzle)]

    is_short = both(e.builder, enabled, e.compare(rows, "<", window.sizes[axis]))
    return replace(whole, pointer=e.either(is_short, shortened, lambda: [whole.pointer])[0])


@rule(tma.prefetch)
def _prefetch(context: Context, op: Op, source: Address, predicate: FragmentedArray | None = None) -> None:
    e, copy = context.emitter, tma.tensor_copy(op)
    assert copy is not None
    tensor_map = _map_of(context, copy, source)
    with context.one_thread(), e.when(predicate_at(predicate, ())):
        for corner in copy.boxes.corners:
            instructions.prefetch(e, tensor_map.pointer, coordinates(e, tensor_map, source.starts, corner))


@rule(tma.commit)
def _commit(context: Context, op: Op) -> None:
    with context.one_thread():
        instructions.commit(context.emitter)


@rule(tma.store_wait)
def _store_wait(context: Context, op: Op) -> None:
    # Threads that issued nothing have nothing to wait for, so this needs no branch.
    instructions.wait(context.emitter, op["pending"], reads_only=op["reads_only"])
