"""Checks that each group can make the waits that it is asked to."""

from __future__ import annotations

from mosaicgpu.dialect.effects import Access, Commit, Retire, Unit
from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import barriers
from mosaicgpu.dialect.ops.roles import ops_by_group
from mosaicgpu.errors import KernelError


def check_barrier_waits(kernel: Kernel) -> None:
    """Each thread counts the phases that it has waited for, so roles that wait leave the block's counts unequal."""
    waited_in_roles: dict[Value, tuple[Op, Op]] = {}
    for op, _, specialize in ops_by_group(kernel):
        if op.kind is not barriers.wait:
            continue
        barrier, states_parity = barriers.declaration_of(op.operands[0]), len(op.operands) > 1
        earlier, earlier_specialize = waited_in_roles.get(barrier, (op, specialize))
        if earlier_specialize is not specialize and not states_parity:
            raise KernelError(
                f"`{op.operands[0].name}` is waited for after roles that waited for it, so its phase is not known.",
                op.location,
                related=[("A role waits for it here:", earlier.location)],
                hint="state its `parity=`, or use a new barrier after `mg.specialize`.",
            )
        if specialize is not None:
            waited_in_roles[barrier] = op, specialize


def check_copy_waits(kernel: Kernel) -> None:
    """A thread can only wait for the copies that it issued, and that it has made a commit group of."""
    listed = [(effect, op, group, inside) for op, group, inside in ops_by_group(kernel) for effect in op.effects()]
    for unit, copy in ((Unit.TMA_STORE, "TMA store"), (Unit.CP_ASYNC, "cp.async")):
        issuing = {group: op for e, op, group, _ in listed if isinstance(e, Access) and e.unit is unit}
        committing = {group for effect, _, group, _ in listed if effect == Commit(unit)}
        for effect, op, group, inside in listed:
            if isinstance(effect, Retire) and effect.unit is unit and inside and issuing and group not in issuing:
                raise KernelError(
                    f"This role makes no {copy}, and cannot wait for those of others.",
                    op.location,
                    hint="wait where the copy is made, and then signal this role through an `mg.Barrier`.",
                )
        for group, op in issuing.items():
            if group not in committing:
                raise KernelError(
                    f"Nothing commits this {copy}, so no wait can cover it.",
                    op.location,
                    hint="leave out `commit=False` on the last copy of a group.",
                )
