"""Turns faults and deadlocks into errors in the author's terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mosaicgpu.errors import DeadlockError, SimulationError
from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.machine import Block, Cluster, Warp
from mosaicgpu.sim.syntax import Origin
from mosaicgpu.sim.waits import Reason

_MAX_WAITS_SHOWN = 10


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


def deadlock_error(cluster: Cluster) -> DeadlockError:
    """Says who waits for what in one cluster. Warps of a role that wait for the same thing share a line."""
    launch = cluster.blocks[0].launch
    groups: dict[tuple[Reason, int, str, int, str], list[Warp]] = defaultdict(list)
    for warp in cluster.warps:
        waits = [(path.pc, path.wait) for path in warp.paths if path.wait is not None]
        # Lanes that merely wait for a stuck sibling add nothing to the story.
        causes = [(pc, wait) for pc, wait in waits if wait.reason is not Reason.CONVERGENCE]
        for pc, wait in causes or waits:
            role = launch.symbols.role(warp.index) or ""
            groups[wait.reason, warp.block.rank, role, pc - wait.took_effect, wait.describe()].append(warp)
    lines = []
    for (*_, pc, description), warps in sorted(groups.items(), key=lambda group: group[0]):
        origin = launch.program.instructions[pc].origin
        lines.append((origin.caption(f"{_who(warps)} {description}"), origin.location))
    if len(lines) > _MAX_WAITS_SHOWN:
        lines[_MAX_WAITS_SHOWN:] = [(f"... and {len(lines) - _MAX_WAITS_SHOWN} more", None)]
    (first, location), *others = lines
    message = f"deadlock in kernel '{launch.symbols.kernel}': no warp can make progress\n{first}"
    return DeadlockError(message, location, related=others)


def _who(warps: Sequence[Warp]) -> str:
    block = warps[0].block
    role = block.launch.symbols.role(warps[0].index)
    which = numbered("warp", (warp.index for warp in warps))
    return f"{block}, {which}" if role is None else f"{block}, role '{role}' ({which})"
