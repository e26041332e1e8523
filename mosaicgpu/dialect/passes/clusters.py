"""Checks that a block's arrivals at the cluster's barrier alternate with its waits."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel, Op
from mosaicgpu.dialect.ops import sync
from mosaicgpu.dialect.passes.dataflow import ForwardFlow
from mosaicgpu.errors import KernelError


class _Flow(ForwardFlow[Op | None]):
    """A fact is the arrival that no wait has followed yet, or None."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[Op, frozenset[Op | None]] = {}

    def step(self, op: Op, facts: frozenset[Op | None]) -> frozenset[Op | None]:
        if op.kind not in (sync.cluster_arrive, sync.cluster_wait, sync.sync_cluster):
            return facts
        self.found[op] = facts
        return frozenset([op if op.kind is sync.cluster_arrive else None])


def check_cluster_barriers(kernel: Kernel) -> None:
    """Refuses what is wrong on every path. The rest is for the simulator to find."""
    flow = _Flow()
    at_end = flow.run(kernel, frozenset([None]))
    for op, facts in flow.found.items():
        if op.kind is sync.cluster_wait and facts == {None}:
            raise KernelError("This wait follows no `mg.cluster_arrive()`, so it would hang.", op.location)
    for facts in (*(facts for op, facts in flow.found.items() if op.kind is not sync.cluster_wait), at_end):
        if None not in facts:
            raise KernelError(
                "No `mg.cluster_wait()` follows this arrival before the next one, or before the kernel's end.",
                next(op for op in flow.found if op in facts).location,
            )
