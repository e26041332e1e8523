"""Copies by the tensor memory accelerator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.effects import Access, Advance, Effect, Retire, Unit
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_pending, check_space, check_writable
from mosaicgpu.dialect.types import BarrierType, Space
from mosaicgpu.dialect.windows import Window, window_of
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import MemoryLayout
from mosaicgpu.layouts.boxes import GRANULE, MAX_BOX_EXTENT, Boxes, plan_boxes
from mosaicgpu.layouts.memory import Digit

MAX_RANK = 5
MAX_EXTENT = 2**31 - MAX_BOX_EXTENT  # Coordinates are signed 32-bit integers, and a box must fit beyond the edge.


@dataclass(frozen=True)
class Copy:
    """A copy in the global array's own axes."""

    window: Window
    shared: MemoryLayout
    boxes: Boxes


def plan_copy(in_global: Value, in_shared: Value, shares: int = 1) -> Copy:
    window, memory = window_of(in_global), in_shared.ref.memory
    # An axis that the slice dropped becomes one of extent 1.
    padded = replace(memory, shape=(*memory.shape, 1), digits=(*memory.digits, (Digit(1, 0),)))
    shared = padded.transpose([window.axes.index(d) if d in window.axes else -1 for d in range(len(window.sizes))])
    try:
        return Copy(window, shared, plan_boxes(shared, shares))
    except LayoutError as error:
        names = f"{window.name} and {window_of(in_shared).name}"
        raise LayoutError(f"TMA cannot copy between {names}. {error.message}", hint=error.hint) from None


def _is_whole_array(root: Value) -> bool:
    memory, frames = root.ref.memory, list(window_of(root).outwards())
    dense = MemoryLayout.row_major(memory.shape, root.ref.dtype, 1)
    in_order = all(n == 1 or a == b for n, a, b in zip(memory.shape, memory.digits, dense.digits, strict=True))
    return in_order and all(w.sizes == w.root.ref.shape and set(w.starts) <= {Affine()} for w in frames)


def _check_pair(scope: Scope, in_global: Value, in_shared: Value) -> None:
    window = window_of(in_global)
    array = window.root.ref
    if (in_global.ref.shape, in_global.ref.dtype) != (in_shared.ref.shape, in_shared.ref.dtype):
        raise KernelError(
            f"A TMA copy needs one shape and type at both ends, but {window.name} gives {in_global.type} "
            f"and {window_of(in_shared).name} gives {in_shared.type}."
        )
    if array.memory.bits < 8:
        raise KernelError(
            f"TMA moves whole bytes, but {window.name} is {array}.",
            hint="pass `ref.bitcast(jnp.uint8)` of the whole array and of the buffer, and slice those.",
        )
    if not _is_whole_array(window.root):
        raise KernelError(
            f"TMA needs a whole array in row-major order, but this is a reshaped or bitcast part of {window.name}.",
            hint="reshape or bitcast the whole array first, and then slice it.",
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
    start = window.start(len(array.shape) - 1)
    always = start.constant % math.gcd(start.step, per_granule)
    if always or (scope.certain and start.bounds() and start.multiple % per_granule):
        raise KernelError(
            f"TMA needs a slice to start at a multiple of {GRANULE} bytes along the last axis of {window.name}, "
            f"but this one is only at a multiple of {math.gcd(start.multiple, per_granule) * array.dtype.itemsize}.",
            hint=f"start it at a multiple of {per_granule} elements.",
        )


def multicast_blocks(scope: Scope, axis: int | None) -> int:
    return 1 if axis is None else scope.launch.cluster[axis]


def reaches_peers(op: Op) -> bool:
    """Whether `op` is a load that writes to other blocks' shared memory."""
    return op.kind is load and multicast_blocks(op.scope, op["multicast"]) > 1


@define("mg.tma.load")
def load(scope: Scope, source: Value, destination: Value, barrier: Value, *, multicast: int | None) -> None:
    """With `multicast`, the blocks along that axis of the cluster each fetch a share, and all receive the whole."""
    check_space(source, Space.GLOBAL, "The source of a TMA load")
    check_space(destination, Space.SHARED, "The destination of a TMA load")
    barrier.type_as(BarrierType)
    if multicast not in (None, 0, 1, 2):
        raise KernelError(f"`multicast` names an axis of the cluster: 0, 1 or 2, but not {multicast}.")
    _check_pair(scope, source, destination)
    window = window_of(source)
    if any(symbol.key == ("block", multicast) for d in range(len(window.sizes)) for symbol, _ in window.start(d).terms):
        raise KernelError(
            f"The blocks of a multicast must name one slice, but this slice of {window.name} differs between the "
            f"blocks along axis {multicast} of the cluster.",
            hint="derive it from `mg.cluster_index`, or load it without `multicast`.",
        )
    plan_copy(source, destination, multicast_blocks(scope, multicast))


@load.effects
def _(op: Op) -> Iterator[Effect]:
    source, destination, barrier = op.operands
    yield Access(source, writes=False, unit=Unit.TMA_LOAD)
    yield Access(destination, writes=True, unit=Unit.TMA_LOAD)
    if not barrier.type_as(BarrierType).of_ring:
        yield Advance(barrier)


@define("mg.tma.store")
def store(scope: Scope, source: Value, destination: Value) -> None:
    """Each store is a commit group of its own."""
    check_space(source, Space.SHARED, "The source of a TMA store")
    check_space(destination, Space.GLOBAL, "The destination of a TMA store")
    check_writable(destination)
    _check_pair(scope, destination, source)
    window = window_of(destination)
    if window.root.ref.memory.nbytes % GRANULE:
        raise KernelError(
            f"TMA stores whole {GRANULE}-byte units, so it could write past the end of {window.name}, "
            f"{window.root.type}.",
            hint=f"pad the array to a multiple of {GRANULE} bytes.",
        )
    for axis in range(len(window.sizes)):
        bounds = window.start(axis).bounds()
        if bounds and bounds[0] < 0 and scope.certain:
            raise KernelError(f"A TMA store cannot start before the array, but this one starts at {bounds[0]}.")
    plan_copy(destination, source)


store.effects(lambda op: [Access(op.operands[0], False, Unit.TMA_STORE), Access(op.operands[1], True, Unit.TMA_STORE)])


@define("mg.tma.store_wait")
def store_wait(scope: Scope, *, pending: int, reads_only: bool) -> None:
    check_pending(pending)


store_wait.effects(lambda op: [Retire(Unit.TMA_STORE, op["pending"], op["reads_only"])])
