"""Integers in emitted code, with Python's operators, so that address arithmetic reads as arithmetic."""

from __future__ import annotations

from typing import TypeAlias

from llvmlite import ir


class Word:
    """An LLVM integer. Division and right shifts take it to be non-negative; the narrower of two is sign-extended."""

    __slots__ = ("_builder", "value")

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self._builder = builder
        self.value = value

    @property
    def bits(self) -> int:
        return int(self.value.type.width)

    def resized(self, bits: int, *, signed: bool = True) -> Word:
        builder = self._builder
        convert = builder.trunc if bits < self.bits else builder.sext if signed else builder.zext
        return Word(builder, convert(self.value, ir.IntType(bits)))

    def compare(self, relation: str, other: Integer, *, signed: bool = True) -> ir.Value:
        compare = self._builder.icmp_signed if signed else self._builder.icmp_unsigned
        return compare(relation, *self._operands(other))

    def halved(self) -> Word:
        """Rounded down, for negative values too."""
        return self._apply("ashr", 1)

    def __add__(self, other: Integer) -> Integer:
        return self._apply("add", other, identity=0)

    def __sub__(self, other: Integer) -> Integer:
        return self._apply("sub", other, identity=0)

    def __mul__(self, other: Integer) -> Integer:
        return 0 if other == 0 else self._apply("mul", other, identity=1)

    def __floordiv__(self, other: Integer) -> Integer:
        return self._apply("udiv", other, identity=1)

    def __mod__(self, other: Integer) -> Integer:
        return 0 if other == 1 else self._apply("urem", other)

    def __and__(self, other: Integer) -> Integer:
        return 0 if other == 0 else self._apply("and_", other, identity=-1)

    def __or__(self, other: Integer) -> Integer:
        return self._apply("or_", other, identity=0)

    def __xor__(self, other: Integer) -> Integer:
        return self._apply("xor", other, identity=0)

    def __lshift__(self, other: Integer) -> Integer:
        return self._apply("shl", other, identity=0)

    def __rshift__(self, other: Integer) -> Integer:
        return self._apply("lshr", other, identity=0)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def _operands(self, other: Integer) -> tuple[ir.Value, ir.Value]:
        if isinstance(other, int):
            mine = self if other.bit_length() < self.bits else self.resized(64)
            return mine.value, ir.Constant(mine.value.type, other)
        bits = max(self.bits, other.bits)
        return self.resized(bits).value, other.resized(bits).value

    def _apply(self, instruction: str, other: Integer, identity: int | None = None) -> Word:
        if other == identity:
            return self
        return Word(self._builder, getattr(self._builder, instruction)(*self._operands(other)))


Integer: TypeAlias = Word | int  # What is known while compiling stays a Python integer.
