"""Lays out a block's tensor memory, which is one allocation for the length of the kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mosaicgpu.dialect.ir import Kernel, Op
from mosaicgpu.dialect.ops import rings, tensor_memory
from mosaicgpu.dialect.passes.requests import Allocation, listing, request
from mosaicgpu.errors import KernelError, ResourceError
from mosaicgpu.integers import next_power_of_two
from mosaicgpu.layouts import TensorBuffer
from mosaicgpu.layouts.tensor_memory import CELL_BYTES, COLUMNS

FEWEST_COLUMNS = 32


@dataclass(frozen=True)
class TensorMemory:
    """Allocations by owner, as in shared memory. Their sizes and offsets count the bytes of one lane."""

    allocations: dict[object, Allocation]
    columns: int  # A power of two, as the hardware hands them out, or 0.
    collective: bool


def allocate_tensor(kernel: Kernel) -> TensorMemory:
    placed, end = {}, 0
    for op in kernel.body.walk():
        for key, wanted in tensor_requests(op):
            placed[key], end = replace(wanted, offset=end), end + wanted.nbytes
    if (used := end // CELL_BYTES) > COLUMNS:
        lines, largest = listing(placed.values(), CELL_BYTES)
        raise ResourceError(
            f"`{kernel.name}` needs {used:,} columns of tensor memory, but a block has {COLUMNS}.\n"
            f"By buffer, in columns:{lines}\nThe largest is made here:",
            largest.location,
            hint="use narrower tiles or fewer stages, or share columns with `ref.reinterpret`.",
        )
    return TensorMemory(placed, used and max(FEWEST_COLUMNS, next_power_of_two(used)), _is_collective(kernel))


def tensor_requests(op: Op) -> Iterator[tuple[object, Allocation]]:
    def columns(name: str, buffer: TensorBuffer, count: int = 1) -> Allocation:
        return request(op, name, repr(buffer), buffer.columns * CELL_BYTES, CELL_BYTES, count)

    if op.kind is tensor_memory.tmem:
        yield op.result, columns(op["name"], op["buffer"])
    elif op.kind is rings.ring:
        for position, buffer in enumerate(op["buffers"]):
            if isinstance(buffer, TensorBuffer):
                yield (op.result, position), columns(f"{op['name']}[{position}]", buffer, op["stages"])


def _is_collective(kernel: Kernel) -> bool:
    """Tensor memory is allocated either by single blocks or by pairs, and every instruction must say the same."""
    ops = (op for op in kernel.body.walk() if op.kind.feature == "tcgen05")
    issued = [op for op in ops if "collective" in (*op.kind.defaults, *op.attributes)]
    for op in issued:
        if op["collective"] != issued[0]["collective"]:
            this, that = ("is", "is not") if op["collective"] else ("is not", "is")
            raise KernelError(
                f"This op {this} collective, and one kernel cannot mix collective and single forms of tcgen05.",
                op.location,
                related=[(f"This one {that}:", issued[0].location)],
                hint="pass the same `collective=` to every `mma`, `copy` and `commit`.",
            )
    return any(op["collective"] for op in issued)
