"""Blackwell's tensor cores: asynchronous matrix products, accumulated in tensor memory.

A `collective` op is one for both blocks of a pair: two neighbours along axis 0 of the cluster, the even one first. Both
make the same call, and the even block issues it. In one kernel, either all ops are collective or none is.
"""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect.ops import tcgen05 as _ops
from mosaicgpu.dialect.ops import tensor_memory as _memory
from mosaicgpu.dialect.ops.checks import check_choice
from mosaicgpu.language.barriers import Barrier, barrier_operand
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import emit, is_tracing, scope
from mosaicgpu.language.values import scalar_operand
from mosaicgpu.layouts import Layout, TensorBuffer
from mosaicgpu.layouts.tensor_memory import tensor_layout
from mosaicgpu.layouts.tensor_transfers import SHAPES
from mosaicgpu.misnomers import publish
from mosaicgpu.static import static_bool, static_bools, static_int
from mosaicgpu.targets import WARPGROUP_WARPS

__all__ = ["commit", "copy", "fence_after_sync", "fence_before_sync", "layout", "mma"]
publish(__name__)


def mma(
    acc: Ref,
    a: Ref,
    b: Ref,
    *,
    accumulate: Any = True,
    a_scale: Ref | None = None,
    b_scale: Ref | None = None,
    collective: bool = False,
    weight_stationary: bool = False,
) -> None:
    """Starts adding `a @ b` to the accumulator. It is over, and its operands are free, once a `commit` has arrived.

    Args:
        acc: [M,N] in tensor memory. It is not zero at first.
        a: [M,K] in shared or tensor memory. Pass `ref.T` for an operand that is stored transposed in shared memory.
            Where the accumulator is `split`, a in tensor memory has as many `copies`, or else a leading axis with a
            matrix of its own for each part of N.
        b: [K,N] in shared memory. Float32 operands count as tf32.
        accumulate: A bool scalar. Where it is false, the product overwrites the accumulator.
        a_scale: [M,K/V] in tensor memory: a factor for every V elements of a along K.
        b_scale: The same for b, as [N,K/V].
        collective: Each block of the pair has its own M rows of a and of the accumulator, and its half of b, as
            [K,N/2]. Each has the scales of its own a and of all b.
        weight_stationary: The form in which an M of 64 or 32 fills all lanes, with the accumulator `split` in 2 or 4.
    """
    refs = map(ref_operand, (acc, a, b))
    scales = [ref_operand(scale) for scale in (a_scale, b_scale) if scale is not None]
    form = static_bools(collective=collective, weight_stationary=weight_stationary)
    emit(_ops.mma, *refs, scalar_operand(accumulate), *scales, regions=(), **form)


def copy(source: Ref, destination: Ref, *, collective: bool = False) -> None:
    """Starts a copy from shared to tensor memory. This group's later products see it with no wait between them."""
    emit(_ops.copy, ref_operand(source), ref_operand(destination), collective=static_bool(collective, "collective"))


def commit(barrier: Barrier, *, collective: bool = False, multicast_axis: int | None = None) -> None:
    """Arrives once on `barrier` when all of this group's earlier products and copies are over.

    If `collective`, it arrives in both blocks of the pair. With `multicast_axis`, it arrives in all blocks along that
    axis of the cluster, and in their pairs if it is collective too.
    """
    axis = None if multicast_axis is None else static_int(multicast_axis, "`multicast_axis`")
    emit(_ops.commit, barrier_operand(barrier), collective=static_bool(collective, "collective"), multicast=axis)


def fence_before_sync() -> None:
    """For `auto_barriers=False`: stands between a use of tensor memory and the barrier that tells others of it."""
    emit(_ops.fence, after_sync=False)


def fence_after_sync() -> None:
    """For `auto_barriers=False`: stands between a barrier and the use of tensor memory that waited for it."""
    emit(_ops.fence, after_sync=True)


def layout(ref: Ref | TensorBuffer, instruction: str | None = None, *, warps: int | None = None) -> Layout:
    """The register layout in which a ref in tensor memory, or such a buffer, is loaded and stored.

    Args:
        ref: What is moved.
        instruction: Its shape: "32x32b", "16x256b", "16x128b", "16x64b" or "16x32bx2". Left out, it is the one
            that `ref[...]` uses.
        warps: A multiple of 4. Left out, it is the group's, or 4 outside a kernel.
    """
    if instruction is not None:
        check_choice("instruction", instruction, list(SHAPES))
    if warps is None:
        warps = scope().warps if is_tracing() else WARPGROUP_WARPS
    cells = tensor_layout(ref) if isinstance(ref, TensorBuffer) else _memory.cells_of(ref_operand(ref))
    return _memory.layout_for(cells, repr(ref), instruction, static_int(warps, "`warps`"))
