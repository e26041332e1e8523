"""Shared-memory buffers, views of refs, and plain loads and stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from mosaicgpu.dialect.affine import Affine, affine_of
from mosaicgpu.dialect.effects import Access
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_index, check_writable
from mosaicgpu.dialect.types import ArrayType, RefType, Space, array_type
from mosaicgpu.dialect.windows import Window, overrun, window_of
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Buffer, Layout
from mosaicgpu.layouts.transforms import memory_layout

T = TypeVar("T")


def shared_type(buffer: Buffer) -> RefType:
    if not isinstance(buffer, Buffer):
        raise KernelError(f"Expected an `mg.Buffer(shape, dtype)`, but got {buffer!r}.")
    return RefType(Space.SHARED, buffer.dtype, memory_layout(buffer))


@define("mg.smem", pure=True)
def smem(scope: Scope, *, buffer: Buffer, name: str) -> RefType:
    return shared_type(buffer)


def slice_starts(starts: Sequence[int | None], dynamic: Sequence[T]) -> Iterator[int | T]:
    """A slice's starts: the static ones from its attribute, the others from its operands."""
    operands = iter(dynamic)
    return (next(operands) if start is None else start for start in starts)


def start_forms(starts: Sequence[int | None], dynamic: Sequence[Value]) -> list[Affine]:
    return [Affine(s) if isinstance(s, int) else affine_of(s) for s in slice_starts(starts, dynamic)]


def bounds_slices(ref: Value, axis: int) -> bool:
    """Whether slices must stay inside `ref` along `axis`. They may cross a global array's edge, for TMA to clip."""
    window = window_of(ref)
    return ref.ref.space is Space.SHARED or window.sizes[window.axes[axis]] != window.root.ref.shape[window.axes[axis]]


@define("mg.slice", pure=True)
def slice_(
    scope: Scope, ref: Value, *dynamic: Value, starts: tuple[int | None, ...], sizes: tuple[int | None, ...]
) -> RefType:
    """A start of None is the next operand. A size of None takes one element and drops the axis."""
    memory, name = ref.ref.memory, window_of(ref).name
    for start in dynamic:
        check_index(start, "A slice's start")
    for axis, (form, size, extent) in enumerate(zip(start_forms(starts, dynamic), sizes, memory.shape, strict=True)):
        if size is not None and size < 1:
            raise KernelError(f"This slice of {name} is empty along axis {axis}.")
        # Under a condition, a computed start may be guarded against just this.
        reached = scope.certain or starts[axis] is not None
        if reached and bounds_slices(ref, axis) and (first := overrun(form, size or 1, extent)) is not None:
            raise KernelError(f"The slice {first}:{first + (size or 1)} is outside axis {axis} of {name}, {ref.type}.")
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
    op.result.window = Window(parent.root, tuple(starts), tuple(sizes), axes)


@define("mg.transpose", pure=True)
def transpose(scope: Scope, ref: Value, *, axes: tuple[int, ...]) -> RefType:
    if sorted(axes) != list(range(len(ref.ref.shape))):
        raise KernelError(f"{axes} is no permutation of the axes of {window_of(ref).name}, {ref.type}.")
    return replace(ref.ref, memory=ref.ref.memory.transpose(axes))


@transpose.facts
def _(op: Op) -> None:
    parent = window_of(op.operands[0])
    op.result.window = replace(parent, axes=tuple(parent.axes[axis] for axis in op["axes"]))


def _check_inside(scope: Scope, ref: Value) -> None:
    window = window_of(ref)
    for axis, (size, extent) in enumerate(zip(window.sizes, window.root.ref.shape, strict=True)):
        if scope.certain and (first := overrun(window.start(axis), size, extent)) is not None:
            raise KernelError(
                f"This access reaches {first}:{first + size} along axis {axis} of {window.name}, {window.root.type}.",
                hint="keep plain accesses inside the array, with `mg.when` if need be. Only TMA clips at its edge.",
            )


@define("mg.load", pure=True)
def load(scope: Scope, ref: Value, *, layout: Layout) -> ArrayType:
    _check_inside(scope, ref)
    return array_type(ref.ref.shape, ref.ref.dtype, layout, scope.warps)


@define("mg.store")
def store(scope: Scope, ref: Value, value: Value) -> None:
    check_writable(ref)
    _check_inside(scope, ref)
    if (value.array.shape, value.array.dtype) != (ref.ref.shape, ref.ref.dtype):
        raise KernelError(
            f"A value of type {value.type} cannot be stored in {window_of(ref).name}, {ref.type}.",
            hint="convert it with `.astype(ref.dtype)`." if value.array.shape == ref.ref.shape else None,
        )


load.effects(lambda op: [Access(op.operands[0], writes=False, layout=op.result.array.layout)])
store.effects(lambda op: [Access(op.operands[0], writes=True, layout=op.operands[1].array.layout)])
