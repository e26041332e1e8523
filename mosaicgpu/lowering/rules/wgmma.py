"""Rules for Hopper's tensor cores."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import wgmma
from mosaicgpu.dialect.types import AccumulatorType, ArrayType
from mosaicgpu.dtypes import F32
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.operands import STEP_BYTES
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import types
from mosaicgpu.nvvm import wgmma as instructions
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.packing import unpack
from mosaicgpu.targets import WARPGROUP_WARPS


@dataclass(frozen=True)
class _Accumulator:
    """For each band of rows that one instruction of each warpgroup covers: its first row, and its variables."""

    bands: dict[int, list[ir.Value]]


def _band_offsets(first_row: int, array: ArrayType) -> list[Coord]:
    """A thread's elements in the order of the instruction's registers."""
    columns = range(0, array.shape[1], 8)
    return [(first_row + row, column + half) for column in columns for row in (0, 8) for half in (0, 1)]


def _assign(e: Emitter, variables: list[ir.Value], values: list[ir.Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        e.builder.store(value, variable)


@rule(wgmma.accumulator)
def _accumulator(context: Context, op: Op) -> _Accumulator:
    e, array = context.emitter, op.result.type_as(AccumulatorType).array
    zero = types.F32(0) if array.dtype == F32 else types.I32(0)  # Halves are held in pairs.
    count = len(_band_offsets(0, array)) * array.dtype.itemsize // 4
    rows = range(0, array.shape[0], wgmma.ROWS * context.group.warps // WARPGROUP_WARPS)
    bands = {row: [e.variable(zero.type) for _ in range(count)] for row in rows}
    for band in bands.values():
        _assign(e, band, [zero] * count)
    return _Accumulator(bands)


@rule(wgmma.mma)
def _mma(
    context: Context, op: Op, accumulator: _Accumulator, a: Address, b: Address, accumulate: FragmentedArray
) -> None:
    e, result = context.emitter, op.operands[0].type_as(AccumulatorType).array
    left, right = (operand.ref for operand in op.operands[1:3])
    operands = wgmma.plan_operands(*op.operands[1:3])
    warpgroup = context.group.warp // WARPGROUP_WARPS if context.group.warps > WARPGROUP_WARPS else 0
    own_rows = a.offset + left.memory.axis_offset(0, warpgroup * wgmma.ROWS)
    first_a = instructions.descriptor(e, operands[0], context.shared_pointer(own_rows))
    first_b = instructions.descriptor(e, operands[1], context.shared_pointer(b.offset))

    loaded = instructions.fence(e, [e.builder.load(v) for band in accumulator.bands.values() for v in band])
    for row, variables in accumulator.bands.items():
        registers, loaded = loaded[: len(variables)], loaded[len(variables) :]
        for k in range(0, left.shape[1], STEP_BYTES // left.dtype.itemsize):
            descriptors = (
                instructions.advanced(first_a, left.memory.offset((row, k))),
                instructions.advanced(first_b, right.memory.offset((k, 0))),
            )
            registers = instructions.mma(
                e,
                registers,
                operands,
                descriptors,
                types.I1(1) if k else accumulate.scalar,
                columns=result.shape[1],
                operand_dtype=left.dtype,
                result_dtype=result.dtype,
            )
        _assign(e, variables, registers)
    instructions.commit(e)


@rule(wgmma.wait)
def _wait(context: Context, op: Op) -> None:
    instructions.wait(context.emitter, op["pending"])


@rule(wgmma.read)
def _read(context: Context, op: Op, accumulator: _Accumulator) -> FragmentedArray:
    e, array = context.emitter, op.result.array
    registers: dict[Coord, ir.Value] = {}
    for row, variables in accumulator.bands.items():
        values = instructions.pin(e, [e.builder.load(variable) for variable in variables])
        # Were the old values to live on, LLVM would copy them, and ptxas serialises wgmma around such copies.
        _assign(e, variables, values)
        if array.dtype != F32:
            values = unpack(e, values, array.dtype)
        registers.update(zip(_band_offsets(row, array), values, strict=True))
    return FragmentedArray(array, registers)
