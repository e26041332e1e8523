"""Shared-memory buffers, workspaces, and views of refs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from mosaicgpu.dialect.affine import Affine, affine_of
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_index, check_inside, check_reachable, check_reaches_end, check_space
from mosaicgpu.dialect.splitting import (
    MERGES,
    Dimension,
    Duty,
    aligned,
    is_descriptor,
    reshaped_axes,
    through,
    transposed_axes,
)
from mosaicgpu.dialect.types import RefType, Space, argument_type
from mosaicgpu.dialect.windows import overrun, window_of
from mosaicgpu.dtypes import DType, bit_width, byte_count, describe
from mosaicgpu.errors import KernelError, LayoutError, ResourceError
from mosaicgpu.integers import is_power_of_two
from mosaicgpu.layouts import Buffer, MemoryLayout, TensorBuffer
from mosaicgpu.layouts.tensor_memory import TensorLayout, overlaid_cells, tensor_layout
from mosaicgpu.layouts.transforms import MAX_ALIGNMENT, memory_layout
from mosaicgpu.layouts.views import bitcast_view, overlaid_view, reshaped_view

T = TypeVar("T")

MAX_VIEW_DEPTH = 32
MAX_WORKSPACE_BYTES = 2**32
EMPTY_HINT = "leave it out with a Python `if` on its shape."


def shared_type(buffer: object) -> RefType:
    if not isinstance(buffer, Buffer):
        hint = "an `mg.TensorBuffer` goes to `mg.tmem`." if isinstance(buffer, TensorBuffer) else None
        raise KernelError(f"Expected an `mg.Buffer(shape, dtype)`, but got {buffer!r}.", hint=hint)
    return RefType(Space.SHARED, buffer.dtype, memory_layout(buffer))


def tensor_type(buffer: object) -> RefType:
    if not isinstance(buffer, TensorBuffer):
        raise KernelError(f"Expected an `mg.TensorBuffer(shape, dtype)`, but got {buffer!r}.")
    return RefType(Space.TENSOR, buffer.dtype, tensor_layout(buffer))


@define("mg.smem", pure=True)
def smem(scope: Scope, *, buffer: Buffer, name: str, alignment: int = 1) -> RefType:
    """`alignment` is in bytes, and counts where it is more than the buffer needs."""
    if not is_power_of_two(alignment) or alignment > MAX_ALIGNMENT:
        raise KernelError(f"An alignment is a power of two up to {MAX_ALIGNMENT}, not {alignment}.")
    type = shared_type(buffer)
    known = max(type.memory.alignment, alignment * type.memory.per_byte)
    return replace(type, memory=replace(type.memory, alignment=known, row_alignment=known))


@define("mg.workspace", pure=True)
def workspace(scope: Scope, *, shape: tuple[int, ...], dtype: DType, name: str, zeroed: bool = True) -> RefType:
    """Global memory that all blocks of one launch share."""
    if min(shape, default=1) < 1 or byte_count(dtype, math.prod(shape)) > MAX_WORKSPACE_BYTES:
        raise ResourceError(f"A workspace has 1 to {MAX_WORKSPACE_BYTES:,} bytes, unlike {describe(dtype, shape)}.")
    return argument_type(shape, dtype, writable=True)


def slice_starts(starts: Sequence[int | None], dynamic: Sequence[T]) -> Iterator[int | T]:
    """A slice's starts: the static ones from its attribute, the others from its operands."""
    operands = iter(dynamic)
    return (next(operands) if start is None else start for start in starts)


def start_forms(starts: Sequence[int | None], dynamic: Sequence[Value]) -> list[Affine]:
    return [Affine(s) if isinstance(s, int) else affine_of(s) for s in slice_starts(starts, dynamic)]


def bounds_slices(ref: Value, axis: int) -> bool:
    """Whether slices must stay inside `ref` along `axis`. They may cross a global array's edge, for TMA to clip."""
    window = window_of(ref)
    return ref.ref.space.on_chip or window.sizes[window.axes[axis]] != window.root.ref.shape[window.axes[axis]]


@define("mg.ref.slice", pure=True)
def slice_(
    scope: Scope, ref: Value, *dynamic: Value, starts: tuple[int | None, ...], sizes: tuple[int | None, ...]
) -> RefType:
    """A start of None is the next operand. A size of None takes one element and drops the axis."""
    memory, name = ref.ref.memory, window_of(ref).name
    if not len(starts) == len(sizes) == len(memory.shape) or starts.count(None) != len(dynamic):
        raise KernelError(f"A slice of {name} needs a start and a size for each of its {len(memory.shape)} axes.")
    if 0 in memory.shape:
        raise KernelError(f"{name}, {ref.type}, has no elements.", hint=EMPTY_HINT)
    for axis, start in enumerate(slice_starts(starts, dynamic)):
        if isinstance(start, Value):
            check_index(start, "A slice's start")
            check_reaches_end(start, ref, axis)
    for axis, (form, size, extent) in enumerate(zip(start_forms(starts, dynamic), sizes, memory.shape, strict=True)):
        if size is not None and size < 1:
            raise KernelError(f"This slice of {name} is empty along axis {axis}.")
        # Under a condition, a computed start may be guarded against just this.
        reached = scope.certain or starts[axis] is not None
        if reached and bounds_slices(ref, axis) and (first := overrun(form, size or 1, extent)) is not None:
            what = f"index {first}" if size is None else f"slice {first}:{first + size}"
            raise KernelError(
                f"The {what} is outside axis {axis} of {name}, {ref.type}.",
                hint=f"add {extent}: a run-time index does not wrap around." if size is None and first < 0 else None,
            )
        try:
            memory = memory.window(axis, form.start, size or 1)
        except LayoutError as error:
            raise LayoutError(f"{name} cannot be sliced so. {error.message}", hint=error.hint) from None
    return replace(ref.ref, memory=memory.transpose([axis for axis, size in enumerate(sizes) if size is not None]))


@slice_.facts
def _(op: Op) -> None:
    ref, *dynamic = op.operands
    parent = window_of(ref)
    starts, sizes = list(parent.starts), list(parent.sizes)
    for axis, start, size in zip(parent.axes, start_forms(op["starts"], dynamic), op["sizes"], strict=True):
        starts[axis], sizes[axis] = parent.start(axis) + start, size or 1
    axes = tuple(axis for axis, size in zip(parent.axes, op["sizes"], strict=True) if size is not None)
    op.result.window = replace(parent, starts=tuple(starts), sizes=tuple(sizes), axes=axes)


@slice_.splits
def _(op: Op) -> Iterator[Dimension]:
    """A window on less than a whole axis leaves the ref whole: each part is a narrower window on it."""
    ref = op.operands[0]
    kept = (axis for axis, size in enumerate(op["sizes"]) if size is not None)
    for new, old in enumerate(kept):
        covers = (op["starts"][old], op["sizes"][old]) == (0, ref.ref.shape[old])
        yield through(op, old if covers or is_descriptor(ref) else None, new)


@define("mg.ref.transpose", pure=True)
def transpose(scope: Scope, ref: Value, *, axes: tuple[int, ...]) -> RefType:
    if sorted(axes) != list(range(len(ref.ref.shape))):
        raise KernelError(f"{axes} is no permutation of the axes of {window_of(ref).name}, {ref.type}.")
    return replace(ref.ref, memory=ref.ref.memory.transpose(axes))


@transpose.facts
def _(op: Op) -> None:
    parent = window_of(op.operands[0])
    op.result.window = replace(parent, axes=tuple(parent.axes[axis] for axis in op["axes"]))


def _reinterpreted(
    scope: Scope, ref: Value, dtype: DType, wanted: str, view: Callable[[MemoryLayout], MemoryLayout]
) -> RefType:
    check_reachable(ref)
    check_inside(scope, ref, "take this view of the whole array first, and then slice it.")
    if len(list(window_of(ref).outwards())) > MAX_VIEW_DEPTH:
        raise KernelError(f"Reshapes, bitcasts and reinterpretations of one ref nest at most {MAX_VIEW_DEPTH} deep.")
    try:
        return replace(ref.ref, dtype=dtype, memory=view(ref.ref.memory))
    except LayoutError as error:
        raise LayoutError(f"{window_of(ref).name}, {ref.type}, cannot be viewed as {wanted}. {error.message}") from None


@define("mg.ref.reshape", pure=True)
def reshape(scope: Scope, ref: Value, *, shape: tuple[int, ...]) -> RefType:
    if min(shape, default=1) < 1 or math.prod(shape) != math.prod(ref.ref.shape):
        raise KernelError(f"{window_of(ref).name}, {ref.type}, does not have the elements of the shape {shape}.")
    return _reinterpreted(scope, ref, ref.ref.dtype, f"the shape {shape}", lambda memory: reshaped_view(memory, shape))


@define("mg.ref.bitcast", pure=True)
def bitcast(scope: Scope, ref: Value, *, dtype: DType) -> RefType:
    return _reinterpreted(scope, ref, dtype, dtype.name, lambda memory: bitcast_view(memory, bit_width(dtype)))


@define("mg.ref.reinterpret", pure=True)
def reinterpret(scope: Scope, ref: Value, *, buffer: Buffer | TensorBuffer, name: str | None = None) -> RefType:
    """The bytes of `ref`, from its first, as another buffer."""
    if isinstance(cells := ref.ref.memory, TensorLayout):
        other = tensor_type(buffer).memory
        return _reinterpreted(scope, ref, buffer.dtype, repr(buffer), lambda _: overlaid_cells(cells, other))
    check_space(ref, Space.SHARED, "What is reinterpreted")
    layout = shared_type(buffer).memory
    return _reinterpreted(scope, ref, buffer.dtype, repr(buffer), lambda memory: overlaid_view(memory, layout))


def _start_frame(op: Op) -> None:
    """Equal views share one root, so that their slices can be told apart."""
    source, view = window_of(op.operands[0]), op.result
    view.name = view.name or source.root.name
    source.buffer.views = roots = source.buffer.views or {}
    view.window = replace(window_of(roots.setdefault((source, view.type, view.name), view)), within=source)


for _kind in (reshape, bitcast, reinterpret):
    _kind.facts(_start_frame)

smem.splits(duty=Duty.BLOCK)
workspace.splits(duty=Duty.BLOCK)
transpose.splits(transposed_axes)
reshape.splits(reshaped_axes, obstacle=MERGES)
bitcast.splits(aligned)
reinterpret.splits(duty=Duty.EACH)
