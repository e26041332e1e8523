"""A block's place in the grid and in its cluster."""

from __future__ import annotations

from mosaicgpu.dialect.affine import Affine, Symbol, note_affine
from mosaicgpu.dialect.ir import Op, Scope, define
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import ArrayType, scalar_type
from mosaicgpu.dtypes import I32
from mosaicgpu.errors import KernelError


def check_axis(axis: int) -> int:
    if axis not in range(3):
        raise KernelError(f"A grid has the axes 0, 1 and 2, but not {axis}.")
    return axis


def _place_type(scope: Scope, *, axis: int) -> ArrayType:
    check_axis(axis)
    return scalar_type(I32)


block_index = define("mg.block_index", pure=True)(_place_type)
cluster_index = define("mg.cluster_index", pure=True)(_place_type)
index_in_cluster = define("mg.index_in_cluster", pure=True)(_place_type)


def _record_place(op: Op) -> None:
    launch, axis = op.scope.launch, op["axis"]
    cluster = Affine.of(Symbol(("cluster", axis), launch.grid[axis] // launch.cluster[axis]))
    inside = Affine.of(Symbol(("block", axis), launch.cluster[axis]))
    places = {cluster_index: cluster, index_in_cluster: inside, block_index: cluster * launch.cluster[axis] + inside}
    note_affine(op.result, places[op.kind])


for _kind in (block_index, cluster_index, index_in_cluster):
    _kind.facts(_record_place)
    _kind.splits(duty=Duty.EACH)
