"""Guards the registers that a wgmma in flight reads and writes.

Only instructions that name such registers are wrapped, so that all others cost nothing more. A `mov` is a rename.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mosaicgpu.sim.checks.accesses import Site, Step
from mosaicgpu.sim.checks.findings import party
from mosaicgpu.sim.closures import Outcome, Run
from mosaicgpu.sim.lanes import Array
from mosaicgpu.sim.machine import Warp
from mosaicgpu.sim.text.syntax import Origin

if TYPE_CHECKING:
    from mosaicgpu.sim.program import Instruction


def guard_registers(instructions: Sequence[Instruction]) -> list[int]:
    """Returns the slots of the products' registers, and of all their copies."""
    products = [instruction for instruction in instructions if instruction.opcode.startswith("wgmma.mma_async")]
    if not products:
        return []
    accumulators = {slot for product in products for slot in product.writes}
    operands = {slot for product in products for slot in product.lends}
    aliases = _with_copies(accumulators, instructions)
    watched = aliases | operands
    for instruction in instructions:
        if not instruction.opcode.startswith("wgmma"):
            reads = [] if instruction.renames else [slot for slot in instruction.reads if slot in aliases]
            writes = [slot for slot in instruction.writes if slot in accumulators or slot in operands]
            if not watched.isdisjoint(instruction.reads + instruction.writes):  # Which array they hold matters.
                instruction.is_pure = False
            if reads:
                instruction.run = _guard_reads(instruction.run, reads, instruction.origin)
            if writes:
                instruction.run = _guard_writes(instruction.run, writes, aliases, instruction.origin)
    return sorted(watched)


def _with_copies(slots: set[int], instructions: Sequence[Instruction]) -> set[int]:
    copies = defaultdict[int, list[int]](list)
    for instruction in instructions:
        for slot in instruction.reads if instruction.renames else ():
            copies[slot] += instruction.writes
    found, pending = set(slots), list(slots)
    while pending:
        fresh = set(copies[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def _guard_reads(run: Run, slots: Sequence[int], origin: Origin) -> Run:
    def guarded(warp: Warp) -> Outcome:
        if warp.mma.accumulators:
            check_reads(warp, slots, origin)
        for slot in slots:
            warp.mma.read_since_commit.add(id(warp.registers[slot]))
        return run(warp)

    return guarded


def check_reads(warp: Warp, slots: Sequence[int], origin: Origin) -> None:
    for slot in slots:
        if (product := warp.mma.product_into(warp.registers[slot])) is not None:
            _report(warp, "read", origin, "an accumulator is read while a wgmma may still write it", product)


def _guard_writes(run: Run, slots: Sequence[int], aliases: set[int], origin: Origin) -> Run:
    def survives(warp: Warp, old: Array) -> bool:
        """Whether the value lives on under another name, or in lanes that do not take part."""
        is_partial = warp.active != warp.alive
        return is_partial or warp.mma.copied(old) or any(warp.registers[alias] is old for alias in aliases)

    def guarded(warp: Warp) -> Outcome:
        queue, registers = warp.mma, warp.registers
        if not queue.accumulators:
            return run(warp)
        before = [registers[slot] for slot in slots]
        outcome = run(warp)
        for slot, old in zip(slots, before, strict=True):
            if registers[slot] is old:
                continue
            if product := queue.product_from(slot):
                _report(warp, "write", origin, "an operand is overwritten while a wgmma may still read it", product)
            if (product := queue.product_into(old)) and not survives(warp, old):
                _report(warp, "write", origin, "an accumulator is overwritten while a wgmma may still use it", product)
        return outcome

    return guarded


def _report(warp: Warp, noun: str, origin: Origin, message: str, product: Site) -> None:
    actor, findings = warp.observer.actor, warp.block.launch.findings
    parties = (
        party(Step(Site(noun, origin), actor)),
        party(Step(product, actor), remark=", is still in flight"),
    )
    findings.report_race("race", message, *parties, hint=f"{product.wait} first.")


def check_fenced(warp: Warp, slots: Sequence[int], product: Site) -> None:
    """For a wgmma with no fence since the last commit. Compilers sink writes below a fence, and ptxas allows that."""
    findings, settled = warp.block.launch.findings, set(map(id, warp.mma.at_commit)) - warp.mma.read_since_commit
    if all(id(warp.registers[slot]) in settled or warp.mma.product_into(warp.registers[slot]) for slot in slots):
        return
    findings.report_race(
        "missing wgmma fence",
        "a wgmma uses registers that other instructions have accessed, with no wgmma.fence in between",
        party(Step(product, warp.observer.actor)),
        hint="put wgmma.fence before the first wgmma, and again after using its accumulator or writing its operand.",
    )
