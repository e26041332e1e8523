"""Ops by which each group logs when it enters and leaves named regions.

A group's log is 32-bit words: a stamp from its start, one from its end, and then a pair for each mark. A stamp is the
GPU's time in nanoseconds and the multiprocessor's cycles, 64 bits each, and two words of which the first is the
multiprocessor at the start, and the count of marks at the end. A pair is the mark's number and the low word of cycles.
"""

from __future__ import annotations

import math

from mosaicgpu.dialect.ir import Op, Region, Scope, define
from mosaicgpu.dialect.ops.debug import check_text
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.errors import KernelError

STAMP_WORDS = 6
MARK_WORDS = 2
MAX_LOG_BYTES = 2**30  # Of all blocks together.


@define("mg.profile.start")
def start(scope: Scope, *, marks: int, blocks: int) -> None:
    """Opens the group's log, which has room for this many `marks`. Only the first `blocks` of the grid keep one."""
    if scope.depth or min(marks, blocks) < 1:
        raise KernelError("A log starts outside loops and conditions, with room for at least one mark and one block.")


@define("mg.profile.mark")
def mark(scope: Scope, *, region: str, enters: bool) -> None:
    """It does nothing in a group that has no open log."""
    check_text(region)


@define("mg.profile.finish")
def finish(scope: Scope) -> None:
    """Closes the group's log."""


for _kind in (start, mark, finish):
    _kind.effects(lambda op: [])  # No other op touches a log.
    _kind.splits(duty=Duty.EACH)


def log_shape(op: Op) -> tuple[int, int, int]:
    """Blocks, copies of the role, and words."""
    blocks = min(op["blocks"], math.prod(op.scope.launch.grid))
    return blocks, op.scope.copies, 2 * STAMP_WORDS + MARK_WORDS * op["marks"]


def marks_in(group: Region) -> list[Op]:
    """By their numbers."""
    return [op for op in group.walk() if op.kind is mark and op.scope.role is group.scope.role]
