"""Bulk tensor copies. Coordinates are given outermost first, and the instructions take them innermost first."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.types import CLUSTER_POINTER, I1, I16, I32, I64, VOID
from mosaicgpu.nvvm.words import Integer

_NO_CACHE_HINT, _UNUSED, _ANY_CTA_GROUP = I64(0), I1(0), I32(0)


def prefetch_map(e: Emitter, tensor_map: ir.Value) -> None:
    e.intrinsic("nvvm.prefetch.tensormap.p0", VOID, tensor_map)


def load(
    e: Emitter,
    tensor_map: ir.Value,
    corner: Sequence[Integer],
    destination: ir.Value,
    barrier: ir.Value,
    receivers: Integer | None,
) -> None:
    """`receivers` is a mask of ranks in the cluster. Each gets the box and its byte count at the same offsets."""
    # A block's own shared address is also its address in the cluster's window.
    in_cluster = e.builder.inttoptr(e.builder.ptrtoint(destination, I32), CLUSTER_POINTER)
    e.intrinsic(
        f"nvvm.cp.async.bulk.tensor.g2s.tile.{len(corner)}d",
        VOID,
        *(in_cluster, barrier, tensor_map, *map(e.value, corner[::-1])),
        *(e.value(receivers or 0, I16), _NO_CACHE_HINT, I1(receivers is not None), _UNUSED, _ANY_CTA_GROUP),
    )


def store(e: Emitter, source: ir.Value, tensor_map: ir.Value, corner: Sequence[Integer]) -> None:
    name = f"nvvm.cp.async.bulk.tensor.s2g.tile.{len(corner)}d"
    e.intrinsic(name, VOID, source, tensor_map, *map(e.value, corner[::-1]), _NO_CACHE_HINT, _UNUSED)


def commit(e: Emitter) -> None:
    e.intrinsic("nvvm.cp.async.bulk.commit.group", VOID)


def wait(e: Emitter, pending: int, *, reads_only: bool) -> None:
    e.intrinsic("nvvm.cp.async.bulk.wait.group" + ".read" * reads_only, VOID, I32(pending))
