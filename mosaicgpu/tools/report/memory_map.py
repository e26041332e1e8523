"""The maps of a block's shared memory and tensor memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import memory
from mosaicgpu.dialect.passes.allocation import allocate_shared
from mosaicgpu.dialect.passes.requests import Allocation
from mosaicgpu.dialect.passes.tensor_allocation import allocate_tensor
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.layouts.tensor_memory import CELL_BYTES, COLUMNS
from mosaicgpu.tools.report.notes import Line, line_of


@dataclass(frozen=True)
class Span:
    kind: str  # "buffer", "ring", "union", "member", "barrier", "compiler", "padding" or "free".
    start: int
    size: int
    name: str = ""
    description: str = ""
    line: Line | None = None
    items: int = 1  # Its stages and copies.
    members: tuple[Span, ...] = ()


@dataclass(frozen=True)
class MemoryMap:
    """Its spans cover all that a block can have, in order."""

    title: str
    unit: str
    taken: int
    capacity: int
    spans: tuple[Span, ...]

    @property
    def usage(self) -> str:
        return f"{self.taken:,} of {self.capacity:,} {self.unit}"

    def rows(self) -> Iterator[Span]:
        return (row for span in self.spans for row in (span, *span.members))


def memory_maps(kernel: Kernel, symbols: Sequence[Mapping[str, Any]]) -> Iterator[MemoryMap]:
    """`symbols` are the simulator's for shared memory, which have the members of unions."""
    shared, tensor, target = allocate_shared(kernel), allocate_tensor(kernel), kernel.launch.target
    views = {symbol["offset"]: symbol["views"] for symbol in symbols}
    spans = (
        _with_members(_span(owner, placed, 1), views[placed.offset], _overlays(kernel, owner))
        for owner, placed in shared.allocations.items()
    )
    yield _filled("Shared memory", "bytes", spans, shared.nbytes, target.shared_bytes)
    if "tcgen05" in target.features:
        spans = (_span(*item, CELL_BYTES) for item in tensor.allocations.items())
        yield _filled("Tensor memory", "columns", spans, tensor.columns, COLUMNS)


def _span(owner: object, allocation: Allocation, unit: int) -> Span:
    items, gap = allocation.count * allocation.copies, allocation.stride - allocation.item_bytes
    description = allocation.description + f", with {gap:,} B of padding between them" * (gap > 0 and items > 1)
    start, size, line = allocation.offset // unit, allocation.nbytes // unit, line_of(allocation.location)
    return Span(_kind(owner), start, size, allocation.name, description, line, items)


def _kind(owner: object) -> str:
    match owner:
        case Value(type=BarrierType()) | (Value(), str()):
            return "barrier"
        case (Value(), int()):
            return "ring"
    return "buffer" if isinstance(owner, Value) else "compiler"


def _overlays(kernel: Kernel, buffer: object) -> dict[tuple[str | None, int], Op]:
    found = (op for op in kernel.body.walk() if op.kind is memory.reinterpret and window_of(op.result).buffer is buffer)
    return {(op.result.name, op.result.ref.memory.nbytes): op for op in found}


def _with_members(span: Span, views: Sequence[Mapping[str, Any]], makers: Mapping[tuple[str | None, int], Op]) -> Span:
    members = []
    for view in views:
        maker, start = makers[view["name"], view["size"]], span.start + view["offset"]
        members.append(
            Span("member", start, view["size"], view["name"], repr(maker["buffer"]), line_of(maker.location))
        )
    return replace(span, kind="union", members=tuple(dict.fromkeys(members))) if members else span


def _filled(title: str, unit: str, spans: Iterable[Span], taken: int, capacity: int) -> MemoryMap:
    whole, end = [], 0
    for span in (*sorted(spans, key=lambda span: span.start), Span("free", taken, capacity - taken)):
        whole += [Span("padding", end, span.start - end), span]
        end = span.start + span.size
    return MemoryMap(title, unit, taken, capacity, tuple(span for span in whole if span.size))
