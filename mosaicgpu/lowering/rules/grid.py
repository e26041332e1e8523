"""Rules for a block's place in the grid."""

from __future__ import annotations

import functools
from collections.abc import Callable

from mosaicgpu.dialect.ir import Op
from mosaicgpu.dialect.ops import grid
from mosaicgpu.dtypes import I32
from mosaicgpu.lowering.context import Context, rule
from mosaicgpu.lowering.fragmented import FragmentedArray, from_scalar
from mosaicgpu.lowering.placement import Placement
from mosaicgpu.nvvm.words import Integer


def _read(place: Callable[[Placement, int], Integer], context: Context, op: Op) -> FragmentedArray:
    return from_scalar(context.emitter.value(place(context.placement, op["axis"])), I32)


rule(grid.block_index)(functools.partial(_read, Placement.block))
rule(grid.cluster_index)(functools.partial(_read, Placement.cluster))
rule(grid.index_in_cluster)(functools.partial(_read, Placement.in_cluster))
