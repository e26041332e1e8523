"""Buffers in Blackwell's tensor memory, and the loads and stores between them and registers.

None falls into parts, since a warp reaches only its own quarter of the lanes.
"""

from __future__ import annotations

from mosaicgpu.dialect.effects import Access
from mosaicgpu.dialect.ir import Scope, Value, define
from mosaicgpu.dialect.ops.access import Operands, check_moved
from mosaicgpu.dialect.ops.checks import check_space, layout_origin
from mosaicgpu.dialect.ops.memory import tensor_type
from mosaicgpu.dialect.types import ArrayType, RefType, Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Layout, TensorBuffer
from mosaicgpu.layouts.tensor_memory import TensorLayout
from mosaicgpu.layouts.tensor_transfers import plan_tensor_transfer, transfer_layout
from mosaicgpu.targets import WARPGROUP_WARPS


@define("mg.tmem", pure=True, feature="tcgen05")
def tmem(scope: Scope, *, buffer: TensorBuffer, name: str) -> RefType:
    return tensor_type(buffer)


def cells_of(ref: Value, what: str = "This ref") -> TensorLayout:
    cells = check_space(ref, Space.TENSOR, what).memory
    assert isinstance(cells, TensorLayout)
    return cells


def check_warpgroups(warps: int) -> None:
    if warps < 1 or warps % WARPGROUP_WARPS:
        raise KernelError(
            f"Tensor memory is loaded and stored by whole warpgroups, but the code here is run by {warps} warps.",
            hint="each warp reaches only a quarter of the lanes, so give this role or kernel a multiple of 4.",
        )


def layout_for(cells: TensorLayout, name: str, shape: str | None, warps: int) -> Layout:
    check_warpgroups(warps)
    try:
        return transfer_layout(cells, shape, warps)
    except LayoutError as error:
        how = "loaded or stored" + (f" in the shape {shape}" if shape else "")
        raise LayoutError(f"{name} cannot be {how}. {error.message}", hint=error.hint) from None


def _moved_type(scope: Scope, ref: Value, layout: Layout, *data: Value) -> ArrayType:
    cells = cells_of(ref)
    check_warpgroups(scope.warps)
    moved = check_moved(scope, ref, Operands((), None, data), (), layout, None)
    try:
        plan_tensor_transfer(moved.layout, cells)
    except LayoutError as error:
        raise LayoutError(
            f"{window_of(ref).name}, {ref.type}, cannot be loaded or stored in {moved.layout}. {error.message}",
            related=[("The layout comes from:", layout_origin(value)) for value in data],
            hint="use one that `mg.tcgen05.layout(ref)` gives, and convert with `.to_layout(...)`.",
        ) from None
    return moved


@define("mg.tcgen05.load", pure=True, feature="tcgen05")
def load(scope: Scope, ref: Value, *, layout: Layout) -> ArrayType:
    """It is over when the op ends, as is a store."""
    return _moved_type(scope, ref, layout)


@define("mg.tcgen05.store", feature="tcgen05")
def store(scope: Scope, ref: Value, value: Value) -> None:
    _moved_type(scope, ref, value.array.layout, value)


load.effects(lambda op: [Access(op.operands[0], writes=False, layout=op.result.array.layout)])
store.effects(lambda op: [Access(op.operands[0], writes=True, layout=op.operands[1].array.layout)])
