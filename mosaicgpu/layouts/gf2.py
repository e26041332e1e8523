"""Linear algebra over GF(2), on coordinates: a vector is a tuple of integers, and addition is XOR."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Coord: TypeAlias = tuple[int, ...]


def xor(a: Coord, b: Coord) -> Coord:
    return tuple(map(operator.xor, a, b))


def add(a: Coord, b: Coord) -> Coord:
    """The sum as integers, which is their XOR where they share no bit."""
    return tuple(map(operator.add, a, b))


def masked(vector: Coord, mask: Coord) -> Coord:
    return tuple(map(operator.and_, vector, mask))


def unit(rank: int, axis: int, value: int) -> Coord:
    return tuple(value if d == axis else 0 for d in range(rank))


def is_unit(vector: Coord) -> bool:
    return sum(c.bit_count() for c in vector) == 1


def units(rank: int, axis: int, start: int, stop: int) -> list[Coord]:
    """One vector for each power of two in [start, stop) along `axis`."""
    return [unit(rank, axis, 1 << bit) for bit in range(start.bit_length() - 1, stop.bit_length() - 1)]


def bits_used(rank: int, vectors: Iterable[Coord]) -> Coord:
    used = (0,) * rank
    for vector in vectors:
        used = tuple(map(operator.or_, used, vector))
    return used


def apply(rank: int, bases: Sequence[Coord], index: int) -> Coord:
    """The image of `index` under the map whose bit i goes to `bases[i]`."""
    image = (0,) * rank
    for bit, basis in enumerate(bases):
        if index >> bit & 1:
            image = xor(image, basis)
    return image


def span(rank: int, bases: Sequence[Coord]) -> list[Coord]:
    """The images of 0, 1, 2 and so on."""
    images = [(0,) * rank]
    for basis in bases:
        images += [xor(image, basis) for image in images]
    return images


def independent(vectors: Iterable[Coord]) -> list[Coord]:
    """Each vector that is no sum of earlier ones."""
    return list(filter(Subspace().add, vectors))


def rank(vectors: Iterable[Coord]) -> int:
    return len(independent(vectors))


def set_bits(n: int) -> list[int]:
    return [bit for bit in range(n.bit_length()) if n >> bit & 1]


class Subspace:
    """A span that grows vector by vector, and can say which of them sum to a given one."""

    def __init__(self, vectors: Iterable[Coord] = ()) -> None:
        # Reduced echelon form. Each row comes with the set of added vectors that sum to it, as a bit mask.
        self._rows: list[tuple[Coord, int]] = []
        self._added = 0
        for vector in vectors:
            self.add(vector)

    def add(self, vector: Coord) -> bool:
        """Numbers `vector` as the next one, and says whether it made the span larger."""
        rest, combination = self._reduce(vector)
        combination ^= 1 << self._added
        self._added += 1
        if not any(rest):
            return False
        self._rows = [
            (xor(row, rest), mask ^ combination) if xor(row, rest) < row else (row, mask) for row, mask in self._rows
        ]
        self._rows.append((rest, combination))
        return True

    def solve(self, vector: Coord) -> int | None:
        """The added vectors that sum to `vector`, as a bit mask. It names only those that made the span larger."""
        rest, combination = self._reduce(vector)
        return None if any(rest) else combination

    def __contains__(self, vector: Coord) -> bool:
        return self.solve(vector) is not None

    def basis(self) -> list[Coord]:
        """The same list for every way of generating this span."""
        return sorted(row for row, _ in self._rows)

    def _reduce(self, vector: Coord) -> tuple[Coord, int]:
        combination = 0
        for row, mask in self._rows:
            # XOR makes a vector smaller exactly when it clears the row's leading bit.
            if (smaller := xor(vector, row)) < vector:
                vector, combination = smaller, combination ^ mask
        return vector, combination
