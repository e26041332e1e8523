"""The text after an opcode to a list of operands, with constant expressions folded."""

from __future__ import annotations

import re

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.text.constants import folded, integer_constant
from mosaicgpu.sim.text.syntax import Address, CallList, Operand, Scope
from mosaicgpu.sim.text.tokens import NAME

# A name or a literal. The decoder finds out which, or that it is neither.
_WORD = r"(?:-(?=[1-9]))?[\w$%.]++"
_WORDS = re.compile(rf"\s*+{_WORD}\s*+(?:,\s*+{_WORD}\s*+)*+")
_OPERAND = re.compile(r"(?:[^,\[\]{}()]++|\[[^\[\]]*+\]|\{[^{}]*+\}|\([^()]*+\)|[()])++")
_SCALAR = re.compile(rf"{_WORD}|!\s*+{NAME}|(?:{NAME}|_)\s*+\|\s*+(?:{NAME}|_)")
_DISPLACED = re.compile(rf"(?!WARP_SZ\b)({NAME})\s*+\+(.*)", re.S)
_ADDRESS = re.compile(rf"\[\s*+(?:({NAME}(?:\.\w)?)\s*+(?:\+([^,\]]++))?|([^,\]]++))(?:,([^\]]++))?\]")
_COLOURS = {"r": "x", "g": "y", "b": "z", "a": "w"}


def parse_operands(text: str, *, call: bool) -> list[Operand]:
    if _WORDS.fullmatch(text):
        return [*text.replace(",", " ").split()]
    if not text or text.isspace():
        return []
    operands = _OPERAND.findall(text)
    if ",".join(operands) != text:
        raise Fault("malformed operands")
    return [_operand(operand.strip(), call) for operand in operands]


def _operand(text: str, call: bool) -> Operand:
    brackets = text[:1] + text[-1:]
    if brackets == "{}":
        return _scalars(text[1:-1])
    if brackets == "[]":
        return _address(text)
    if brackets == "()" and call:
        return CallList(_scalars(text[1:-1]) if text[1:-1].strip() else ())
    return _scalar(text)


def _scalars(text: str) -> tuple[str, ...]:
    if _WORDS.fullmatch(text):
        return tuple(text.replace(",", " ").split())
    return tuple(_scalar(item.strip()) for item in text.split(","))


def _scalar(text: str) -> str:
    if _SCALAR.fullmatch(text):
        return "".join(text.split())
    if displaced := _DISPLACED.fullmatch(text):
        return f"{displaced[1]}+{integer_constant(displaced[2])}"
    return folded(text)


def _address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if match is None:
        raise Fault(f"malformed address {' '.join(text.split())}")
    base, offset, absolute, rest = match.groups()
    coordinates: tuple[str, ...] = ()
    if rest is not None:
        vector = rest.strip()
        coordinates = _scalars(vector[1:-1]) if vector[:1] + vector[-1:] == "{}" else (_scalar(vector),)
    return Address(base or str(integer_constant(absolute)), integer_constant((offset or "0").strip()), coordinates)


def with_components(operand: Operand, scope: Scope) -> Operand:
    """Spells a vector register as the list of its components, and those as x, y, z and w."""
    if isinstance(operand, tuple):
        return tuple(map(_component, operand))
    if isinstance(operand, Address):
        coordinates = (scope.components(name) or (_component(name),) for name in operand.coordinates)
        return Address(_component(operand.base), operand.offset, tuple(name for names in coordinates for name in names))
    return operand if isinstance(operand, CallList) else scope.components(operand) or _component(operand)


def _component(name: str) -> str:
    vector, dot, component = name.partition(".")
    return vector + dot + _COLOURS.get(component, component)
