"""Declarations of registers, variables and parameters, and their initial values."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.memory import MAX_SHARED_BYTES
from mosaicgpu.sim.text.constants import folded, integer_constant, literal_bits
from mosaicgpu.sim.text.syntax import Pointer, RegisterType, Scope, Variable
from mosaicgpu.sim.text.tokens import NAME, Cursor

# The card's limits, but for global memory, which the simulator has to allocate at each launch.
MAX_BYTES = {"param": 32764, "const": 1 << 16, "shared": MAX_SHARED_BYTES, "local": 1 << 19, "global": 1 << 28}
MAX_RANK = 16
MAX_VECTORS_IN_RANGE = 1024

SPACES = tuple(f".{space}" for space in ("reg", *MAX_BYTES))
_TYPE_BITS = {
    **{f".{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    **{".pred": 1, ".f16": 16, ".f16x2": 32, ".f32": 32, ".f64": 64, ".b128": 128},
}
_INITIAL_VALUE = re.compile(r"\s*+([^,;{}\s][^,;{}\n]*+)")
_MASKED = re.compile(r"0[xX][fF]{2}((?:00){0,7})\s*+\((.*)\)")
_POINTER = re.compile(rf"(?!WARP_SZ\b)(?:generic\s*+\(\s*+({NAME})\s*+\)|({NAME}))\s*+(?:\+(.+))?")


@dataclass(frozen=True)
class Element:
    """What a declaration says before its first name."""

    space: str
    type: str
    bits: int
    length: int  # Of a vector, or 1.
    alignment: int

    @property
    def size(self) -> int:
        return self.bits * self.length // 8


def read_element(cursor: Cursor) -> Element:
    alignment = _alignment(cursor)
    space = cursor.take()
    if space not in SPACES:
        raise Fault(f"expected a state space, but found '{space}'")
    skip_attributes(cursor)
    alignment = _alignment(cursor) or alignment
    length = int((cursor.accept(".v2", ".v4") or ".v1")[2])
    if cursor.peek() not in _TYPE_BITS:
        raise cursor.missing("a type that can be declared")
    name = cursor.take()
    bits = _TYPE_BITS[name]
    if bits * length > 128 or (bits == 1 and (length > 1 or space != ".reg")):
        raise Fault("a vector has at most 128 bits, and a predicate is a scalar register")
    if space == ".param" and cursor.accept(".ptr"):
        cursor.accept(".global", ".shared", ".const", ".local")
        _alignment(cursor)  # Of what the parameter points to.
    elif space == ".param":
        alignment = _alignment(cursor) or alignment
    return Element(space[1:], name[1:], bits, length, alignment or bits * length // 8)


def _alignment(cursor: Cursor) -> int | None:
    if not cursor.accept(".align"):
        return None
    alignment = cursor.number()
    if alignment.bit_count() != 1:
        raise Fault(f"the alignment {alignment} is not a power of two")
    return alignment


def skip_attributes(cursor: Cursor) -> None:
    """They say how the host shares a variable or a function."""

    def attribute() -> None:
        if cursor.expect(".managed", ".unified") == ".unified":
            cursor.expect("(")
            cursor.separated(lambda: cursor.number(bits=64))
            cursor.expect(")")

    if cursor.accept(".attribute"):
        cursor.expect("(")
        cursor.separated(attribute)
        cursor.expect(")")


def claim(name: str, scope: Scope) -> str:
    if scope.declares(name):
        raise Fault(f"{name} is defined twice")
    return name


def declare_register(cursor: Cursor, element: Element, scope: Scope) -> None:
    """Reads `name` or `name<count>`."""
    name, kind = cursor.name(), RegisterType(element.bits, "b" if element.type == "f16x2" else element.type[0])
    count = None
    if cursor.accept("<"):
        count = cursor.number()
        cursor.expect(">")
    if element.length > 1:
        if (count or 0) > MAX_VECTORS_IN_RANGE:
            raise Fault(f"a range has at most {MAX_VECTORS_IN_RANGE} vector registers")
        for vector in [name] if count is None else [f"{name}{index}" for index in range(count)]:
            scope.vectors[claim(vector, scope)] = components = tuple(f"{vector}.{c}" for c in "xyzw"[: element.length])
            scope.registers.update(dict.fromkeys(components, kind))
    elif count is None:
        scope.registers[claim(name, scope)] = kind
    elif name in scope.register_ranges:
        raise Fault(f"the range {name}<> is defined twice")
    else:
        scope.register_ranges[name] = count, kind


def read_variable(cursor: Cursor, element: Element, scope: Scope, *, external: bool = False) -> Variable:
    """Reads a name, its extents and its initial value. An open first extent counts as 0."""
    name = cursor.name()
    extents: list[int] = []
    while cursor.accept("["):
        extents.append(0 if not extents and cursor.peek() == "]" else cursor.number(0 if not extents else 1))
        cursor.expect("]")
        if len(extents) > MAX_RANK:
            raise Fault(f"an array has at most {MAX_RANK} dimensions")
    variable = Variable(name, element.space, math.prod(extents) * element.size, element.alignment, external)
    check_fits(element.space, max(variable.size, math.prod(extents[1:]) * element.size, variable.alignment))
    if not cursor.accept("="):
        return variable
    if external or element.space not in ("global", "const") or element.type in ("f16", "f16x2", "b128"):
        raise Fault(f"{name} cannot have an initial value")
    values = _InitialValues(cursor, element, scope, name)
    size = values.read([*extents, element.length] if element.length > 1 else extents, 0)
    return replace(variable, size=size, initial=bytes(values.data), pointers=tuple(values.pointers))


def check_fits(space: str, size: int) -> None:
    if size > MAX_BYTES[space]:
        raise Fault(f"the .{space} variables need more than the {MAX_BYTES[space]} bytes that they can have")


class _InitialValues:
    def __init__(self, cursor: Cursor, element: Element, scope: Scope, name: str) -> None:
        self.cursor, self.element, self.scope, self.name = cursor, element, scope, name
        self.item_size = element.bits // 8
        self.data = bytearray()
        self.pointers: list[Pointer] = []

    def read(self, extents: list[int], offset: int) -> int:
        """Reads a value or a list in braces, and returns the bytes that it stands for, with any that it leaves out."""
        cursor = self.cursor
        if not extents:
            bits = self._bits(cursor.match(_INITIAL_VALUE, "an initial value")[1].rstrip(), offset)
            if offset != len(self.data):  # The manual pads the short list with zeros, and ptxas does not.
                raise Fault(f"only the last of the inner lists of {self.name} may be short")
            self.data += (bits % (1 << self.element.bits)).to_bytes(self.item_size, "little")
            return self.item_size
        cursor.expect("{")
        count, inner = 0, extents[1:]
        stride = math.prod(inner) * self.item_size
        while cursor.accept(",") if count else cursor.peek() != "}":
            if extents[0] and count == extents[0]:
                raise Fault(f"{self.name} has more initial values than elements")
            check_fits(self.element.space, offset + (count + 1) * stride)
            self.read(inner, offset + count * stride)
            count += 1
        cursor.expect("}")
        if not inner and self.element.length > 1 and count < self.element.length:
            raise Fault(f"a vector of {self.name} needs all {self.element.length} of its values")
        return (extents[0] or count) * stride

    def _bits(self, text: str, offset: int) -> int:
        masked = _MASKED.fullmatch(text)  # `0xFF00(x)` is the second byte of x.
        first_byte, text = (len(masked[1]) // 2, masked[2].strip()) if masked else (0, text)
        if pointer := _POINTER.fullmatch(text):
            if not masked and self.element.type not in ("u64", "b64", "s64"):
                raise Fault(f"an address does not fit in a .{self.element.type}")
            if target := self._target(pointer[1] or pointer[2]):
                addend = integer_constant(pointer[3] or "0")
                self.pointers.append(
                    Pointer(offset, target, addend, range(first_byte, first_byte + (1 if masked else 8)))
                )
            return 0 if target else -1
        if masked:
            return integer_constant(text) >> 8 * first_byte & 0xFF
        bits = literal_bits(text, self.element.type)
        return bits if bits is not None else literal_bits(folded(text), self.element.type) or 0

    def _target(self, name: str) -> str | None:
        """The variable's name in the module. A function has no address here, and a pointer to it is all ones."""
        variable = self.scope.variable(name)
        if name == self.name and self.scope.parent is None:
            return name
        if variable is not None and variable.space in ("global", "const"):
            return variable.name
        if not any(name in scope.functions for scope in self.scope.outwards()):
            raise Fault(f"{name} is not a function, or a .global or .const variable, that has been declared")
        return None
