"""Parses attributes and types, and holds attributes to what their op declares."""

from __future__ import annotations

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mosaicgpu.dialect.ir import Role
from mosaicgpu.dialect.ops.custom import Rule
from mosaicgpu.dialect.ops.roles import check_budget, check_groups
from mosaicgpu.dialect.text.tokens import Line
from mosaicgpu.dialect.types import (
    AccumulatorType,
    ArrayType,
    BarrierKind,
    BarrierType,
    RefType,
    RingType,
    Space,
    Type,
    scalar_type,
)
from mosaicgpu.dtypes import DType, bit_width, named_type
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.layouts import Buffer, Layout, MemoryLayout, Swizzle, TensorBuffer, Tile, Transpose
from mosaicgpu.layouts.memory import SWIZZLE_UNIT, Digit
from mosaicgpu.layouts.tensor_memory import TensorLayout

T = TypeVar("T")

_WORDS = {"none": None, "true": True, "false": False}
_FLOAT = r"-?(inf|nan|\d{1,30}(\.\d{0,30})?(e[-+]?\d{1,3})?)"


def brief(value: Any) -> str:
    """Through aliases, a short line can stand for a vast attribute."""
    return "a list" if isinstance(value, tuple) and not all(isinstance(x, int) for x in value) else f"{value!r:.80}"


class Attributes:
    """Reads attributes from a line. `aliases` has what each `#name` stands for."""

    def __init__(self, line: Line, aliases: Mapping[str, Any]) -> None:
        self._line, self._aliases = line, aliases

    def dictionary(self, brackets: str = "{}") -> dict[str, Any]:
        def entry() -> tuple[str, Any]:
            key = self._line.take("the name of an attribute", r"[a-z_]+")
            self._line.expect("=")
            return key, self.attribute()

        entries = self._line.bracketed(brackets, entry)
        if len(dict(entries)) < len(entries):
            raise KernelError("An attribute is given twice.")
        return dict(entries)

    def attribute(self) -> Any:
        line, token = self._line, self._line.next
        if token == "[":
            return tuple(line.bracketed("[]", self.attribute))
        if token.startswith('"'):
            return line.string()
        if re.fullmatch(r"-?\d+", token, re.ASCII):
            return line.integer()
        if re.fullmatch(_FLOAT, token, re.ASCII):
            return float(line.take("a number"))
        if token in _WORDS or token in self._aliases:
            return (_WORDS if token in _WORDS else self._aliases)[line.take("a name")]
        if line.skip("loc"):
            return self._location()
        if token.startswith("#mg."):
            return self._compound(line.take("an attribute"))
        if named_type(token) is None:
            line.fail("an attribute")
        return named_type(line.take("an element type"))

    def of_kind(self, kind: type[T], what: str) -> T:
        if not isinstance(value := self.attribute(), kind):
            raise KernelError(f"Expected {what}, but found {brief(value)}.")
        return value

    def type(self) -> Type:
        line = self._line
        if line.skip("!mg.barrier"):
            return self._one_in_brackets(self._barrier) if line.next == "<" else BarrierType()
        if not line.next.startswith("!"):
            shape, dtype = self._shaped()
            if shape:
                raise KernelError("The type of an array is written `!mg.array<shape, layout>`.")
            return scalar_type(dtype)
        return self._one_in_brackets(getattr(self, "_" + line.take("a type", r"!mg\.(array|ref|accumulator|ring)")[4:]))

    def _one_in_brackets(self, parse: Callable[[], T]) -> T:
        found = self._line.bracketed("<>", parse)
        if len(found) != 1:
            raise KernelError(f"Expected one entry between `<` and `>`, but found {len(found)}.")
        return found[0]

    def _array(self) -> ArrayType:
        shape, dtype = self._shaped()
        self._line.expect(",")
        return ArrayType(shape, dtype, self.of_kind(Layout, "a layout"))

    def _barrier(self) -> BarrierType:
        line = self._line
        if line.next.isdigit():
            return BarrierType(count=line.integer())
        kind = BarrierKind(line.take("a kind of barrier", "|".join(kind.value for kind in BarrierKind)))
        return BarrierType(kind, line.integer() if line.skip(",") else None)

    def _ref(self) -> RefType:
        line, (shape, dtype) = self._line, self._shaped()
        line.expect(",")
        space = Space(line.take("a memory space", "|".join(space.value for space in Space)))
        line.expect(",")
        if readonly := line.skip("readonly"):
            line.expect(",")
        memory = self.of_kind(functools.partial, "a memory layout")
        return RefType(space, dtype, memory(shape=shape, bits=bit_width(dtype)), writable=not readonly)

    def _accumulator(self) -> AccumulatorType:
        self._line.expect("!mg.array")
        return AccumulatorType(self._one_in_brackets(self._array))

    def _ring(self) -> RingType:
        stages = self._line.integer()
        self._line.expect("x")
        return RingType(tuple(self._line.bracketed("[]", self._slot_buffer)), stages)

    def _slot_buffer(self) -> Buffer | TensorBuffer:
        if not isinstance(value := self.attribute(), Buffer | TensorBuffer):
            raise KernelError(f"Expected a buffer, but found {brief(value)}.")
        return value

    def _shaped(self) -> tuple[tuple[int, ...], DType]:
        token = self._line.take("a type", r"(\d{1,18}x){0,32}[a-z]\w*")
        *extents, name = re.split(r"(?<=\d)x", token)
        if (dtype := named_type(name)) is None or not all(map(str.isdigit, extents)):
            raise KernelError(f"There is no element type {name[:40]!r}.")
        return tuple(map(int, extents)), dtype

    def _location(self) -> Location:
        line = self._line
        line.expect("(")
        if line.next in self._aliases:
            location = self.of_kind(Location, "a location")
        else:
            file = line.string()
            line.expect(":")
            number = line.integer()
            line.expect(":")
            column = line.integer()
            location = Location(file, number, column - 1 if column > 0 else None)
        line.expect(")")
        return location

    def _compound(self, name: str) -> Any:
        match name:
            case "#mg.layout":
                return call_with(_layout, name, self.dictionary("<>"))
            case "#mg.memory":
                return call_with(_memory, name, self.dictionary("<>"))
            case "#mg.tensor_memory":
                return call_with(_tensor_memory, name, self.dictionary("<>"))
            case "#mg.tensor_buffer":
                return call_with(_tensor_buffer, name, self.dictionary("<>"))
            case "#mg.role":
                return call_with(_role, name, self.dictionary("<>"))
            case "#mg.rule":
                return Rule(self._one_in_brackets(self._line.string))
            case "#mg.type":
                return self._one_in_brackets(self.type)
            case "#mg.buffer":
                return self._one_in_brackets(self._buffer)
        raise KernelError(f"There is no attribute {name[:40]!r}.")

    def _buffer(self) -> Buffer:
        line, transforms, (shape, dtype) = self._line, list[Any](), self._shaped()
        while line.skip(","):
            kind = line.take("`tile`, `transpose` or `swizzle`", "tile|transpose|swizzle")
            if kind == "swizzle":
                transforms.append(Swizzle(line.integer(), unit=line.integer() if line.skip("unit") else SWIZZLE_UNIT))
            else:
                transforms.append((Tile if kind == "tile" else Transpose)(*line.bracketed("[]", line.integer)))
        return Buffer(shape, dtype, transforms)


Bases = tuple[tuple[int, ...], ...]
Digits = tuple[tuple[tuple[int, int], ...], ...]


def _layout(*, registers: Bases, lanes: Bases, warps: Bases) -> Layout:
    return Layout(registers=registers, lanes=lanes, warps=warps)


def _memory(
    *, digits: Digits, swizzle: int, alignment: int, row_alignment: int, swizzle_unit: int = SWIZZLE_UNIT
) -> functools.partial[MemoryLayout]:
    """A memory layout gets its shape and element width from each type that uses it."""
    axes = tuple(tuple(Digit(*digit) for digit in axis) for axis in digits)
    return functools.partial(
        MemoryLayout,
        digits=axes,
        swizzle=swizzle,
        alignment=alignment,
        row_alignment=row_alignment,
        swizzle_unit=swizzle_unit,
    )


def _tensor_memory(
    *, digits: Digits, alignment: int, row_alignment: int, column_alignment: int, copies: int, packed: bool
) -> functools.partial[TensorLayout]:
    common = _memory(digits=digits, swizzle=0, alignment=alignment, row_alignment=row_alignment).keywords
    return functools.partial(TensorLayout, **common, column_alignment=column_alignment, copies=copies, packed=packed)


def _tensor_buffer(
    *, shape: tuple[int, ...], dtype: DType, split: int, copies: int, packed: bool, holds_scales: bool
) -> TensorBuffer:
    if holds_scales:
        return TensorBuffer.scales(shape, dtype, split=split)
    return TensorBuffer(shape, dtype, split=split, copies=copies, packed=packed)


def _role(*, name: str, warps: int, copies: int, registers: int | None, groups: int = 1) -> Role:
    if min(warps, copies, groups) < 1:
        raise KernelError("A role has at least one warp, one copy and one group.")
    check_budget(registers)
    check_groups(role := Role(name, warps, copies, registers, groups))
    return role


def call_with(function: Callable[..., T], name: str, attributes: Mapping[str, Any]) -> T:
    check_arguments(function, name, (), attributes)
    return function(**attributes)


def check_arguments(function: Callable[..., Any], name: str, operands: Any, attributes: Mapping[str, Any]) -> None:
    """Holds a call to the function's own signature, so that no op needs parsing rules of its own."""
    signature, hints = _declaration(function)
    keywords = [key for key, parameter in signature.parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]
    for key, value in attributes.items():
        if key not in keywords:
            raise KernelError(f"{name} has no attribute `{key:.40}`. It has: {', '.join(keywords) or 'none'}.")
        if key != "regions" and not conforms(value, hints[key]):
            raise KernelError(
                f"The `{key}` of {name} must be {signature.parameters[key].annotation}, not {brief(value)}."
            )
    try:
        signature.bind(*operands, **attributes)
    except TypeError as error:
        raise KernelError(f"{name} is given the wrong operands or attributes: {error}.") from None


@functools.cache
def _declaration(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(function), typing.get_type_hints(function)


def declared(function: Callable[..., Any], key: str) -> Any:
    return _declaration(function)[1].get(key)


def conforms(value: Any, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(conforms(value, part) for part in parts)
    if origin is tuple and isinstance(value, tuple):
        each = parts[:1] * len(value) if parts[-1] is Ellipsis else parts
        return len(each) == len(value) and all(map(conforms, value, each))
    return type(value) is int if origin is int else isinstance(value, origin)
