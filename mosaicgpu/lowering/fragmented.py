"""A value as each thread sees it: the fragment in its own registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.types import ArrayType, scalar_type
from mosaicgpu.dtypes import DType
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts.gf2 import Coord


@dataclass(frozen=True)
class FragmentedArray:
    """One LLVM scalar for each register, keyed by its offset: the element that it holds in thread 0.

    Because layouts are linear, whatever is done to offsets here is done to the elements of every thread.
    """

    type: ArrayType
    registers: Mapping[Coord, ir.Value]

    @staticmethod
    def build(type: ArrayType, register: Callable[[Coord], ir.Value]) -> FragmentedArray:
        """The array whose register at each offset is `register(offset)`."""
        return FragmentedArray(type, {offset: register(offset) for offset in _offsets(type)})

    @staticmethod
    def of(type: ArrayType, values: Iterable[ir.Value]) -> FragmentedArray:
        """The array with these registers, in row-major order."""
        offsets, registers = _offsets(type), list(values)
        if len(registers) != len(offsets):
            raise LayoutError(f"Each thread holds {len(offsets)} registers of this {type}, not {len(registers)}.")
        return FragmentedArray(type, dict(zip(offsets, registers, strict=True)))

    @property
    def values(self) -> list[ir.Value]:
        """The registers, in row-major order."""
        return [self.registers[offset] for offset in _offsets(self.type)]

    @property
    def scalar(self) -> ir.Value:
        """The one register of a value of shape ()."""
        return self.registers[()]

    def map(self, type: ArrayType, function: Callable[..., ir.Value], *others: FragmentedArray) -> FragmentedArray:
        """Applies `function` register by register, once for each distinct set of operands."""
        return map_distinct(type, lambda *columns: list(map(function, *columns)), self, *others)


def from_scalar(value: ir.Value, dtype: DType) -> FragmentedArray:
    return FragmentedArray(scalar_type(dtype), {(): value})


def rearranged(array: FragmentedArray, type: ArrayType, source: Callable[[Coord], Coord]) -> FragmentedArray:
    """Renames registers: the one at each offset of the result is the array's at `source(offset)`."""
    return FragmentedArray.build(type, lambda offset: array.registers[source(offset)])


def repeated(array: FragmentedArray, type: ArrayType) -> FragmentedArray:
    shape = array.type.shape
    return rearranged(array, type, lambda offset: tuple(map(operator.mod, offset, shape)))


def _offsets(type: ArrayType) -> tuple[Coord, ...]:
    if not isinstance(type, ArrayType):
        raise KernelError(f"Expected an `ArrayType`, but got {type!r}.")
    return type.layout.offsets(type.shape)


def map_distinct(
    type: ArrayType, function: Callable[..., Sequence[ir.Value]], *arrays: FragmentedArray
) -> FragmentedArray:
    """Hands `function` a list of registers from each array, in row-major order, less the repeats of a broadcast."""
    _offsets(type)
    for array in arrays:
        if (array.type.shape, array.type.layout) != (type.shape, type.layout):
            raise LayoutError(f"A {array.type} in {array.type.layout} does not line up with a {type} in {type.layout}.")
    rows = list(zip(*(array.values for array in arrays), strict=True))
    keys = [tuple(map(id, row)) for row in rows]
    distinct = dict(zip(keys, rows, strict=True))
    results = dict(zip(distinct, function(*map(list, zip(*distinct.values(), strict=True))), strict=True))
    return FragmentedArray.of(type, map(results.__getitem__, keys))
