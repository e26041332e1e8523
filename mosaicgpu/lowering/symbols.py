"""The names and shapes that the simulator's reports use, as plain data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mosaicgpu.dialect.batch import item_stride
from mosaicgpu.dialect.ir import Kernel, Value
from mosaicgpu.dialect.ops import memory, rings, roles
from mosaicgpu.dialect.passes.requests import Allocation
from mosaicgpu.dialect.passes.workspaces import Workspace
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.integers import ceil_div
from mosaicgpu.layouts.memory import MemoryLayout
from mosaicgpu.layouts.tensor_memory import CELL_BYTES
from mosaicgpu.lowering.context import Context


def describe(context: Context, workspaces: Sequence[Workspace]) -> dict[str, Any]:
    kernel, arguments, arrays = context.kernel, context.kernel.body.arguments, enumerate(context.arrays)
    views, pointers = _overlays(kernel), [argument.name for argument in arguments] + [w.name for w in workspaces]
    shared, names = context.shared.allocations, _slot_names(kernel)
    return {
        "kernel": kernel.name,
        "location": kernel.location and (kernel.location.file, kernel.location.line),
        "outputs": [i for i, argument in enumerate(arguments) if argument.ref.writable],
        "params": pointers + [m.tensor.buffer.name for m in context.tensor_maps],
        "elements": [array and _items(array.ref.memory, kernel.batch.shape_of(i)) for i, array in arrays],
        "shared": [_buffer(a, names.get(owner) or a.name, views[owner]) for owner, a in shared.items()],
        "tensor": [_columns(allocation) for allocation in context.tensor.allocations.values()],
        "rings": _rings(context),
        "roles": _roles(kernel),
        "checks": context.checks,
        "fences_reads": True,
        "tensor_fences": True,
    }


def _columns(allocation: Allocation) -> dict[str, Any]:
    first, count = allocation.offset // CELL_BYTES, allocation.nbytes // CELL_BYTES
    return {"name": allocation.name, "column": first, "columns": count}


def _elements(layout: MemoryLayout) -> dict[str, Any]:
    """A layout's last digit has no bound, and is given the one that the shape implies."""
    digits = [
        [*map(tuple, inner), (ceil_div(extent, math.prod(digit.size for digit in inner)), outermost.stride)]
        for extent, (*inner, outermost) in zip(layout.shape, layout.digits, strict=True)
    ]
    swizzle = {"swizzle": layout.swizzle, "swizzle_unit": layout.swizzle_unit}
    return {"shape": layout.shape, "bits": layout.bits, "digits": digits, **swizzle}


def _items(layout: MemoryLayout, batch: tuple[int, ...]) -> dict[str, Any]:
    if not batch:
        return {"shape": layout.shape, "bits": layout.bits}
    stride = item_stride(layout.nbytes) * layout.per_byte
    outer = [[(size, stride * math.prod(batch[axis + 1 :]))] for axis, size in enumerate(batch)]
    return {"shape": (*batch, *layout.shape), "bits": layout.bits, "digits": [*outer, *layout.digits]}


def _slot_names(kernel: Kernel) -> dict[object, str | None]:
    """A ring's buffer goes by the name under which it is consumed, which in `mg.block_call` is the body's own."""
    slots = (slot for op in kernel.body.walk() if op.kind is rings.acquire for slot in op.results)
    return {rings.storage_of(slot): slot.name for slot in slots}


def _buffer(allocation: Allocation, name: str, views: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "name": name,
        "offset": allocation.offset,
        "size": allocation.nbytes,
        "elements": allocation.layout and _elements(allocation.layout),
        "stride": allocation.stride,
        "stages": allocation.count,
        "copies": allocation.copies,
        "views": views,
    }


def _overlays(kernel: Kernel) -> dict[object, list[dict[str, Any]]]:
    """The members of unions: buffers that lie at fixed places in a buffer of bytes."""
    found = defaultdict[object, list[dict[str, Any]]](list)
    for op in kernel.body.walk():
        if op.kind is memory.reinterpret and (offset := _fixed_byte(op.operands[0])) is not None:
            layout = op.result.ref.memory
            view = {"name": op.result.name, "offset": offset, "size": layout.nbytes, "elements": _elements(layout)}
            found[window_of(op.result).buffer].append(view)
    return found


def _fixed_byte(ref: Value) -> int | None:
    window = window_of(ref)
    layout = window.root.ref.memory
    if window.within is not None or (layout.bits, len(layout.shape), layout.swizzle) != (8, 1, 0):
        return None
    least, most = window.start(0).bounds() or (0, -1)
    return least if least == most else None


def _rings(context: Context) -> list[dict[str, Any]]:
    """A ring that is made inside a role is a ring for each of the role's copies."""
    listed = []
    for op in context.kernel.body.walk():
        if op.kind is rings.ring:
            sides = {side: context.shared.allocations[op.result, side] for side in ("full", "empty")}
            for copy in range(op.scope.copies):
                offsets = {side: a.offset + copy * a.count * a.stride for side, a in sides.items()}
                listed.append({"name": op["name"], "stages": op["stages"], **offsets})
    return listed


def _roles(kernel: Kernel) -> list[dict[str, Any]]:
    plans = roles.role_plans(kernel)
    # With several `specialize` ops a warp has no one role.
    seats = [seat for section in plans[0] for seat in section.seats] if len(plans) == 1 else []
    return [
        {
            "name": seat.role.name_of(copy),
            "first_warp": seat.first_warp + copy * seat.role.warps,
            "warps": seat.role.warps,
        }
        for seat in seats
        for copy in range(seat.role.copies)
    ]
