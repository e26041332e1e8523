"""Asynchronous copies: TMA by tensor map or by length, `cp.async`, and tensor maps built on the device."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.addressing import load, locate, store
from mosaicgpu.sim.asynchronous import LaneCopy, Pieces
from mosaicgpu.sim.boxes import linear_span
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.hints import L2_PREFETCH_SIZES, SCOPES
from mosaicgpu.sim.lanes import WARP_SIZE, lanes_of
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.tensor_map import ENCODING, TENSOR_MAP_BYTES


def tensor_map_at(warp: Warp, space: str, address: int, *, writes: bool = False) -> Pieces:
    region, offset = locate(warp, space, address)
    region.check("tensor map", offset, TENSOR_MAP_BYTES, 64, writes=writes)
    return linear_span(region, offset, TENSOR_MAP_BYTES, writes=writes)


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
            pieces = tensor_map_at(warp, space, where, writes=True)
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
        encoded = tensor_map_at(warp, "shared", int(origin(warp)[0])).read()
        tensor_map_at(warp, "global", int(to(warp)[0]), writes=True).write(encoded)

    return run
