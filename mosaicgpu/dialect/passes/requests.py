"""What an op asks of a block's shared or tensor memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mosaicgpu.dialect.ir import Op
from mosaicgpu.errors import Location
from mosaicgpu.integers import round_up
from mosaicgpu.layouts import MemoryLayout


@dataclass(frozen=True)
class Allocation:
    """`count` items for each copy of the role that owns them, all `stride` bytes apart."""

    name: str
    description: str
    location: Location | None
    item_bytes: int
    alignment: int
    count: int
    copies: int
    layout: MemoryLayout | None = None  # Of an item, if it is a buffer in shared memory.
    offset: int = 0

    @property
    def stride(self) -> int:
        return round_up(self.item_bytes, self.alignment)

    @property
    def nbytes(self) -> int:
        return self.stride * (self.count * self.copies - 1) + self.item_bytes


def request(op: Op, name: str, what: str, item_bytes: int, alignment: int, count: int = 1) -> Allocation:
    copies = op.scope.copies
    description = "".join(f"{n} {unit} x " for n, unit in ((copies, "copies"), (count, "stages")) if n > 1) + what
    return Allocation(name, description, op.location, item_bytes, alignment, count, copies)


def listing(allocations: Iterable[Allocation], unit: int = 1) -> tuple[str, Allocation]:
    """A line for each by falling size, in units of so many bytes, and the largest."""
    by_size = sorted(allocations, key=lambda allocation: -allocation.nbytes)
    lines = (
        f"\n  {a.nbytes // unit:>9,}  {a.name}: {a.description}" + (f" ({a.location})" if a.location else "")
        for a in by_size
    )
    return "".join(lines), by_size[0]
