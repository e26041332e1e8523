"""How large a kernel and its launch may be."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mosaicgpu.dialect.ir import Launch, Op
from mosaicgpu.dialect.ops import arithmetic, arrays, cp_async, custom, mma, reductions, tcgen05
from mosaicgpu.dialect.types import ArrayType, Type
from mosaicgpu.errors import KernelError, ResourceError
from mosaicgpu.layouts.fragments import DEPTH
from mosaicgpu.layouts.register import register_count

MAX_OPS = 50_000
MAX_REGISTER_OPS = 500_000  # An op counts for each element that a thread holds of its results or largest operand.
EXACT_FUNCTION_OPS = 32  # Each is inlined, and about this long.
TCGEN05_OPS = 4  # An instruction, with its descriptors and addresses.
PTX_INSTRUCTION_LENGTH = 32


@dataclass
class Size:
    """Compile time is linear in both measures, so their limits also bound it."""

    ops: int = 0
    register_ops: int = 0

    def add(self, op: Op) -> None:
        self.ops += 1
        operands, results = ([_elements(value.type) for value in values] for values in (op.operands, op.results))
        read = 0 if op.kind is arrays.slice_ and arrays.slice_move(op) else max(operands, default=0)
        if op.kind is cp_async.load:
            read = _elements(cp_async.moved_type(op))
        self.register_ops += max(1, sum(results), read) * _weight(op)
        if self.ops > MAX_OPS or self.register_ops > MAX_REGISTER_OPS:
            limit = f"{MAX_OPS:,} ops" if self.ops > MAX_OPS else f"{MAX_REGISTER_OPS:,} operations in each thread"
            raise ResourceError(
                f"Here the kernel grows past the limit of {limit}.",
                hint="Python loops unroll: run long ones on the device with `mg.loop` or `mg.fori_loop`.",
            )


def _elements(type: Type) -> int:
    return register_count(type.layout, type.shape) if isinstance(type, ArrayType) else 0


def _weight(op: Op) -> int:
    """About how many instructions an op emits for one element."""
    if op.kind is reductions.reduce:
        return 1 + sum(map(_weight, op.regions[0].ops))
    if op.kind is mma.mma:
        return 1 + op.operands[0].array.shape[1] // DEPTH
    if op.kind is tcgen05.mma:
        return TCGEN05_OPS * op.operands[2].ref.shape[0] // tcgen05.product_of(op).depth
    if op.kind is tcgen05.copy:
        return TCGEN05_OPS * len(tcgen05.plan_copy(*op.operands).starts)
    if op.kind is custom.inline_ptx:
        return 1 + len(op["text"]) // PTX_INSTRUCTION_LENGTH
    return EXACT_FUNCTION_OPS if op.kind is arithmetic.math_ and not op["approx"] else 1


def check_launch(launch: Launch) -> None:
    target = launch.target
    if launch.warps > target.warps:
        raise ResourceError(f"A block has at most {target.warps} warps, not {launch.warps}.")
    if any(size > limit for size, limit in zip(launch.grid, target.grid, strict=True)):
        raise ResourceError(f"The grid {launch.grid} exceeds CUDA's limit of {target.grid}.")
    if math.prod(launch.cluster) > target.cluster_blocks:
        raise ResourceError(f"A cluster has at most {target.cluster_blocks} blocks, but this is {launch.cluster}.")
    if any(size % part for size, part in zip(launch.grid, launch.cluster, strict=True)):
        raise KernelError(
            f"Clusters of {launch.cluster} blocks do not divide the grid {launch.grid}.",
            hint="round the grid up. It counts blocks, not clusters.",
        )
