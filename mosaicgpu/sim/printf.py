"""C's `printf`, for the formats that CUDA documents. Text is bytes throughout, since C counts widths in bytes."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from fractions import Fraction

from mosaicgpu.sim.faults import Fault

_SPECIFIER = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(h|ll|l|)(.?)", re.S)
_MAX_ARGUMENTS = 32  # CUDA prints the specifiers of any further ones as they are.
_INTEGER_BITS = {"h": 16, "": 32, "l": 64, "ll": 64}


class Arguments:
    """A buffer of promoted arguments, each aligned to its own size."""

    def __init__(self, read: Callable[[int, int], bytes], string: Callable[[int, int | None], bytes]) -> None:
        """`read` takes an offset in the buffer and a size; `string` an address and the most bytes to read."""
        self.count = 0
        self.string = string
        self._read = read
        self._offset = 0

    def take(self, size: int) -> bytes:
        start = -(-self._offset // size) * size
        self._offset, self.count = start + size, self.count + 1
        return self._read(start, size)

    def integer(self, bits: int, *, signed: bool) -> int:
        return int.from_bytes(self.take(max(bits // 8, 4))[: bits // 8], "little", signed=signed)


def formatted(template: bytes, arguments: Arguments) -> bytes:
    return _SPECIFIER.sub(lambda match: _field(match, arguments), template)


def _field(match: re.Match[bytes], arguments: Arguments) -> bytes:
    if match[0] == b"%%":
        return b"%"
    flags, stated_width, stated_precision, size, kind = (part.decode("latin-1") for part in match.groups(b""))
    if not kind or kind not in {"": "diouxXfFeEgGaAcsp", "l": "diouxXfFeEgGaA"}.get(size, "diouxX"):
        raise Fault(f"printf has no format {match[0].decode(errors='replace')!r}")
    if arguments.count >= _MAX_ARGUMENTS:
        return match[0]
    stated = (stated_width, stated_precision)
    width, digits = (arguments.integer(32, signed=True) if text == "*" else int(text or 0) for text in stated)
    precision = None if match[3] is None or digits < 0 else digits
    if kind in "csp":
        prefix, body, takes_zeros = b"", _text(kind, precision, arguments), False
    else:
        if kind in "diouxX":
            value = arguments.integer(_INTEGER_BITS[size], signed=kind in "di")
            lead, number = _integer(value, kind, flags, precision)
            takes_zeros = precision is None
        else:
            (real,) = struct.unpack("<d", arguments.take(8))
            lead, number = _real(real, kind.lower(), flags, precision)
            takes_zeros = math.isfinite(real)
        prefix, body = ((text.upper() if kind.isupper() else text).encode() for text in (lead, number))
    if "-" in flags or width < 0:
        return (prefix + body).ljust(abs(width))
    if "0" in flags and takes_zeros:
        return prefix + body.rjust(width - len(prefix), b"0")
    return (prefix + body).rjust(width)


def _text(kind: str, precision: int | None, arguments: Arguments) -> bytes:
    if kind == "c":
        return arguments.take(4)[:1]
    address = arguments.integer(64, signed=False)
    if kind == "p":
        return b"%#x" % address if address else b"(nil)"
    return arguments.string(address, precision) if address else b"(null)"


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _integer(value: int, kind: str, flags: str, precision: int | None) -> tuple[str, str]:
    """What goes before any padding zeros, and what goes after them."""
    digits = format(abs(value), kind if kind in "oxX" else "d").lstrip("0").zfill(1 if precision is None else precision)
    if kind in "di":
        return _sign(value < 0, flags), digits
    if "#" in flags and kind == "o" and not digits.startswith("0"):
        return "", "0" + digits
    return "0x" if "#" in flags and kind in "xX" and value else "", digits


def _real(value: float, kind: str, flags: str, precision: int | None) -> tuple[str, str]:
    sign, keeps_point = _sign(math.copysign(1, value) < 0, flags), "#" in flags
    if not math.isfinite(value):
        return sign, str(abs(value))
    if kind == "a":
        return sign + "0x", _hexadecimal(abs(value), precision, keeps_point)
    return sign, format(abs(value), f"{'#' * keeps_point}.{6 if precision is None else precision}{kind}")


def _hexadecimal(value: float, precision: int | None, keeps_point: bool) -> str:
    mantissa, _, exponent = value.hex().partition("p")
    places = len(mantissa.partition(".")[2].rstrip("0")) if precision is None else precision
    digits = f"{round(Fraction(float.fromhex(mantissa)) * 16**places):0{places + 1}x}"
    return f"{digits[0]}{'.' if places or keeps_point else ''}{digits[1:]}p{exponent}"
