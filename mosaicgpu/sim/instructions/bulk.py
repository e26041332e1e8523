"""TMA: copies, reductions and prefetches, by tensor map or by length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mosaicgpu.sim.addressing import locate, locate_shared
from mosaicgpu.sim.asynchronous import BulkLoad, BulkStore, Pieces
from mosaicgpu.sim.boxes import box_in_shared, box_in_tensor, linear_span
from mosaicgpu.sim.checks.accesses import Site, Step
from mosaicgpu.sim.checks.clocks import GPU, WEAK
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.mbarrier import mbarrier_at
from mosaicgpu.sim.instructions.tensor_maps import named_by_copy
from mosaicgpu.sim.lanes import numbers_of
from mosaicgpu.sim.machine import Block, Warp
from mosaicgpu.sim.memory import Pin, Region
from mosaicgpu.sim.reductions import TYPES_IN_CLUSTER, TYPES_IN_GLOBAL, TYPES_IN_TENSOR, Reduction
from mosaicgpu.sim.tensor_map import MAX_RANK, Tiling, decode_tensor_map
from mosaicgpu.sim.text.syntax import Address, Operand, Origin
from mosaicgpu.sim.watching import watch_bulk

_RANKS = tuple(f"{rank}d" for rank in range(1, MAX_RANK + 1))


class _Transfer(NamedTuple):
    """What one lane moves. The far side is the one in global memory, or else the source."""

    far: Pieces
    tiling: Tiling | None = None
    reduction: Reduction | None = None
    rewritable_map: tuple[Region, int, bytes] | None = None

    def pin_map(self, warp: Warp, lane: int, origin: Origin) -> Pin | None:
        """Waiting for a copy's bulk group proves that its map has been read, even if the copy is a load."""
        if self.rewritable_map is None:
            return None
        pin = Pin(*self.rewritable_map, origin)
        warp.unread_maps.keep(lambda other: other.held)
        warp.unread_maps.add(pin, 1 << lane)
        return pin

    def within_tensor(self, near: Pieces) -> Pieces:
        """Of a store's source, the part that is not clipped."""
        inside = self.far.inside
        return near if inside is None else Pieces(near.region, near.offsets[inside], near.unit)

    def near(self, region: Region, offset: int) -> Pieces:
        """How the same bytes lie at an offset of shared memory."""
        if self.tiling is None:
            return linear_span(region, offset, self.far.size, writes=False)
        return box_in_shared(region, offset, self.tiling)


_Transfers = Callable[[Warp], Iterator[_Transfer]]  # One for each active lane.


def _rank(d: Decoder) -> int:
    """Zero for a copy by length."""
    if not d.name.endswith("tensor"):
        return 0
    d.flag("tile")
    return int(d.choice(*_RANKS)[0])


def _operands(d: Decoder, count: int, *, touches_global: bool = True) -> list[Any]:
    hinted = touches_global and d.flag("L2::cache_hint")
    operands = [*d.operands(count + hinted)]
    if hinted:
        d.source(operands.pop(), "b64")
    return operands


def _by_tensor_map(d: Decoder, operand: Address, rank: int, operation: str | None, *, writes: bool) -> _Transfers:
    addresses = d.each_address(operand, "generic", coordinates=rank)
    slots = [d.source(coordinate, "s32") for coordinate in reversed(operand.coordinates)]
    site = Site("TMA copy", d.statement.origin)

    def resolve(warp: Warp, lane: int, where: int) -> _Transfer:
        region, offset, encoded = named_by_copy(warp, lane, where, site)
        try:
            base, tiling = decode_tensor_map(encoded)
        except Fault as fault:
            raise Fault(f"invalid tensor map at {region.describe(offset)}: {fault.message}", lane=lane) from None
        if len(tiling.shape) != rank:
            raise Fault(f"a {rank}d copy is given a tensor map of rank {len(tiling.shape)}")
        corner = tuple([(warp.registers[slot].item(lane) ^ 1 << 31) - (1 << 31) for slot in slots])
        box = box_in_tensor(*locate(warp, "global", base), tiling, corner, writes=writes)
        reduction = None if operation is None else _tensor_reduction(operation, tiling.element)
        return _Transfer(box, tiling, reduction, (region, offset, encoded) if region.data.flags.writeable else None)

    return lambda warp: (resolve(warp, *at) for at in zip(numbers_of(warp.active), addresses(warp), strict=True))


def _tensor_reduction(operation: str, element: str) -> Reduction:
    if element not in TYPES_IN_TENSOR[operation]:
        allowed = ", ".join(TYPES_IN_TENSOR[operation])
        raise Fault(f"a TMA .{operation} is given a tensor map of {element}; it takes {allowed}")
    return Reduction(operation, element.removesuffix(".ftz"), flushes=element.endswith(".ftz"))


def _by_length(
    d: Decoder, operand: Operand, space: str, length: Operand, reduction: Reduction | None, *, writes: bool
) -> _Transfers:
    addresses, sizes = d.each_address(operand, space), d.each_value(length, "u32")
    return lambda warp: (
        _Transfer(linear_span(*locate(warp, space, where), size, writes=writes), None, reduction)
        for where, size in zip(addresses(warp), sizes(warp), strict=True)
    )


def _typed_reduction(d: Decoder, operation: str, *, in_global: bool) -> Reduction:
    kind = d.choice(*(TYPES_IN_GLOBAL if in_global else TYPES_IN_CLUSTER)[operation])
    if operation == "add" and kind in ("f16", "bf16"):
        d.choice("noftz")
    return Reduction(operation, kind)  # An H100 keeps f32 subnormals here, although the manual says that they flush.


@decodes("cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "cp.reduce.async.bulk.tensor")
def _bulk_copy(d: Decoder) -> Run:
    rank, operation = _rank(d), d.choice(*TYPES_IN_GLOBAL) if "reduce" in d.name else None
    routes = {"global": ["shared::cta"], "shared::cluster": [] if rank else ["shared::cta"]}
    if operation is None:
        routes["shared::cluster"].append("global")
        routes["shared::cta"] = ["global"]
    to = d.choice("shared::cluster", "shared::cta", "global")
    if not routes.get(to):
        raise Fault(f"unknown form {d.statement.opcode}: it cannot write to .{to}")
    stores, source_space = to == "global", d.choice(*routes[to])
    far_space = "global" if "global" in (to, source_space) else "shared"
    d.choice("bulk_group" if stores else "mbarrier::complete_tx::bytes")
    multicasts = (to, source_space) == ("shared::cluster", "global") and d.flag("multicast::cluster")
    count = 2 + (not rank) + (not stores) + multicasts
    destination, source, *rest = _operands(d, count, touches_global=far_space == "global")
    far, near = (destination, source) if stores else (source, destination)
    if rank:
        transfers = _by_tensor_map(d, far, rank, operation, writes=stores)
    else:
        reduction = None if operation is None else _typed_reduction(d, operation, in_global=stores)
        transfers = _by_length(d, far, far_space, rest.pop(0), reduction, writes=stores)
    if stores:
        return _store(d, transfers, near)
    if rank:
        d.cta_group(optional=True)
    return _load(d, transfers, to.removesuffix("::cta"), near, rest[0], rest[1] if multicasts else None)


def _sites(d: Decoder, noun: str, read_wait: str, write_wait: str) -> tuple[Site, Site]:
    """How a copy reads and how it writes. A reduction is a relaxed atomic on each element."""
    origin, reduces = d.statement.origin, "reduce" in d.name
    noun, scope = ("TMA reduction", GPU) if reduces else (noun, WEAK)
    read = Site(noun, origin, reads=True, async_proxy=True, wait=read_wait)
    return read, Site(noun, origin, reads=reduces, writes=True, scope=scope, async_proxy=True, wait=write_wait)


def _load(d: Decoder, transfers: _Transfers, space: str, place: Operand, signal: Operand, mask: Operand | None) -> Run:
    in_pairs = d.blocks == 2  # Then the barrier may be in either block of the destination's pair.
    signal_space = "shared::cluster" if in_pairs else space
    addresses, barriers, origin = d.each_address(place, space), d.each_address(signal, signal_space), d.statement.origin
    wait = "wait on the copy's barrier"
    reading, writing = _sites(d, "TMA load" if ".global" in d.statement.opcode else "TMA copy", wait, wait)
    mask_slot = None if mask is None else d.source(mask, "b16")

    def receivers(warp: Warp, lane: int, named: Block, where: int) -> list[Block]:
        """A multicast uses the same offsets, for the data and for the barrier, in every block of its mask."""
        if mask_slot is None:
            return [named]
        return named.cluster.multicast_blocks(warp.registers[mask_slot].item(lane), where, lane)

    def signalled(receiver: Block, named: Block, where: int) -> Block:
        """In pairs, the barrier's address only chooses between the even block and the odd one."""
        return receiver.cluster.running_block(receiver.rank & ~1 | named.rank & 1, where) if in_pairs else receiver

    def run(warp: Warp) -> None:
        for lane, transfer, where, barrier_where in zip(
            numbers_of(warp.active), transfers(warp), addresses(warp), barriers(warp), strict=True
        ):
            named, offset = locate_shared(warp, space, where)
            barrier_block, barrier_offset = locate_shared(warp, signal_space, barrier_where)
            if mask_slot is None and barrier_block is not signalled(named, barrier_block, barrier_where):
                raise Fault(f"a TMA load into {named} reports to an mbarrier of {barrier_block}", lane=lane)
            if transfer.far.region is named.shared:
                raise Fault("a bulk copy out of shared memory must go to another block, not to its own", lane=lane)
            pin, observer = transfer.pin_map(warp, lane, origin), warp.observer
            step, clocks = Step(writing, observer.actor), observer.clocks(1 << lane)
            issuer = observer.release(1 << lane)
            for block in receivers(warp, lane, named, where):
                barrier = mbarrier_at(signalled(block, barrier_block, barrier_where), barrier_offset)
                destination = transfer.near(block.shared, offset)
                read, write = (
                    watch_bulk(warp, reading, transfer.far, lane),
                    watch_bulk(warp, writing, destination, lane),
                )
                copy = BulkLoad(transfer.far, destination, transfer.reduction, [write], read, issuer, pin)
                barrier.track(copy, step, clocks)

    return run


def _store(d: Decoder, transfers: _Transfers, place: Operand) -> Run:
    addresses, origin = d.each_address(place, "shared"), d.statement.origin
    reading, writing = _sites(
        d,
        "TMA store",
        "wait until the copy has been read (`mg.tma.store_wait`, cp.async.bulk.wait_group)",
        "wait until the copy has been written (`mg.tma.store_wait` without `reads_only`)",
    )

    def run(warp: Warp) -> None:
        for lane, transfer, where in zip(numbers_of(warp.active), transfers(warp), addresses(warp), strict=True):
            source = transfer.near(*locate(warp, "shared", where))
            read = watch_bulk(warp, reading, transfer.within_tensor(source), lane)
            write = watch_bulk(warp, writing, transfer.far, lane)
            copy = BulkStore(source, transfer.far, transfer.reduction, read, write)
            transfer.pin_map(warp, lane, origin)
            warp.unread_stores.add(copy, 1 << lane)
            warp.unwritten_stores.add(copy, 1 << lane)

    return run


@decodes("cp.async.bulk.commit_group")
def _commit_stores(d: Decoder) -> Run:
    def run(warp: Warp) -> None:
        warp.unread_maps.commit(warp.active)
        warp.unread_stores.commit(warp.active)
        warp.unwritten_stores.commit(warp.active)

    return run


@decodes("cp.async.bulk.wait_group")
def _wait_for_stores(d: Decoder) -> Run:
    only_reads, allowed = d.flag("read"), d.immediate(d.operands(1)[0])

    def run(warp: Warp) -> None:
        for pin, _ in warp.unread_maps.retire(warp.active, allowed):
            pin.release()
        for copy, _ in warp.unread_stores.retire(warp.active, allowed):
            copy.read()
        if not only_reads:
            for copy, _ in warp.unwritten_stores.retire(warp.active, allowed):
                copy.write()

    return run


@decodes("cp.async.bulk.prefetch", "cp.async.bulk.prefetch.tensor")
def _prefetch(d: Decoder) -> Run:
    """It moves nothing, but the TMA unit works out its addresses as for a load."""
    rank = _rank(d)
    d.choice("L2")
    d.choice("global")
    place, *size = _operands(d, 1 if rank else 2)
    if rank:
        transfers = _by_tensor_map(d, place, rank, None, writes=False)
    else:
        transfers = _by_length(d, place, "global", size[0], None, writes=False)

    def run(warp: Warp) -> None:
        list(transfers(warp))

    return run
