"""Rings: slots of shared or tensor memory that producers fill and consumers free, in order."""

from __future__ import annotations

from mosaicgpu.dialect.builder import check_feature
from mosaicgpu.dialect.effects import Publish, Renew
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.memory import shared_type, tensor_type
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import ArrayType, BarrierKind, BarrierType, RefType, RingType, Space, Type, scalar_type
from mosaicgpu.dtypes import I32
from mosaicgpu.errors import KernelError
from mosaicgpu.layouts import Buffer, TensorBuffer


@define("mg.ring", pure=True)
def ring(scope: Scope, *, buffers: tuple[Buffer | TensorBuffer, ...], stages: int, name: str) -> RingType:
    if not buffers or stages < 1:
        raise KernelError("A ring needs at least one buffer and one stage.")
    for buffer in buffers:
        if _slot_type(buffer).space is Space.TENSOR:
            check_feature(scope, "tcgen05")
    return RingType(buffers, stages)


def _slot_type(buffer: Buffer | TensorBuffer) -> RefType:
    return tensor_type(buffer) if isinstance(buffer, TensorBuffer) else shared_type(buffer)


def _slot_types(ring: Value) -> list[Type]:
    return [_slot_type(buffer) for buffer in ring.type_as(RingType).buffers]


@define("mg.ring.produce")
def produce(scope: Scope, ring: Value) -> list[Type]:
    """Waits until the next slot is free, and gives its buffers and the barrier for the copies that fill them."""
    return [*_slot_types(ring), BarrierType(BarrierKind.SLOT)]


@define("mg.ring.commit")
def commit(scope: Scope, ring: Value) -> None:
    """The slot is full once the copies issued so far have landed."""
    ring.type_as(RingType)


@define("mg.ring.acquire")
def acquire(scope: Scope, ring: Value, *, scoped: bool) -> list[Type]:
    """Waits until the next slot is full, and gives its buffers. If `scoped`, the next release is meant for it."""
    return _slot_types(ring)


@define("mg.ring.release")
def release(scope: Scope, ring: Value) -> None:
    """Frees the oldest slot that this group holds."""
    ring.type_as(RingType)


@define("mg.ring.held")
def held(scope: Scope, ring: Value) -> ArrayType:
    """How many slots this group has acquired and not yet released."""
    ring.type_as(RingType)
    return scalar_type(I32)


@define("mg.ring.drain")
def drain(scope: Scope, ring: Value) -> None:
    """Waits until every slot that this group has filled is free again."""
    ring.type_as(RingType)


def _name_slot(op: Op) -> None:
    for position, result in enumerate(op.results):
        result.name = f"{op.operands[0].name}[{position}]"


def storage_of(root: Value) -> object:
    """What identifies the memory of a root ref. All slots of one buffer of a ring are the same storage."""
    if root.op is not None and root.op.kind in (produce, acquire):
        return root.op.operands[0], root.op.results.index(root)
    return root


for _kind in (produce, acquire):
    _kind.facts(_name_slot)
    _kind.effects(lambda op: map(Renew, op.results))
for _kind in (commit, release):
    _kind.effects(lambda op: [Publish(by_warp=True)])
for _kind in (held, drain):
    _kind.effects(lambda op: [])

ring.splits(duty=Duty.BLOCK)
for _kind in (produce, commit, acquire, release, held, drain):
    _kind.splits(duty=Duty.EACH)
