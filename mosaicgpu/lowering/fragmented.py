"""A value as each thread sees it: the fragment in its own registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from llvmlite import ir

from mosaicgpu.dialect.types import ArrayType, scalar_type
from mosaicgpu.dtypes import DType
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
        return FragmentedArray(type, {offset: register(offset) for offset in type.layout.offsets(type.shape)})

    @staticmethod
    def of(type: ArrayType, values: Iterable[ir.Value]) -> FragmentedArray:
        """Takes registers in the order of `values`, which is row-major."""
        return FragmentedArray(type, dict(zip(type.layout.offsets(type.shape), values, strict=True)))

    @staticmethod
    def from_scalar(value: ir.Value, dtype: DType) -> FragmentedArray:
        return FragmentedArray(scalar_type(dtype), {(): value})

    @property
    def values(self) -> list[ir.Value]:
        return [self.registers[offset] for offset in self.type.layout.offsets(self.type.shape)]

    @property
    def scalar(self) -> ir.Value:
        return self.registers[()]

    def map(self, type: ArrayType, function: Callable[..., ir.Value], *others: FragmentedArray) -> FragmentedArray:
        """Applies `function` register by register, once for each distinct set of operands."""
        done: dict[tuple[int, ...], ir.Value] = {}

        def register(offset: Coord) -> ir.Value:
            operands = [array.registers[offset] for array in (self, *others)]
            if (key := tuple(map(id, operands))) not in done:
                done[key] = function(*operands)
            return done[key]

        return FragmentedArray.build(type, register)

    def rearranged(self, type: ArrayType, source: Callable[[Coord], Coord]) -> FragmentedArray:
        """Renames registers: the one at each offset of the result is this array's at `source(offset)`."""
        return FragmentedArray.build(type, lambda offset: self.registers[source(offset)])

    def broadcast(self, type: ArrayType) -> FragmentedArray:
        shape = self.type.shape
        return self.rearranged(type, lambda offset: tuple(map(operator.mod, offset, shape)))

    def fold(
        self, type: ArrayType, result: Callable[[Coord], Coord], combine: Callable[[ir.Value, ir.Value], ir.Value]
    ) -> FragmentedArray:
        """Combines, within each thread, the registers whose offsets have the same `result`."""
        groups: dict[Coord, list[ir.Value]] = {}
        for offset, value in sorted(self.registers.items(), key=operator.itemgetter(0)):
            groups.setdefault(result(offset), []).append(value)

        def tree(values: list[ir.Value]) -> ir.Value:
            half = len(values) // 2  # A tree has shorter dependency chains than a line, and rounds less.
            return combine(tree(values[:half]), tree(values[half:])) if half else values[0]

        return FragmentedArray.build(type, lambda offset: tree(groups[offset]))
