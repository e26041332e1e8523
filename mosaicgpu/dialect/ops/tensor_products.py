"""Checks the types, shapes and layouts of a product on Blackwell's tensor cores, and plans its instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mosaicgpu.dialect.ir import Value
from mosaicgpu.dialect.ops.checks import check_space
from mosaicgpu.dialect.ops.tensor_memory import cells_of
from mosaicgpu.dialect.ops.wgmma import ACCUMULATORS
from mosaicgpu.dialect.types import Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BF16, E2M1, E4M3, E5M2, E8M0, F16, F32, I8, U8, DType, bit_width, describe
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.integers import round_up
from mosaicgpu.layouts import MemoryLayout, TensorBuffer
from mosaicgpu.layouts.operands import STEP_BYTES, Operand, is_k_major, plan_operand
from mosaicgpu.layouts.tensor_memory import (
    COLUMN_ALIGNMENT,
    HALF_QUARTER,
    LANES,
    QUARTER,
    SCALE_ROWS,
    TensorLayout,
    tensor_layout,
)
from mosaicgpu.layouts.views import bitcast_view, padded_bytes_view, reshaped_view

MAX_COLUMNS = 256
_KINDS = {F16: "f16", BF16: "f16", F32: "tf32", E4M3: "f8f6f4", E5M2: "f8f6f4", I8: "i8", U8: "i8"}
_NARROW_FLOATS = {E4M3, E5M2, E2M1}
# By whether both operands are e2m1, the type of the scales, and the elements that share one.
_SCALED_KINDS = {
    (False, E8M0, 32): "mxf8f6f4",
    (True, E8M0, 32): "mxf4",
    (True, E8M0, 16): "mxf4nvf4",
    (True, E4M3, 16): "mxf4nvf4",
}


@dataclass(frozen=True)
class Product:
    """What all instructions of one product have in common."""

    kind: str
    collective: bool
    weight_stationary: bool
    rows: int  # Over both blocks of a pair.
    columns: int
    depth: int  # Of one instruction.
    dtypes: tuple[DType, DType, DType]  # The result's first.
    scale_type: DType | None
    block: int | None  # The elements along K that share a scale.
    a: Operand | None = None  # None in tensor memory.
    b: Operand | None = None

    @property
    def parts(self) -> int:
        """How many ways the lanes share out N, as they do where M alone would not fill them."""
        return LANES * (1 + self.collective) // self.rows if self.collective or self.weight_stationary else 1


def plan_product(
    accumulator: Value, a: Value, b: Value, scales: Sequence[Value], *, collective: bool, weight_stationary: bool
) -> Product:
    cells_of(accumulator, "The accumulator of tcgen05")
    check_space(b, Space.SHARED, "The operand b of tcgen05")
    if a.ref.space is not Space.TENSOR:
        check_space(a, Space.SHARED, "The operand a of tcgen05, unless it is in tensor memory,")
    try:
        product = _typed_product(accumulator, a, b, scales, collective, weight_stationary)
        _check_shape(product, a, b)
    except KernelError as error:
        left, right, result = (describe(value.ref.dtype, value.ref.shape) for value in (a, b, accumulator))
        message = f"tcgen05 cannot multiply {left} by {right} into {result}: {error.message}"
        raise KernelError(message, hint=error.hint) from None
    shape, dtype = accumulator.ref.shape, accumulator.ref.dtype
    _check_matrix(accumulator, "the accumulator", TensorBuffer(shape, dtype, split=product.parts, packed=dtype != F16))
    for scale, name, split in zip(scales, ("a_scale", "b_scale"), (1, product.parts), strict=False):
        _check_scales(scale, name, product, split)
    planned = replace(product, b=_plan_shared(b, b.ref.memory.transpose((1, 0)), product))
    if a.ref.space is Space.SHARED:
        return replace(planned, a=_plan_shared(a, a.ref.memory, product))
    _check_left_in_lanes(a, accumulator, product)
    return planned


def _typed_product(
    accumulator: Value, a: Value, b: Value, scales: Sequence[Value], collective: bool, weight_stationary: bool
) -> Product:
    shape, dtypes = accumulator.ref.shape, (accumulator.ref.dtype, a.ref.dtype, b.ref.dtype)
    (m, n), k = shape if len(shape) == 2 else (0, 0), b.ref.shape[0] if b.ref.shape else 0
    if a.ref.shape[-2:] != (m, k) or b.ref.shape != (k, n / (1 + collective)):
        own = ", since each block of a pair has half of b" * collective
        raise KernelError(
            f"the shapes must be [M,K], [K,N{'/2' * collective}] and [M,N]{own}.",
            hint="pass `ref.T` for an operand that is stored transposed.",
        )
    if scales:
        kind, scale_type, block = _scaled_kind(dtypes, scales, m, n, k)
    elif any({*dtypes[1:]} <= set(meet) and dtypes[0] in into for meet, into in ACCUMULATORS.items()):
        kind, scale_type, block = _KINDS[dtypes[1]], None, None
    else:
        raise KernelError(
            "it has no product of these types.",
            hint="it takes two of bf16 or of f32 into f32, two of f16 or any of e4m3 and e5m2 into f32 or f16, any of "
            "i8 and u8 into i32, and with scales, any of e4m3, e5m2 and e2m1 into f32.",
        )
    depth = 8 * STEP_BYTES // max(map(bit_width, dtypes[1:]))
    if k % depth:
        raise KernelError(f"K must be a multiple of {depth}, but it is {k}.")
    return Product(kind, collective, weight_stationary, m * (1 + collective), n, depth, dtypes, scale_type, block)


def _scaled_kind(dtypes: Sequence[DType], scales: Sequence[Value], m: int, n: int, k: int) -> tuple[str, DType, int]:
    if len(scales) != 2:
        raise KernelError("it takes `a_scale` and `b_scale` together.", hint="pass scales of 1 for the other operand.")
    left, right = (scale.ref for scale in scales)
    blocks = left.shape[-1] if left.shape else 1
    given = f"{describe(left.dtype, left.shape)} and {describe(right.dtype, right.shape)}"
    if (left.shape, right.shape) != ((m, blocks), (n, blocks)) or k not in (16 * blocks, 32 * blocks):
        raise KernelError(f"the scales must be [M,K/V] and [N,K/V] for a V of 32 or 16, but they are {given}.")
    kind = _SCALED_KINDS.get(({*dtypes[1:]} == {E2M1}, left.dtype, k // blocks))
    if kind is None or left.dtype != right.dtype or dtypes[0] != F32 or not {*dtypes[1:]} <= _NARROW_FLOATS:
        raise KernelError(
            f"it has no product of these types with the scales {given}.",
            hint="it takes any of e4m3, e5m2 and e2m1 with an e8m0 scale for every 32, and two of e2m1 with an e4m3 "
            "or e8m0 scale for every 16, into f32.",
        )
    return kind, left.dtype, k // blocks


def _check_shape(product: Product, a: Value, b: Value) -> None:
    blocks, n = 1 + product.collective, product.columns
    if product.weight_stationary and (product.collective or product.block):
        raise KernelError("a weight-stationary product is neither collective nor scaled.")
    rows = (32, 64, 128) if product.weight_stationary else (128,) if product.block and blocks == 1 else (64, 128)
    if product.rows // blocks not in rows:
        raise KernelError(
            f"in this form M must be {' or '.join(map(str, rows))}{' in each block' * product.collective}.",
            hint="stack the accumulators of a taller tile along a leading axis, and multiply into each.",
        )
    if a.ref.shape[:-2] not in ((), (product.parts,)) or (a.ref.shape[:-2] and a.ref.space is Space.SHARED):
        raise KernelError("only in tensor memory can a have a leading axis, with a matrix for each part of a split.")
    if product.weight_stationary and n not in (64, 128, 256):
        raise KernelError("in this form N must be 64, 128 or 256.")
    if product.block and product.parts > 1 and n % (QUARTER * product.parts):
        raise KernelError(f"with scales and a split, N must be a multiple of {QUARTER * product.parts}.")
    in_lanes = a.ref.space is Space.TENSOR and product.rows >= LANES
    transposed_bytes = b.ref.memory.bits == 8 and not is_k_major(b.ref.memory, 0)
    wide_integers = product.kind == "i8" and (product.collective or n > 32)
    reasons = {"a in tensor memory": in_lanes, "8-bit b with N innermost": transposed_bytes, "integers": wide_integers}
    reason = next((f"with {text}, " for text, applies in reasons.items() if applies), "")
    step = (16 if reason else 8) * blocks
    if n % step or n > MAX_COLUMNS:
        raise KernelError(f"{reason}N must be a multiple of {step}, up to {MAX_COLUMNS}.")


def _plan_shared(ref: Value, memory: MemoryLayout, product: Product) -> Operand:
    name = window_of(ref).name
    if memory.bits == 4 and not is_k_major(memory, 1):
        raise LayoutError(
            f"The tensor cores read {ref.ref.dtype.name} only with K innermost, unlike {name}.",
            hint="store a as [M,K], and b as [N,K] and pass its `.T`.",
        )
    if memory.bits == 4:
        try:
            memory = padded_bytes_view(memory) if product.kind == "mxf8f6f4" else bitcast_view(memory, 8)
        except LayoutError as error:
            raise LayoutError(f"The tensor cores cannot read {name}. {error.message}", hint=error.hint) from None
    return plan_operand(memory, memory.shape[0], name)


def _check_left_in_lanes(a: Value, accumulator: Value, product: Product) -> None:
    """Each lane of the result is computed from that same lane of a. Lanes chosen at run time are the author's care."""
    (*stack, m, k), dtype = a.ref.shape, a.ref.dtype
    if dtype == E2M1 and product.kind == "mxf8f6f4":
        raise LayoutError("Beside an 8-bit b, an a of e2m1 must be in shared memory.")
    rows, copies = (m * product.parts, 1) if stack else (m, product.parts)
    _check_matrix(a, "a", TensorBuffer((rows, k), dtype, copies=copies))
    if len({cells_of(ref).starts_at(lanes=LANES, columns=1) for ref in (a, accumulator)}) > 1:
        raise LayoutError(
            f"{window_of(a).name} must lie in the same lanes as {window_of(accumulator).name}, and that is not known."
        )


def _check_matrix(ref: Value, role: str, needed: TensorBuffer) -> None:
    cells = cells_of(ref)
    if not _lies_as(cells, reshaped_view(tensor_layout(needed), cells.shape), range(len(cells.shape))):
        raise _misplaced(ref, role, needed)
    if not cells.starts_at(lanes=HALF_QUARTER, columns=COLUMN_ALIGNMENT):
        raise LayoutError(
            f"{window_of(ref).name} is not known to start at a multiple of {COLUMN_ALIGNMENT} columns and of "
            f"{HALF_QUARTER} lanes, as {role} must.",
            hint="move the slice, or assert its alignment with `mg.multiple_of`.",
        )


def _check_scales(ref: Value, role: str, product: Product, split: int) -> None:
    assert product.block is not None
    cells, together = cells_of(ref, f"`{role}`"), product.depth // product.block
    rows, blocks = cells.shape
    needed = TensorBuffer.scales((round_up(rows, QUARTER), round_up(blocks, 4)), ref.ref.dtype, split=split)
    if not _lies_as(cells, tensor_layout(needed), [0]):
        raise _misplaced(ref, f"`{role}`", needed)
    offsets = cells.axis_offsets(1).reshape(-1, together)
    in_runs = (offsets - offsets[:, :1] == np.arange(together)).all() and not (offsets[:, 0] % together).any()
    in_whole_pieces = (
        cells.row_alignment % (LANES * cells.row_pitch) == 0 and cells.column_alignment * QUARTER >= SCALE_ROWS
    )
    if not (in_runs and in_whole_pieces) or cells.alignment % together:
        raise LayoutError(
            f"{window_of(ref).name} is not known to start at a multiple of {SCALE_ROWS} rows and of {together} blocks, "
            f"as `{role}` must.",
            hint="move the slice, or assert its alignment with `mg.multiple_of`.",
        )


def _lies_as(cells: TensorLayout, needed: MemoryLayout, axes: Sequence[int]) -> bool:
    assert isinstance(needed, TensorLayout)
    same = (np.array_equal(cells.axis_offsets(d), needed.axis_offsets(d)[: cells.shape[d]]) for d in axes)
    return (cells.copies, cells.packed) == (needed.copies, needed.packed) and all(same)


def _misplaced(ref: Value, role: str, needed: TensorBuffer) -> LayoutError:
    return LayoutError(
        f"For this product {role} must be laid out as {needed!r}, and {window_of(ref).name} is not.",
        hint="allocate it so. A slice keeps the layout if it takes all rows, and with a `split` all columns too.",
    )
