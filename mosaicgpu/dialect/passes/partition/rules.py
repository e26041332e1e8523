"""One rule for each op kind: along which dimensions it falls into independent parts, and who runs it if it is whole."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from mosaicgpu.dialect.ir import Op, OpKind, Value
from mosaicgpu.dialect.ops import (
    access,
    arithmetic,
    arrays,
    barriers,
    control,
    cp_async,
    custom,
    debug,
    descriptors,
    grid,
    memory,
    mma,
    peers,
    profile,
    reductions,
    rings,
    roles,
    sync,
    tcgen05,
    tensor_memory,
    tma,
    wgmma,
)
from mosaicgpu.dialect.types import AccumulatorType, ArrayType, RefType

PRODUCTS = (wgmma.mma, mma.mma)


@dataclass(frozen=True)
class Dimension:
    """The axis that it is in each operand and result. Part g of the results needs only part g of these operands, and
    the whole of those with None."""

    operands: tuple[int | None, ...]
    results: tuple[int | None, ...]

    def members(self, op: Op) -> Iterator[tuple[Value, int]]:
        pairs = zip((*op.operands, *op.results), (*self.operands, *self.results), strict=True)
        return ((value, axis) for value, axis in pairs if axis is not None)

    def divides(self, op: Op, groups: int) -> bool:
        return all(shape_of(value)[axis] % groups == 0 for value, axis in self.members(op))


class Duty(enum.Enum):
    """Who runs an op of the split role that does not depend on the dimension."""

    EACH = enum.auto()  # It computes, waits, or speaks for its own group.
    FIRST = enum.auto()  # It changes something, which must happen once.
    BLOCK = enum.auto()  # It declares what the groups share, so it moves out of the role.


@dataclass(frozen=True)
class Rule:
    dimensions: Callable[[Op], Iterable[Dimension]] = lambda op: ()
    duty: Duty = Duty.EACH
    obstacle: str = "needs all of that axis at once"  # Why an axis that is in no dimension cannot be split.
    never_whole: Callable[[Op], str | None] = lambda op: None  # Why neither one group nor all can run it whole.


def shape_of(value: Value) -> tuple[int, ...]:
    """Of a descriptor, it is the block that gets split."""
    if is_descriptor(value):
        assert value.op is not None
        return tuple(value.op["block"].shape)
    type = value.type.array if isinstance(value.type, AccumulatorType) else value.type
    return type.shape if isinstance(type, ArrayType | RefType) else ()


def is_descriptor(value: Value) -> bool:
    return value.op is not None and value.op.kind is descriptors.descriptor


def _through(op: Op, source: int | None, result: int) -> Dimension:
    """That of an op with one result, whose other operands are scalars."""
    return Dimension((source, *[None] * (len(op.operands) - 1))[: len(op.operands)], (result,))


def _aligned(op: Op, axes: Iterable[int] | None = None) -> Iterator[Dimension]:
    """Axis i is the same in all that have one."""

    def along(values: Sequence[Value], axis: int) -> tuple[int | None, ...]:
        return tuple(axis if shape_of(value) else None for value in values)

    rank = max((len(shape_of(value)) for value in (*op.operands, *op.results)), default=0)
    return (Dimension(along(op.operands, d), along(op.results, d)) for d in (range(rank) if axes is None else axes))


def _bitcast(op: Op) -> Iterator[Dimension]:
    return _aligned(op, range(min(len(shape_of(op.operands[0])), len(shape_of(op.result)))))


def _broadcast(op: Op) -> Iterator[Dimension]:
    source = shape_of(op.operands[0])
    for axis, extent in enumerate(op["shape"]):
        yield _through(op, axis if source and source[axis] == extent else None, axis)


def _expand(op: Op) -> Iterator[Dimension]:
    kept = (axis for axis in range(len(shape_of(op.result))) if axis not in op["axes"])
    return (_through(op, source, axis) for source, axis in enumerate(kept))


def _transpose(op: Op) -> Iterator[Dimension]:
    return (_through(op, source, axis) for axis, source in enumerate(op["axes"]))


def _reshape(op: Op) -> Iterator[Dimension]:
    """Two axes have the same parts if equally many elements' worth of axes come before each."""
    old, new = (
        {math.prod(shape[:axis]): axis for axis, extent in enumerate(shape) if extent > 1}
        for shape in (shape_of(op.operands[0]), op["shape"])
    )
    return (_through(op, old[before], axis) for before, axis in new.items() if before in old)


def _slice(op: Op) -> Iterator[Dimension]:
    spans = zip(op["sizes"], op["steps"], shape_of(op.operands[0]), strict=True)
    return _aligned(op, (axis for axis, (size, step, extent) in enumerate(spans) if (size, step) == (extent, 1)))


def _concatenate(op: Op) -> Iterator[Dimension]:
    return _aligned(op, (axis for axis in range(len(shape_of(op.result))) if axis != op["axis"]))


def _reduce(op: Op) -> Iterator[Dimension]:
    kept = (axis for axis in range(len(shape_of(op.operands[0]))) if axis not in op["axes"])
    return (Dimension((old,) * len(op.operands), (new,) * len(op.results)) for new, old in enumerate(kept))


def _ref_slice(op: Op) -> Iterator[Dimension]:
    """A window on less than a whole axis leaves the ref whole: each part is a narrower window on it."""
    ref = op.operands[0]
    kept = (axis for axis, size in enumerate(op["sizes"]) if size is not None)
    for new, old in enumerate(kept):
        covers = (op["starts"][old], op["sizes"][old]) == (0, ref.ref.shape[old])
        yield _through(op, old if covers or is_descriptor(ref) else None, new)


def _access(op: Op) -> Iterator[Dimension]:
    """Each axis of what moves comes from the ref, or else from the index arrays."""
    indexed, rank = op["indexed"], len(shape_of(op.operands[0]))
    first_index = 1 + (op.kind is cp_async.load)
    indices = range(first_index, first_index + len(indexed))
    moved = len(shape_of(op.operands[first_index])) if indexed else rank
    picked = range(indexed[0], moved - (rank - 1 - indexed[-1])) if indexed else range(0)
    for axis in range(moved):
        axes = [axis if shape_of(operand) else None for operand in op.operands]
        if axis in picked:
            axes[0] = None
        else:
            axes[0] = axis if axis < picked.start else axis + rank - moved
            axes[indices.start : indices.stop] = [None] * len(indices)
        yield Dimension(tuple(axes), (axis,) * len(op.results))


def _wgmma(op: Op) -> list[Dimension]:
    return [Dimension((0, 0, None, None), ()), Dimension((1, None, 1, None), ())]


def _mma(op: Op) -> list[Dimension]:
    return [Dimension((0, None, 0), (0,)), Dimension((None, 1, 1), (1,))]


def _fetches(op: Op) -> str | None:
    return "must act once, yet every group needs what it gives" if op.results else None


def _is_impure(op: Op) -> str | None:
    return None if op.pure else _IMPURE


_SUMS = "sums over that axis, so each group would have only a part of every sum"
_IMPURE = "is not pure, and nothing says whether its effects are for one group or for each"
_OPAQUE = "has no known way to fall into parts"
UNKNOWN = Rule(obstacle=_OPAQUE, never_whole=lambda op: _OPAQUE)

_ELEMENTWISE = (
    *(arithmetic.negative, arithmetic.absolute, arithmetic.invert, arithmetic.population_count, arithmetic.cast),
    *(arithmetic.leading_zeros, arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.divide),
    *(arithmetic.approximate_divide, arithmetic.fma, arithmetic.floor_divide, arithmetic.remainder, arithmetic.math_),
    *(arithmetic.minimum, arithmetic.maximum, arithmetic.bitwise_and, arithmetic.bitwise_or, arithmetic.bitwise_xor),
    *(arithmetic.left_shift, arithmetic.right_shift, arithmetic.equal, arithmetic.not_equal, arithmetic.less),
    *(arithmetic.less_equal, arithmetic.select),
)
_SCALARS = (arithmetic.constant, arithmetic.multiple_of, grid.block_index, grid.cluster_index, grid.index_in_cluster)
_SIGNALS = (
    *(barriers.index, barriers.arrive, barriers.wait, barriers.named_arrive, barriers.named_wait),
    *(rings.produce, rings.commit, rings.acquire, rings.release, rings.held, rings.drain, sync.sync_threads),
    *(sync.async_fence, sync.memory_fence, wgmma.wait, tma.commit, tma.store_wait, cp_async.commit, cp_async.wait),
)
# What these pass on has dimensions of its own: see `carries`.
CONTROL = (control.for_, control.while_, control.if_, control.switch, control.optimization_barrier)
_DECLARATIONS = (memory.smem, memory.workspace, rings.ring, barriers.barrier, barriers.named_barrier)
_OUTSIDE_ROLES = (roles.specialize, sync.sync_cluster, sync.cluster_arrive, sync.cluster_wait)
# One thread issues these for all rows, and a warp reaches only its own quarter of tensor memory.
_TCGEN05 = (tcgen05.mma, tcgen05.copy, tcgen05.commit, tcgen05.fence)
_TENSOR_MEMORY = (tensor_memory.tmem, tensor_memory.load, tensor_memory.store)

RULES: dict[OpKind, Rule] = {
    **dict.fromkeys((*_ELEMENTWISE, arrays.iota, arrays.to_layout), Rule(_aligned)),
    **dict.fromkeys((wgmma.accumulator, wgmma.read, wgmma.write, peers.peer), Rule(_aligned)),
    **dict.fromkeys((*_SCALARS, *_SIGNALS, *CONTROL, *_OUTSIDE_ROLES), Rule()),
    **dict.fromkeys((profile.start, profile.mark, profile.finish), Rule()),
    **dict.fromkeys(_DECLARATIONS, Rule(duty=Duty.BLOCK)),
    **dict.fromkeys((*_TCGEN05, *_TENSOR_MEMORY), UNKNOWN),
    **dict.fromkeys((arrays.transpose, memory.transpose), Rule(_transpose)),
    **dict.fromkeys((arrays.reshape, memory.reshape), Rule(_reshape, obstacle="merges that axis into an outer one")),
    **dict.fromkeys((tma.load, tma.store, tma.prefetch, debug.assert_), Rule(_aligned, Duty.FIRST)),
    **dict.fromkeys((access.store, cp_async.load), Rule(_access, Duty.FIRST)),
    access.load: Rule(_access),
    access.atomic: Rule(_access, Duty.FIRST, never_whole=_fetches),
    arithmetic.bitcast: Rule(_bitcast, obstacle="joins the elements along that axis"),
    arrays.broadcast: Rule(_broadcast),
    arrays.expand: Rule(_expand),
    arrays.slice_: Rule(_slice, obstacle="picks elements along that axis, which would move them between groups"),
    arrays.concatenate: Rule(_concatenate, obstacle="joins along that axis, which would move elements between groups"),
    reductions.reduce: Rule(_reduce, obstacle="combines the elements along that axis, which lie in different groups"),
    wgmma.mma: Rule(_wgmma, obstacle=_SUMS),
    mma.mma: Rule(_mma, obstacle=_SUMS),
    memory.slice_: Rule(_ref_slice),
    memory.bitcast: Rule(_aligned),
    memory.reinterpret: Rule(),
    descriptors.descriptor: Rule(lambda op: (_through(op, None, axis) for axis in range(len(op["shape"])))),
    barriers.expect: Rule(duty=Duty.FIRST),  # The parts of a copy have the bytes of the whole.
    debug.print_: Rule(duty=Duty.FIRST, obstacle="shows each element's index, which a part does not know"),
    custom.inline_ptx: Rule(lambda op: _aligned(op) if op.pure else (), obstacle=_IMPURE, never_whole=_is_impure),
    custom.custom: Rule(obstacle=_OPAQUE, never_whole=_is_impure),
}


def rule_of(op: Op) -> Rule:
    return RULES.get(op.kind, UNKNOWN)
