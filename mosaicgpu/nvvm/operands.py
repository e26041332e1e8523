"""Names the operands of one instruction of inline PTX."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir


class Operands:
    """Numbers values as they are named. An instruction's results come first, and have the names in `results`."""

    def __init__(self, results: int = 0) -> None:
        self.values: list[ir.Value] = []
        self.results, self._first = _listed(range(results)), results

    def __call__(self, *values: ir.Value) -> str:
        """Several make a vector."""
        first = self._first + len(self.values)
        self.values += values
        return _listed(range(first, first + len(values)))


def _listed(numbers: Sequence[int]) -> str:
    text = ", ".join(f"${number}" for number in numbers)
    return f"{{{text}}}" if len(numbers) > 1 else text
