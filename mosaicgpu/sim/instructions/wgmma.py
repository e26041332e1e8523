"""Warpgroup matrix multiplication."""

from __future__ import annotations

import operator
import re

from mosaicgpu.sim.checks.accesses import Site
from mosaicgpu.sim.checks.registers import check_fenced, check_reads
from mosaicgpu.sim.closures import Outcome, Run
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.descriptors import K_BYTES, Operand
from mosaicgpu.sim.dot_products import OPERAND_BITS, PARTNERS
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import ALL_LANES, WARP_SIZE
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.reports import numbered
from mosaicgpu.sim.waits import Reason, Wait
from mosaicgpu.sim.wgmma_queue import ROWS, WARPS_PER_GROUP, Form, Product

_WAIT = "wait for the wgmma (`mg.wgmma.wait`, wgmma.wait_group)"
_UNANIMOUS = {bytes([flag] * WARP_SIZE): flag for flag in (False, True)}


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
    operands = (Operand(ROWS, a_mn_major), Operand(n, b_mn_major))[a_in_registers:]
    form = Form(n, d_type, a_type, b_type, negated, saturates, operands)
    site = Site("wgmma", d.statement.origin, reads=True, collective=True, async_proxy=True, wait=_WAIT)

    slots = [d.destination(name, "b32") for name in d.vector(accumulators, n // (4 if d_type == "f16" else 2))]
    d.lends = a_slots = [d.source(name, "b32") for name in d.vector(a, 4)] if a_in_registers else []
    a_slot, b_slot = None if a_in_registers else d.source(a, "b64"), d.source(b, "b64")
    keeps_slot, held_in = d.source(keeps, "pred"), operator.itemgetter(*slots)

    def run(warp: Warp) -> None:
        registers, queue, place = warp.registers, warp.mma, warp.index % WARPS_PER_GROUP
        if warp.active != ALL_LANES:
            raise Fault("wgmma needs every lane of the warpgroup, and some have exited")
        if (keeping := _UNANIMOUS.get(registers[keeps_slot].tobytes())) is None:
            raise Fault("the scale-d predicate of a wgmma differs between the lanes of a warp")
        if not queue.is_fenced:
            check_fenced(warp, (*slots, *a_slots), site)
        if a_slots:
            check_reads(warp, a_slots, site.origin)
        held = held_in(registers)
        accumulator = queue.in_flight(held, d_type)
        if accumulator is None:
            if queue.accumulators and keeping and not queue.may_continue(len(slots), d_type):
                check_reads(warp, slots, site.origin)
            accumulator = queue.start(held, d_type, site)
            for slot, value in zip(slots, accumulator.registers, strict=True):
                registers[slot] = value
        b_descriptor = registers[b_slot].tobytes()
        descriptors = (b_descriptor,) if a_slot is None else (registers[a_slot].tobytes(), b_descriptor)
        product = warp.warpgroup.issue(queue, form, site, descriptors)
        accumulator.site, accumulator.until = site, queue.issued
        product.shares[place] = accumulator, keeping, warp.observer.clock(ALL_LANES)
        product.times[place] = queue.actor.timeline.tick()
        if a_slots:
            product.a_registers[place] = [registers[slot] for slot in a_slots]
            queue.lend(a_slots, site)

    return run


@decodes("wgmma.fence")
def _fence(d: Decoder) -> Run:
    _aligned(d)

    def run(warp: Warp) -> None:
        warp.mma.is_fenced = True

    return run


@decodes("wgmma.commit_group")
def _commit(d: Decoder) -> Run:
    _aligned(d)

    def run(warp: Warp) -> None:
        queue = warp.mma
        queue.commits.append(queue.latest)
        queue.is_fenced = False
        queue.read_since_commit.clear()
        queue.at_commit = list(map(warp.registers.__getitem__, warp.block.launch.program.product_slots))

    return run


@decodes("wgmma.wait_group")
def _wait(d: Decoder) -> Run:
    _aligned(d)
    allowed = d.immediate(d.operands(1)[0])

    def run(warp: Warp) -> Outcome:
        commits, group = warp.mma.commits, warp.warpgroup
        if len(commits) <= allowed:
            return None
        if (product := commits[-1 - allowed]) is not None:
            if 0 in product.times:
                return _wait_for_issue(warp, product)
            if product.ending is None:
                group.retire(product.number)
            assert product.ending is not None
            warp.observer.acquire(ALL_LANES, product.ending)
            warp.mma.finish(product.number)
        while len(commits) > allowed:
            commits.popleft()
        return None

    return run


def _wait_for_issue(warp: Warp, product: Product) -> Wait:
    first_warp = warp.index - warp.index % WARPS_PER_GROUP

    def describe() -> str:
        late = (first_warp + place for place in range(WARPS_PER_GROUP) if not product.times[place])
        return f"waits for a wgmma that is yet to be issued by {numbered('warp', late)}"

    hint = "all four warps of a warpgroup must issue every wgmma."
    return Wait(Reason.WARPGROUP, lambda: 0 not in product.times, describe, hint=hint)
