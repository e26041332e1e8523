"""Barriers that an author declares: mbarriers in shared memory, and the block's named barriers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from mosaicgpu.dialect.effects import Advance, Effect, Observe, Publish, Sync
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_index, check_range
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import BarrierKind, BarrierType
from mosaicgpu.errors import KernelError

MAX_ARRIVALS = MAX_BYTES = 2**20 - 1  # An mbarrier counts each in 20 bits.
MAX_COUNT = 64  # A thread keeps the parities of an array in one integer.

_MISUSES = {
    BarrierKind.SLOT: (
        "A ring keeps its barriers itself; a slot's barrier is only for the copies that fill the slot.",
        "wait for the slot with `ring.consume()`.",
    ),
    BarrierKind.PEER: (
        "Another block's barrier only takes arrivals, bulk copies to that block, and on Blackwell the tensor copies "
        "of its pair.",
        "use this block's own barrier here.",
    ),
    BarrierKind.OWN: ("A copy to another block must end on a barrier of that block.", "pass `barrier.peer(block)`."),
    BarrierKind.NAMED: ("A named barrier only counts this block's warps.", "use an `mg.Barrier`."),
}


def check_kind(barrier: Value, *kinds: BarrierKind, arrays: bool = False) -> BarrierType:
    type = barrier.type_as(BarrierType)
    if type.count is not None and not arrays:
        raise KernelError(f"`{barrier.name}` is an {type}.", hint=f"pick one with `{barrier.name}[index]`.")
    if type.kind not in kinds:
        message, hint = _MISUSES[type.kind]
        raise KernelError(message, hint=hint)
    return type


def declaration_of(barrier: Value) -> Value:
    """The barrier or array that `barrier` was picked from, in whichever block."""
    while barrier.op is not None and barrier.op.operands and isinstance(barrier.op.operands[0].type, BarrierType):
        barrier = barrier.op.operands[0]
    return barrier


def warps_of(named: Value) -> int:
    declaration = declaration_of(named).op
    assert declaration is not None, "only an op makes a barrier"
    return int(declaration["warps"])


def _declared(kind: BarrierKind, count: int | None) -> BarrierType:
    if count is not None and not 1 <= count <= MAX_COUNT:
        raise KernelError(f"An array has 1 to {MAX_COUNT} barriers, not {count}.")
    return BarrierType(kind, count)


@define("mg.barrier", pure=True)
def barrier(scope: Scope, *, arrivals: int, name: str, count: int | None = None) -> BarrierType:
    if not 1 <= arrivals <= MAX_ARRIVALS:
        raise KernelError(f"A barrier counts from 1 to {MAX_ARRIVALS} arrivals, not {arrivals}.")
    return _declared(BarrierKind.OWN, count)


@define("mg.named_barrier", pure=True)
def named_barrier(scope: Scope, *, warps: int, name: str, count: int | None = None) -> BarrierType:
    """It belongs to the whole block, wherever it is declared."""
    if not 1 <= warps <= scope.launch.warps:
        raise KernelError(f"A named barrier counts from 1 to the kernel's {scope.launch.warps} warps, not {warps}.")
    return _declared(BarrierKind.NAMED, count)


@define("mg.barrier.index", pure=True)
def index(scope: Scope, barriers: Value, position: Value) -> BarrierType:
    type = barriers.type_as(BarrierType)
    if type.count is None:
        raise KernelError(f"`{barriers.name}` is one barrier, not an array.", hint="make it with `length=`.")
    check_range(scope, position, f"An index of `{barriers.name}`", type.count - 1)
    return replace(type, count=None)


@index.facts
def _(op: Op) -> None:
    op.result.name = op.operands[0].name


@define("mg.barrier.arrive")
def arrive(scope: Scope, barrier: Value, *, count: int = 1) -> None:
    check_kind(barrier, BarrierKind.OWN, BarrierKind.PEER)
    declaration = declaration_of(barrier).op
    if declaration is not None and not 1 <= count <= declaration["arrivals"]:
        raise KernelError(f"A phase of `{barrier.name}` takes 1 to {declaration['arrivals']} arrivals, not {count}.")


@define("mg.barrier.expect")
def expect(scope: Scope, barrier: Value, nbytes: Value) -> None:
    """The present phase also waits for this many bytes of copies."""
    check_kind(barrier, BarrierKind.OWN, BarrierKind.PEER, BarrierKind.SLOT)
    check_range(scope, nbytes, "The bytes that a barrier expects", MAX_BYTES)


@define("mg.barrier.wait")
def wait(scope: Scope, barrier: Value, parity: Value | None = None) -> None:
    """With no `parity`, it waits for the phase after the last that this group waited for."""
    check_kind(barrier, BarrierKind.OWN)
    if parity is not None:
        check_index(parity, "A parity")


def _check_named(scope: Scope, barrier: Value) -> None:
    if barrier.type_as(BarrierType).kind is not BarrierKind.NAMED:
        raise KernelError(f"Expected a named barrier, but `{barrier.name}` is an mbarrier.")
    check_kind(barrier, BarrierKind.NAMED)
    if scope.warps > warps_of(barrier):
        raise KernelError(
            f"`{barrier.name}` counts {warps_of(barrier)} warps, but the code here is run by {scope.warps}.",
            hint="count the warps of all groups that arrive or wait.",
        )


named_arrive = define("mg.named_barrier.arrive")(_check_named)
named_wait = define("mg.named_barrier.wait")(_check_named)

arrive.effects(lambda op: [Publish(), Advance(declaration_of(op.operands[0]))])
expect.effects(lambda op: [])  # It only holds a phase back.
wait.effects(lambda op: [Observe(declaration_of(op.operands[0]))])
named_arrive.effects(lambda op: [Publish(by_warp=True)])
named_wait.effects(lambda op: [Publish(by_warp=True), Sync()])

for _kind in (barrier, named_barrier):
    _kind.splits(duty=Duty.BLOCK)
for _kind in (index, arrive, wait, named_arrive, named_wait):
    _kind.splits(duty=Duty.EACH)
expect.splits(duty=Duty.FIRST)  # The parts of a copy have the bytes of the whole.


def copy_arrival(barrier: Value) -> Iterator[Effect]:
    """A copy counts as one arrival, except on a ring's slot."""
    if barrier.type_as(BarrierType).kind is not BarrierKind.SLOT:
        yield Advance(declaration_of(barrier))
