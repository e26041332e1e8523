"""The values that loops and conditions pass on unchanged."""

from __future__ import annotations

from dataclasses import dataclass

from mosaicgpu.dialect.ir import Op, Region, Value
from mosaicgpu.dialect.ops import control


@dataclass(frozen=True, eq=False)
class Carry:
    """Each of `targets` is at any time one of `sources`, so all have the same axes."""

    op: Op
    sources: tuple[Value, ...]
    targets: tuple[Value, ...]


def takes_carries(op: Op) -> bool:
    """Whether the last operands of `op`, and the last arguments of its regions, stand for its results."""
    return op.kind in control.CARRYING and op.kind not in (control.if_, control.switch)


def yields_carries(op: Op, region: Region) -> bool:
    return op.kind in control.CARRYING and not (op.kind is control.while_ and region is op.regions[0])


def carries_of(op: Op) -> list[Carry]:
    if op.kind not in control.CARRYING:
        return []
    sources = [*[op.operands] * takes_carries(op), *(r.yields for r in op.regions if yields_carries(op, r))]
    targets = [op.results, *(region.arguments for region in op.regions if takes_carries(op))]
    return [
        Carry(op, tuple(values[i] for values in sources), tuple(values[i] for values in targets))
        for i in range(-len(op.results), 0)
    ]
