"""Rules for Blackwell's tensor cores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mosaicgpu.dialect.ir import Op, Value
from mosaicgpu.dialect.ops import tcgen05
from mosaicgpu.dialect.ops.peers import Team
from mosaicgpu.layouts.operands import Operand
from mosaicgpu.layouts.tensor_memory import CELL_BYTES
from mosaicgpu.lowering.addresses import Address, Barrier, cell_address, in_bytes
from mosaicgpu.lowering.clusters import pair_leader, team_mask
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import tcgen05 as instructions
from mosaicgpu.nvvm.matrix_descriptors import Descriptor, descriptor
from mosaicgpu.nvvm.types import I1
from mosaicgpu.nvvm.words import Integer


@contextlib.contextmanager
def _issuing(context: Context, op: Op) -> Iterator[None]:
    """A commit covers only its own thread's work, so it is always the same thread."""
    with pair_leader(context, op["collective"]), context.one_thread():
        yield


def _descriptor(context: Context, ref: Value, address: Address, operand: Operand) -> Descriptor:
    return descriptor(context.emitter, operand, in_bytes(address.offset, ref.ref.memory), version=1)


def _bytes_along(ref: Value, axis: int, index: int) -> int:
    return ref.ref.memory.axis_offset(axis, index) // ref.ref.memory.per_byte


def _scale(context: Context, ref: Value, address: Address, block: int) -> tuple[Integer, Integer]:
    offset = ref.ref.memory.axis_offset(1, block)
    return cell_address(context, ref, address, offset), (address.offset + offset) % CELL_BYTES


@rule(tcgen05.mma)
def _mma(
    context: Context,
    op: Op,
    accumulator: Address,
    a: Address,
    b: Address,
    accumulate: FragmentedArray,
    *scales: Address,
) -> None:
    product, (result, left, right, _, *scale_refs) = tcgen05.product_of(op), op.operands
    assert product.b is not None
    with _issuing(context, op):
        target = cell_address(context, result, accumulator)
        first_a = cell_address(context, left, a) if product.a is None else _descriptor(context, left, a, product.a)
        first_b = _descriptor(context, right, b, product.b)
        for k in range(0, right.ref.shape[0], product.depth):
            block = k // (product.block or 1)
            cells = [_scale(context, ref, address, block) for ref, address in zip(scale_refs, scales, strict=True)]
            adds = I1(1) if k else accumulate.scalar
            a_bytes, b_bytes = _bytes_along(left, -1, k), _bytes_along(right, 0, k)
            a_at = first_a.advanced(a_bytes) if isinstance(first_a, Descriptor) else first_a + a_bytes // CELL_BYTES
            instructions.mma(context.emitter, product, target, a_at, first_b.advanced(b_bytes), cells, adds)


@rule(tcgen05.copy)
def _copy(context: Context, op: Op, source: Address, destination: Address) -> None:
    plan = tcgen05.plan_copy(*op.operands)
    with _issuing(context, op):
        first = _descriptor(context, op.operands[0], source, plan.source)
        target = cell_address(context, op.operands[1], destination)
        for byte, column in plan.starts:
            instructions.copy(context.emitter, plan.shape, first.advanced(byte), target + column, op["collective"])


@rule(tcgen05.commit)
def _commit(context: Context, op: Op, barrier: Barrier) -> None:
    team = Team.along(op.scope.launch.cluster, [op["multicast"]], paired=op["collective"])
    with _issuing(context, op):
        instructions.commit(context.emitter, barrier.pointer, team_mask(context, team), op["collective"])


@rule(tcgen05.fence)
def _fence(context: Context, op: Op) -> None:
    instructions.fence(context.emitter, after_sync=op["after_sync"])
