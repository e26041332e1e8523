"""Warpgroup matrix multiplication."""

from __future__ import annotations

import re

from mosaicgpu.sim.closures import Outcome, Run, no_effect
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.descriptors import K_BYTES
from mosaicgpu.sim.dot_products import OPERAND_BITS, PARTNERS
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, mask_of
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.reports import numbered
from mosaicgpu.sim.tensor_core import WARPS_PER_GROUP, Form, Share
from mosaicgpu.sim.waits import Reason, Wait


def _aligned(d: Decoder) -> None:
    d.choice("sync")
    d.choice("aligned")
    d.converge()


def _shape_and_types(d: Decoder) -> tuple[int, str, str, str]:
    shape = next(filter(None, (re.fullmatch(r"m64n(\d+)k(\d+)", modifier) for modifier in d.modifiers)), None)
    if shape is None:
        raise Fault(f"unknown form {d.statement.opcode}: it needs a shape .m64nNkK")
    d.choice(shape[0])
    d_type, a_type = d.choice("f16", "f32", "s32"), d.choice(*PARTNERS)
    b_type, n, k = d.choice(*PARTNERS[a_type][1]), int(shape[1]), int(shape[2])
    step = 16 if d_type == "s32" and n > 32 else 8
    if d_type not in PARTNERS[a_type][0] or k * OPERAND_BITS[a_type] != 8 * K_BYTES or n % step or not 8 <= n <= 256:
        raise Fault(f"there is no wgmma of shape {shape[0]} from {a_type} into {d_type}")
    return n, d_type, a_type, b_type


@decodes("wgmma.mma_async")
def _multiply(d: Decoder) -> Run:
    _aligned(d)
    n, d_type, a_type, b_type = _shape_and_types(d)
    a_in_registers = any(isinstance(operand, tuple) for operand in d.statement.operands[1:2])
    scale_count = 0 if d_type == "s32" else 2
    transpose_count = 0 if OPERAND_BITS[a_type] != 16 else 1 if a_in_registers else 2
    accumulators, a, b, keeps, *constants = d.operands(4 + scale_count + transpose_count)
    negated = sum(d.immediate(scale, (1, -1)) < 0 for scale in constants[:scale_count]) == 1
    *_, a_mn_major, b_mn_major = False, False, *(bool(d.immediate(flag, (0, 1))) for flag in constants[scale_count:])
    saturates = d_type == "s32" and d.flag("satfinite")
    form = Form(n, d_type, a_type, b_type, negated, saturates, a_mn_major, b_mn_major)

    slots = [d.destination(name, "b32") for name in d.vector(accumulators, n // (4 if d_type == "f16" else 2))]
    a_slots = [d.source(name, "b32") for name in d.vector(a, 4)] if a_in_registers else []
    descriptor_slots = [d.source(operand, "b64") for operand in ((b,) if a_in_registers else (a, b))]
    keeps_accumulator = d.predicate(keeps)

    def run(warp: Warp) -> None:
        registers, keeping = warp.registers, mask_of(keeps_accumulator(warp))
        if warp.active != ALL_LANES:
            raise Fault("wgmma needs every lane of the warpgroup, and some have exited")
        if keeping not in (0, ALL_LANES):
            raise Fault("the scale-d predicate of a wgmma differs between the lanes of a warp")
        descriptors = tuple([warp.uniform(slot, "a matrix descriptor") for slot in descriptor_slots])
        accumulator = warp.mma.accumulator([registers[slot] for slot in slots], d_type)
        share = Share(accumulator, keeping != 0, [registers[slot] for slot in a_slots])
        warp.warpgroup.issue(warp.index % WARPS_PER_GROUP, form, descriptors, warp.block.shared, share)
        for slot, value in zip(slots, accumulator.registers, strict=True):
            registers[slot] = value

    return run


@decodes("wgmma.fence")
def _fence(d: Decoder) -> Run:
    _aligned(d)
    return no_effect


@decodes("wgmma.commit_group")
def _commit(d: Decoder) -> Run:
    _aligned(d)
    return lambda warp: warp.mma.commits.append(warp.mma.issued)


@decodes("wgmma.wait_group")
def _wait(d: Decoder) -> Run:
    _aligned(d)
    allowed = d.immediate(d.operands(1)[0])

    def run(warp: Warp) -> Outcome:
        commits, group = warp.mma.commits, warp.warpgroup
        if len(commits) <= allowed:
            return None
        count, first_warp = commits[-1 - allowed], warp.index - warp.index % WARPS_PER_GROUP
        if group.laggards(count):
            return Wait(
                Reason.WARPGROUP,
                lambda: not group.laggards(count),
                lambda: (
                    f"waits for a wgmma that is yet to be issued by "
                    f"{numbered('warp', (first_warp + place for place in group.laggards(count)))}"
                ),
            )
        group.retire(count)
        while len(commits) > allowed:
            commits.popleft()
        return None

    return run
