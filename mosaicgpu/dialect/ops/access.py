"""Loads, stores and atomics by the threads themselves.

After the ref, each takes an index array for each of the `indexed` axes, then a mask if it is `masked`, then its data.
The indexed axes are consecutive, and the axes of the index arrays replace them. An index array has the rank of the
result, with extent 1 along the axes that the ref supplies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from mosaicgpu.dialect.effects import Access, Effect, Publish, Scratch, Sync
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops import arrays
from mosaicgpu.dialect.ops.checks import (
    SCOPES,
    check_choice,
    check_inside,
    check_reachable,
    check_reaches_end,
    check_space,
    check_writable,
    common_type,
)
from mosaicgpu.dialect.splitting import Dimension, Duty, shape_of
from mosaicgpu.dialect.types import ArrayType, Space, array_type
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BOOL, DType, bit_width, describe, is_float, is_integer, is_storage_only
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Layout, MemoryLayout
from mosaicgpu.layouts.register import copy_bits
from mosaicgpu.layouts.transfer import plan_transfer

T = TypeVar("T")

CACHE_HINTS = ("streaming", "bypass_l1", "evict_first", "evict_last")
UPDATES = ("add", "min", "max", "and", "or", "xor", "exchange", "cas", "load", "store", "wait")
READS = ("load", "wait")
ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_FEWER_ORDERS = {**dict.fromkeys(READS, ("relaxed", "acquire")), "store": ("relaxed", "release")}
_EDGE_HINT = (
    "give it a `mask=`, or keep it inside the array. Only TMA clips at the edge, and a copy takes `ref.at[index]`, "
    "since `ref[index]` loads."
)


@dataclass(frozen=True)
class Operands(Generic[T]):
    indices: Sequence[T]
    mask: T | None
    data: Sequence[T]


def split(rest: Sequence[T], indexed: Sequence[int], masked: bool) -> Operands[T]:
    count = len(indexed)
    return Operands(rest[:count], rest[count] if masked else None, rest[count + masked :])


def accessed_memory(ref: Value, indices: Sequence[Value], indexed: Sequence[int]) -> MemoryLayout:
    """The ref in the axes of the value that is moved."""
    memory = ref.ref.memory
    if not indexed:
        return memory
    shape = indices[0].array.shape
    return memory.gathered(indexed, shape[indexed[0] : len(shape) - (len(memory.shape) - 1 - indexed[-1])])


def checked_operands(rest: Sequence[Value], indexed: tuple[int, ...], masked: bool, data: int) -> Operands[Value]:
    if len(rest) != len(indexed) + masked + data:
        raise KernelError(f"This access needs {len(indexed) + masked + data} operands after its ref, not {len(rest)}.")
    return split(rest, indexed, masked)


def check_addressable(ref: Value) -> None:
    if ref.ref.space is Space.TENSOR:
        raise KernelError(
            f"{window_of(ref).name} is in tensor memory, where a warp's threads only load and store whole slices "
            "together: there is no mask, index array, cache hint or atomic.",
            hint="load a slice, and work on the value.",
        )


def moved_type(
    scope: Scope, ref: Value, operands: Operands[Value], indexed: tuple[int, ...], layout: Layout, cache: str | None
) -> ArrayType:
    check_addressable(ref)
    return check_moved(scope, ref, operands, indexed, layout, cache)


def check_moved(
    scope: Scope, ref: Value, operands: Operands[Value], indexed: tuple[int, ...], layout: Layout, cache: str | None
) -> ArrayType:
    name, rank = window_of(ref).name, len(ref.ref.shape)
    check_reachable(ref)
    if 0 in ref.ref.shape:
        raise KernelError(f"{name}, {ref.type}, has no elements.")
    if operands.mask is None:
        check_inside(scope, ref, _EDGE_HINT)
    if cache is not None:
        check_space(ref, Space.GLOBAL, "What has a cache hint")
        check_choice("cache", cache, CACHE_HINTS)
    if indexed and (indexed[0] < 0 or indexed != tuple(range(rank)[indexed[0] : indexed[-1] + 1])):
        raise KernelError(f"{indexed} are no consecutive axes of {name}, {ref.type}.")
    shape = accessed_memory(ref, operands.indices, indexed).shape
    for value in operands.data:
        if (value.array.shape, value.array.dtype) != (shape, ref.ref.dtype):
            raise KernelError(
                f"A value of type {value.type} cannot be stored in {describe(ref.ref.dtype, shape)} of {name}.",
                hint="convert it with `.astype(ref.dtype)`." if value.array.shape == shape else None,
            )
    moved = array_type(shape, ref.ref.dtype, layout, scope.warps)
    expected = [(value, moved) for value in operands.data]
    if operands.mask is not None:
        expected.append((operands.mask, replace(moved, dtype=BOOL)))
    for axis, index in zip(indexed, operands.indices, strict=True):
        if not is_integer(index.array.dtype) or is_storage_only(index.array.dtype):
            raise KernelError(f"An index array must hold integers of 8 bits or more, but this is {index.type}.")
        check_reaches_end(index, ref, axis)
        own = range(indexed[0], len(shape) - (rank - 1 - indexed[-1]))
        extents = tuple(extent if d in own else 1 for d, extent in enumerate(shape))
        expected.append((index, ArrayType(extents, index.array.dtype, moved.layout.fit(extents))))
    for value, type in expected:
        if value.type != type:
            raise LayoutError(f"This access needs a {type} in {type.layout}, but got a {value.type}.")
    return moved


def _check_whole_words(ref: Value, why: str) -> None:
    """Elements under 32 bits are updated in place through the word that holds them."""
    buffer = window_of(ref).buffer
    if ref.ref.space is Space.GLOBAL and buffer.ref.memory.nbytes % 4:
        raise LayoutError(
            f"{why}, which takes an atomic on a 32-bit word, and the last word of `{buffer.name}`, {buffer.type}, is "
            "not all its own.",
            hint="pad the array to a multiple of 4 bytes.",
        )


@define("mg.load", pure=True)
def load(
    scope: Scope,
    ref: Value,
    *rest: Value,
    layout: Layout,
    indexed: tuple[int, ...] = (),
    masked: bool = False,
    cache: str | None = None,
) -> ArrayType:
    """With a mask, its data is what the other elements get."""
    return moved_type(scope, ref, checked_operands(rest, indexed, masked, masked), indexed, layout, cache)


@define("mg.store")
def store(
    scope: Scope,
    ref: Value,
    *rest: Value,
    indexed: tuple[int, ...] = (),
    masked: bool = False,
    cache: str | None = None,
) -> None:
    check_writable(ref)
    operands = checked_operands(rest, indexed, masked, 1)
    moved = moved_type(scope, ref, operands, indexed, rest[-1].array.layout, cache)
    if bit_width(moved.dtype) < 8:
        plan = plan_transfer(moved.layout, accessed_memory(ref, operands.indices, indexed), matrices=False)
        if masked or len(plan.offsets) == 1:
            _check_whole_words(ref, "This store may write half a byte")


@define("mg.atomic")
def atomic(
    scope: Scope,
    ref: Value,
    *rest: Value,
    update: str,
    indexed: tuple[int, ...] = (),
    masked: bool = False,
    fetch: bool = True,
    order: str = "relaxed",
    among: str = "gpu",
) -> ArrayType | None:
    """With `fetch` it gives the old values, and zero bits where the mask is false. `among` is its scope.

    The data of "cas" is what it expects, and then what it stores in place of that. That of "load" only has the layout.
    A "wait" loads until each element is at least its data.
    """
    dtype, operands = ref.ref.dtype, checked_operands(rest, indexed, masked, 1 + (update == "cas"))
    if update not in READS:
        check_writable(ref)
    if not _has_atomic(update, dtype) or (fetch and update in ("store", "wait")):
        raise KernelError(f"There is no atomic `{update}` on {dtype.name}.")
    check_choice("order", order, _FEWER_ORDERS.get(update, ORDERS))
    check_choice("scope", among, SCOPES)
    if among == "block" and ref.ref.space is Space.PEER:
        raise KernelError(
            "An atomic on another block's memory is outside its own block.", hint='pass `scope="cluster"`.'
        )
    moved = moved_type(scope, ref, operands, indexed, common_type(*operands.data).layout, None)
    if bit_width(dtype) < 32 and update not in (*READS, "store") and not (update == "add" and is_float(dtype)):
        _check_whole_words(ref, f"This updates {bit_width(dtype)} bits")
    return moved if fetch else None


def _has_atomic(update: str, dtype: DType) -> bool:
    if update not in UPDATES or dtype == BOOL:
        return False
    if update == "wait":
        return is_integer(dtype) and bit_width(dtype) >= 8
    if update in ("load", "store"):
        return bit_width(dtype) >= 8
    return update in ("exchange", "cas") or not (
        is_storage_only(dtype) or (update in ("and", "or", "xor") and is_float(dtype))
    )


def holds_group(op: Op) -> bool:
    """Whether all threads must stay behind those that make an atomic."""
    return op["order"] in ("acquire", "acq_rel") or op["update"] == "wait"


def shares_result(op: Op) -> bool:
    """Whether the threads that made an atomic must pass the old values to those that hold copies."""
    return op["fetch"] and bool(copy_bits(op.operands[-1].array.layout, op.scope.warps))


def _access(op: Op, moved: Value, *, writes: bool, update: str | None = None) -> Access:
    return Access(op.operands[0], writes, layout=None if op["indexed"] else moved.array.layout, update=update)


load.effects(lambda op: [_access(op, op.result, writes=False)])
store.effects(lambda op: [_access(op, op.operands[-1], writes=True)])


@atomic.effects
def _(op: Op) -> Iterator[Effect]:
    """One thread acts on each element, so the group meets before a release and after an acquire."""
    moved, update = op.operands[-1], op["update"]
    if op["order"] in ("release", "acq_rel"):
        yield Publish(to_grid=True)
    commutes = not op["fetch"] and update not in ("exchange", "cas", "store", *READS)
    yield _access(op, moved, writes=update not in READS, update=f"{update} {moved.array.dtype}" if commutes else None)
    if shares_result(op):
        yield Scratch(arrays.exchange_for(moved.array, moved.array.layout).nbytes)
    elif holds_group(op):
        yield Sync()


def moved_axes(op: Op, first_index: int = 1) -> Iterator[Dimension]:
    """Each axis of what moves comes from the ref, or else from the index arrays."""
    indexed, rank = op["indexed"], len(shape_of(op.operands[0]))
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


def _fetches(op: Op) -> str | None:
    return "must act once, yet every group needs what it gives" if op.results else None


load.splits(moved_axes)
store.splits(moved_axes, duty=Duty.FIRST)
atomic.splits(moved_axes, duty=Duty.FIRST, never_whole=_fetches)
