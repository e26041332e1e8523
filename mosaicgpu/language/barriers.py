"""Barriers that an author declares."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import barriers
from mosaicgpu.dialect.types import BarrierType
from mosaicgpu.errors import KernelError
from mosaicgpu.language.control import when
from mosaicgpu.language.names import choose_name
from mosaicgpu.language.refs import check_held, in_block
from mosaicgpu.language.tracing import current, emit
from mosaicgpu.language.values import Value, scalar_operand
from mosaicgpu.misnomers import with_hints
from mosaicgpu.static import static_int


class _Array:
    """What both kinds of barrier have in common: made with `length=`, one stands for an array."""

    _value: ir.Value

    @classmethod
    def _of(cls, value: ir.Value) -> Self:
        barrier = object.__new__(cls)
        barrier._value = value
        return barrier

    def __getitem__(self, index: Any) -> Self:
        """One barrier of an array. The index may be a run-time scalar."""
        count = self._value.type_as(BarrierType).count or 0
        position = index + count if isinstance(index, int | np.integer) and -count <= index < 0 else index
        return self._of(emit(barriers.index, self._value, scalar_operand(position)).result)

    def __len__(self) -> int:
        return self._value.type_as(BarrierType).count or 1

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))


def _length(length: int | None) -> int | None:
    return None if length is None else static_int(length, "`length`")


@with_hints
class Barrier(_Array):
    """An mbarrier in shared memory. A phase ends after `arrivals` arrivals, and once their copies have landed.

    Each `arrive()` by a group is one arrival, and so is each copy that is given the barrier. With `length` it is an
    array of that many. Inside a role, each copy of the role gets its own.
    """

    def __init__(self, arrivals: int = 1, *, length: int | None = None, name: str | None = None) -> None:
        arrivals, name = static_int(arrivals, "`arrivals`"), choose_name(name, "barrier")
        self._value = emit(barriers.barrier, arrivals=arrivals, name=name, count=_length(length)).result

    def arrive(self, arrivals: int = 1, *, expect_bytes: Any = None) -> None:
        """Arrives for the whole group, after all its earlier accesses to memory. It first expects `expect_bytes`."""
        if expect_bytes is not None:
            self.expect_bytes(expect_bytes)
        emit(barriers.arrive, barrier_operand(self), count=static_int(arrivals, "`arrivals`"))

    def expect_bytes(self, nbytes: Any) -> None:
        """The present phase also waits for this many bytes, of loads with `arrive=False`. It is no arrival."""
        emit(barriers.expect, barrier_operand(self), scalar_operand(nbytes))

    def wait(self, parity: Any = None) -> None:
        """Waits for the next phase that this group has not waited for. A group must wait for every phase in turn.

        With `parity`, it waits until the latest phase to have ended is an even one, for 0, or an odd one, for 1. The
        first is even, and a new barrier counts as having ended an odd one.
        """
        emit(barriers.wait, barrier_operand(self), *([] if parity is None else [scalar_operand(parity)]))

    def peer(self, block: Any) -> Barrier:
        """The same barrier in another block of the cluster, given its rank or its index along each axis."""
        return self._of(in_block(barrier_operand(self), block))


class NamedBarrier(_Array):
    """One of the block's barriers in hardware. It opens once groups with `warps` warps in all have arrived or waited.

    With `length` it is an array of that many. It belongs to the whole block, even if it is made inside a role.
    """

    def __init__(self, warps: int, *, length: int | None = None, name: str | None = None) -> None:
        warps, name = static_int(warps, "`warps`"), choose_name(name, "barrier")
        self._value = emit(barriers.named_barrier, warps=warps, name=name, count=_length(length)).result

    def arrive(self) -> None:
        """Counts the group's warps, after their earlier accesses, and goes on. It must open before they come again."""
        emit(barriers.named_arrive, self._value)

    def wait(self) -> None:
        """Counts the group's warps, and waits until the barrier opens."""
        emit(barriers.named_wait, self._value)


class Turns:
    """Lets the copies of a role into `with turns:` blocks one at a time, from the first to the last and round again.

    Make it in the role's own body. All copies must take equally many turns.
    """

    def __init__(self, *, name: str | None = None) -> None:
        body, name = current().region, choose_name(name, "turns")
        role = body.scope.role
        if role is None or body.scope.depth:
            raise KernelError("`mg.Turns` must be made in the body of a role, outside loops and conditions.")
        self._copy, self._copies, self._inside = Value(body.arguments[0]), role.copies, False
        if role.copies > 1:
            # A turn is passed on where the copy that leaves meets the one that waits.
            self._gates = NamedBarrier(2 * role.warps, length=role.copies, name=name)
            when(self._copy == role.copies - 1)(self._gates[0].arrive)

    def __enter__(self) -> None:
        if self._inside:
            raise KernelError("This copy has the turn already, so it would wait for ever.")
        self._inside = True
        if self._copies > 1:
            self._gates[self._copy].wait()

    def __exit__(self, error: object, *details: object) -> None:
        self._inside = False
        if self._copies > 1 and error is None:
            self._gates[(self._copy + 1) % self._copies].arrive()


def slot_barrier(value: ir.Value) -> Barrier:
    return Barrier._of(value)


def barrier_operand(barrier: Any) -> ir.Value:
    if not isinstance(barrier, Barrier):
        raise KernelError(f"Expected an `mg.Barrier`, but got {barrier!r}.")
    check_held(barrier._value)
    return barrier._value
