"""Data partition: turns a role with `groups` into one role for each group, which works on its own part of the tile.

`cuts` goes forward from the role's MMAs and finds what can only exist in parts. `plan` goes backward from there and
finds what else is needed in parts. Both read each op's `splitting`. `meetings` and `counts` keep the order that one
group had for free, and `rewrite` builds the new kernel, with every op checked again.
"""

from __future__ import annotations

import itertools

from mosaicgpu.dialect.ir import Kernel, Region
from mosaicgpu.dialect.limits import Size
from mosaicgpu.dialect.ops import roles
from mosaicgpu.dialect.passes.dead_code import remove_dead_code
from mosaicgpu.dialect.passes.partition.cuts import Split, TooSmall
from mosaicgpu.dialect.passes.partition.plan import plan_split
from mosaicgpu.dialect.passes.partition.rewrite import rewrite
from mosaicgpu.errors import KernelError

__all__ = ["partition_roles"]

AXES = "MN"  # Those of an MMA's result, in the order in which they are tried.


def partition_roles(kernel: Kernel) -> None:
    """Takes one role at a time, to which all others are ordinary roles."""
    while (body := _next_role(kernel)) is not None:
        kernel.body = _split_body(Split(kernel, body))
        remove_dead_code(kernel)
        _check_size(kernel)


def _next_role(kernel: Kernel) -> Region | None:
    bodies = (body for op in kernel.body.ops if op.kind is roles.specialize for body in op.regions)
    return next((body for body in bodies if body.scope.awaits_split), None)


def _split_body(split: Split) -> Region:
    failures = {}
    # A part of a buffer can be too narrow for the copy that fills it, where the whole is not.
    for (axis, name), divide in itertools.product(enumerate(AXES), (True, False)):
        try:
            return rewrite(plan_split(split, axis, divide=divide))
        except KernelError as error:
            failures[name] = error
    raise _refusal(split, failures)


def _refusal(split: Split, failures: dict[str, KernelError]) -> KernelError:
    """An axis that is merely too short comes last, since the author meant the other."""
    (name, first), (other_name, other) = sorted(failures.items(), key=lambda item: isinstance(item[1], TooSmall))
    related = list(first.related)
    if (first.message, first.location) == (other.message, other.location):
        name = " or ".join(AXES)
    else:
        related.append((f"Along {other_name}, {other.message}", other.location))
    kind = KernelError if isinstance(first, TooSmall) else type(first)
    message = f"`{split.role.name}` cannot be split into {split.groups} groups. Along {name}, {first.message}"
    return kind(message, first.location, related=related, hint=first.hint)


def _check_size(kernel: Kernel) -> None:
    size = Size()
    for op in kernel.body.walk():
        try:
            size.add(op)
        except KernelError as error:
            raise type(error)(f"After the split into groups: {error.message}", op.location, hint=error.hint) from None
