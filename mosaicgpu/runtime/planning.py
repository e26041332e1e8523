"""Ties a lowered kernel's parameters to the buffers of its call."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.passes.workspaces import list_workspaces
from mosaicgpu.lowering import Lowered
from mosaicgpu.runtime.plan import LaunchPlan, PointerParam, TensorMapParam
from mosaicgpu.targets import WARP_LANES


def plan_launch(kernel: Kernel, lowered: Lowered, operands: int, results: int) -> LaunchPlan:
    """A call's operands end with the zeros for each workspace that needs them, and its results with the workspaces."""
    workspaces = list_workspaces(kernel)
    zeros = sum(workspace.zeroed for workspace in workspaces)
    pointers = [buffer + zeros * (buffer >= operands - zeros) for buffer in kernel.buffers]
    pointers += range(operands + results - len(workspaces), operands + results)
    owners = [*kernel.body.arguments, *(next(iter(workspace.owner.results), None) for workspace in workspaces)]
    maps = (
        TensorMapParam(
            pointers[owners.index(m.tensor.buffer)],
            m.tensor.dtype.name,
            tuple(size.constant for size in m.tensor.shape),
            tuple(stride.constant for stride in m.tensor.strides),
            m.box,
            m.swizzle.width,
            m.tensor.offset or 0,
            m.tensor.nan_fill,
            m.swizzle.unit,
        )
        for m in lowered.tensor_maps
    )
    params: tuple[PointerParam | TensorMapParam, ...] = (*map(PointerParam, pointers), *maps)
    launch, block = kernel.launch, (kernel.launch.warps * WARP_LANES, 1, 1)
    return LaunchPlan(lowered.entry, launch.grid, block, launch.cluster, lowered.shared_bytes, params)
