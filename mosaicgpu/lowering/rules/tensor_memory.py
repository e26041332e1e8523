"""Rules for buffers in tensor memory, and for their loads and stores."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import tensor_memory
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.register import LANE_BITS, copy_bits
from mosaicgpu.layouts.tensor_transfers import WARPGROUP_BITS, TensorTransfer, plan_tensor_transfer
from mosaicgpu.lowering.addresses import Address, cell_address
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import tcgen05
from mosaicgpu.nvvm.packing import pack, reinterpreted, unpack
from mosaicgpu.nvvm.words import Integer

WORKING_REGISTERS = 18  # What ptxas needs beside an instruction's own.


@rule(tensor_memory.tmem)
def _tmem(context: Context, op: Op) -> Address:
    return Address.of_buffer(context, op.result, op.result.ref)


def _planned(context: Context, op: Op, address: Address, layout: Layout) -> tuple[TensorTransfer, Integer]:
    """The instructions, and the address from which this warp counts theirs."""
    registers = context.group.registers
    most = min(registers // 2, registers - WORKING_REGISTERS)  # ptxas cannot spill within an instruction.
    plan = plan_tensor_transfer(layout, tensor_memory.cells_of(op.operands[0]), 1 << most.bit_length() - 1)
    own = sum((context.group.warp >> bit & 1) * distance for bit, distance in enumerate(plan.warp_addresses))
    return plan, cell_address(context, op.operands[0], address) + own


@rule(tensor_memory.load)
def _load(context: Context, op: Op, address: Address) -> FragmentedArray:
    e, array, bits = context.emitter, op.result.array, op.operands[0].ref.memory.bits
    plan, first = _planned(context, op, address, array.layout)
    words = [tcgen05.load(e, plan, n, first + at, len(offsets) * bits // 32) for at, n, offsets in plan.instructions]
    tcgen05.wait(e, for_stores=False)
    values = reinterpreted(e, array.dtype, unpack(e, [word for each in words for word in each], array.dtype))
    offsets = (offset for instruction in plan.instructions for offset in instruction.offsets)
    return FragmentedArray(array, dict(zip(offsets, values, strict=True)))


@rule(tensor_memory.store)
def _store(context: Context, op: Op, address: Address, array: FragmentedArray) -> None:
    e, layout = context.emitter, array.type.layout
    plan, first = _planned(context, op, address, layout)
    # The warps of one warpgroup each have their own lanes. Of warpgroups that hold copies, the first stores.
    copies = copy_bits(layout, context.group.warps) >> WARPGROUP_BITS << WARPGROUP_BITS - LANE_BITS
    with e.when(e.compare(context.group.warp & copies, "==", 0) if copies else None):
        for at, repeats, offsets in plan.instructions:
            words = pack(e, [array.registers[offset] for offset in offsets], array.type.dtype)
            tcgen05.store(e, plan, repeats, first + at, words)
        tcgen05.wait(e, for_stores=True)
