"""Says what a race is between, and what would most likely end it."""

from __future__ import annotations

from mosaicgpu.errors import RaceError, SimulationError
from mosaicgpu.sim.checks.accesses import Access
from mosaicgpu.sim.checks.clocks import NEVER
from mosaicgpu.sim.checks.conflicts import Clash, Lack
from mosaicgpu.sim.checks.findings import Findings, party


def action(access: Access, after: Access | None = None) -> str:
    site = access.site
    verb = "updates" if site.writes and site.reads else "writes" if site.writes else "reads"
    if after is not None and after.site.noun == site.noun:
        return f"another {site.noun} {verb}"
    return f"{'an' if site.noun[0] in 'aeiou' else 'a'} {site.noun} {verb}"


def race(
    findings: Findings, place: str, owner: str | None, earlier: Access, later: Access, clash: Clash, lack: Lack
) -> SimulationError:
    """`owner` is the block to which the memory belongs, if it is shared memory."""
    lanes = clash.earlier_lane, clash.later_lane
    if earlier.serial > later.serial:  # A wgmma is checked when it ends, which may be after what it races with.
        earlier, later, lanes, lack = later, earlier, lanes[::-1], Lack.ORDER
    kind, remark = "race", ""
    message = f"{action(later)} {place}, and {action(earlier, later)} it, in no fixed order"
    if lack in (Lack.SHARED_FENCE, Lack.GLOBAL_FENCE):
        kind = "missing proxy fence"
        message = f"{action(later)} {place} through the async proxy, with no fence since {action(earlier)} it"
        arguments = "covers_global=True" if lack is Lack.GLOBAL_FENCE else ""
        hint = (
            f"put `mg.async_fence({arguments})` (fence.proxy.async) after the {earlier.site.noun} on every path, "
            "and a barrier after that."
        )
    elif lack is Lack.SCOPE or (earlier.site.scope and later.site.scope):
        hint = "widen the scope of the atomics, arrivals or waits involved, so that it includes both blocks."
    elif later.site.async_proxy and later.site.writes and owner not in (None, later.actor.block):
        remark = ", is still in flight" * (earlier.done == NEVER)
        hint = f"the copy writes to {owner}; wait until every receiver has released the buffer, as an `mg.Ring` does."
    elif earlier.site.wait is not None and earlier.done == NEVER:
        remark = ", is still in flight"
        hint = f"{earlier.site.wait} first" + (
            "." if earlier.actor is later.actor else f", and only then let the {later.site.noun} start."
        )
    elif earlier.site.wait is not None:
        hint = f"{earlier.site.wait}, and only then {_signal(earlier, later)}"
    elif later.site.wait is not None and later.site.writes and not earlier.site.writes and owner is not None:
        hint = f"if the {earlier.site.noun} is to see this copy, {later.site.wait} first; if not, "
        hint += meeting(earlier, later)
    else:
        hint = meeting(earlier, later)
    parties = party(later, lanes[1]), party(earlier, lanes[0], remark)
    return findings.error(kind, message, *parties, hint=hint, error_type=RaceError)


def meeting(earlier: Access, later: Access) -> str:
    """How the threads of two accesses can be brought into order. Which was meant to come first is unknown."""
    a, b = earlier.actor, later.actor
    if a.timeline is not b.timeline:
        return (
            "give each block its own elements, use atomics, or release after one access and acquire before the other."
        )
    if a.block != b.block:
        return "arrive on a barrier of the other block after one access and wait before the other, or sync the cluster."
    if a.role != b.role:
        return "arrive on a barrier after one access and wait on it before the other, as an `mg.Ring` does."
    return f"put `mg.sync_threads()` ({'bar.warp.sync' if a is b else 'bar.sync'}) between the two."


def _signal(earlier: Access, later: Access) -> str:
    """How the threads that have waited for asynchronous work let others go on."""
    a, b, second = earlier.actor, later.actor, f"the {later.site.noun}"
    if a.timeline is not b.timeline:
        return f"release a flag that the other block acquires before {second}."
    if a.block != b.block:
        return f"arrive on a barrier on which the other block waits before {second}."
    if a.role != b.role:
        return f"release the slot, or arrive on a barrier that is waited on before {second}."
    return f"let {second} start; if only some threads wait, put `mg.sync_threads()` in between."


def colliding_lanes(findings: Findings, place: str, access: Access, lanes: tuple[int, int]) -> SimulationError:
    message = f"lanes {lanes[0]} and {lanes[1]} of one {access.site.noun} write different values to {place}"
    hint = "give each element one writer, or use an atomic."
    return findings.error("race", message, party(access), hint=hint, error_type=RaceError)


def unwritten(
    findings: Findings, place: str, access: Access, lane: int | None, *, in_tensor_memory: bool = False
) -> SimulationError:
    remedy = "write it first, or wait for whatever does"
    if in_tensor_memory and access.site.writes:  # Only a product that accumulates both reads and writes there.
        remedy = "give the first product `accumulate=False` (a false enable-input-d), or write the accumulator first"
    memory = "Tensor memory does" if in_tensor_memory else "Shared memory and outputs do"
    hint = f"{remedy}. {memory} not start as zeros."
    message = f"{action(access)} {place}, which nothing has written"
    return findings.error("uninitialised read", message, party(access, lane), hint=hint)
