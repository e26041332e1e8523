"""A queue of slots in shared or tensor memory, between producers and consumers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager

from mosaicgpu.dialect.ops import rings
from mosaicgpu.dialect.types import RingType
from mosaicgpu.errors import KernelError
from mosaicgpu.language.barriers import Barrier, slot_barrier
from mosaicgpu.language.control import while_loop
from mosaicgpu.language.names import choose_name
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.tracing import MustEnter, current, emit
from mosaicgpu.language.values import Value
from mosaicgpu.layouts import Buffer, TensorBuffer
from mosaicgpu.static import static_int


class Ring:
    """`stages` slots, each holding one of every buffer, which are filled and consumed in order.

    Every group that produces takes part in filling every slot, and every group that consumes sees every slot. The ring
    counts them, and keeps all phases. If a multicast fills a slot, it is free once all receiving blocks released it.
    A slot that a group's `mg.tcgen05` ops use becomes full or free once those are over, with no wait or commit.
    """

    def __init__(self, *buffers: Buffer | TensorBuffer, stages: int, name: str | None = None) -> None:
        stages = static_int(stages, "`stages`")
        self._value = emit(rings.ring, buffers=buffers, stages=stages, name=choose_name(name, "ring")).result
        self._producing = False

    def produce(self) -> AbstractContextManager[tuple[tuple[Ref, ...], Barrier]]:
        """Waits for a free slot, and gives its refs and the barrier to pass to `mg.tma.load`.

        The slot is full once the block has ended and those loads have landed. Plain stores may fill it too.
        """
        return MustEnter("produce", "ring.produce() as ...", self._filling())

    def consume(self) -> AbstractContextManager[tuple[Ref, ...]]:
        """Acquires a slot for the length of a `with` block."""
        return MustEnter("consume", "ring.consume() as ...", self._consuming())

    def acquire(self) -> tuple[Ref, ...]:
        """Waits until the next slot is full, and gives its refs. A group may hold several slots."""
        return tuple(map(Ref, emit(rings.acquire, self._value, scoped=False).results))

    def release(self, *, keep: int | None = None) -> None:
        """Frees the oldest slot that this group holds. Wait first for the wgmmas and stores that read it.

        With `keep`, it frees all but that many of the latest, which may be none: the slots of what a wait left pending.
        """
        if keep is None:
            emit(rings.release, self._value)
            return
        most, stages = static_int(keep, "`keep`", 0), self._value.type_as(RingType).stages
        if most >= stages:
            raise KernelError(
                f"Keeping {most} slots of `{self._value.name}`, which has {stages}, leaves none to fill.",
                hint=f"give the ring `stages={most + 1}` or more.",
            )
        while_loop(lambda _: Value(emit(rings.held, self._value).result) > most, lambda _: self.release(), None)

    def drain(self) -> None:
        """Waits until every slot that this group has filled is free again, in all blocks that received it.

        After the last multicast, that spares the cluster its barrier at the kernel's end.
        """
        if self._producing:
            raise KernelError(f"A slot of `{self._value.name}` is still being filled, so this would hang.")
        emit(rings.drain, self._value)

    @contextlib.contextmanager
    def _filling(self) -> Iterator[tuple[tuple[Ref, ...], Barrier]]:
        if self._producing:
            raise KernelError(f"A slot of `{self._value.name}` is being filled already.")
        op = emit(rings.produce, self._value)
        self._producing = True
        yield tuple(map(Ref, op.results[:-1])), slot_barrier(op.results[-1])
        self._producing = False
        emit(rings.commit, self._value)
        current().expired.update(dict.fromkeys(op.results, op.location))

    @contextlib.contextmanager
    def _consuming(self) -> Iterator[tuple[Ref, ...]]:
        op = emit(rings.acquire, self._value, scoped=True)
        yield tuple(map(Ref, op.results))
        self.release()
        current().expired.update(dict.fromkeys(op.results, op.location))
