"""Respells the instructions of LLVM's that ptxas is known to miscompile. LLVM finds them in too many ways to avoid."""

from __future__ import annotations

import functools
import re

_PAIR = (
    "{{ .reg .b32 x, y; .reg .b16 a, b, c, d; mov.b32 x, {2}; mov.b32 y, {3}; "
    "mov.b32 {{a, b}}, x; mov.b32 {{c, d}}, y; {0} a, a, c; {0} b, b, d; mov.b32 {1}, {{a, b}}; }}"
)
_RESPELLINGS = {
    # ptxas 13.0 takes the result to be 32768 where it should wrap to -32768.
    r"neg\.s16 \t(\S+), (\S+);": "mul.lo.s16 \t{0}, {1}, -1;",
    r"abs\.s16 \t(\S+), (\S+);": "{{ .reg .b16 a; mul.lo.s16 a, {1}, -1; max.s16 {0}, a, {1}; }}",
    # ptxas 13.0 and 13.5 gave wrong high halves on an H100, where sums of pairs were mixed with those of single halves.
    r"((?:add|sub|min|max)\.[su]16)x2 \t(\S+), (\S+), (\S+);": _PAIR,
}


def respelled(ptx: str) -> str:
    for pattern, template in _RESPELLINGS.items():
        ptx = re.sub(rf"(?m)(?<=^\t){pattern}$", functools.partial(_filled, template), ptx)
    return ptx


def _filled(template: str, found: re.Match[str]) -> str:
    return template.format(*found.groups())
