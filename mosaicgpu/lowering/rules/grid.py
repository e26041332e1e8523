"""Rules for a block's place in the grid."""

from __future__ import annotations

import functools

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import grid
from mosaicgpu.dtypes import I32
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray
from mosaicgpu.nvvm import threads


def _read(register: str, context: Context, op: Op) -> FragmentedArray:
    place = threads.special_register(context.emitter, f"{register}.{'xyz'[op['axis']]}")
    return FragmentedArray.from_scalar(place.value, I32)


rule(grid.block_index)(functools.partial(_read, "ctaid"))
rule(grid.cluster_index)(functools.partial(_read, "clusterid"))
rule(grid.index_in_cluster)(functools.partial(_read, "cluster.ctaid"))
