"""Makes ops. Each is checked as it is made, so that an error points at the line that asked for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mosaicgpu.dialect.ir import Op, OpKind, Region, Scope, Value
from mosaicgpu.dialect.types import AccumulatorType, ArrayType, Type
from mosaicgpu.errors import KernelError, Location, TargetError
from mosaicgpu.targets import TARGETS

TENSOR_CORES = ("wgmma", "tcgen05")  # Each is a feature, and the module that drives it.


def make_op(
    parent: Region,
    kind: OpKind,
    operands: Sequence[Value] = (),
    attributes: Mapping[str, Any] | None = None,
    regions: Sequence[Region] = (),
    location: Location | None = None,
) -> Op:
    """A checked op for `parent`, which the caller puts in its place."""
    stated = {key: value for key, value in (attributes or {}).items() if (key, value) not in kind.defaults.items()}
    op = Op(kind, tuple(operands), stated, tuple(regions), parent, location)
    op.results = tuple(Value(type, parent, location, op, op.attributes.get("name")) for type in check_op(op))
    kind.record_facts(op)
    return op


def check_op(op: Op) -> list[Type]:
    """Refuses an illegal op, and gives the result types of a legal one."""
    for operand in op.operands:
        check_visible(operand, op.parent)
    if op.kind.feature is not None:
        check_feature(op.scope, op.kind.feature)
    regions = {"regions": op.regions} if op.regions else {}
    types = op.kind.check(op.scope, *op.operands, **op.attributes, **regions)
    return [] if types is None else list(types) if isinstance(types, Iterable) else [types]


def check_feature(scope: Scope, feature: str) -> None:
    target = scope.launch.target
    if feature not in target.features:
        others = " or ".join(f'arch="{other.name}"' for other in TARGETS if feature in other.features)
        hint = f"build this kernel for {others}"
        if feature in TENSOR_CORES:
            hint += "".join(f", or use `mg.{own}` instead" for own in TENSOR_CORES if own in target.features)
        raise TargetError(f"{target.name} ({target.family}) has no {feature}.", hint=f"{hint}.")


def check_visible(value: Value, region: Region) -> None:
    made = [("It was made here:", value.location)]
    if not region.is_inside(value.region):
        raise KernelError(
            f"This {value.type} is used outside the loop, branch, role or kernel that made it.",
            related=made,
            hint="make it before that starts, or return it from the body of `mg.fori_loop` or `mg.cond`.",
        )
    in_registers = isinstance(value.type, AccumulatorType) or (isinstance(value.type, ArrayType) and value.type.shape)
    if in_registers and value.region.scope.role is not region.scope.role:
        raise KernelError(
            f"This {value.type} is spread over the registers of the whole block, so one role cannot use it.",
            related=made,
            hint="make it inside the role, or pass it through shared memory.",
        )
