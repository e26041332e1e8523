"""`atom` and `red`. Lanes that share an address take effect one after another, lowest first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mosaicgpu.sim.addressing import load, places, store
from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.instructions.hints import SCOPES, access_site, operands_before_policy
from mosaicgpu.sim.instructions.polling import as_poll
from mosaicgpu.sim.lanes import HALF_TYPES, TYPE_BITS, UNSIGNED, WARP_SIZE, Array
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.memory import FIRST_BUFFER_WINDOW, WINDOW_BITS, WINDOW_OF_SPACE
from mosaicgpu.sim.reductions import Update, updater
from mosaicgpu.sim.watching import check, count_request, synchronise

_SCALAR_TYPES = {
    "add": ("u32", "s32", "u64", "f32", "f64", *HALF_TYPES),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64")),
    **dict.fromkeys(("and", "or", "xor", "exch"), ("b32", "b64")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    "cas": ("b16", "b32", "b64"),
}
_VECTOR_TYPES = {"add": ("f32", *HALF_TYPES), "min": HALF_TYPES, "max": HALF_TYPES}


@decodes("atom", "red")
def _atomic(d: Decoder) -> Run:
    returns, count = d.name == "atom", int((d.option("v2", "v4", "v8") or "v1")[1])
    space = d.space("global", "shared", "shared::cluster") if count == 1 else d.space("global")
    types = _SCALAR_TYPES if count == 1 else _VECTOR_TYPES
    operation = d.choice(*(name for name in types if returns or name not in ("exch", "cas")))
    kind = d.choice(*types[operation])
    raw, size = UNSIGNED[TYPE_BITS[kind]], count * TYPE_BITS[kind] // 8
    if size > 16:
        raise Fault(f"{d.statement.opcode} moves {size} bytes a lane, and the limit is 16")
    if kind in HALF_TYPES:
        d.choice("noftz")
    site = access_site(d, "atomic", reads=operation not in ("exch", "cas"), writes=True, default="relaxed")
    watch_swap = _swap_watcher(site, space, size) if operation == "cas" else None
    d.option("relaxed", "release", *(("acquire", "acq_rel") if returns else ()))
    d.option(*SCOPES)
    operands = [*d.operands(4)] if operation == "cas" else operands_before_policy(d, space, returns + 2)
    target = operands.pop(0) if returns else "_"
    results = [] if target == "_" else [d.destination(name, kind) for name in d.vector(target, count)]
    address = d.address(operands[0], space)
    inputs = [[d.source(name, kind) for name in d.vector(operand, count)] for operand in operands[1:]]
    # The L2's f32 adder flushes subnormals, and shared memory's does not.
    in_global, in_shared = (
        updater(operation, kind, flushes=kind == "f32", in_l2=True),
        updater(operation, kind, flushes=False),
    )

    def run(warp: Warp) -> None:
        addresses, lanes, found = address(warp), warp.lanes, np.zeros((count, WARP_SIZE), raw)
        values = [np.array([warp.values(slot) for slot in slots]).T for slots in inputs]
        is_global = _are_global(space, addresses, lanes, allows_shared=count == 1)
        for update, chosen in ((in_global, is_global), (in_shared, ~is_global)):
            if chosen.any():
                where, who, given = addresses[chosen], lanes[chosen], [value[chosen] for value in values]
                memory = load(warp, space, where, size, who).view(raw).reshape(-1, count)
                seen, final = _take_turns(update, where, memory, given)
                if watch_swap is not None:
                    watch_swap(warp, where, who, seen, *given)
                store(warp, space, where, size, who, final, site if watch_swap is None else None)
                found[:, who] = seen.T
        for slot, value in zip(results, found, strict=False):
            warp.registers[slot] = value

    return as_poll(run, space, address, results) if results else run


def _swap_watcher(site: Site, space: str, size: int) -> Callable[..., None]:
    """A swap that fails only reads. One of a whole word is how a narrower element is updated, so only the bytes that
    it means to change count as touched."""
    failing = replace(site, writes=False, releases=False)

    def watch(warp: Warp, addresses: Array, lanes: Array, seen: Array, expected: Array, wanted: Array) -> None:
        changes = (expected ^ wanted).view(np.uint8).reshape(-1, size)
        for region, offsets, who in places(warp, space, addresses, size, lanes, writes=True):
            count_request(warp, site, region, offsets, size, who)
            rows = np.searchsorted(lanes, who)
            if region.shadow is None:
                continue
            succeeds = (seen == expected)[rows, 0]
            with region.shadow.swapping(offsets + region.shift, changes[rows]):
                for outcome, chosen in ((failing, ~succeeds), (site, succeeds)):
                    piece, byte = np.nonzero(changes[rows] * chosen[:, None])
                    if piece.size:
                        check(warp, outcome, region, offsets[piece] + byte, 1, who[piece])
                    if chosen.any():
                        synchronise(warp, outcome, region, offsets[chosen], who[chosen])

    return watch


def _are_global(space: str, addresses: Array, lanes: Array, *, allows_shared: bool) -> Array:
    if space != "generic":
        return np.full(addresses.size, space == "global")
    windows = addresses >> WINDOW_BITS
    is_shared = (windows == WINDOW_OF_SPACE["shared"]) & allows_shared
    if (strays := (windows > 0) & (windows < FIRST_BUFFER_WINDOW) & ~is_shared).any():
        wanted = "an atomic needs global or shared" if allows_shared else "a vector atomic needs global"
        raise Fault(f"{wanted} memory, and {addresses[strays][0]:#x} is elsewhere", lane=int(lanes[strays][0]))
    return ~is_shared


def _take_turns(update: Update, addresses: Array, memory: Array, inputs: list[Array]) -> tuple[Array, Array]:
    """What each lane finds at its address, and what is left there in the end. Distinct addresses share a turn."""
    same = addresses[:, None] == addresses
    turns, first = np.tril(same, -1).sum(axis=1), same.argmax(axis=1)
    seen = np.empty_like(memory)
    for turn in range(turns.max() + 1):
        rows = (turns == turn).nonzero()[0]
        cells = first[rows]
        seen[rows] = old = memory[cells]
        memory[cells] = update(old, *[value[rows] for value in inputs])
    return seen, memory[first]
