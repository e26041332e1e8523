"""How ops touch memory and synchronise. Passes read these, so that they need not know each op."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TypeAlias

from mosaicgpu.dialect.ir import Value
from mosaicgpu.layouts import Layout


class Unit(enum.Enum):
    """What makes an access."""

    THREADS = enum.auto()
    TMA_LOAD = enum.auto()  # It ends on an mbarrier, which every waiting thread sees for itself.
    TMA_STORE = enum.auto()  # It ends in a wait that only the issuing thread makes.
    WGMMA = enum.auto()  # It ends in a wait that each warp makes for its own part.
    TCGEN05 = enum.auto()  # It ends on the mbarrier of a later commit.
    CP_ASYNC = enum.auto()  # It ends in a wait that each thread makes for its own part.
    CP_ASYNC_TO_BARRIER = enum.auto()  # It ends on an mbarrier.

    @property
    def async_proxy(self) -> bool:
        return self in (Unit.TMA_LOAD, Unit.TMA_STORE, Unit.WGMMA, Unit.TCGEN05)

    @property
    def ends_on_barrier(self) -> bool:
        return self in (Unit.TMA_LOAD, Unit.TCGEN05, Unit.CP_ASYNC_TO_BARRIER)


@dataclass(frozen=True)
class Access:
    ref: Value
    writes: bool
    unit: Unit = Unit.THREADS
    layout: Layout | None = None  # Which thread touches which element.
    update: str | None = None  # An atomic update whose order among its like cannot be told.


@dataclass(frozen=True)
class Scratch:
    """The op uses its group's scratch memory, with barriers of its own between writing and reading."""

    nbytes: int


@dataclass(frozen=True)
class Commit:
    """The unit's work since the last commit becomes one group."""

    unit: Unit


@dataclass(frozen=True)
class Retire:
    """The op waits until at most `pending` groups of a unit's work remain."""

    unit: Unit
    pending: int
    reads_only: bool = False


@dataclass(frozen=True)
class Observe:
    """Every thread waits for a phase of `barrier`. It must not advance twice before the slowest has seen that."""

    barrier: Value


@dataclass(frozen=True)
class Advance:
    """One thread arrives on `barrier`."""

    barrier: Value


@dataclass(frozen=True)
class Publish:
    """The op tells others that the group's earlier accesses are done. Each warp may speak for itself."""

    by_warp: bool = False
    to_grid: bool = False  # Whether blocks of other clusters may be listening.


@dataclass(frozen=True)
class Renew:
    """`ref` now names other memory, which a ring has already made safe to use."""

    ref: Value


@dataclass(frozen=True)
class Sync:
    """All threads of the group meet."""


@dataclass(frozen=True)
class Fence:
    """Each thread's earlier accesses are ordered before the async proxy's later ones."""

    covers_global: bool


Effect: TypeAlias = Access | Scratch | Commit | Retire | Observe | Advance | Publish | Renew | Sync | Fence
