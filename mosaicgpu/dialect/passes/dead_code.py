"""Drops pure ops whose results nothing uses."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel, Region, Value


def remove_dead_code(kernel: Kernel) -> None:
    _sweep(kernel.body, set())


def _sweep(region: Region, used: set[Value]) -> None:
    used.update(region.yields)
    kept = []
    for op in reversed(region.ops):
        if op.kind.pure and used.isdisjoint(op.results):
            continue
        kept.append(op)
        used.update(op.operands)
        for inner in op.regions:
            _sweep(inner, used)
    region.ops = kept[::-1]
