"""Gives an author's named barriers the numbers that the block and its roles leave free."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Kernel, Value
from mosaicgpu.dialect.ops import barriers, roles
from mosaicgpu.errors import ResourceError


def number_named_barriers(kernel: Kernel) -> dict[Value, int]:
    """The number of each barrier, or of the first of an array."""
    taken = max((plan[-1].seats[-1].end_barrier for plan in roles.role_plans(kernel)), default=1)
    numbers, end, limit = {}, taken, kernel.launch.target.named_barriers
    for op in kernel.body.walk():
        if op.kind is barriers.named_barrier:
            numbers[op.result], end = end, end + (op["count"] or 1)
            if end > limit:
                raise ResourceError(
                    f"With `{op['name']}` the kernel needs {end} named barriers, {taken} of them for the block and its "
                    f"roles. A block has {limit}.",
                    op.location,
                    hint="use an `mg.Barrier`, of which there can be any number.",
                )
    return numbers
