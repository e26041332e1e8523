"""The rule for warp specialisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from mosaicgpu.dialect.ir import Op, Region
from mosaicgpu.dialect.ops import roles
from mosaicgpu.dtypes import I32
from mosaicgpu.lowering.context import Context, Group, rule
from mosaicgpu.lowering.fragmented import from_scalar
from mosaicgpu.nvvm import tcgen05, threads

Warps = TypeVar("Warps", roles.Section, roles.Seat)


@rule(roles.specialize)
def _specialize(context: Context, op: Op) -> None:
    e, bodies, at_launch = context.emitter, iter(op.regions), context.launch_registers
    rejoins = op is not context.kernel.body.ops[-1]
    for section in _branches(context, roles.plan_roles(op["roles"], op.scope.launch), op.scope.warps):
        if at_launch and section.registers:
            threads.change_registers(e, at_launch, section.registers)
        for seat in _branches(context, section.seats, section.end_warp):
            _run_role(context, seat, section.registers, next(bodies))
        e.at(op.location)
        if rejoins and context.tensor.columns:
            tcgen05.fence(e, after_sync=False)
        if rejoins and at_launch and section.registers:
            context.sync()  # A warpgroup must meet between two changes of its registers.
            threads.change_registers(e, section.registers, at_launch)
    if rejoins:
        context.sync()


def _branches(context: Context, parts: Sequence[Warps], end_warp: int) -> Iterator[Warps]:
    """Enters one arm of a single if-else chain for each part. ptxas ignores setmaxnreg in other shapes of code."""
    e = context.emitter
    after = e.block("endroles")
    for part in parts:
        mine, others = e.block("role"), e.block("otherroles")
        if part.end_warp >= end_warp:
            e.builder.branch(mine)
        else:
            e.builder.cbranch(e.compare(context.group.warp, "<", part.end_warp), mine, others)
        e.builder.position_at_end(mine)
        yield part
        e.builder.branch(after)
        e.builder.position_at_end(others)
    e.builder.branch(after)
    e.builder.position_at_end(after)


def _run_role(context: Context, seat: roles.Seat, budget: int | None, body: Region) -> None:
    block, role = context.group, seat.role
    assert role.groups == 1, "the partition pass runs before lowering"
    warp = block.warp - seat.first_warp
    copy = warp // role.warps if role.copies > 1 else 0
    registers = min(block.registers, budget or block.registers)
    context.group = Group(role.warps, warp % role.warps, registers, copy, copy + seat.first_barrier)
    context.lower_region(body, [from_scalar(context.emitter.value(copy), I32)])
    context.group = block
