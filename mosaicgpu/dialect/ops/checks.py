"""Checks that several op families share."""

from __future__ import annotations

from collections.abc import Sequence

from mosaicgpu.dialect.affine import affine_of
from mosaicgpu.dialect.builder import check_feature
from mosaicgpu.dialect.ir import Scope, Value
from mosaicgpu.dialect.types import ArrayType, RefType, Space
from mosaicgpu.dialect.windows import overrun, window_of
from mosaicgpu.dtypes import BOOL, bit_width, describe, integer_range, is_integer, is_storage_only
from mosaicgpu.errors import KernelError, LayoutError, Location
from mosaicgpu.layouts.memory import WIDE_UNIT, MemoryLayout

MAX_PENDING = 63
SCOPES = ("block", "cluster", "gpu")


def check_index(value: Value, what: str) -> None:
    if value.array.shape or not is_integer(value.array.dtype) or is_storage_only(value.array.dtype):
        raise KernelError(f"{what} must be an integer scalar of 8 bits or more, but it is {value.type}.")


def check_range(scope: Scope, value: Value, what: str, most: int) -> None:
    """Refuses an integer that is known to fall outside 0 to `most`."""
    check_index(value, what)
    known = affine_of(value)
    if (scope.certain or known.static is not None) and (found := overrun(known, 1, most + 1)) is not None:
        raise KernelError(f"{what} must be from 0 to {most}, but it is {found}.")


def check_reaches_end(index: Value, ref: Value, axis: int) -> None:
    """Refuses a 32-bit index on an axis so long that the arithmetic which made it may have wrapped."""
    dtype, extent = index.array.dtype, ref.ref.shape[axis]
    # A form that would wrap in its type keeps no bounds.
    if bit_width(dtype) == 32 and extent > integer_range(dtype).stop and affine_of(index).bounds() is None:
        raise KernelError(
            f"Axis {axis} of {window_of(ref).name}, {ref.type}, is too long for an index of {dtype.name}, which would "
            "wrap around before its end.",
            related=[("The index comes from:", index.location)],
            hint="convert with `.astype(jnp.int64)` before multiplying, as in `row.astype(jnp.int64) * length`.",
        )


def check_condition(value: Value) -> None:
    if value.array.shape or value.array.dtype != BOOL:
        raise KernelError(
            f"A condition must be a bool scalar, but this is {value.type}.",
            hint="compare it with something. To choose element by element, use `mg.where`.",
        )


def check_pending(pending: int) -> None:
    if not 0 <= pending <= MAX_PENDING:
        raise KernelError(f"A wait can leave 0 to {MAX_PENDING} operations pending, not {pending}.")


def check_choice(name: str, given: object, choices: Sequence[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise KernelError(f"`{name}` is one of {', '.join(map(repr, choices))}, not {given!r}.")


def check_cluster_axis(axis: int | None) -> None:
    if axis not in (None, 0, 1, 2):
        raise KernelError(f"A multicast runs along an axis of the cluster: 0, 1 or 2, but not {axis}.")


def check_pair(what: str, source: Value, destination: Value, shape: tuple[int, ...] | None = None) -> None:
    """`shape` stands in for the source's, if index arrays pick from it."""
    given = source.ref.dtype, source.ref.shape if shape is None else shape
    if given != (destination.ref.dtype, destination.ref.shape):
        raise KernelError(
            f"{what} needs one shape and type at both ends, but {window_of(source).name} gives {describe(*given)} "
            f"and {window_of(destination).name} gives {describe(destination.ref.dtype, destination.ref.shape)}."
        )


def check_swizzle(scope: Scope, shared: MemoryLayout) -> None:
    """Refuses a swizzle that this architecture's TMA cannot make."""
    if shared.swizzle_unit == WIDE_UNIT:
        check_feature(scope, "swizzle with 32-byte units")


def check_reachable(ref: Value) -> None:
    if ref.ref.space is Space.DESCRIBED:
        raise KernelError(
            f"This is a block of the descriptor {window_of(ref).name}, which only a tensor copy can reach.",
            hint="pass it to `mg.tma.load` or `mg.tma.store`, or use the array itself.",
        )


def check_space(value: Value, space: Space, what: str) -> RefType:
    if value.ref.space is not space:
        raise KernelError(f"{what} must be in {space.value} memory, but {window_of(value).name} is {value.type}.")
    return value.ref


def check_writable(value: Value) -> None:
    if not value.ref.writable:
        raise KernelError(
            f"{window_of(value).name} is an input, which a kernel may only read.",
            hint="write to an output, or give the kernel `input_output_aliases` to work in place.",
        )


def check_inside(scope: Scope, ref: Value, hint: str) -> None:
    window = window_of(ref)
    for axis, (size, extent) in enumerate(zip(window.sizes, window.root.ref.shape, strict=True)):
        if scope.certain and (first := overrun(window.start(axis), size, extent)) is not None:
            what = f"{first}:{first + size}" if axis in window.axes else f"index {first}"
            raise KernelError(
                f"This access reaches {what} along axis {axis} of {window.name}, {window.root.type}.",
                hint=hint,
            )


def common_type(first: Value, *others: Value, dtypes: bool = True) -> ArrayType:
    for other in others:
        if other.array.shape != first.array.shape or (dtypes and other.array.dtype != first.array.dtype):
            raise KernelError(f"Elementwise operands must have one type, but they are {first.type} and {other.type}.")
        if other.array.layout != first.array.layout:
            raise layout_mismatch(first, other)
    return first.array


def layout_origin(value: Value) -> Location | None:
    """The line that chose the layout which has flowed into `value`."""
    while value.op is not None and (value.op.pure or not value.op.regions):
        arrays = [v for v in value.op.operands if isinstance(v.type, ArrayType) and v.type.shape]
        if not arrays or ("layout" in value.op.attributes and "shape" not in value.op.attributes):
            break
        value = arrays[0]
    return value.location


def layout_mismatch(
    a: Value, b: Value, problem: str = "The layouts of these values do not match.", *, hint: str | None = None
) -> LayoutError:
    return LayoutError(
        problem,
        related=[(f"The {v.type} has {v.array.layout}, which comes from:", layout_origin(v)) for v in (a, b)],
        hint=hint
        or "load or make one in the layout of the other (`layout=x.layout`, or `x.layout.reduce(axis)` for what "
        "broadcasts along an axis), or convert it with `.to_layout(...)`.",
    )
