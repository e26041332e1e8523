"""Asynchronous copies from global to shared memory that the threads address themselves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mosaicgpu.dialect.effects import Access, Commit, Effect, Retire, Unit
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops import access
from mosaicgpu.dialect.ops.barriers import check_kind, copy_arrival
from mosaicgpu.dialect.ops.checks import check_pair, check_pending, check_reachable, check_space
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import ArrayType, BarrierKind, BarrierType, Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.transfer import Transfer, plan_common_vectors

MIN_BYTES = 4


def barrier_of(operands: Sequence[Value]) -> Value | None:
    return operands[-1] if operands and isinstance(operands[-1].type, BarrierType) else None


def plan_copy(
    source: Value, destination: Value, indices: Sequence[Value], indexed: Sequence[int], layout: Layout
) -> Transfer:
    memory = access.accessed_memory(source, indices, indexed)
    plan = plan_common_vectors(layout.fit(memory.shape), memory, destination.ref.memory)
    if (bits := len(plan.offsets) * memory.bits) < 8 * MIN_BYTES:
        raise LayoutError(
            f"cp.async moves 4, 8 or 16 bytes at a time, but here each thread has only {bits / 8:g} that are known "
            f"to be aligned and contiguous in both {window_of(source).name} and {window_of(destination).name}.",
            hint="give both refs the same last axis, assert a start's alignment with `mg.multiple_of`, "
            "or choose a layout with longer runs.",
        )
    return plan


@define("mg.cp_async.load")
def load(
    scope: Scope,
    source: Value,
    destination: Value,
    *rest: Value,
    layout: Layout,
    indexed: tuple[int, ...] = (),
    masked: bool = False,
    commit: bool = True,
) -> None:
    """After the refs come indices and a mask as for `mg.load`, and then any barrier. Masked elements become zeros.

    A copy with a barrier ends on it. Any other belongs to a commit group, which `commit` ends.
    """
    check_reachable(source)
    check_space(source, Space.GLOBAL, "The source of cp.async")
    check_space(destination, Space.SHARED, "The destination of cp.async")
    if (barrier := barrier_of(rest)) is not None:
        check_kind(barrier, BarrierKind.OWN, BarrierKind.SLOT)
        if commit:
            raise KernelError("A copy that ends on a barrier ends no commit group.")
    operands = access.checked_operands(rest[: len(rest) - (barrier is not None)], indexed, masked, 0)
    moved = access.moved_type(scope, source, operands, indexed, layout, None)
    check_pair("cp.async", source, destination, moved.shape)
    plan_copy(source, destination, operands.indices, indexed, layout)


def moved_type(op: Op) -> ArrayType:
    destination = op.operands[1].ref
    return ArrayType(destination.shape, destination.dtype, op["layout"].fit(destination.shape))


@load.effects
def _(op: Op) -> Iterator[Effect]:
    (source, destination), barrier, layout = op.operands[:2], barrier_of(op.operands), moved_type(op).layout
    unit = Unit.CP_ASYNC if barrier is None else Unit.CP_ASYNC_TO_BARRIER
    yield Access(source, writes=False, unit=unit, layout=None if op["indexed"] else layout)
    yield Access(destination, writes=True, unit=unit, layout=layout)
    if barrier is not None:
        yield from copy_arrival(barrier)
    if op["commit"]:
        yield Commit(Unit.CP_ASYNC)


@define("mg.cp_async.commit")
def commit(scope: Scope) -> None:
    """Ends a group of copies."""


@define("mg.cp_async.wait")
def wait(scope: Scope, *, pending: int) -> None:
    check_pending(pending)


commit.effects(lambda op: [Commit(Unit.CP_ASYNC)])
wait.effects(lambda op: [Retire(Unit.CP_ASYNC, op["pending"])])

load.splits(lambda op: access.moved_axes(op, first_index=2), duty=Duty.FIRST)
commit.splits(duty=Duty.EACH)
wait.splits(duty=Duty.EACH)
