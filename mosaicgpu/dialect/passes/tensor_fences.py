"""Puts fences on both sides of each barrier that orders uses of tensor memory, which barriers alone do not cover."""

from __future__ import annotations

import enum

from mosaicgpu.dialect import effects
from mosaicgpu.dialect.builder import make_op
from mosaicgpu.dialect.effects import Access, Unit
from mosaicgpu.dialect.ir import Kernel, Op
from mosaicgpu.dialect.ops import sync, tcgen05
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.dialect.passes.phases import ring_uses
from mosaicgpu.dialect.types import Space

_SIGNALS = (effects.Publish, effects.Sync, effects.Scratch)
_WAITS = (effects.Observe, effects.Renew, effects.Sync, effects.Scratch)


class _Unfenced(enum.Enum):
    MOVED = enum.auto()  # A load or store.
    ISSUED = enum.auto()  # A product or copy, for which a commit serves as the fence.
    WAITED = enum.auto()


_USED = frozenset({_Unfenced.MOVED, _Unfenced.ISSUED})


class _Flow(ForwardFlow[_Unfenced]):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.after_sync: dict[Op, bool] = {}  # For each op that needs a fence: of which kind.
        self._committing = {op for use in ring_uses(kernel).values() for op in use.committing}

    def step(self, op: Op, facts: frozenset[_Unfenced]) -> frozenset[_Unfenced]:
        listed = op.effects()
        if op.kind is tcgen05.fence:
            return facts - ({_Unfenced.WAITED} if op["after_sync"] else _USED)
        if op.kind is tcgen05.commit or op in self._committing:
            facts -= {_Unfenced.ISSUED}
        if facts & _USED and any(isinstance(effect, _SIGNALS) for effect in listed):
            self.after_sync[op], facts = False, facts - _USED
        for effect in listed:
            if isinstance(effect, Access) and effect.ref.ref.space is Space.TENSOR:
                if _Unfenced.WAITED in facts:
                    self.after_sync[op] = True
                facts = facts - {_Unfenced.WAITED} | {
                    _Unfenced.MOVED if effect.unit is Unit.THREADS else _Unfenced.ISSUED
                }
        waits = op.kind is sync.cluster_wait or any(isinstance(effect, _WAITS) for effect in listed)
        return facts | {_Unfenced.WAITED} if waits else facts

    def rejoin(self, facts: frozenset[_Unfenced]) -> frozenset[_Unfenced]:
        """The meeting after the roles has the first fence in any case."""
        return frozenset({_Unfenced.WAITED})


def insert_tensor_fences(kernel: Kernel) -> None:
    if "tcgen05" not in kernel.launch.target.features:
        return
    flow = _Flow(kernel)
    flow.run(kernel)

    def fenced(op: Op) -> list[Op]:
        if op not in flow.after_sync:
            return [op]
        attributes = {"after_sync": flow.after_sync[op], "automatic": True}
        return [make_op(op.parent, tcgen05.fence, attributes=attributes, location=op.location), op]

    for region in {op.parent for op in flow.after_sync}:
        region.ops = [made for op in region.ops for made in fenced(op)]
