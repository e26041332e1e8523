"""Checks the two ends of a TMA copy, and plans its instructions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.ir import Scope, Value
from mosaicgpu.dialect.ops.checks import check_inside, check_reachable, check_space
from mosaicgpu.dialect.ops.descriptors import MAX_EXTENT, MAX_RANK, Tensor, check_whole_bytes, tensor_of
from mosaicgpu.dialect.types import Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import MemoryLayout
from mosaicgpu.layouts.boxes import GRANULE, Boxes, covering_boxes, plan_boxes
from mosaicgpu.layouts.memory import Digit, Swizzling
from mosaicgpu.layouts.runs import Runs, plan_runs
from mosaicgpu.layouts.transforms import memory_layout


@dataclass(frozen=True)
class Copy:
    """A tensor copy, in the tensor's own axes. A prefetch has no `shared` end."""

    tensor: Tensor
    boxes: Boxes
    swizzle: Swizzling
    shared: MemoryLayout | None = None

    def shared_offset(self, corner: tuple[int, ...]) -> int:
        assert self.shared is not None, "a prefetch writes nothing"
        return int(self.shared.offset(corner))


def plan_copy(in_global: Value, in_shared: Value, shares: int = 1) -> Copy:
    window, memory, tensor = window_of(in_global), in_shared.ref.memory, tensor_of(in_global)
    # An axis that the slice dropped becomes one of extent 1.
    padded = replace(memory, shape=(*memory.shape, 1), digits=(*memory.digits, (Digit(1, 0),)))
    shared = padded.transpose([window.axes.index(d) if d in window.axes else -1 for d in range(len(window.sizes))])
    try:
        if tensor.block is not None:
            stated = memory_layout(tensor.block)
            if (plan_boxes(shared).box, shared.swizzling) != (plan_boxes(stated).box, stated.swizzling):
                raise LayoutError(
                    f"The descriptor's blocks are laid out as {tensor.block!r}, and this ref is not.",
                    hint="allocate it as `descriptor.buffer`.",
                )
        # A map that the kernel has made has its box already.
        return Copy(tensor, plan_boxes(shared, shares if tensor.is_static else 1), shared.swizzling, shared)
    except LayoutError as error:
        raise _between(in_global, in_shared, error) from None


def plan_prefetch(source: Value) -> Copy:
    tensor, sizes = tensor_of(source), window_of(source).sizes
    if tensor.block is None:
        return Copy(tensor, covering_boxes(sizes, tensor.dtype.itemsize), Swizzling())
    stated = memory_layout(tensor.block)
    return Copy(tensor, covering_boxes(sizes, tensor.dtype.itemsize, plan_boxes(stated).box), stated.swizzling)


def plan_bulk_copy(source: Value, destination: Value, shares: int = 1) -> Runs:
    try:
        return plan_runs(source.ref.memory, destination.ref.memory, shares)
    except LayoutError as error:
        raise _between(source, destination, error) from None


def _between(a: Value, b: Value, error: LayoutError) -> LayoutError:
    names = f"{window_of(a).name} and {window_of(b).name}"
    return LayoutError(f"TMA cannot copy between {names}. {error.message}", hint=error.hint)


def check_global_end(scope: Scope, ref: Value, what: str, *, bulk: bool, certain: bool) -> None:
    """Unless the copy is `certain` to run, a computed start may be guarded against what would be refused."""
    scope = replace(scope, certain=scope.certain and certain)
    if bulk:
        check_reachable(ref)
        check_space(ref, Space.GLOBAL, what)
        check_inside(scope, ref, "keep it inside the array. Only a tensor copy clips at the edge.")
        return
    if ref.ref.space is not Space.DESCRIBED:
        check_space(ref, Space.GLOBAL, what)
        _check_array(ref)
    window, per_granule = window_of(ref), GRANULE // ref.ref.dtype.itemsize
    start = window.start(len(window.sizes) - 1)
    always = start.constant % math.gcd(start.step, per_granule)
    if always or (scope.certain and start.bounds() and start.multiple % per_granule):
        raise KernelError(
            f"TMA needs a slice to start at a multiple of {GRANULE} bytes along the last axis of {window.name}, "
            f"but this one is only at a multiple of {math.gcd(start.multiple, per_granule) * ref.ref.dtype.itemsize}.",
            hint=f"start it at a multiple of {per_granule} elements.",
        )


def _check_array(ref: Value) -> None:
    window = window_of(ref)
    array = window.root.ref
    check_whole_bytes(ref)
    if not _is_whole_array(window.root):
        raise KernelError(
            f"TMA needs a whole array in row-major order, but this is a reshaped or bitcast part of {window.name}.",
            hint="reshape or bitcast the whole array first and then slice it, or use an `mg.tma.Descriptor`.",
        )
    if not 1 <= len(array.shape) <= MAX_RANK or not 0 < min(array.shape) <= max(array.shape) <= MAX_EXTENT:
        raise KernelError(
            f"TMA needs an array of 1 to {MAX_RANK} axes, each of 1 to {MAX_EXTENT} elements, "
            f"but {window.name} is {array}."
        )
    per_granule = GRANULE // array.dtype.itemsize
    if len(array.shape) > 1 and array.shape[-1] % per_granule:
        raise KernelError(
            f"TMA needs strides that are multiples of {GRANULE} bytes, but {window.name}, {array}, "
            f"has a {array.shape[-1] * array.dtype.itemsize}-byte stride.",
            hint=f"pad its last axis to a multiple of {per_granule} before the call.",
        )


def _is_whole_array(root: Value) -> bool:
    memory, frames = root.ref.memory, list(window_of(root).outwards())
    dense = MemoryLayout.row_major(memory.shape, root.ref.dtype, 1)
    in_order = all(n == 1 or a == b for n, a, b in zip(memory.shape, memory.digits, dense.digits, strict=True))
    return in_order and all(w.sizes == w.root.ref.shape and set(w.starts) <= {Affine()} for w in frames)
