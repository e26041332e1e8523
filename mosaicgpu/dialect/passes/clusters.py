"""Follows the cluster's barrier: whether its arrivals alternate with its waits, and what it leaves unfinished."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import access, peers, rings, sync, tma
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


class _Reaching(ForwardFlow[Op]):
    """A fact is an op that may still be using another block's memory.

    For a ring that multicasts fill, it is the op that took a slot, which stands for its loads and for its releases.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self._multicast_rings = set(map(_multicast_ring, kernel.body.walk()))

    def step(self, op: Op, facts: frozenset[Op]) -> frozenset[Op]:
        if op.kind is sync.sync_cluster:  # It does not wait for copies and the tensor cores.
            return frozenset(fact for fact in facts if fact.kind not in (access.load, access.store, access.atomic))
        if op.kind is rings.drain:
            return frozenset(f for f in facts if f.kind is not rings.produce or f.operands[0] is not op.operands[0])
        if op.kind is rings.produce and op.operands[0] in self._multicast_rings:
            return facts | {op}
        is_view = any(map(peers.is_remote, op.results))
        return facts | {op} if peers.reaches_peers(op) and not is_view and _multicast_ring(op) is None else facts


def _multicast_ring(op: Op) -> Value | None:
    """The ring on whose slot a multicast load ends."""
    if op.kind is not tma.load or not peers.multicasts(op) or (source := op.operands[2].op) is None:
        return None
    return source.operands[0] if source.kind is rings.produce else None


def ends_reaching_peers(kernel: Kernel) -> bool:
    """Whether a block that has come to its end may have memory that others still need."""
    return bool(_Reaching(kernel).run(kernel))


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
