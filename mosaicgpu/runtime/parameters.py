"""Ties a lowered kernel's parameters to the buffers of its call."""

from __future__ import annotations

import math
from dataclasses import replace

from mosaicgpu.dialect.batch import item_stride
from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.passes.workspaces import list_arrays, list_workspaces
from mosaicgpu.lowering import Lowered
from mosaicgpu.lowering.context import TensorMap
from mosaicgpu.runtime.plan import LaunchPlan, PointerParam, TensorMapParam
from mosaicgpu.targets import WARP_LANES


def plan_launch(kernel: Kernel, lowered: Lowered, operands: int, results: int) -> LaunchPlan:
    """A call's operands end with the zeros for each workspace that needs them, and its results with the workspaces."""
    workspaces = list_workspaces(kernel)
    zeros = sum(workspace.zeroed for workspace in workspaces)
    buffers = [buffer + zeros * (buffer >= operands - zeros) for buffer in kernel.buffers]
    buffers += range(operands + results - len(workspaces), operands + results)
    arrays = list_arrays(kernel, workspaces)
    params: list[PointerParam | TensorMapParam] = list(map(PointerParam, buffers))
    for tensor_map in lowered.tensor_maps:
        pointer = arrays.index(tensor_map.tensor.buffer)
        params.append(_map_param(tensor_map, buffers[pointer], kernel.batch.shape_of(pointer)))
    launch, block = kernel.launch, (kernel.launch.warps * WARP_LANES, 1, 1)
    return LaunchPlan(lowered.entry, lowered.grid, block, launch.cluster, lowered.shared_bytes, tuple(params))


def _map_param(tensor_map: TensorMap, buffer: int, batch: tuple[int, ...]) -> TensorMapParam:
    """The items of a batch are one more axis, so that each is still clipped at its own edges."""
    tensor, swizzle = tensor_map.tensor, tensor_map.swizzle
    shape, strides = (tuple(form.constant for form in forms) for forms in (tensor.shape, tensor.strides))
    options = swizzle.width, tensor.offset or 0, tensor.nan_fill, swizzle.unit
    one = TensorMapParam(buffer, tensor.dtype.name, shape, strides, tensor_map.box, *options)
    if not batch:
        return one
    stride = item_stride(tensor.buffer.ref.memory.nbytes)
    return replace(one, shape=(math.prod(batch), *shape), strides=(stride, *strides), box=(1, *one.box))
