"""Exchanges among the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from mosaicgpu.sim.closures import Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.floats import extreme, format_of
from mosaicgpu.sim.lanes import (
    ALL_LANES,
    LANE_IDS,
    WARP_SIZE,
    Array,
    first_lane,
    flags_of,
    integer_dtype,
    mask_of,
    poisoned_register,
    splat,
)
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.reductions import REDUCTIONS
from mosaicgpu.sim.text.syntax import Operand

_LANE_BITS = (1 << LANE_IDS).astype(np.uint32)


def _member_slot(d: Decoder, operand: Operand) -> int:
    d.converge(operand)
    return d.source(operand, "b32")


def member_masks(warp: Warp, slot: int) -> Array:
    """For each lane, the active lanes that take part with it. Disjoint groups may each name their own mask."""
    masks = warp.registers[slot]
    if outsiders := mask_of(masks & _LANE_BITS == 0) & warp.active:
        lane = first_lane(outsiders)
        raise Fault(f"a lane runs a warp-wide instruction but is not in its member mask {masks[lane]:#x}", lane=lane)
    return masks if warp.active == ALL_LANES else masks & np.uint32(warp.active)


@lru_cache(maxsize=256)
def _shuffle_sources(mode: str, steps: bytes, controls: bytes) -> tuple[Array, Array]:
    """The lane that each lane reads, and whether it was in range. A lane whose source is not reads itself."""
    step, control = np.frombuffer(steps, np.uint32) & 31, np.frombuffer(controls, np.uint32)
    segment = control >> 8 & 31  # The lane bits that a shuffle stays within.
    first = LANE_IDS & segment
    bound = first | control & 31 & ~segment
    sources = {"up": LANE_IDS - step, "down": LANE_IDS + step, "bfly": LANE_IDS ^ step, "idx": first | step & ~segment}
    valid = sources[mode] >= bound if mode == "up" else sources[mode] <= bound
    return np.where(valid, sources[mode], LANE_IDS), valid


@decodes("shfl.sync")
def _shuffle(d: Decoder) -> Run:
    mode, kind = d.choice("up", "down", "bfly", "idx"), d.choice("b32")
    targets, *inputs, members = d.operands(5)
    value_target, flag_target = d.pair(targets)
    result, in_range = d.destination(value_target, kind), d.destination(flag_target, "pred")
    a, b, c = (d.source(operand, kind) for operand in inputs)
    member_slot, poison = _member_slot(d, members), poisoned_register(32)

    def run(warp: Warp) -> None:
        registers = warp.registers
        source, valid = _shuffle_sources(mode, registers[b].tobytes(), registers[c].tobytes())
        takes_part = member_masks(warp, member_slot) & _LANE_BITS[source]
        registers[result], registers[in_range] = np.where(takes_part, registers[a][source], poison), valid

    return run


@decodes("vote.sync")
def _vote(d: Decoder) -> Run:
    mode = d.choice("all", "any", "uni", "ballot")
    target, operand, members = d.operands(3)
    result = d.destination(target, d.choice("b32" if mode == "ballot" else "pred"))
    predicate, member_slot = d.source(operand, "pred"), _member_slot(d, members)

    def run(warp: Warp) -> None:
        voters = member_masks(warp, member_slot)
        ayes = voters & np.uint32(mask_of(warp.registers[predicate]))
        every, some = ayes == voters, ayes != 0
        warp.registers[result] = {"ballot": ayes, "all": every, "any": some, "uni": every | ~some}[mode]

    return run


@decodes("match")
def _match(d: Decoder) -> Run:
    wants_all, kind = d.choice("any", "all") == "all", d.choice("b32", "b64")
    d.choice("sync")
    targets, operand, members = d.operands(3)
    mask_target, flag_target = d.pair(targets) if wants_all else (targets, None)
    result, unanimous = d.destination(mask_target, "b32"), d.destination(flag_target, "pred")
    slot, member_slot = d.source(operand, kind), _member_slot(d, members)

    def run(warp: Warp) -> None:
        registers, masks = warp.registers, member_masks(warp, member_slot)
        alike = (registers[slot][:, None] == registers[slot]) @ _LANE_BITS & masks
        registers[unanimous] = alike == masks
        registers[result] = alike * registers[unanimous] if wants_all else alike

    return run


def _reduction(d: Decoder, kind: str) -> Callable[[Array], Any]:
    """From the raw values of the members to their raw result."""
    if kind != "f32":
        names = ("and", "or", "xor") if kind == "b32" else ("add", "min", "max")
        operation, dtype = REDUCTIONS[d.choice(*names)], integer_dtype(kind)
        return lambda raw: operation.reduce(raw.view(dtype), dtype=dtype).view(np.uint32)
    d.require_blackwell()
    form, prepare = format_of(kind), np.abs if d.flag("abs") else np.asarray
    pick = partial(extreme, d.choice("min", "max"), keeps_nan=d.flag("NaN"))
    return lambda raw: form.encode(reduce(pick, prepare(form.decode(raw))[:, None]))[0]


@decodes("redux.sync")
def _reduce(d: Decoder) -> Run:
    kind = d.choice("u32", "s32", "b32", "f32")
    reduction, (target, operand, members) = _reduction(d, kind), d.operands(3)
    result, slot, member_slot = d.destination(target, kind), d.source(operand, kind), _member_slot(d, members)

    def run(warp: Warp) -> None:
        masks, totals = member_masks(warp, member_slot), np.zeros(WARP_SIZE, np.uint32)
        for mask in set(masks[warp.lanes].tolist()):
            totals[masks == mask] = reduction(warp.registers[slot][flags_of(mask)])
        warp.registers[result] = totals

    return run


@decodes("elect.sync")
def _elect(d: Decoder) -> Run:
    """The manual promises only the same leader every time; like the card, this picks the lowest lane."""
    targets, members = d.operands(2)
    lane_target, flag_target = d.pair(targets)
    leader, elected = d.destination(lane_target, "b32"), d.destination(flag_target, "pred")
    member_slot, d.is_pure = _member_slot(d, members), True

    def run(warp: Warp) -> None:
        masks = member_masks(warp, member_slot)
        lowest = masks & -masks
        warp.registers[leader] = np.bitwise_count(lowest - 1).astype(np.uint32)
        warp.registers[elected] = lowest == _LANE_BITS

    return run


@decodes("activemask")
def _active_mask(d: Decoder) -> Run:
    result = d.destination(d.operands(1)[0], d.choice("b32"))

    def run(warp: Warp) -> None:
        warp.registers[result] = splat(warp.active, 32)

    return run
