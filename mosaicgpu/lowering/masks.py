"""Masks, as the instructions of a transfer see them."""

from __future__ import annotations

import functools

from llvmlite import ir

from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.transfer import Transfer
from mosaicgpu.lowering.fragmented import FragmentedArray


def covers_whole_vectors(mask: FragmentedArray, plan: Transfer) -> bool:
    """Whether one predicate serves each instruction, as it does when the mask is broadcast along the vectors."""
    registers = mask.registers
    return all(registers[offset] is registers[corner] for corner in plan.corners for offset in plan.registers(corner))


def splits_no_vector(builder: ir.IRBuilder, mask: FragmentedArray, plan: Transfer) -> ir.Value:
    """The same at run time, in this thread."""
    pairs = ((mask.registers[c], mask.registers[offset]) for c in plan.corners for offset in plan.registers(c))
    alike = (builder.icmp_unsigned("==", a, b) for a, b in dict.fromkeys(pairs) if a is not b)
    return functools.reduce(builder.and_, alike)


def predicate_at(mask: FragmentedArray | None, corner: Coord) -> ir.Value | None:
    return None if mask is None else mask.registers[corner]


def both(builder: ir.IRBuilder, a: ir.Value | None, b: ir.Value | None) -> ir.Value | None:
    """None stands for true."""
    return b if a is None else a if b is None else builder.and_(a, b)
