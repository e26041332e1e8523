"""Exchanges among the lanes of a warp."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.decoder import Decoder, Run, decodes
from mosaicgpu.sim.faults import Fault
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
from mosaicgpu.sim.syntax import Operand

_LANE_BITS = (1 << LANE_IDS).astype(np.uint32)
REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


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
        step, control = registers[b] & 31, registers[c]
        segment = control >> 8 & 31  # The lane bits that a shuffle stays within.
        first = LANE_IDS & segment
        bound = first | control & 31 & ~segment
        if mode == "up":
            source = LANE_IDS - step
        else:
            source = (
                LANE_IDS + step if mode == "down" else LANE_IDS ^ step if mode == "bfly" else first | step & ~segment
            )
        valid = source >= bound if mode == "up" else source <= bound
        source = np.where(valid, source, LANE_IDS)
        takes_part = member_masks(warp, member_slot) & _LANE_BITS[source]
        registers[result], registers[in_range] = np.where(takes_part, registers[a][source], poison), valid

    return run


@decodes("vote.sync")
def _vote(d: Decoder) -> Run:
    mode = d.choice("all", "any", "uni", "ballot")
    target, operand, members = d.operands(3)
    result = d.destination(target, d.choice("b32" if mode == "ballot" else "pred"))
    predicate, member_slot = d.predicate(operand), _member_slot(d, members)

    def run(warp: Warp) -> None:
        voters = member_masks(warp, member_slot)
        ayes = voters & np.uint32(mask_of(predicate(warp)))
        every, some = ayes == voters, ayes != 0
        warp.registers[result] = {"ballot": ayes, "all": every, "any": some, "uni": every | ~some}[mode]

    return run


@decodes("redux.sync")
def _reduce(d: Decoder) -> Run:
    operation, kind = REDUCTIONS[d.choice(*REDUCTIONS)], d.choice("u32", "s32", "b32")
    target, operand, members = d.operands(3)
    result, slot, member_slot = d.destination(target, kind), d.source(operand, kind), _member_slot(d, members)
    dtype = integer_dtype(kind)

    def run(warp: Warp) -> None:
        masks, values = member_masks(warp, member_slot), warp.registers[slot].view(dtype)
        totals = np.zeros(WARP_SIZE, dtype)
        for mask in set(masks[warp.lanes].tolist()):
            totals[masks == mask] = operation.reduce(values[flags_of(mask)], dtype=dtype)
        warp.registers[result] = totals.view(np.uint32)

    return run


@decodes("elect.sync")
def _elect(d: Decoder) -> Run:
    """The manual promises only the same leader every time; like the card, this picks the lowest lane."""
    targets, members = d.operands(2)
    lane_target, flag_target = d.pair(targets)
    leader, elected = d.destination(lane_target, "b32"), d.destination(flag_target, "pred")
    member_slot = _member_slot(d, members)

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
