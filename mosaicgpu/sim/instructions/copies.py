"""Asynchronous copies: TMA by tensor map or by length, `cp.async`, and tensor maps built on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from mosaicgpu.sim.addressing import load, locate, locate_shared, store
from mosaicgpu.sim.asynchronous import BulkLoad, BulkStore, LaneCopy, Pieces
from mosaicgpu.sim.boxes import box_in_shared, box_in_tensor, linear_span
from mosaicgpu.sim.closures import Run, no_effect
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.hints import L2_PREFETCH_SIZES, SCOPES
from mosaicgpu.sim.instructions.mbarrier import mbarrier_at
from mosaicgpu.sim.lanes import WARP_SIZE, lanes_of
from mosaicgpu.sim.machine import Block, Warp
from mosaicgpu.sim.memory import Region
from mosaicgpu.sim.syntax import Address, Operand
from mosaicgpu.sim.tensor_map import ENCODING, MAX_RANK, TENSOR_MAP_BYTES, decode_tensor_map

_RANKS = tuple(f"{rank}d" for rank in range(1, MAX_RANK + 1))

# For each active lane: the global side of its copy, and how the same bytes lie at an offset of shared memory.
GlobalSide = Callable[[Warp], Iterator[tuple[Pieces, Callable[[Region, int], Pieces]]]]


def _tensor_map_at(warp: Warp, space: str, address: int, *, writes: bool = False) -> Pieces:
    region, offset = locate(warp, space, address)
    region.check("tensor map", offset, TENSOR_MAP_BYTES, 64, writes=writes)
    return linear_span(region, offset, TENSOR_MAP_BYTES, writes=writes)


def _tensor_side(d: Decoder, operand: Address, rank: int, *, writes: bool) -> GlobalSide:
    address = d.address(operand, "generic", coordinates=rank)
    slots = [d.source(coordinate, "s32") for coordinate in reversed(operand.coordinates)]

    def resolve(warp: Warp, lane: int, where: int) -> tuple[Pieces, Callable[[Region, int], Pieces]]:
        base, tiling = decode_tensor_map(_tensor_map_at(warp, "generic", where).read().tobytes())
        if len(tiling.shape) != rank:
            raise Fault(f"a {rank}d copy is given a tensor map of rank {len(tiling.shape)}")
        corner = [warp.registers[slot].view(np.int32).item(lane) for slot in slots]
        box = box_in_tensor(*locate(warp, "global", base), tiling, corner, writes=writes)
        return box, lambda region, offset: box_in_shared(region, offset, tiling)

    return lambda warp: (resolve(warp, *at) for at in zip(warp.lanes.tolist(), address(warp).tolist(), strict=True))


def _linear_side(d: Decoder, operand: Operand, length: Operand, *, writes: bool) -> GlobalSide:
    address, slot = d.address(operand, "global"), d.source(length, "u32")

    def resolve(warp: Warp, where: int, size: int) -> tuple[Pieces, Callable[[Region, int], Pieces]]:
        span = linear_span(*locate(warp, "global", where), size, writes=writes)
        return span, lambda region, offset: linear_span(region, offset, size, writes=not writes)

    return lambda warp: (
        resolve(warp, *at) for at in zip(address(warp).tolist(), warp.values(slot).tolist(), strict=True)
    )


@decodes("cp.async.bulk", "cp.async.bulk.tensor")
def _bulk_copy(d: Decoder) -> Run:
    rank = int(d.choice(*_RANKS)[0]) if d.name.endswith("tensor") else 0
    if rank:
        d.flag("tile")
    to = d.choice("shared::cluster", "shared::cta", "global")
    stores = to == "global"
    d.choice("shared::cta" if stores else "global")
    d.choice("bulk_group" if stores else "mbarrier::complete_tx::bytes")
    multicasts = to == "shared::cluster" and d.flag("multicast::cluster")
    destination, source, *rest = d.operands(2 + (not rank) + (not stores) + multicasts + d.flag("L2::cache_hint"))
    far, near = (destination, source) if stores else (source, destination)
    side = _tensor_side(d, far, rank, writes=stores) if rank else _linear_side(d, far, rest.pop(0), writes=stores)
    if stores:
        return _bulk_store(d, side, near)
    return _bulk_load(d, side, to.removesuffix("::cta"), near, rest[0], rest[1] if multicasts else None)


def _bulk_load(d: Decoder, side: GlobalSide, space: str, place: Operand, signal: Operand, mask: Operand | None) -> Run:
    address, barrier_address, origin = d.address(place, space), d.address(signal, space), d.statement.origin
    mask_slot = None if mask is None else d.source(mask, "b16")

    def receivers(warp: Warp, lane: int, named: Block, where: int) -> list[Block]:
        """A multicast uses the same offsets, for the data and for the barrier, in every block of its mask."""
        if mask_slot is None:
            return [named]
        ranks = lanes_of(warp.registers[mask_slot].item(lane)).tolist()
        return [named.cluster.running_block(rank, where) for rank in ranks]

    def run(warp: Warp) -> None:
        operands = zip(
            warp.lanes.tolist(), side(warp), address(warp).tolist(), barrier_address(warp).tolist(), strict=True
        )
        for lane, (source, in_shared), where, barrier_where in operands:
            named, offset = locate_shared(warp, space, where)
            barrier_block, barrier_offset = locate_shared(warp, space, barrier_where)
            if mask_slot is None and barrier_block is not named:
                raise Fault(f"a TMA load into {named} reports to an mbarrier of {barrier_block}", lane=lane)
            for block in receivers(warp, lane, named, where):
                barrier = mbarrier_at(block, barrier_offset)
                barrier.loads.append(BulkLoad(source, in_shared(block.shared, offset), origin))

    return run


def _bulk_store(d: Decoder, side: GlobalSide, place: Operand) -> Run:
    address, origin = d.address(place, "shared"), d.statement.origin

    def run(warp: Warp) -> None:
        for lane, (destination, in_shared), where in zip(
            warp.lanes.tolist(), side(warp), address(warp).tolist(), strict=True
        ):
            copy = BulkStore(in_shared(*locate(warp, "shared", where)), destination, origin)
            warp.unread_stores.add(copy, 1 << lane)
            warp.unwritten_stores.add(copy, 1 << lane)

    return run


@decodes("cp.async.bulk.commit_group")
def _commit_stores(d: Decoder) -> Run:
    def run(warp: Warp) -> None:
        warp.unread_stores.commit(warp.active)
        warp.unwritten_stores.commit(warp.active)

    return run


@decodes("cp.async.bulk.wait_group")
def _wait_for_stores(d: Decoder) -> Run:
    only_reads, allowed = d.flag("read"), d.immediate(d.operands(1)[0])

    def run(warp: Warp) -> None:
        for copy, _ in warp.unread_stores.retire(warp.active, allowed):
            copy.read()
        if not only_reads:
            for copy, _ in warp.unwritten_stores.retire(warp.active, allowed):
                copy.write()

    return run


@decodes("cp.async.bulk.prefetch", "cp.async.bulk.prefetch.tensor")
def _bulk_prefetch(d: Decoder) -> Run:
    rank = int(d.choice(*_RANKS)[0]) if d.name.endswith("tensor") else 0
    d.choice("L2")
    d.choice("global")
    d.flag("tile")
    d.address(d.operands(1 + (not rank) + d.flag("L2::cache_hint"))[0], "generic", coordinates=rank)
    return no_effect


@decodes("cp.async.ca", "cp.async.cg")
def _lane_copy(d: Decoder) -> Run:
    d.choice("shared", "shared::cta")
    d.choice("global")
    d.option(*L2_PREFETCH_SIZES)
    hinted = d.flag("L2::cache_hint")
    destination, source, amount, *rest = d.operands(3 + hinted, 4 + hinted)
    size = d.immediate(amount, (16,) if d.name.endswith("cg") else (4, 8, 16))
    limit = amount if rest[-1] is None else rest[0]  # The bytes to read, or a predicate that says to read none.
    ignores = d.register_bits(limit) == 1
    slot = d.source(limit, "pred" if ignores else "u32")
    to, origin = d.address(destination, "shared"), d.address(source, "global")

    def run(warp: Warp) -> None:
        lengths = np.where(warp.values(slot), 0, size) if ignores else warp.values(slot)
        if lengths.max() > size:
            raise Fault(f"a cp.async of {size} bytes is told to read {lengths.max()}")
        by_lane = np.zeros((3, WARP_SIZE), np.int64)
        by_lane[:, warp.lanes] = origin(warp), to(warp), lengths
        warp.lane_copies.add(LaneCopy(by_lane[0], by_lane[1], by_lane[2], size), warp.active)

    return run


def _land(warp: Warp, copy: LaneCopy, mask: int) -> None:
    lanes = lanes_of(mask)
    data = np.zeros((WARP_SIZE, copy.size), np.uint8)
    lengths = copy.lengths[lanes]
    if (whole := lanes[lengths == copy.size]).size:
        data[whole] = load(warp, "global", copy.sources[whole], copy.size, whole).reshape(-1, copy.size)
    for lane in lanes[(lengths > 0) & (lengths < copy.size)]:
        steps = np.arange(copy.lengths[lane])
        data[lane, steps] = load(warp, "global", copy.sources[lane] + steps, 1, np.full_like(steps, lane))
    store(warp, "shared", copy.destinations[lanes], copy.size, lanes, data[lanes])


@decodes("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _lane_copy_groups(d: Decoder) -> Run:
    commits, waits = not d.name.endswith("wait_group"), not d.name.endswith("commit_group")
    allowed = 0 if commits else d.immediate(d.operands(1)[0])

    def run(warp: Warp) -> None:
        if commits:
            warp.lane_copies.commit(warp.active)
        if waits:
            for copy, lanes in warp.lane_copies.retire(warp.active, allowed):
                _land(warp, copy, lanes)

    return run


@decodes("tensormap.replace.tile")
def _replace_field(d: Decoder) -> Run:
    field, space = d.choice(*ENCODING.names or ()), d.space("global", "shared")
    d.choice("b1024")
    kind, dimensions = d.choice("b32", "b64"), ENCODING[field].shape
    place, *ordinal, value = d.operands(2 + len(dimensions))
    index = (0, *(d.immediate(operand, range(dimensions[0])) for operand in ordinal))
    address, slot = d.address(place, space), d.source(value, kind)

    def run(warp: Warp) -> None:
        for where, new in zip(address(warp).tolist(), warp.values(slot), strict=True):
            pieces = _tensor_map_at(warp, space, where, writes=True)
            encoded = pieces.read()
            encoded.view(ENCODING)[field][index] = new
            pieces.write(encoded)

    return run


@decodes("tensormap.cp_fenceproxy")
def _publish_tensor_map(d: Decoder) -> Run:
    for required in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        d.choice(required)
    d.choice(*SCOPES)
    destination, source, size = d.operands(3)
    d.immediate(size, (TENSOR_MAP_BYTES,))
    to, origin = d.address(destination, "global"), d.address(source, "shared")
    d.converge()

    def run(warp: Warp) -> None:
        encoded = _tensor_map_at(warp, "shared", int(origin(warp)[0])).read()
        _tensor_map_at(warp, "global", int(to(warp)[0]), writes=True).write(encoded)

    return run
