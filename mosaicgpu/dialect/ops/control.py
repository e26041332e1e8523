"""Loops and conditions. Their bounds and conditions are scalars, so all threads of a group take one path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mosaicgpu.dialect.affine import Affine, Symbol, affine_of
from mosaicgpu.dialect.ir import Region, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_condition, check_index, layout_mismatch
from mosaicgpu.dialect.splitting import Duty
from mosaicgpu.dialect.types import Type
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.integers import ceil_div

MAX_DEPTH = 32

_CARRY_TYPE_HINT = (
    "a carry keeps the shape and type of its initial value, so start it as what the body returns: `0.0` for a float, "
    "or `mg.zeros(shape, dtype)` or `mg.zeros(like=x)` for an array. Or convert the body's result with `.astype`."
)
_CARRY_LAYOUT_HINT = (
    "a carry keeps the layout of its initial value, so start it in the body's: `mg.zeros(like=x)`, or "
    "`mg.zeros(shape, layout=...)`. Or convert the body's result with `.to_layout(carry.layout)`."
)


def nested_region(parent: Region, *, certain: bool = False) -> Region:
    scope = parent.scope
    if scope.depth == MAX_DEPTH:
        raise KernelError(f"Loops and conditions nest at most {MAX_DEPTH} deep.")
    return Region(replace(scope, depth=scope.depth + 1, certain=scope.certain and certain), parent)


def trip_count(start: Value, stop: Value, step: Value) -> int | None:
    distance, stride = (affine_of(stop) - affine_of(start)).static, affine_of(step).static
    return None if distance is None or not stride else max(0, ceil_div(distance, stride))


def _carrying(region: Region, carried: Sequence[Value]) -> Region:
    for value in carried:
        region.add_argument(value.type, value.location)
    return region


def _check_range(start: Value, stop: Value, step: Value) -> None:
    for bound in (start, stop, step):
        check_index(bound, "A loop's start, stop and step")
    if not start.type == stop.type == step.type:
        raise KernelError(f"A loop's bounds must have one type, but they are {start.type}, {stop.type}, {step.type}.")
    if affine_of(step).static == 0:
        raise KernelError("A loop's step cannot be 0.")


def _matching(
    expected: Sequence[Value], found: Sequence[Value], first: str, second: str, *, carried: bool = False
) -> list[Type]:
    if len(expected) != len(found):
        raise KernelError(f"{first} {len(expected)} values, but {second} {len(found)}.")
    for a, b in zip(expected, found, strict=True):
        if (a.array.shape, a.array.dtype) != (b.array.shape, b.array.dtype):
            raise KernelError(
                f"{first} {a.type}, but {second} {b.type}.",
                related=[("That comes from:", b.location)],
                hint=_CARRY_TYPE_HINT if carried else None,
            )
        if a.type != b.type:
            problem = f"{first} one layout, but {second} another."
            raise layout_mismatch(a, b, problem, hint=_CARRY_LAYOUT_HINT if carried else None)
    return [value.type for value in expected]


def _carried(initial: Sequence[Value], arguments: Sequence[Value], yields: Sequence[Value]) -> list[Type]:
    _matching(initial, arguments, "The loop starts with", "its body takes")
    return _matching(initial, yields, "The loop starts with", "its body returns", carried=True)


@define("mg.for")
def for_(scope: Scope, start: Value, stop: Value, step: Value, *initial: Value, regions: tuple[Region]) -> list[Type]:
    """Counts as Python's `range` does. A step that is not known while tracing must be positive."""
    _check_range(start, stop, step)
    (body,) = regions
    return _carried(initial, body.arguments[1:], body.yields)


@for_.regions
def _(
    parent: Region, position: int, location: Location | None, start: Value, stop: Value, step: Value, *initial: Value
) -> Region:
    _check_range(start, stop, step)
    trips, stride = trip_count(start, stop, step), affine_of(step)
    body = nested_region(parent, certain=bool(trips))
    index = body.add_argument(start.type, location)
    trip = Symbol(index, trips or None, body)
    index.affine = affine_of(start) + Affine.of(trip, stride.static or stride.multiple)
    return _carrying(body, initial)


@define("mg.while")
def while_(scope: Scope, *initial: Value, regions: tuple[Region, Region]) -> list[Type]:
    test, body = regions
    _matching(initial, test.arguments, "The loop starts with", "its condition takes")
    if len(test.yields) != 1:
        raise KernelError("A loop's condition must return one bool scalar.")
    check_condition(test.yields[0])
    return _carried(initial, body.arguments, body.yields)


@define("mg.if")
def if_(scope: Scope, condition: Value, *, regions: tuple[Region, Region]) -> list[Type]:
    check_condition(condition)
    return _matching(regions[0].yields, regions[1].yields, "One branch returns", "the other returns")


@define("mg.switch")
def switch(scope: Scope, index: Value, *, regions: tuple[Region, ...]) -> list[Type]:
    """An index outside the range of the branches takes the nearest."""
    check_index(index, "The index of a switch")
    for region in regions:
        _matching(regions[0].yields, region.yields, "One branch returns", "another returns")
    return [value.type for value in regions[0].yields]


while_.regions(lambda parent, position, location, *initial: _carrying(nested_region(parent), initial))
for _kind in (if_, switch):
    _kind.regions(lambda parent, position, location, selector: nested_region(parent))


@define("mg.optimization_barrier", keeps_registers=True)
def optimization_barrier(scope: Scope, *values: Value) -> list[Type]:
    """Gives its operands back, with nothing known of them."""
    return [value.array for value in values]


# These only pass values on, each of which has dimensions of its own.
CARRYING = (for_, while_, if_, switch, optimization_barrier)
for _kind in CARRYING:
    _kind.effects(lambda op: [])  # The ops in its regions have their own.
    _kind.splits(duty=Duty.EACH)
