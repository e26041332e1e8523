"""Lists the global memory that a kernel needs beside its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mosaicgpu.dialect.ir import Kernel, Op, Value
from mosaicgpu.dialect.ops import memory, profile, tma
from mosaicgpu.dialect.ops.descriptors import MAP_BYTES
from mosaicgpu.errors import ResourceError


@dataclass(frozen=True)
class Workspace:
    """That of an `mg.workspace`, or a table with an entry for each group of the grid: a tensor map, or a log."""

    owner: Op
    name: str
    nbytes: int
    zeroed: bool


def list_arrays(kernel: Kernel, workspaces: Sequence[Workspace]) -> list[Value | None]:
    """What each of the entry's pointers leads to. A table that the compiler keeps has no ref."""
    return [*kernel.body.arguments, *(w.owner.result if w.owner.kind is memory.workspace else None for w in workspaces)]


def list_workspaces(kernel: Kernel) -> list[Workspace]:
    listed = []
    for op in kernel.body.walk():
        if op.kind is memory.workspace:
            listed.append(Workspace(op, op["name"], op.result.ref.memory.nbytes, op["zeroed"]))
        elif op.kind is profile.start:
            if (nbytes := 4 * math.prod(profile.log_shape(op))) > profile.MAX_LOG_BYTES:
                message = f"The logs of one role would take {nbytes:,} bytes; the limit is {profile.MAX_LOG_BYTES:,}."
                raise ResourceError(message, op.location, hint="profile fewer `regions` or `blocks`.")
            listed.append(Workspace(op, "log", nbytes, zeroed=False))
        elif tma.makes_map(op):
            groups = math.prod(kernel.launch.grid) * op.scope.copies
            if groups * MAP_BYTES >= memory.MAX_WORKSPACE_BYTES:
                raise ResourceError(
                    f"Each of {groups:,} groups would make a tensor map here, in {groups * MAP_BYTES:,} bytes of "
                    f"global memory; the limit is {memory.MAX_WORKSPACE_BYTES:,}.",
                    op.location,
                    hint="use a smaller grid, whose blocks loop over the work.",
                )
            # A map needs more alignment than XLA promises, so one more leaves room to round up.
            listed.append(Workspace(op, "tensor maps", (groups + 1) * MAP_BYTES, zeroed=False))
    return listed
