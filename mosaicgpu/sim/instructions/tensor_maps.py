"""Tensor maps in memory: building one on the device, publishing it, and finding the one that a copy names."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.addressing import locate
from mosaicgpu.sim.checks.accesses import Site, Step
from mosaicgpu.sim.checks.findings import party
from mosaicgpu.sim.checks.phases import first_unknown
from mosaicgpu.sim.closures import Run, no_effect
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.footprints import CHUNK
from mosaicgpu.sim.instructions.hints import SCOPES
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE, first_lane
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.memory import LocalMemory, Region, SharedMemory
from mosaicgpu.sim.tensor_map import ENCODING, MAX_RANK, TENSOR_MAP_BYTES
from mosaicgpu.sim.watching import check

_CHUNKS = np.arange(0, TENSOR_MAP_BYTES, CHUNK)
_TMA_ALIGNMENT = 64  # What the TMA unit needs. An instruction that accesses a map whole needs its full size.
_WIDE_FIELDS = ("global_address", "global_stride")
_CONSTANT_FIELDS = {
    "elemtype": range(13),
    "interleave_layout": range(3),
    "swizzle_mode": range(4),
    **dict.fromkeys(("fill_mode", "swizzle_atomicity"), (0, 1)),
}


def _read(region: Region, offset: int) -> bytes:
    return region.read(np.array([offset]), TENSOR_MAP_BYTES).tobytes()


def _write(region: Region, offset: int, encoded: bytes) -> None:
    region.write(np.array([offset]), TENSOR_MAP_BYTES, np.frombuffer(encoded, np.uint8))


def _watch(warp: Warp, site: Site, region: Region, offset: int) -> None:
    check(warp, site, region, offset + _CHUNKS, CHUNK, np.full(_CHUNKS.size, first_lane(warp.active)))


def _whole(warp: Warp, space: str, address: int, *, writes: bool) -> tuple[Region, int]:
    region, offset = locate(warp, space, address)
    if isinstance(region, LocalMemory) or (isinstance(region, SharedMemory) and region is not warp.block.shared):
        raise Fault("a tensor map can only be edited in global memory or in the block's own shared memory")
    region.check("tensor map", offset, TENSOR_MAP_BYTES, TENSOR_MAP_BYTES, writes=writes)
    return region, offset


def _within_reach_of_tma(warp: Warp, space: str, address: int) -> tuple[Region, int, bytes]:
    region, offset = locate(warp, space, address)
    if isinstance(region, LocalMemory | SharedMemory):
        raise Fault(f"TMA takes a tensor map from a parameter, constant or global memory, not from {region.name}")
    region.check("tensor map", offset, TENSOR_MAP_BYTES, _TMA_ALIGNMENT)
    return region, offset, region.contents(offset, TENSOR_MAP_BYTES)


def named_by_copy(warp: Warp, lane: int, address: int, site: Site) -> tuple[Region, int, bytes]:
    """The place and the bytes of the map at a generic address. The SM caches maps, and only an acquire drops one."""
    region, offset, encoded = _within_reach_of_tma(warp, "generic", address)
    if not region.data.flags.writeable:
        return region, offset, encoded
    contents, acquires = warp.block.acquired_maps.get(address, (b"", {}))
    if contents != encoded:
        raise Fault(
            f"the block has not acquired the tensor map at {region.describe(offset)} since it was written",
            hint="run fence.proxy.tensormap::generic.acquire on it after it is published and before it is used.",
        )
    actor, clock, findings = warp.observer.actor, warp.observer.clock(1 << lane), warp.block.launch.findings
    if all(first_unknown([acquire], clock, actor) for acquire in acquires.values()):
        findings.report_race(
            "race",
            f"a copy may use the tensor map at {region.describe(offset)} before its block has acquired it",
            party(Step(site, actor), lane),
            party(next(iter(acquires.values()))),
            hint="put a barrier between the two, or acquire the map in the warp that uses it.",
        )
    return region, offset, encoded


@decodes("tensormap.replace.tile")
def _replace_field(d: Decoder) -> Run:
    field, space = d.choice(*ENCODING.names or ()), d.space("global", "shared")
    d.choice("b1024")
    if field == "swizzle_atomicity":
        d.require_blackwell()
    kind, by_dimension = d.choice("b64" if field in _WIDE_FIELDS else "b32"), bool(ENCODING[field].shape)
    place, *ordinal, value = d.operands(2 + by_dimension)
    index = (0, *(d.immediate(operand, range(MAX_RANK)) for operand in ordinal))
    if field in _CONSTANT_FIELDS:
        d.immediate(value, _CONSTANT_FIELDS[field])
    address, slot = d.each_address(place, space), d.source(value, kind)
    largest = np.iinfo(ENCODING[field].base).max  # A value too large for its field must stay illegal, and not wrap.
    site = Site("change of a tensor map", d.statement.origin, writes=True)

    def run(warp: Warp) -> None:
        for where, new in dict(zip(address(warp), warp.values(slot).tolist(), strict=True)).items():
            region, offset = _whole(warp, space, where, writes=True)
            _watch(warp, site, region, offset)
            record = np.frombuffer(bytearray(_read(region, offset)), ENCODING)
            record[field][index] = min(new, largest)
            _write(region, offset, record.tobytes())

    return run


@decodes("tensormap.cp_fenceproxy")
def _publish(d: Decoder) -> Run:
    for required in ("global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"):
        d.choice(required)
    d.choice(*SCOPES)
    destination, source, size = d.operands(3)
    d.immediate(size, (TENSOR_MAP_BYTES,))
    to, origin = d.each_address(destination, "global"), d.each_address(source, "shared")
    reading = Site("copy of a tensor map", d.statement.origin, reads=True, collective=True)
    writing = Site("copy of a tensor map", d.statement.origin, writes=True, collective=True)
    d.converge()

    def run(warp: Warp) -> None:
        if warp.active != ALL_LANES:  # Each lane copies one word.
            raise Fault(f"{d.name} needs all {WARP_SIZE} lanes of the warp, and some have exited")
        (target, start), *others = set(zip(to(warp), origin(warp), strict=True))
        if others:
            raise Fault(f"an address of {d.name} differs between the lanes of a warp")
        staged, published = _whole(warp, "shared", start, writes=False), _whole(warp, "global", target, writes=True)
        _watch(warp, reading, *staged)
        _watch(warp, writing, *published)
        _write(*published, _read(*staged))

    return run


@decodes("fence.proxy.tensormap::generic")
def _fence(d: Decoder) -> Run:
    d.choice(*SCOPES)
    if d.choice("acquire", "release") == "release":
        return no_effect
    place, size = d.operands(2)
    d.immediate(size, (TENSOR_MAP_BYTES,))
    address, site = (
        d.each_address(place, "generic"),
        Site("acquire of a tensor map", d.statement.origin, reads=True, collective=True),
    )

    def run(warp: Warp) -> None:
        for where in set(address(warp)):
            region, offset, encoded = _within_reach_of_tma(warp, "generic", where)
            _watch(warp, site, region, offset)
            maps, actor = warp.block.acquired_maps, warp.observer.actor
            if where not in maps or maps[where][0] != encoded:
                maps[where] = encoded, {}
            maps[where][1].setdefault(actor, Step(site, actor))

    return run


@decodes("prefetch.tensormap", "prefetch.param.tensormap", "prefetch.const.tensormap")
def _prefetch(d: Decoder) -> Run:
    space = d.space("param", "const") if d.name == "prefetch.tensormap" else d.name.split(".")[1]
    address = d.each_address(d.operands(1)[0], space)

    def run(warp: Warp) -> None:
        for where in set(address(warp)):
            _within_reach_of_tma(warp, space, where)

    return run
