"""The rule table, and what a rule can see while it runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from llvmlite import ir

from mosaicgpu.dialect.ir import Kernel, Op, OpKind, Region, Value
from mosaicgpu.dialect.ops.copies import Copy
from mosaicgpu.dialect.ops.descriptors import Tensor
from mosaicgpu.dialect.passes.allocation import SharedMemory
from mosaicgpu.dialect.passes.phases import RingUse
from mosaicgpu.dialect.passes.requests import Allocation
from mosaicgpu.dialect.passes.tensor_allocation import TensorMemory
from mosaicgpu.dtypes import DType, is_signed
from mosaicgpu.layouts import Layout, gf2
from mosaicgpu.layouts.gf2 import Coord
from mosaicgpu.layouts.memory import Swizzling
from mosaicgpu.layouts.register import copy_bits
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.lowering.placement import Placement
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import I64
from mosaicgpu.nvvm.words import Integer, Word
from mosaicgpu.targets import WARP_LANES

Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule is `rule(context, op, *lowered operands)`, and gives the lowered result, a list of them, or None.
RULES: dict[OpKind, Callable[..., Any]] = {}


def rule(kind: OpKind) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        assert kind not in RULES, f"{kind.name} has a rule already"
        RULES[kind] = function
        return function

    return register


@dataclass(frozen=True)
class Group:
    """The threads that run a region: the whole block, or one copy of a role."""

    warps: int
    warp: Integer  # Within the group.
    registers: int  # The most that one instruction can count on: ptxas holds it to the launch's count too.
    copy: Integer = 0
    named_barrier: Integer = 0


@dataclass(frozen=True)
class TensorMap:
    """One that the launch encodes."""

    tensor: Tensor
    box: Coord
    swizzle: Swizzling

    @staticmethod
    def of(copy: Copy) -> TensorMap:
        return TensorMap(replace(copy.tensor, block=None), copy.boxes.box, copy.swizzle)


@dataclass
class Context:
    kernel: Kernel
    emitter: Emitter
    placement: Placement
    arrays: list[Value | None]  # By the entry's pointers.
    shared: SharedMemory
    tensor: TensorMemory
    rings: dict[Value, RingUse]
    tensor_maps: dict[TensorMap, ir.Value]
    workspaces: dict[Op, ir.Value]
    named_barriers: dict[Value, int]
    shared_with_peers: set[Value]  # The barriers on which other blocks arrive.
    launch_registers: int | None
    lane: Integer
    group: Group
    tensor_base: Integer = 0  # The address of the block's tensor memory.
    checks: list[list[str]] = field(default_factory=list)
    logs: dict[int, Any] = field(default_factory=dict)  # The profiler's open ones, by the identity of their roles.
    _lowered: dict[Value, Any] = field(default_factory=dict)

    def lower_region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        self._lowered.update(zip(region.arguments, arguments, strict=True))
        for op in region.ops:
            self.emitter.at(op.location)
            lowered = RULES[op.kind](self, op, *(self._lowered[operand] for operand in op.operands))
            results = [] if lowered is None else lowered if isinstance(lowered, list) else [lowered]
            self._lowered.update(zip(op.results, results, strict=True))
        return [self._lowered[value] for value in region.yields]

    @property
    def thread(self) -> Integer:
        return self.group.warp * WARP_LANES + self.lane

    def index(self, scalar: FragmentedArray) -> Word:
        """An integer scalar as a signed word of at least 32 bits."""
        return self.as_index(scalar.scalar, scalar.type.dtype)

    def as_index(self, register: ir.Value, dtype: DType) -> Word:
        bits = max(32, 8 * dtype.itemsize) if is_signed(dtype) or dtype.itemsize < 4 else 64
        return self.emitter.word(register).resized(bits, signed=is_signed(dtype))

    def is_owner(self, layout: Layout) -> ir.Value | None:
        """True in one of the threads that hold copies of an element, or None where none do."""
        copies = copy_bits(layout, self.group.warps)
        return self.emitter.compare(self.thread & copies, "==", 0) if copies else None

    def first_element(self, layout: Layout) -> list[Integer]:
        """The coordinates that this thread XORs with a register's offset to get its element."""
        return self.thread_coordinates(layout.rank, layout.lanes + layout.warps)

    def thread_coordinates(self, rank: int, bases: Sequence[Coord]) -> list[Integer]:
        """Applies to the thread's index the linear map with these bases: one mask for each distance that bits move."""
        coordinates: list[Integer] = []
        thread = self.thread
        for axis in range(rank):
            masks: dict[int, int] = {}
            for source, basis in enumerate(bases):
                for target in gf2.set_bits(basis[axis]):
                    masks[target - source] = masks.get(target - source, 0) | 1 << source
            coordinate: Integer = 0
            for shift, mask in masks.items():
                coordinate ^= (thread & mask) << shift if shift >= 0 else (thread & mask) >> -shift
            coordinates.append(coordinate)
        return coordinates

    def shared_offset(self, owner: object, item: Integer = 0) -> Integer:
        return self.item_offset(self.shared.allocations[owner], item)

    def item_offset(self, allocation: Allocation, item: Integer) -> Integer:
        """Where an item of this group's copy of an allocation lies."""
        copy = self.group.copy if allocation.copies > 1 else 0
        return (copy * allocation.count + item) * allocation.stride + allocation.offset

    def shared_pointer(self, offset: Integer) -> ir.Value:
        return self.emitter.offset(self.emitter.shared, offset)

    def sync(self) -> None:
        if self.group.warps == 1:
            threads.sync_warp(self.emitter)
        else:
            threads.sync_named(self.emitter, self.group.named_barrier, self.group.warps * WARP_LANES)

    def first_warp(self) -> contextlib.AbstractContextManager[None]:
        return self.emitter.when(self.emitter.compare(self.group.warp, "==", 0) if self.group.warps > 1 else None)

    @contextlib.contextmanager
    def one_thread(self) -> Iterator[None]:
        """Code for one thread of the group. It is always the same, since a thread can only wait for its own stores."""
        with self.first_warp(), self.emitter.when(threads.elect(self.emitter)):
            yield

    def first_failure(self, cases: Iterable[tuple[ir.Value, Sequence[Integer]]]) -> tuple[ir.Value, list[Integer]]:
        """Whether every case holds in this thread, and if not, the numbers that come with the first that fails."""
        e, (*earlier, (holds, last)) = self.emitter, cases
        shown = [e.value(number, I64) for number in last]
        for passes, numbers in reversed(earlier):
            holds = e.builder.and_(holds, passes)
            shown = [e.builder.select(passes, old, e.value(new, I64)) for old, new in zip(shown, numbers, strict=True)]
        return holds, [e.word(number) for number in shown]

    def check(self, holds: ir.Value, *message: str | Integer) -> None:
        """Has the simulator stop with `message` where `holds` is false. On a GPU it costs nothing."""
        texts, values = [""], []
        for part in message:
            if isinstance(part, Word):
                texts.append("")
                values.append(part)
            else:
                texts[-1] += str(part)
        self.checks.append(texts)
        threads.simulator_check(self.emitter, holds, len(self.checks) - 1, values)
