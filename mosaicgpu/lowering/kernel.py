"""Lowers a whole kernel: its parameters, the set-up of its barriers, its body and its exit."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.ops import rings, roles, sync, tma
from mosaicgpu.dialect.passes.allocation import allocate_shared
from mosaicgpu.dialect.passes.phases import ring_uses
from mosaicgpu.layouts.transforms import MAX_ALIGNMENT
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context, Group, TensorMap
from mosaicgpu.lowering.rules.tma import copy_of
from mosaicgpu.nvvm import mbarrier, threads
from mosaicgpu.nvvm.emitter import Emitter, Parameter
from mosaicgpu.nvvm.tma import prefetch_map
from mosaicgpu.targets import WARP_LANES


@dataclass(frozen=True)
class Lowered:
    """The entry's parameters are a pointer for each of the kernel's arguments, then the tensor maps."""

    nvvm: str
    entry: str
    tensor_maps: tuple[TensorMap, ...]
    shared_bytes: int
    launch_registers: int | None
    symbols: dict[str, Any]  # Names for the simulator's reports, as plain data.


def lower(kernel: Kernel) -> Lowered:
    launch, arguments = kernel.launch, kernel.body.arguments
    copies = [op for op in kernel.body.walk() if op.kind in (tma.load, tma.store)]
    maps = tuple(dict.fromkeys(copy_of(op)[1] for op in copies))
    pointers = [Parameter.OUTPUT if argument.ref.writable else Parameter.INPUT for argument in arguments]
    registers, entry = roles.launch_registers(kernel), _entry_name(kernel.name)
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
    context = Context(
        kernel,
        e,
        allocate_shared(kernel),
        ring_uses(kernel),
        dict(zip(maps, e.arguments[len(pointers) :], strict=True)),
        registers,
        lane=thread % WARP_LANES,
        group=Group(launch.warps, threads.uniform(e, thread // WARP_LANES)),
    )
    reaches_peers = any(map(tma.reaches_peers, copies))
    _set_up(context, reaches_peers)
    context.lower_region(kernel.body, [Address.of_array(e.arguments[i], a.ref) for i, a in enumerate(arguments)])
    e.at(kernel.location)
    if reaches_peers:
        threads.sync_cluster(e)  # A block's shared memory must outlive all that its peers send to it.
    return Lowered(e.finish(), entry, maps, context.shared.nbytes, registers, _symbols(context))


def _entry_name(name: str) -> str:
    """A PTX identifier. The suffix keeps it clear of reserved words."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:200].strip("_")
    return f"{plain}_kernel" if plain[:1].isalpha() else f"kernel_{plain}"


def _set_up(context: Context, reaches_peers: bool) -> None:
    """Initialises every barrier once, wherever it is declared, before any thread can use it."""
    e, arrivals = context.emitter, dict[object, int]()
    for op in context.kernel.body.walk():
        if op.kind is sync.barrier:
            arrivals[op.result] = op["arrivals"]
        elif op.kind is rings.ring:
            use = context.rings[op.result]
            arrivals[op.result, "full"] = use.producer_warps
            arrivals[op.result, "empty"] = use.consumer_warps * use.blocks
    if not arrivals:
        return
    with context.one_thread():
        for tensor_map in context.tensor_maps.values():
            prefetch_map(e, tensor_map)
        for owner, count in arrivals.items():
            allocation = context.shared.allocations[owner]
            for offset in range(allocation.offset, allocation.offset + allocation.nbytes, allocation.stride):
                mbarrier.initialize(e, context.shared_pointer(offset), count)
        mbarrier.fence_initialization(e)
    if reaches_peers:
        threads.sync_cluster(e)
    else:
        context.sync()


def _symbols(context: Context) -> dict[str, Any]:
    kernel = context.kernel
    plans = roles.role_plans(kernel)
    # With several `specialize` ops a warp has no one role.
    seats = [seat for section in plans[0] for seat in section.seats] if len(plans) == 1 else []
    return {
        "kernel": kernel.name,
        "params": [array.name for array in (*kernel.body.arguments, *(m.array for m in context.tensor_maps))],
        "shared": [{"name": a.name, "offset": a.offset, "size": a.nbytes} for a in context.shared.allocations.values()],
        "roles": [
            {
                "name": seat.role.name + (f"[{copy}]" if seat.role.copies > 1 else ""),
                "first_warp": seat.first_warp + copy * seat.role.warps,
                "warps": seat.role.warps,
            }
            for seat in seats
            for copy in range(seat.role.copies)
        ],
        "checks": context.checks,
    }
