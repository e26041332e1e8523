"""Loads and stores, and the matrix moves between registers and shared memory."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.addressing import load, store
from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.hints import access_operands, access_site
from mosaicgpu.sim.instructions.polling import as_poll
from mosaicgpu.sim.lanes import ALL_LANES, LANE_IDS, TYPE_BITS, UNSIGNED, WARP_SIZE, Array, integer_dtype
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.text.syntax import Address, Operand

_TYPES = (*(f"{kind}{bits}" for kind in "bus" for bits in (8, 16, 32, 64)), "f32", "f64")
_WRITABLE_SPACES = ("global", "shared", "shared::cluster", "local")


def _shape(d: Decoder, space: str) -> tuple[str, int, int]:
    """The element type, the number of elements, and the bytes in all."""
    kind, count = d.choice(*_TYPES), int((d.option("v2", "v4", "v8") or "v1")[1])
    size = count * TYPE_BITS[kind] // 8
    if size == 32 and TYPE_BITS[kind] >= 32 and space in ("global", "generic"):
        d.require_blackwell()
    elif size > 16:
        raise Fault(f"{d.statement.opcode} moves {size} bytes a lane, and the limit is 16")
    return kind, count, size


def _call_parameter(d: Decoder, place: Operand, count: int) -> str | None:
    """The name in the address, if it is a `.param` that was declared for a call."""
    if not isinstance(place, Address) or not any(place.base in s.call_parameters for s in d.statement.scope.outwards()):
        return None
    if place.offset or count > 1:
        raise Fault(f"the call parameter {place.base} must be accessed whole, as one scalar")
    return place.base


def _copy(d: Decoder, target: int, source: int, kind: str) -> Run:
    dtype, register = integer_dtype(kind), d.storage.initial_registers[target].dtype
    return d.assign(target, lambda value: value.astype(dtype).astype(register), [source])


@decodes("ld", "ldu")
def _load(d: Decoder) -> Run:
    space = d.space(*_WRITABLE_SPACES, "param", "const")
    kind, count, size = _shape(d, space)
    site = access_site(d, "load", reads=True, writes=False)
    targets, place = access_operands(d, space)
    if space == "param" and (parameter := _call_parameter(d, place, count)):
        return _copy(d, d.destination(targets, kind, wider=True), d.source(parameter, kind), kind)
    names, address, dtype = d.vector(targets, count), d.address(place, space), integer_dtype(kind)
    results = [(d.destination(n, kind, wider=True), UNSIGNED[d.register_bits(n) or TYPE_BITS[kind]]) for n in names]

    def run(warp: Warp) -> None:
        values = load(warp, space, address(warp), size, warp.lanes, site).view(dtype).reshape(-1, count)
        if warp.active != ALL_LANES:
            values, loaded = np.zeros((WARP_SIZE, count), dtype), values
            values[warp.lanes] = loaded
        for element, (slot, register) in enumerate(results):
            warp.registers[slot] = values[:, element].astype(register)

    return as_poll(run, space, address, [slot for slot, _ in results]) if site.observes else run


@decodes("st")
def _store(d: Decoder) -> Run:
    space = d.space(*_WRITABLE_SPACES, "param")
    kind, count, size = _shape(d, space)
    site = access_site(d, "store", reads=False, writes=True)
    place, sources = access_operands(d, space)
    if space == "param":
        if not (parameter := _call_parameter(d, place, count)):
            raise Fault("st.param needs a call's parameter; the kernel's own are read-only")
        return _copy(d, d.destination(parameter, kind), d.source(sources, kind, wider=True), kind)
    address, raw = d.address(place, space), UNSIGNED[TYPE_BITS[kind]]
    slots = [d.source(name, kind, wider=True) for name in d.vector(sources, count)]

    def run(warp: Warp) -> None:
        lanes = warp.lanes
        values = np.empty((lanes.size, count), raw)
        for element, slot in enumerate(slots):
            values[:, element] = warp.values(slot)
        store(warp, space, address(warp), size, lanes, values, site)

    return run


@decodes("ldmatrix", "stmatrix")
def _move_matrices(d: Decoder) -> Run:
    """Lanes 8i to 8i + 7 give the rows of matrix i. Lane 4r + c holds elements 2c and 2c + 1 of its row r."""
    for required in ("sync", "aligned", "m8n8", "b16"):
        d.choice(required)
    count, transposes, space = int(d.choice("x1", "x2", "x4")[1]), d.flag("trans"), d.space("shared")
    registers, place = d.operands(2) if d.name == "ldmatrix" else d.operands(2)[::-1]
    take = d.destination if d.name == "ldmatrix" else d.source
    slots, address = [take(name, "b32") for name in d.vector(registers, count)], d.address(place, space)
    lanes, loads = LANE_IDS[: 8 * count], d.name == "ldmatrix"
    site = Site("load" if loads else "store", d.statement.origin, reads=loads, writes=not loads, collective=True)
    d.converge()

    def rows(warp: Warp) -> Array:
        if warp.active != ALL_LANES:
            raise Fault(f"{d.name} needs all {WARP_SIZE} lanes of the warp, and some have exited")
        return address(warp)[: lanes.size]

    def oriented(data: Array) -> Array:
        return data.view(np.uint16).reshape(count, 8, 8).transpose(0, 2, 1).ravel() if transposes else data

    def run_load(warp: Warp) -> None:
        matrices = oriented(load(warp, space, rows(warp), 16, lanes, site)).view(np.uint32).reshape(count, WARP_SIZE)
        for slot, value in zip(slots, matrices, strict=True):
            warp.registers[slot] = value

    def run_store(warp: Warp) -> None:
        matrices = oriented(np.concatenate([warp.registers[slot] for slot in slots]))
        store(warp, space, rows(warp), 16, lanes, matrices, site)

    return run_load if loads else run_store


@decodes("movmatrix")
def _transpose_matrix(d: Decoder) -> Run:
    for required in ("sync", "aligned", "m8n8", "trans", "b16"):
        d.choice(required)
    d.converge()
    return d.lanewise(lambda a: a.view(np.uint16).reshape(8, 8).T.ravel().view(np.uint32), "b32", "b32")
