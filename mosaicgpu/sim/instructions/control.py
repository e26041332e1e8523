"""Branches, exits, assertions, and the instructions that only steer the hardware's scheduling."""

from __future__ import annotations

import numpy as np

from mosaicgpu.sim.closures import EXIT, Outcome, Run, no_effect
from mosaicgpu.sim.decoder import Decoder, decodes
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import SIGNED, WARP_SIZE, first_lane, mask_of
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.text.syntax import Operand
from mosaicgpu.sim.waits import Reason, Wait


@decodes("bra")
def _branch(d: Decoder) -> Run:
    d.flag("uni")
    target = d.label(d.operands(1)[0])
    d.targets, d.is_pure = [target], True
    return lambda warp: target


@decodes("brx.idx")
def _indexed_branch(d: Decoder) -> Run:
    d.flag("uni")
    index, name = d.operands(2)
    table = next((s.branch_tables[name] for s in d.statement.scope.outwards() if name in s.branch_tables), None)
    if table is None:
        raise Fault(f"{name} is not a list of .branchtargets")
    slot = d.source(index, "u32")
    d.targets = targets = [d.label(label) for label in table]

    def run(warp: Warp) -> Outcome:
        jumps: dict[int, int] = {}
        for lane, choice in zip(warp.lanes.tolist(), warp.values(slot).tolist(), strict=True):
            if choice >= len(targets):
                raise Fault(f"brx.idx picks target {choice} of {len(targets)}", lane=lane)
            jumps[targets[choice]] = jumps.get(targets[choice], 0) | 1 << lane
        return jumps

    return run


@decodes("ret", "exit")
def _exit(d: Decoder) -> Run:
    d.flag("uni")
    d.targets = []
    return lambda warp: EXIT


@decodes("trap")
def _trap(d: Decoder) -> Run:
    d.targets = []

    def run(warp: Warp) -> None:
        raise Fault("the kernel trapped", lane=first_lane(warp.active))

    return run


def _any_integer(d: Decoder, operand: Operand) -> int:
    bits = d.register_bits(operand) or 64
    return d.source(operand, "pred" if bits == 1 else f"b{bits}")


@decodes("sim.check")
def _check(d: Decoder) -> Run:
    """`// sim.check condition, message, values...`: a comment to ptxas, and an assertion here."""
    condition, message, *values = d.operands(max(2, len(d.statement.operands)))
    holds, index, slots = _any_integer(d, condition), d.immediate(message), [_any_integer(d, v) for v in values]

    def run(warp: Warp) -> None:
        if failing := warp.active & ~mask_of(warp.registers[holds].astype(np.bool_)):
            lane = first_lane(failing)
            shown = [int(value.view(SIGNED[8 * value.itemsize])[lane]) for value in (warp.registers[s] for s in slots)]
            raise Fault(warp.block.launch.symbols.check_message(index, shown), lane=lane)

    return run


@decodes("setmaxnreg")
def _set_register_budget(d: Decoder) -> Run:
    """Warps trade registers through a pool that holds only what other warps of the block have given up."""
    grows = d.choice("inc", "dec") == "inc"
    for required in ("sync", "aligned", "u32"):
        d.choice(required)
    budget = d.immediate(d.operands(1)[0], range(24, 257, 8))
    d.converge()

    def run(warp: Warp) -> Outcome:
        block, launch = warp.block, warp.block.launch
        needed = WARP_SIZE * (budget - warp.register_budget)
        # Without `.maxnreg` the starting budget is only an upper bound, so an `.inc` below it proves nothing.
        if (needed < 0 and grows and "maxnreg" in launch.program.directives) or (needed > 0 and not grows):
            raise Fault(f"{d.statement.opcode} cannot take a thread from {warp.register_budget} registers to {budget}")
        if needed > block.free_registers:
            return Wait(
                Reason.REGISTERS,
                lambda: needed <= block.free_registers,
                lambda: (
                    f"waits in setmaxnreg to grow from {warp.register_budget} to {budget} registers a thread, but only "
                    f"{block.free_registers} are free of the {launch.registers_per_thread} x "
                    f"{WARP_SIZE * len(block.warps)} that the block was launched with"
                ),
                hint="ask for fewer registers, or have other warps give up more.",
            )
        block.free_registers -= needed
        warp.register_budget = budget
        return None

    return run


@decodes("griddepcontrol")
def _grid_dependency(d: Decoder) -> Run:
    """Launches never overlap here, so the grid before this one has always finished."""
    d.choice("wait", "launch_dependents")
    return no_effect


@decodes("nanosleep")
def _sleep(d: Decoder) -> Run:
    d.source(d.operands(1)[0], d.choice("u32"))
    return no_effect
