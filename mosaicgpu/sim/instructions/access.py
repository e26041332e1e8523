"""Loads, stores and atomics, and the matrix moves between registers and shared memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mosaicgpu.sim.addressing import load, store
from mosaicgpu.sim.decoder import Decoder, Run, decodes, no_effect
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.floats import format_of
from mosaicgpu.sim.instructions.collective import REDUCTIONS
from mosaicgpu.sim.lanes import ALL_LANES, LANE_IDS, TYPE_BITS, UNSIGNED, WARP_SIZE, Array, integer_dtype
from mosaicgpu.sim.machine import Warp

SCOPES = ("cta", "cluster", "gpu", "sys")
L2_PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")
_TYPES = (*(f"{kind}{bits}" for kind in "bus" for bits in (8, 16, 32, 64)), "f32", "f64")
_WRITABLE_SPACES = ("global", "shared", "shared::cluster", "local")
_EVICTION = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")

_ATOMICS: dict[str, Callable[..., Any]] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def _hints(d: Decoder, *orderings: str) -> int:
    """Takes ordering and cache modifiers, none of which changes a value. Returns how many operands they add."""
    d.option(*orderings)
    d.option(*SCOPES)
    d.option(*L2_PREFETCH_SIZES)
    for level in ("L1", "L2"):
        d.option(*(f"{level}::{policy}" for policy in _EVICTION))
    return int(d.flag("L2::cache_hint"))


def _shape(d: Decoder) -> tuple[str, int, int]:
    """The element type, the number of elements, and the bytes in all."""
    kind, count = d.choice(*_TYPES), int((d.option("v2", "v4", "v8") or "v1")[1])
    size = count * TYPE_BITS[kind] // 8
    if size > 16:
        raise Fault(f"{d.statement.opcode} moves {size} bytes a lane, and the limit is 16")
    return kind, count, size


@decodes("ld", "ldu")
def _load(d: Decoder) -> Run:
    space = d.space(*_WRITABLE_SPACES, "param", "const")
    d.option("ca", "cg", "cs", "lu", "cv")
    if space == "global":
        d.flag("nc")
    kind, count, size = _shape(d)
    targets, place, *_ = d.operands(2 + _hints(d, "weak", "volatile", "relaxed", "acquire"))
    names, address, dtype = d.vector(targets, count), d.address(place, space), integer_dtype(kind)
    results = [(d.destination(n, kind, wider=True), UNSIGNED[d.register_bits(n) or TYPE_BITS[kind]]) for n in names]

    def run(warp: Warp) -> None:
        values = load(warp, space, address(warp), size, warp.lanes).view(dtype).reshape(-1, count)
        if warp.active != ALL_LANES:
            values, loaded = np.zeros((WARP_SIZE, count), dtype), values
            values[warp.lanes] = loaded
        for element, (slot, register) in enumerate(results):
            warp.registers[slot] = values[:, element].astype(register)

    return run


@decodes("st")
def _store(d: Decoder) -> Run:
    space = d.space(*_WRITABLE_SPACES)
    d.option("wb", "cg", "cs", "wt")
    kind, count, size = _shape(d)
    place, sources, *_ = d.operands(2 + _hints(d, "weak", "volatile", "relaxed", "release"))
    address, raw = d.address(place, space), UNSIGNED[TYPE_BITS[kind]]
    slots = [d.source(name, kind, wider=True) for name in d.vector(sources, count)]

    def run(warp: Warp) -> None:
        lanes = warp.lanes
        values = np.empty((lanes.size, count), raw)
        for element, slot in enumerate(slots):
            values[:, element] = warp.values(slot)
        store(warp, space, address(warp), size, lanes, values)

    return run


def _atomic_update(d: Decoder, operation: str, kind: str, space: str) -> Callable[..., Array]:
    if "f" not in kind:
        dtype = integer_dtype(kind)
        return lambda *values: _ATOMICS[operation](*(value.view(dtype) for value in values))
    if operation != "add":
        raise Fault(f"unknown form {d.statement.opcode}: the only floating-point atomic is .add")
    d.flag("noftz")
    form = format_of(kind)
    flush = form.flush if kind == "f32" and not space.startswith("shared") else np.asarray  # As the L2's adder does.
    return lambda *values: flush(form.encode(np.add(*(form.decode(flush(v.view(form.raw))) for v in values))))


@decodes("atom", "red")
def _atomic(d: Decoder) -> Run:
    space, operation = d.space("global", "shared", "shared::cluster"), d.choice(*_ATOMICS)
    kind = d.choice("b16", "b32", "b64", "u32", "u64", "s32", "s64", "f32", "f64", "f16", "f16x2", "bf16", "bf16x2")
    update, arity = _atomic_update(d, operation, kind, space), 2 if operation == "cas" else 1
    count = 1 + arity + _hints(d, "relaxed", "acquire", "release", "acq_rel")
    operands: list[Any] = [*d.operands(1 + count)] if d.name == "atom" else ["_", *d.operands(count)]
    target, place, *inputs = operands
    result, address = d.destination(target, kind), d.address(place, space)
    slots, raw, size = [d.source(x, kind) for x in inputs[:arity]], UNSIGNED[TYPE_BITS[kind]], TYPE_BITS[kind] // 8

    def run(warp: Warp) -> None:
        found = np.zeros(WARP_SIZE, raw)
        for lane, where in zip(warp.lanes[:, None], address(warp)[:, None], strict=True):
            found[lane] = old = load(warp, space, where, size, lane).view(raw)
            store(warp, space, where, size, lane, update(old, *(warp.registers[slot][lane] for slot in slots)))
        warp.registers[result] = found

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
    lanes = LANE_IDS[: 8 * count]
    d.converge()

    def rows(warp: Warp) -> Array:
        if warp.active != ALL_LANES:
            raise Fault(f"{d.name} needs all {WARP_SIZE} lanes of the warp, and some have exited")
        return address(warp)[: lanes.size]

    def oriented(data: Array) -> Array:
        return data.view(np.uint16).reshape(count, 8, 8).transpose(0, 2, 1).ravel() if transposes else data

    def run_load(warp: Warp) -> None:
        matrices = oriented(load(warp, space, rows(warp), 16, lanes)).view(np.uint32).reshape(count, WARP_SIZE)
        for slot, value in zip(slots, matrices, strict=True):
            warp.registers[slot] = value

    def run_store(warp: Warp) -> None:
        store(warp, space, rows(warp), 16, lanes, oriented(np.concatenate([warp.registers[slot] for slot in slots])))

    return run_load if d.name == "ldmatrix" else run_store


@decodes("movmatrix")
def _transpose_matrix(d: Decoder) -> Run:
    for required in ("sync", "aligned", "m8n8", "trans", "b16"):
        d.choice(required)
    d.converge()
    return d.lanewise(lambda a: a.view(np.uint16).reshape(8, 8).T.ravel().view(np.uint32), "b32", "b32")


@decodes("prefetch", "prefetchu")
def _prefetch(d: Decoder) -> Run:
    d.choice("L1", "L2", "L2::evict_last", "L2::evict_normal", "tensormap")
    d.address(d.operands(1)[0], d.space("global", "local", "param", "const"))
    return no_effect


@decodes("createpolicy.fractional")
def _create_cache_policy(d: Decoder) -> Run:
    """A policy is opaque and changes no value, so the register keeps whatever it holds."""
    policies = [f"L2::{policy}" for policy in _EVICTION]
    d.choice(*policies)
    d.option(*policies)
    d.destination(d.operands(1, 2)[0], d.choice("b64"))
    return no_effect
