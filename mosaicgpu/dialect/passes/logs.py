"""Gives each group of a finished kernel a log for the profiler."""

from __future__ import annotations

from mosaicgpu.dialect.builder import make_op
from mosaicgpu.dialect.ir import Kernel
from mosaicgpu.dialect.ops import profile, roles


def add_logs(kernel: Kernel, marks: int, blocks: int) -> None:
    """The block as a whole gets one only if it has regions of its own, or no roles."""
    body = kernel.body
    groups = [group for op in body.ops if op.kind is roles.specialize for group in op.regions]
    if not groups or profile.marks_in(body):
        groups.append(body)
    for group in groups:
        # Anything after the last roles would make them meet again, and hand their registers back.
        end = len(group.ops) - any(op.kind is roles.specialize for op in group.ops[-1:])
        group.ops.insert(end, make_op(group, profile.finish, location=kernel.location))
        room = {"marks": marks if profile.marks_in(group) else 1, "blocks": blocks}
        group.ops.insert(0, make_op(group, profile.start, attributes=room, location=kernel.location))
