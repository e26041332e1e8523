"""The shared memory and barriers of the other blocks of a cluster."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.barriers import check_kind, declaration_of
from mosaicgpu.dialect.ops.checks import check_range, check_space
from mosaicgpu.dialect.ops.tcgen05 import commit
from mosaicgpu.dialect.splitting import aligned
from mosaicgpu.dialect.types import BarrierKind, BarrierType, RefType, Space, Type
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError


@define("mg.peer", pure=True)
def peer(scope: Scope, own: Value, *place: Value) -> Type:
    """The same ref or barrier in another block, whose `place` is its rank or else its index along each axis."""
    cluster = scope.launch.cluster
    if len(place) == 1:
        check_range(scope, place[0], f"A rank in a cluster of {cluster}", math.prod(cluster) - 1)
    elif not 1 < len(place) <= len(cluster) or math.prod(cluster[len(place) :]) > 1:
        raise KernelError(f"A block of a cluster of {cluster} is known by its rank, or by its index along each axis.")
    else:
        for axis, index in enumerate(place):
            check_range(scope, index, f"An index along axis {axis} of a cluster of {cluster}", cluster[axis] - 1)
    if isinstance(own.type, BarrierType):
        return replace(check_kind(own, BarrierKind.OWN, arrays=True), kind=BarrierKind.PEER)
    return replace(check_space(own, Space.SHARED, "What has a counterpart in other blocks"), space=Space.PEER)


@peer.facts
def _(op: Op) -> None:
    # The block may be this one, so its memory counts as this one's own.
    op.result.name, op.result.window = op.operands[0].name, window_of(op.operands[0])


peer.splits(aligned)


def is_remote(value: Value) -> bool:
    type = value.type
    return (isinstance(type, RefType) and type.space is Space.PEER) or (
        isinstance(type, BarrierType) and type.kind is BarrierKind.PEER
    )


def multicast_blocks(scope: Scope, axis: int | None) -> int:
    return 1 if axis is None else scope.launch.cluster[axis]


def multicasts(op: Op) -> bool:
    return multicast_blocks(op.scope, op.attributes.get("multicast")) > 1


def is_collective(op: Op) -> bool:
    return bool(op.attributes.get("collective"))


def reaches_peers(op: Op) -> bool:
    """Whether `op` may touch another block's memory."""
    return multicasts(op) or is_collective(op) or any(map(is_remote, op.operands))


def shared_barriers(op: Op) -> list[Value]:
    """The barriers on which `op` lets other blocks arrive."""
    return [declaration_of(op.operands[0])] if op.kind is peer or (op.kind is commit and reaches_peers(op)) else []


@dataclass(frozen=True)
class Team:
    """The aligned box of blocks around this one in its cluster. With `leaders`, only the even block of each pair."""

    extents: tuple[int, ...]
    leaders: bool = False

    @staticmethod
    def along(cluster: Sequence[int], axes: Container[int | None], *, paired: bool = False) -> Team:
        least = (1 + paired, 1, 1)
        return Team(tuple(extent if axis in axes else least[axis] for axis, extent in enumerate(cluster)))

    @property
    def steps(self) -> tuple[int, ...]:
        return 1 + self.leaders, 1, 1

    @property
    def blocks(self) -> int:
        return math.prod(self.extents) // math.prod(self.steps)

    @property
    def is_alone(self) -> bool:
        return math.prod(self.extents) == 1
