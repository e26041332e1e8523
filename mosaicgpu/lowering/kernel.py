"""Lowers a whole kernel: its parameters, its set-up, its body and its exit."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.ops import peers, roles, tma, wgmma
from mosaicgpu.dialect.passes.allocation import allocate_shared
from mosaicgpu.dialect.passes.named_barriers import number_named_barriers
from mosaicgpu.dialect.passes.phases import ring_uses
from mosaicgpu.dialect.passes.tensor_allocation import allocate_tensor
from mosaicgpu.dialect.passes.workspaces import list_arrays, list_workspaces
from mosaicgpu.layouts.transforms import MAX_ALIGNMENT
from mosaicgpu.lowering import lifetime
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context, Group, TensorMap
from mosaicgpu.lowering.placement import Placement
from mosaicgpu.lowering.symbols import describe
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.emitter import Emitter, Parameter
from mosaicgpu.targets import WARP_LANES, Target

# Those that ptxas keeps for itself, such as WARP_SZ and A7, and those of the module's other symbols.
_TAKEN_NAMES = re.compile(r"[A-Z\d_]+|function_name|inlined_at|shared_memory|vprintf|text\d+")


@dataclass(frozen=True)
class Lowered:
    """The entry's parameters are a pointer for each of the kernel's arguments and workspaces, then the tensor maps."""

    nvvm: str
    target: Target
    entry: str
    grid: tuple[int, int, int]  # With the batch.
    tensor_maps: tuple[TensorMap, ...]
    shared_bytes: int
    tensor_columns: int
    launch_registers: int | None
    symbols: dict[str, Any]  # Names for the simulator's reports, as plain data.


def lower(kernel: Kernel) -> Lowered:
    launch, arguments = kernel.launch, kernel.body.arguments
    ops, workspaces = list(kernel.body.walk()), list_workspaces(kernel)
    maps = tuple(dict.fromkeys(TensorMap.of(c) for c in map(tma.tensor_copy, ops) if c and c.tensor.is_static))
    pointers = [Parameter.OUTPUT if argument.ref.writable else Parameter.INPUT for argument in arguments]
    pointers += [Parameter.OUTPUT] * len(workspaces)
    registers, entry = roles.launch_registers(kernel, wgmma.fewest_launch_registers(ops)), _entry_name(kernel.name)
    e = Emitter(
        entry,
        pointers + [Parameter.TENSOR_MAP] * len(maps),
        threads=launch.warps * WARP_LANES,
        cluster=launch.cluster,
        registers=registers,
        shared_alignment=MAX_ALIGNMENT,
    )
    e.at(kernel.location)
    thread = threads.special_register(e, "tid.x")
    placement = Placement(e, kernel)
    sizes = [argument.ref.memory.nbytes for argument in arguments] + [workspace.nbytes for workspace in workspaces]
    arrays = [placement.own_array(pointer, nbytes) for pointer, nbytes in enumerate(sizes)]
    context = Context(
        kernel,
        e,
        placement,
        list_arrays(kernel, workspaces),
        allocate_shared(kernel),
        allocate_tensor(kernel),
        ring_uses(kernel),
        dict(zip(maps, e.arguments[len(pointers) :], strict=True)),
        {workspace.owner: arrays[len(arguments) + i] for i, workspace in enumerate(workspaces)},
        number_named_barriers(kernel),
        {barrier for op in ops for barrier in peers.shared_barriers(op)},
        registers,
        lane=thread % WARP_LANES,
        group=Group(
            launch.warps, threads.uniform(e, thread // WARP_LANES), registers or roles.thread_registers(launch)
        ),
    )
    reaches_peers = any(map(peers.reaches_peers, ops))
    lifetime.set_up(context, reaches_peers)
    context.lower_region(kernel.body, [Address.of_array(arrays[i], a.ref) for i, a in enumerate(arguments)])
    e.at(kernel.location)
    lifetime.tear_down(context, reaches_peers)
    target = replace(launch.target, ptx_version=max(launch.target.ptx_version, e.ptx_version))
    needs = context.shared.nbytes, context.tensor.columns, registers
    return Lowered(e.finish(), target, entry, placement.launched_grid, maps, *needs, describe(context, workspaces))


def _entry_name(name: str) -> str:
    """A PTX identifier, by which profilers show the kernel."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:200].strip("_")
    return plain if plain[:1].isalpha() and not _TAKEN_NAMES.fullmatch(plain) else f"kernel_{plain}"
