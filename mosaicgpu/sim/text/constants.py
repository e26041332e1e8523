"""Literals and constant expressions."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from mosaicgpu.sim.faults import Fault
from mosaicgpu.sim.lanes import FLOAT_TYPES, TYPE_BITS, WARP_SIZE

MAX_EXPRESSION_DEPTH = 64

_INTEGER = re.compile(r"([-+]?)(0[xX][0-9a-fA-F]++|0[bB][01]++|0[0-7]*+|[1-9]\d*+)U?")
_DECIMAL = re.compile(r"[-+]?(?:\d++\.\d*+|\.\d++|\d++(?=[eE]))(?:[eE][-+]?\d++)?")
_HEX_FLOAT = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_TOKEN = re.compile(r"\(\s*+\.[su]64\s*+\)|[\d.]++[eE][-+]\d++|%?[\w$.]++|<<|>>|[<>=!]=|&&|\|\||\S")

_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols.split()}
_Operations = dict[str, Callable[[Any, Any], Any]]
_COMPARISONS: _Operations = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ON_FLOATS: _Operations = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ON_INTEGERS: _Operations = {
    **_ON_FLOATS,
    "/": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


@lru_cache(maxsize=4096)
def integer_literal(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    if match is None:
        return WARP_SIZE if text == "WARP_SZ" else None
    sign, digits = match.groups()
    # The length comes first, since Python refuses to convert thousands of digits.
    if len(digits) > 80 or (value := int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)) >> 64:
        raise Fault(f"the literal {text} does not fit in 64 bits")
    return -value if sign == "-" else value


def _float_literal(text: str) -> float | None:
    if _HEX_FLOAT.fullmatch(text):
        return float(struct.unpack(">f" if text[1] in "fF" else ">d", bytes.fromhex(text[2:]))[0])
    if not _DECIMAL.fullmatch(text):
        return None
    if math.isinf(value := float(text)):
        raise Fault(f"the literal {text} does not fit in 64 bits")
    return value


@lru_cache(maxsize=4096)
def literal_bits(text: str, ptx_type: str) -> int | None:
    """The bits that a literal stands for in an operand of this type, or None if the text is no literal."""
    if (integer := integer_literal(text)) is not None:
        if ptx_type in FLOAT_TYPES:
            raise Fault(f"the integer literal {text} cannot be a .{ptx_type} operand")
        return integer
    if (value := _float_literal(text)) is None:
        return None
    if ptx_type not in ("f32", "f64", "b32", "b64"):
        raise Fault(f"the floating-point literal {text} cannot be a .{ptx_type} operand")
    bits = TYPE_BITS[ptx_type]
    if _HEX_FLOAT.fullmatch(text) and 4 * len(text[2:]) == bits:
        return int(text[2:], 16)
    try:
        return int.from_bytes(struct.pack(">f" if bits == 32 else ">d", value))
    except OverflowError:
        return int.from_bytes(struct.pack(">f", math.copysign(math.inf, value)))


def folded(text: str) -> str:
    """One literal that has the value of a constant expression."""
    if _HEX_FLOAT.fullmatch(text):
        return text
    value = _Expression(text).value()
    return f"0d{struct.pack('>d', value).hex()}" if isinstance(value, float) else str(value)


@lru_cache(maxsize=4096)
def integer_constant(text: str) -> int:
    value = integer_literal(text)
    return _whole(_Expression(text).value()) if value is None else value


class _Value(NamedTuple):
    number: int | float
    unsigned: bool = False


def _whole(number: int | float) -> int:
    if isinstance(number, float):
        raise Fault(f"the floating-point constant {number} stands where an integer must")
    return number


def _wrapped(number: int | float, unsigned: bool = False) -> _Value:
    lowest = 0 if unsigned else -(1 << 63)
    return _Value((_whole(number) - lowest) % (1 << 64) + lowest, unsigned)


def _alike(left: _Value, right: _Value) -> tuple[_Value, _Value]:
    """Two floats as they are, or two integers that are both unsigned if either was."""
    if isinstance(left.number, float) and isinstance(right.number, float):
        return left, right
    unsigned = left.unsigned or right.unsigned
    return _wrapped(left.number, unsigned), _wrapped(right.number, unsigned)


def _binary(symbol: str, left: _Value, right: _Value) -> _Value:
    if symbol in ("&&", "||"):
        return _Value(int((all if symbol == "&&" else any)([_whole(left.number), _whole(right.number)])))
    if symbol in ("<<", ">>"):
        number, distance = _whole(left.number), _whole(right.number) % 64
        return _wrapped(number << distance if symbol == "<<" else number >> distance, left.unsigned)
    if symbol in ("/", "%") and not right.number:
        raise Fault("a constant expression divides by zero")
    if symbol == "%":
        return _wrapped(_wrapped(left.number, True).number % _wrapped(right.number, True).number, True)
    (a, unsigned), (b, _) = _alike(left, right)
    if symbol in _COMPARISONS:
        return _Value(int(_COMPARISONS[symbol](a, b)))
    if isinstance(a, float) and symbol in _ON_FLOATS:
        return _Value(_ON_FLOATS[symbol](a, b))
    return _wrapped(_ON_INTEGERS[symbol](_whole(a), _whole(b)), unsigned)


class _Expression:
    """C's operators, on 64-bit integers and on doubles."""

    def __init__(self, text: str) -> None:
        self.malformed = Fault(f"malformed operands or constant: '{' '.join(text.split())}'")
        self.tokens = ["", *reversed(_TOKEN.findall(text))]  # The next one is last, and "" is the end.

    def value(self) -> int | float:
        value = self._conditional(0)
        self._expect("")
        return value.number

    def _expect(self, token: str) -> None:
        if self.tokens.pop() != token:
            raise self.malformed

    def _conditional(self, depth: int) -> _Value:
        value = self._operation(1, depth)
        if self.tokens[-1] != "?":
            return value
        self.tokens.pop()
        chosen = self._conditional(depth + 1)
        self._expect(":")
        return _alike(chosen, self._conditional(depth + 1))[0 if _whole(value.number) else 1]

    def _operation(self, loosest: int, depth: int) -> _Value:
        value = self._term(depth)
        while (level := _PRECEDENCE.get(self.tokens[-1], 0)) >= loosest:
            value = _binary(self.tokens.pop(), value, self._operation(level + 1, depth + 1))
        return value

    def _term(self, depth: int) -> _Value:
        if depth > MAX_EXPRESSION_DEPTH:
            raise Fault(f"a constant expression is nested more than {MAX_EXPRESSION_DEPTH} deep")
        token = self.tokens.pop()
        if token == "(":
            value = self._conditional(depth + 1)
            self._expect(")")
            return value
        if token in ("+", "-", "!", "~") or token.startswith("("):
            return _unary(token, self._term(depth + 1))
        if (integer := integer_literal(token)) is not None:
            return _Value(integer, token.endswith("U") or integer >= 1 << 63)
        if token.lower().startswith("0f") or (number := _float_literal(token)) is None:  # An exact f32 stands alone.
            raise self.malformed
        return _Value(number)


def _unary(symbol: str, value: _Value) -> _Value:
    number, unsigned = value
    if symbol == "+":
        return value
    if symbol == "-":
        return _Value(-number) if isinstance(number, float) else _wrapped(-number, unsigned)
    if symbol == "!":
        return _Value(int(not _whole(number)))
    return _wrapped(~_whole(number), True) if symbol == "~" else _wrapped(number, ".u64" in symbol)
