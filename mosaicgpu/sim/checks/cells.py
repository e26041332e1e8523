"""Tables with one object for each few bytes of a memory."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from mosaicgpu.sim.lanes import Array

_ALWAYS_DENSE = 1 << 18  # More cells than shared memory has bytes.
_SPARSE_COST = 16  # Of a dictionary's entry, in cells of an array.


class Cells:
    """All None at first. A large memory has a dictionary until much of it has been touched."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._dense = np.empty(count, object) if count <= _ALWAYS_DENSE else None
        self._sparse: dict[int, Any] = {}

    def get(self, indices: Array) -> list[Any]:
        if self._dense is None:
            return list(map(self._sparse.get, indices.tolist()))
        return self._dense[indices].tolist()

    def fill(self, indices: Array, value: object) -> None:
        if self._dense is None:
            self._add(dict.fromkeys(indices.tolist(), value))
        else:
            self._dense[indices] = value

    def put(self, indices: Array, values: list[Any]) -> None:
        if self._dense is None:
            self._add(dict(zip(indices.tolist(), values, strict=True)))
        else:
            self._dense[indices] = np.fromiter(values, object, len(values))

    def vacant(self) -> Array:
        """Whether each cell is still None."""
        if self._dense is not None:
            return np.asarray(self._dense == None)  # noqa: E711
        vacant = np.ones(self._count, np.bool_)
        vacant[[index for index, value in self._sparse.items() if value is not None]] = False
        return vacant

    def spread(self, groups: Array, size: int) -> None:
        """In each of these groups of cells, all take the value of the first."""
        assert self._dense is not None
        table = self._dense.reshape(-1, size)
        table[groups] = table[groups, :1]

    def split(self, parts: int) -> None:
        """Each cell becomes that many."""
        self._count *= parts
        if self._dense is None:
            self._sparse = {i * parts + part: value for i, value in self._sparse.items() for part in range(parts)}
        else:
            self._dense = self._dense.repeat(parts)

    def _add(self, entries: dict[int, Any]) -> None:
        self._sparse |= entries
        if len(self._sparse) * _SPARSE_COST > self._count:
            entries, self._sparse, self._dense = self._sparse, {}, np.empty(self._count, object)
            self.put(np.array(list(entries)), list(entries.values()))


def covering(offsets: Array, unit: int, cell_bytes: int) -> Array:
    """The cells under `unit` bytes at each offset."""
    first = offsets >> cell_bytes.bit_length() - 1
    return first if unit == cell_bytes else (first[:, None] + _steps(unit // cell_bytes)).ravel()


@lru_cache
def _steps(count: int) -> Array:
    return np.arange(count)
