"""What an instruction returns when its lanes cannot go on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from mosaicgpu.sim.checks.accesses import Step


class Reason(IntEnum):
    """Why lanes wait. A deadlock report lists them in this order, which puts causes before their consequences."""

    REGISTERS = auto()
    TENSOR_MEMORY = auto()
    SPINNING = auto()
    MBARRIER = auto()
    BARRIER = auto()
    WARPGROUP = auto()
    CLUSTER = auto()
    CONVERGENCE = auto()
    TIME_SLICE = auto()


class Explanation(NamedTuple):
    """Why a wait does not end."""

    hint: str | None
    parties: Sequence[tuple[str, Step]] = ()  # Other lines that play a part, with captions.
    is_cause: bool = False  # Whether other waits are likely to be stuck because of this one,
    is_effect: bool = False  # or this one because of another.


@dataclass(slots=True)
class Wait:
    """Lanes sleep until `ready()`. They then run the instruction again, or the next one if this one `took_effect`."""

    reason: Reason
    ready: Callable[[], bool]
    describe: Callable[[], str]
    took_effect: bool = False
    on_wake: Callable[[], None] | None = None  # Delivers a result that was not known when the lanes fell asleep.
    hint: str | None = None  # The likely fix, should it never end,
    explain: Callable[[], Explanation] | None = None  # or a way to say more.

    @property
    def times_out(self) -> bool:
        """Whether the lanes are really polling, and so may be woken though nothing has changed."""
        return self.reason in (Reason.MBARRIER, Reason.SPINNING)
