"""What is known of an integer scalar before the kernel runs. Multiples, bounds and disjointness follow from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from mosaicgpu.dialect.ir import Region, Value
from mosaicgpu.dtypes import bit_width, integer_range, is_integer
from mosaicgpu.layouts.memory import Start

MAX_TERMS = 8  # Longer sums keep only their multiple, so that tracing stays linear.


@dataclass(frozen=True)
class Symbol:
    """An unknown integer. With an `extent` it takes every value below that, whatever other such symbols are."""

    key: object
    extent: int | None = None
    region: Region | None = field(default=None, repr=False)  # It takes a new value each time this region runs.


@dataclass(frozen=True)
class Affine:
    """`constant`, plus each symbol times its coefficient."""

    constant: int = 0
    terms: frozenset[tuple[Symbol, int]] = frozenset()

    @staticmethod
    def of(symbol: Symbol, coefficient: int = 1) -> Affine:
        return Affine(0, frozenset({(symbol, coefficient)} if coefficient and symbol.extent != 1 else ()))

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        terms = dict(self.terms)
        for symbol, coefficient in other.terms:
            terms[symbol] = terms.get(symbol, 0) + coefficient
        return Affine(self.constant + other.constant, frozenset(term for term in terms.items() if term[1]))

    def __sub__(self, other: Affine) -> Affine:
        return self + other * -1

    def __mul__(self, factor: int) -> Affine:
        return Affine(self.constant * factor, frozenset((s, c * factor) for s, c in self.terms if factor))

    def divided(self, divisor: int) -> Affine | None:
        """The floor of the quotient, if it is affine too."""
        if self.step % divisor:
            return None
        return Affine(self.constant // divisor, frozenset((s, c // divisor) for s, c in self.terms))

    def residue(self, modulus: int) -> Affine:
        """A normal form of the remainder: equal residues leave equal remainders."""
        return Affine(self.constant % modulus, frozenset((s, c % modulus) for s, c in self.terms if c % modulus))

    @property
    def static(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def step(self) -> int:
        return math.gcd(*(coefficient for _, coefficient in self.terms))

    @property
    def multiple(self) -> int:
        return math.gcd(self.constant, self.step)

    @property
    def start(self) -> Start:
        return Start(self.constant, self.step)

    def bounds(self) -> tuple[int, int] | None:
        """The least and greatest values, where both are known and reached."""
        reaches = [coefficient * (symbol.extent - 1) for symbol, coefficient in self.terms if symbol.extent]
        if len(reaches) < len(self.terms):
            return None
        return self.constant + sum(min(r, 0) for r in reaches), self.constant + sum(max(r, 0) for r in reaches)

    def varies_in(self, region: Region) -> bool:
        return any(symbol.region is not None and symbol.region.is_inside(region) for symbol, _ in self.terms)


def unknown(value: Value, multiple: int = 1) -> Affine:
    return Affine.of(Symbol(value, region=value.region), multiple)


def affine_of(value: Value) -> Affine:
    return unknown(value) if value.affine is None else value.affine


def note_affine(value: Value, affine: Affine) -> None:
    """Records `affine`, or as much of it as survives the wrapping of the value's type."""
    dtype = value.array.dtype
    if value.array.shape or not is_integer(dtype):
        return
    bits, low, high = bit_width(dtype), integer_range(dtype).start, integer_range(dtype).stop
    if bounds := affine.bounds():
        wraps = bounds[0] < low or bounds[1] >= high
    else:  # Signed indices of 32 bits and more are taken not to overflow.
        wraps = low == 0 or bits < 32 or max(abs(affine.constant), affine.step) >= high
    if wraps:
        affine = unknown(value, math.gcd(affine.multiple, 1 << bits))
    value.affine = affine if len(affine.terms) <= MAX_TERMS else unknown(value, affine.multiple)
