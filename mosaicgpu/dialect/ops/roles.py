"""Warp specialisation: which warps run each role, and with how many registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mosaicgpu.dialect.affine import Affine, Symbol
from mosaicgpu.dialect.effects import Publish
from mosaicgpu.dialect.ir import Kernel, Launch, Op, Region, Role, Scope, define
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import scalar_type
from mosaicgpu.dtypes import I32
from mosaicgpu.errors import KernelError, Location, ResourceError
from mosaicgpu.integers import ceil_div, round_up
from mosaicgpu.targets import WARP_LANES, WARPGROUP_WARPS

REGISTER_STEP = 8
REGISTER_BUDGETS = range(24, 256 + 1, REGISTER_STEP)  # What setmaxnreg takes.
MAX_LAUNCH_REGISTERS = 248  # The largest budget that a thread can also start with.


@dataclass(frozen=True)
class Seat:
    """Where the copies or groups of a role run, one after the other."""

    role: Role
    first_warp: int
    first_barrier: int  # Copy i meets at this named barrier plus i. Copies of one warp need none.

    @property
    def end_barrier(self) -> int:
        return self.first_barrier + self.role.seats * (self.role.warps > 1)

    @property
    def end_warp(self) -> int:
        return self.first_warp + self.role.warps * self.role.seats


@dataclass(frozen=True)
class Section:
    """Whole warpgroups that share one register budget, because setmaxnreg acts on a warpgroup as a whole."""

    seats: tuple[Seat, ...]
    registers: int | None

    @property
    def end_warp(self) -> int:
        return round_up(self.seats[-1].end_warp, WARPGROUP_WARPS)

    @property
    def warps(self) -> int:
        return self.end_warp - self.seats[0].first_warp


def check_budget(registers: int | None) -> None:
    budgets = REGISTER_BUDGETS
    if registers is not None and registers not in budgets:
        raise ResourceError(
            f"A register budget is a multiple of {budgets.step} from {budgets[0]} to {budgets[-1]}, not {registers}."
        )


def check_groups(role: Role) -> None:
    if role.copies > 1 and role.groups > 1:
        raise KernelError(
            "A role has `copies` or `groups`, but not both: its groups share the buffers and barriers that it makes, "
            "and its copies do not.",
            hint="pass `mg.specialize` a role with `groups=` for each copy.",
        )


def check_top_level(scope: Scope) -> None:
    if scope.role is not None or scope.depth:
        raise KernelError("`mg.specialize` must stand in the kernel's own body, outside roles, loops and conditions.")


@define("mg.specialize")
def specialize(scope: Scope, *, roles: tuple[Role, ...], regions: tuple[Region, ...]) -> None:
    """Runs each region on its role's warps. The block meets again before any later op."""
    check_top_level(scope)
    if [region.scope.role for region in regions] != list(roles) or any(region.yields for region in regions):
        raise KernelError("Each role needs one region, which yields nothing.")
    plan_roles(roles, scope.launch)


@specialize.regions
def _(parent: Region, position: int, location: Location | None, *, roles: tuple[Role, ...]) -> Region:
    """A role's body takes the index of its copy."""
    check_top_level(parent.scope)
    if position >= len(roles):
        raise KernelError(f"There are {len(roles)} roles, and more regions.")
    body = Region(replace(parent.scope, role=roles[position]), parent)
    copy = body.add_argument(scalar_type(I32), location)
    copy.affine = Affine.of(Symbol(copy, roles[position].copies))
    return body


specialize.effects(lambda op: [Publish()])
specialize.splits(duty=Duty.EACH)


def ops_by_group(kernel: Kernel) -> Iterator[tuple[Op, Region, Op | None]]:
    """Each op, with the body of the group that runs it and the `specialize` that it is in."""
    for top in kernel.body.ops:
        yield top, kernel.body, None
        for region in top.regions:
            for op in region.walk():
                yield (op, region, top) if top.kind is specialize else (op, kernel.body, None)


def thread_registers(launch: Launch) -> int:
    """The most registers that each thread of the block can start with."""
    threads = round_up(launch.warps, WARPGROUP_WARPS) * WARP_LANES
    return min(launch.target.registers // threads // REGISTER_STEP * REGISTER_STEP, MAX_LAUNCH_REGISTERS)


def role_plans(kernel: Kernel) -> list[list[Section]]:
    return [plan_roles(op["roles"], kernel.launch) for op in kernel.body.ops if op.kind is specialize]


def launch_registers(kernel: Kernel, at_least: int) -> int | None:
    """The registers that each thread must start with for its roles' budgets to be met, if they state any."""
    totals = [sum((section.registers or 0) * section.warps for section in plan) for plan in role_plans(kernel)]
    average = ceil_div(max(totals, default=0), kernel.launch.warps)
    return round_up(max(average, at_least), REGISTER_STEP) if average else None


def plan_roles(roles: Sequence[Role], launch: Launch) -> list[Section]:
    """Seats the roles in order. One of whole warpgroups starts at a warpgroup, as wgmma needs."""
    groups: list[list[Seat]] = []
    warp, barrier = 0, 1
    for role in roles:
        if role.warps % WARPGROUP_WARPS == 0:
            warp = round_up(warp, WARPGROUP_WARPS)
        if warp % WARPGROUP_WARPS == 0:
            groups.append([])
        groups[-1].append(Seat(role, warp, barrier))
        warp, barrier = groups[-1][-1].end_warp, groups[-1][-1].end_barrier
    if not warp <= launch.warps <= round_up(warp, WARPGROUP_WARPS):
        raise _wrong_warps(roles, warp, launch.warps)
    if barrier > launch.target.named_barriers:
        raise ResourceError(f"The roles need {barrier} named barriers; a block has {launch.target.named_barriers}.")
    sections = [Section(tuple(seats), max(s.role.registers or 0 for s in seats) or None) for seats in groups]
    return _with_budgets(sections, launch) if any(section.registers for section in sections) else sections


def _wrong_warps(roles: Sequence[Role], taken: int, given: int) -> ResourceError:
    listed = ", ".join(f"`{role.name}` {role.seats} x {role.warps}" for role in roles)
    message = f"The roles take {taken} warps ({listed}), but the kernel has {given}."
    hint = f"give the kernel `warps={round_up(taken, WARPGROUP_WARPS)}`."
    if (busy := sum(role.seats * role.warps for role in roles)) < taken:
        message += (
            f" A role of whole warpgroups starts at a multiple of {WARPGROUP_WARPS}, which leaves {taken - busy} idle."
        )
        if busy <= given <= round_up(busy, WARPGROUP_WARPS):
            whole = " and ".join(f"`{role.name}`" for role in roles if role.warps % WARPGROUP_WARPS == 0)
            hint = f"list {whole} first in `mg.specialize`, which avoids the gap, or {hint}"
    return ResourceError(message, hint=hint)


def _with_budgets(sections: list[Section], launch: Launch) -> list[Section]:
    """Shares what the stated budgets leave among the other sections."""
    if launch.warps % WARPGROUP_WARPS:
        raise ResourceError(
            f"Register budgets are set for whole warpgroups, but the kernel has {launch.warps} warps.",
            hint=f"give it `warps={sections[-1].end_warp}`.",
        )
    limit = thread_registers(launch)
    spare = limit * launch.warps - sum(section.warps * (section.registers or 0) for section in sections)
    unstated = sum(section.warps for section in sections if section.registers is None)
    if spare < unstated * REGISTER_BUDGETS[0]:
        asked = [(s.registers or REGISTER_BUDGETS[0], s.warps * WARP_LANES) for s in sections]
        raise ResourceError(
            f"The roles ask for {sum(r * t for r, t in asked)} registers "
            f"({' + '.join(f'{r} x {t} threads' for r, t in asked)}), but the block is launched with at most "
            f"{limit * launch.warps * WARP_LANES} ({limit} x {launch.warps * WARP_LANES} threads), so it would hang.",
            hint=f"lower a budget, until they average at most {limit} over all warps.",
        )
    share = min(spare // max(unstated, 1) // REGISTER_STEP * REGISTER_STEP, MAX_LAUNCH_REGISTERS)
    return [replace(section, registers=section.registers or share) for section in sections]
