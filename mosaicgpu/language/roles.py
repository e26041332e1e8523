"""Warp specialisation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import roles
from mosaicgpu.errors import KernelError
from mosaicgpu.language.tracing import call_procedure, current, emit, inside, is_tracing, name_of, open_region
from mosaicgpu.language.values import Value
from mosaicgpu.static import require_options, static_int


@dataclass(frozen=True, eq=False)
class RoleBody:
    role: ir.Role
    body: Callable[..., None]
    takes_index: bool

    def __call__(self, *arguments: object) -> None:
        raise KernelError(f"`{self.role.name}` is a role.", hint="run it beside the others with `mg.specialize(...)`.")


def role(
    _body: None = None, /, *, warps: int = 4, copies: int | None = None, groups: int = 1, registers: int | None = None
) -> Callable[[Callable[..., None]], RoleBody]:
    """Decorates a function that some of the block's warps will run, once `mg.specialize` is given it.

    Args:
        warps: How many warps run it together.
        copies: How many such groups run it independently. If given, the function takes the index of its copy.
        groups: How many such groups share its work. The function is written as one group on the whole tile, and the
            compiler gives each a part of the rows of its MMAs, or else of their columns.
        registers: Each thread's budget: a multiple of 8 from 24 to 256. Roles with none share what is left.
    """
    require_options(_body, "role")
    warps, count = static_int(warps, "`warps`", 1), 1 if copies is None else static_int(copies, "`copies`", 1)
    registers = None if registers is None else static_int(registers, "`registers`")
    roles.check_budget(registers)
    roles.check_groups(unnamed := ir.Role("", warps, count, registers, static_int(groups, "`groups`", 1)))
    idle = KernelError("This role never runs.", hint="pass it to `mg.specialize(...)`.")

    def decorate(body: Callable[..., None]) -> RoleBody:
        decorated = RoleBody(replace(unnamed, name=name_of(body)), body, copies is not None)
        if is_tracing():
            current().unused[decorated] = idle
        return decorated

    return decorate


def specialize(*bodies: RoleBody) -> None:
    """Runs the roles side by side, on consecutive warps. Code after it runs once all have ended."""
    if not bodies or not all(isinstance(body, RoleBody) for body in bodies):
        raise KernelError("`mg.specialize` takes one or more functions decorated with `@mg.role(...)`.")
    parent = current().region
    roles.check_top_level(parent.scope)
    sections = roles.plan_roles([body.role for body in bodies], parent.scope.launch)
    # Each is a new object, since a role is known by identity, and has the budget that it really gets.
    listed = tuple(replace(seat.role, registers=section.registers) for section in sections for seat in section.seats)
    regions = [open_region(roles.specialize, position, roles=listed) for position in range(len(listed))]
    for body, region in zip(bodies, regions, strict=True):
        current().unused.pop(body, None)
        takes, arguments = ("the index of its copy", region.arguments) if body.takes_index else ("no arguments", [])
        with inside(region):
            hint = "pass results through shared memory."
            call_procedure(body.body, f"The role `{body.role.name}`", takes, *map(Value, arguments), hint=hint)
    emit(roles.specialize, roles=listed, regions=regions)
