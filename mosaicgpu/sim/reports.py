"""Turns faults and deadlocks into errors in the author's terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mosaicgpu.errors import DeadlockError, SimulationError
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.machine import Block, Cluster, Warp
from mosaicgpu.sim.text.syntax import Origin
from mosaicgpu.sim.waits import Explanation, Reason, Wait

_MAX_WAITS_SHOWN = 4
_MAX_LINES_QUOTED = 5


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """For example "warp 3", or "warps 0-3, 8"."""
    ordered = sorted({int(number) for number in numbers})
    starts = [number for number in ordered if number - 1 not in ordered]
    ends = [number for number in ordered if number + 1 not in ordered]
    runs = (str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
    return f"{noun}{'s' if len(ordered) > 1 else ''} {', '.join(runs)}"


def fault_error(fault: Fault, warp: Warp, origin: Origin) -> SimulationError:
    who = _who([warp]) + ("" if fault.lane is None else f", lane {fault.lane}")
    message = f"{fault.message}\n  in kernel '{warp.block.launch.symbols.kernel}', {who}"
    return SimulationError(origin.caption(message), origin.location, hint=fault.hint)


def block_error(message: str, block: Block, origin: Origin, hint: str) -> SimulationError:
    message = f"{message}\n  in kernel '{block.launch.symbols.kernel}', {block}"
    return SimulationError(origin.caption(message), origin.location, hint=hint)


def deadlock_error(clusters: Sequence[Cluster], blocks_held_back: int = 0) -> DeadlockError:
    """Says who waits for what. Warps of a role that wait for the same thing share a line."""
    launch = clusters[0].blocks[0].launch
    groups: dict[tuple[Reason, str, int, str], list[Warp]] = defaultdict(list)
    waits: dict[tuple[Reason, str, int, str], Wait] = {}
    for warp in (warp for cluster in clusters for warp in cluster.warps):
        sleeping = [(path.pc, path.wait) for path in warp.paths if path.wait is not None]
        # Lanes that merely wait for a stuck sibling add nothing to the story.
        causes = [(pc, wait) for pc, wait in sleeping if wait.reason is not Reason.CONVERGENCE]
        for pc, wait in causes or sleeping:
            key = wait.reason, launch.symbols.role(warp.index) or "", pc - wait.took_effect, wait.describe()
            groups[key].append(warp)
            waits.setdefault(key, wait)
    explanations = {key: wait.explain() if wait.explain else Explanation(wait.hint) for key, wait in waits.items()}
    in_order = sorted(
        groups, key=lambda key: (not explanations[key].is_cause, key[0], explanations[key].is_effect, key)
    )
    lines = [(f"{_who(groups[key])} {key[3]}", launch.program.instructions[key[2]].origin) for key in in_order]
    explanation = explanations[in_order[0]]
    parties = [(text, step.site.origin) for text, step in explanation.parties]
    waits_shown = min(_MAX_WAITS_SHOWN, _MAX_LINES_QUOTED - len(parties))
    shown, hidden = [lines[0], *parties, *lines[1:waits_shown]], len(lines) - waits_shown
    (first, location), *others = [(origin.caption(text), origin.location) for text, origin in shown]
    others += [(f"... and {hidden} more", None)] * (hidden > 0)
    remark, hint = _ended_roles(groups[in_order[0]][0].block), explanation.hint
    if blocks_held_back:
        remark = f", and {blocks_held_back} more blocks cannot start until others end"
        hint = f'{hint} Blocks that wait for one another must all fit on the card, as with `grid="resident"`.'
    message = f"deadlock in kernel '{launch.symbols.kernel}': no warp can make progress{remark}\n{first}"
    return DeadlockError(message, location, related=others, hint=hint)


def _ended_roles(block: Block) -> str:
    role_of = block.launch.symbols.role
    running = {None, *(role_of(warp.index) for warp in block.warps if warp.alive)}
    ended = [f"'{role}'" for role in dict.fromkeys(role_of(warp.index) for warp in block.warps) if role not in running]
    if len(ended) > 1:
        return f", and roles {', '.join(ended)} have ended"
    return f", and role {ended[0]} has ended" if ended else ""


def endless_loop_error(warp: Warp, origin: Origin) -> DeadlockError:
    message = (
        f"endless loop in kernel '{warp.block.launch.symbols.kernel}': {_who([warp])} has jumped back "
        f"{warp.jumps:,} times and is still running"
    )
    hint = "check what ends this loop. If it is meant to be that long, simulate it with `checks=False`."
    return DeadlockError(origin.caption(message), origin.location, hint=hint)


def _who(warps: Sequence[Warp]) -> str:
    block, others = warps[0].block, {warp.block for warp in warps[1:]} - {warps[0].block}
    role = block.launch.symbols.role(warps[0].index)
    which = numbered("warp", (warp.index for warp in warps))
    among = " of its cluster" * all(other.cluster is block.cluster for other in others)
    where = f"{block} (like {len(others)} more{among})" if others else str(block)
    if role is not None:
        return f"{where}, role '{role}' ({which})"
    return f"{where} ({which})" if which.startswith("warps") else f"{where}, {which}"
