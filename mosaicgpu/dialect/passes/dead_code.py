"""Drops pure ops whose results nothing uses, and the results of atomics that nothing uses."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel, Region, Value
from mosaicgpu.dialect.ops import access


def remove_dead_code(kernel: Kernel) -> None:
    _sweep(kernel.body, set())


def _sweep(region: Region, used: set[Value]) -> None:
    used.update(region.yields)
    kept = []
    for op in reversed(region.ops):
        if used.isdisjoint(op.results):
            if op.pure:
                continue
            if op.kind is access.atomic:
                op.attributes, op.results = {**op.attributes, "fetch": False}, ()
        kept.append(op)
        used.update(op.operands)
        for inner in op.regions:
            _sweep(inner, used)
    region.ops = kept[::-1]
