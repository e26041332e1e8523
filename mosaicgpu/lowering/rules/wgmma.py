"""Rules for Hopper's tensor cores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import arithmetic, wgmma
from mosaicgpu.dialect.types import AccumulatorType, ArrayType
from mosaicgpu.layouts.fragments import left_offsets
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.operands import STEP_BYTES, Operand
from mosaicgpu.lowering.addresses import Address
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import types
from mosaicgpu.nvvm import wgmma as instructions
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.matrix_descriptors import Descriptor, descriptor
from mosaicgpu.nvvm.packing import pack, unpack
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
    registers = instructions.register_types(array.dtype, array.shape[1])
    rows = range(0, array.shape[0], wgmma.ROWS * context.group.warps // WARPGROUP_WARPS)
    bands = {row: [e.variable(type) for type in registers] for row in rows}
    for band in bands.values():
        _assign(e, band, [type(0) for type in registers])
    return _Accumulator(bands)


@rule(wgmma.mma)
def _mma(
    context: Context,
    op: Op,
    accumulator: _Accumulator,
    a: Address | FragmentedArray,
    b: Address,
    accumulate: FragmentedArray,
) -> None:
    e, result, right = context.emitter, op.operands[0].type_as(AccumulatorType).array, op.operands[2].ref
    operands, depths = (
        wgmma.plan_operands(*op.operands[1:3]),
        range(0, right.shape[0], STEP_BYTES // right.dtype.itemsize),
    )
    corners: list[Coord] = [(row, k) for row in accumulator.bands for k in depths]
    first_b = descriptor(e, operands[1], b.offset)
    left: Mapping[Coord, Descriptor | list[ir.Value]]
    if isinstance(a, FragmentedArray):
        left = words = {corner: _operand_words(e, a, *corner) for corner in corners}
        a_dtype, a_words = a.type.dtype, [word for each in words.values() for word in each]
    else:
        left, a_dtype, a_words = _descriptors(context, op, a, operands[0], corners), op.operands[1].ref.dtype, []

    # An accumulator that is surely overwritten is no input, so its registers are free until now.
    flag = op.operands[3].op
    overwrites = flag is not None and flag.kind is arithmetic.constant and not flag["value"]
    held = [] if overwrites else [e.builder.load(variable) for band in accumulator.bands.values() for variable in band]
    held = instructions.fence(e, held, a_words)
    for row, variables in accumulator.bands.items():
        registers, held = held[: len(variables)], held[len(variables) :]
        for k in depths:
            registers = instructions.mma(
                e,
                registers,
                left[row, k],
                first_b.advanced(right.memory.offset((k, 0))),
                types.I1(1) if k else accumulate.scalar,
                operands=operands,
                columns=result.shape[1],
                dtypes=(result.dtype, a_dtype, right.dtype),
            )
        _assign(e, variables, registers)
    instructions.commit(e)


def _operand_words(e: Emitter, a: FragmentedArray, first_row: int, k: int) -> list[ir.Value]:
    offsets = left_offsets(first_row, k, a.type.dtype.itemsize)
    return pack(e, [a.registers[offset] for offset in offsets], a.type.dtype)


def _descriptors(
    context: Context, op: Op, a: Address, operand: Operand | None, corners: Sequence[Coord]
) -> dict[Coord, Descriptor]:
    assert operand is not None
    memory = op.operands[1].ref.memory
    warpgroup = context.group.warp // WARPGROUP_WARPS if context.group.warps > WARPGROUP_WARPS else 0
    own_rows = a.offset + memory.axis_offset(0, warpgroup * wgmma.ROWS)
    first = descriptor(context.emitter, operand, own_rows)
    return {corner: first.advanced(memory.offset(corner)) for corner in corners}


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
        if array.dtype.itemsize < 4:
            values = unpack(e, values, array.dtype)
        registers.update(zip(_band_offsets(row, array), values, strict=True))
    return FragmentedArray(array, registers)


@rule(wgmma.write)
def _write(context: Context, op: Op, accumulator: _Accumulator, array: FragmentedArray) -> None:
    e, dtype = context.emitter, array.type.dtype
    for row, variables in accumulator.bands.items():
        values = [array.registers[offset] for offset in _band_offsets(row, array.type)]
        _assign(e, variables, pack(e, values, dtype) if dtype.itemsize < 4 else values)
