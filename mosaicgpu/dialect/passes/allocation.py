"""Lays out a block's shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mosaicgpu.dialect.effects import Scratch
from mosaicgpu.dialect.ir import Kernel, Op
from mosaicgpu.dialect.ops import barriers, memory, rings, tma
from mosaicgpu.dialect.ops.descriptors import MAP_BYTES
from mosaicgpu.dialect.passes.requests import Allocation, listing, request
from mosaicgpu.dialect.passes.tensor_allocation import tensor_requests
from mosaicgpu.errors import ResourceError
from mosaicgpu.integers import round_up
from mosaicgpu.layouts import Buffer
from mosaicgpu.layouts.banks import BANK_BYTES, LINE_BYTES
from mosaicgpu.layouts.transforms import memory_layout

BARRIER_BYTES = 8
TENSOR_ADDRESS_KEY = "tensor memory"


@dataclass(frozen=True)
class SharedMemory:
    """Allocations by owner: a buffer or barrier; a ring with a buffer's index, "full" or "empty"; or a key below."""

    allocations: dict[object, Allocation]
    nbytes: int


def scratch_key(op: Op) -> object:
    return "scratch", id(op.scope.role)


def map_key(op: Op) -> object:
    return "tensor map", id(op.scope.role)


def allocate_shared(kernel: Kernel) -> SharedMemory:
    wanted: dict[object, Allocation] = {}
    for op in kernel.body.walk():
        for key, asked in _requests(op):
            if key not in wanted or asked.item_bytes > wanted[key].item_bytes:
                wanted[key] = asked
    placed, end = {}, 0
    # Placing the strictest alignments first leaves the least padding.
    for key, asked in sorted(wanted.items(), key=lambda item: -item[1].alignment):
        placed[key] = replace(asked, offset=round_up(end, asked.alignment))
        end = placed[key].offset + asked.nbytes
    end = round_up(end, BANK_BYTES)  # An atomic on a narrow element takes the whole word around it.
    target = kernel.launch.target
    if end > target.shared_bytes:
        lines, largest = listing(placed.values())
        raise ResourceError(
            f"`{kernel.name}` needs {end:,} bytes of shared memory, but a block on {target.name} has "
            f"{target.shared_bytes:,}.\nBy buffer, in bytes:{lines}\nThe largest is made here:",
            largest.location,
            hint="use smaller tiles or fewer stages.",
        )
    return SharedMemory(placed, end)


def _requests(op: Op) -> Iterator[tuple[object, Allocation]]:
    def buffer_request(name: str, buffer: Buffer, count: int = 1, alignment: int = 1) -> Allocation:
        layout = memory_layout(buffer)
        alignment = max(layout.alignment // layout.per_byte, alignment)
        return replace(request(op, name, repr(buffer), layout.nbytes, alignment, count), layout=layout)

    if op.kind is memory.smem:
        yield op.result, buffer_request(op["name"], op["buffer"], alignment=op["alignment"])
    elif op.kind is barriers.barrier:
        yield op.result, request(op, op["name"], "barrier", BARRIER_BYTES, BARRIER_BYTES, op["count"] or 1)
    elif tma.makes_map(op):
        yield map_key(op), request(op, "tensor map", "where it is put together", MAP_BYTES, MAP_BYTES)
    elif op.kind is rings.ring:
        for position, buffer in enumerate(op["buffers"]):
            if isinstance(buffer, Buffer):
                yield (op.result, position), buffer_request(f"{op['name']}[{position}]", buffer, op["stages"])
        for side in ("full", "empty"):
            name = f"{op['name']}.{side}"
            yield (op.result, side), request(op, name, "barrier", BARRIER_BYTES, BARRIER_BYTES, op["stages"])
    if any(tensor_requests(op)):
        where = Allocation("tensor memory", "its address", op.location, BANK_BYTES, BANK_BYTES, count=1, copies=1)
        yield TENSOR_ADDRESS_KEY, where
    for effect in op.effects():
        if isinstance(effect, Scratch):
            yield scratch_key(op), request(op, "scratch", f"exchange for {op.kind.name}", effect.nbytes, LINE_BYTES)
