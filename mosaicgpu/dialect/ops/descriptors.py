"""Descriptors: strided views of global memory, as the tensor memory accelerator sees them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mosaicgpu.dialect.affine import Affine
from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import check_index, check_space, check_swizzle
from mosaicgpu.dialect.ops.memory import shared_type, start_forms
from mosaicgpu.dialect.splitting import through
from mosaicgpu.dialect.types import RefType, Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BF16, F16, F32, DType, bit_width
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Buffer, MemoryLayout
from mosaicgpu.layouts.boxes import GRANULE, MAX_BOX_EXTENT, plan_boxes
from mosaicgpu.layouts.memory import Digit

MAX_RANK = 5
MAX_EXTENT = 2**31 - MAX_BOX_EXTENT  # Coordinates are signed 32-bit integers, and a box must fit beyond the edge.
MAX_STRIDE = 2**40 - GRANULE
MAP_BYTES = 128


@dataclass(frozen=True)
class Tensor:
    """What a tensor map says of global memory. Strides and the offset in `buffer` count bytes."""

    buffer: Value
    dtype: DType
    shape: tuple[Affine, ...]
    strides: tuple[Affine, ...]
    offset: int | None  # None if it is only known at run time.
    block: Buffer | None = None  # Only a descriptor states one.
    nan_fill: bool = False

    @property
    def is_static(self) -> bool:
        """If so, its map is encoded at the launch. Otherwise the kernel makes it."""
        return self.offset is not None and all(form.static is not None for form in (*self.shape, *self.strides))


def tensor_of(ref: Value) -> Tensor:
    """That of which `ref` is a slice: a descriptor's, or a whole array."""
    root = window_of(ref).root
    if root.op is not None and root.op.kind is descriptor:
        op = root.op
        return _described(op.operands[0], op.operands[1:], op["shape"], op["strides"], op["block"], op["nan_fill"])
    dense = MemoryLayout.row_major(root.ref.shape, root.ref.dtype, 1)
    strides = tuple(Affine(digit.stride) for (digit,) in dense.digits)
    return Tensor(window_of(root).buffer, root.ref.dtype, tuple(map(Affine, dense.shape)), strides, 0)


def _described(
    base: Value,
    dynamic: Sequence[Value],
    shape: tuple[int | None, ...],
    strides: tuple[int | None, ...],
    block: Buffer,
    nan_fill: bool,
) -> Tensor:
    forms, dtype = start_forms((*shape, *strides), dynamic), base.ref.dtype
    in_bytes = tuple(stride * dtype.itemsize for stride in forms[len(shape) :])
    offset = _static_offset(base)
    return Tensor(window_of(base).buffer, dtype, tuple(forms[: len(shape)]), in_bytes, offset, block, nan_fill)


def _static_offset(ref: Value) -> int | None:
    half_bytes = 0
    for window in window_of(ref).outwards():
        starts, memory = [window.start(axis).static for axis in range(len(window.sizes))], window.root.ref.memory
        if None in starts:
            return None
        half_bytes += memory.offset(starts) * 2 // memory.per_byte
    return half_bytes // 2


def check_whole_bytes(ref: Value) -> None:
    if bit_width(ref.ref.dtype) < 8:
        raise KernelError(
            f"TMA moves whole bytes, but {window_of(ref).name} is {window_of(ref).root.type}.",
            hint="pass `ref.bitcast(jnp.uint8)` of the whole array and of the buffer, and slice those.",
        )


def check_rank(shape: Sequence[int | None], block_shape: Sequence[int], strides: Sequence[int | None]) -> None:
    if not 1 <= len(shape) <= MAX_RANK:
        raise KernelError(f"A descriptor has 1 to {MAX_RANK} axes, but the shape {_shown(shape)} has {len(shape)}.")
    for what, values in (("strides", strides), ("block shape", block_shape)):
        if len(values) != len(shape):
            raise KernelError(
                f"The shape {_shown(shape)} has rank {len(shape)}, but the {what} {_shown(values)} has {len(values)}."
            )


@define("mg.tma.descriptor", pure=True)
def descriptor(
    scope: Scope,
    base: Value,
    *dynamic: Value,
    shape: tuple[int | None, ...],
    strides: tuple[int | None, ...],
    block: Buffer,
    name: str,
    nan_fill: bool = False,
) -> RefType:
    """Starts at the first element of `base`. Each None, in the shape and then the strides, is the next operand."""
    dtype = check_space(base, Space.GLOBAL, "The base of a descriptor").dtype
    check_whole_bytes(base)
    check_rank(shape, block.shape, strides)
    if (*shape, *strides).count(None) != len(dynamic) or block.dtype != dtype:
        raise KernelError("A descriptor needs an operand for each run-time size, and a block of its base's type.")
    for operand in dynamic:
        check_index(operand, "A descriptor's size or stride")
    if strides[-1] != 1:
        raise KernelError(f"TMA needs a last stride of 1, but the strides are {_shown(strides)}.")
    if nan_fill and dtype not in (F16, BF16, F32):
        raise KernelError(f"TMA pads only float16, bfloat16 and float32 with NaN, not {dtype.name}.")
    _check_block(block)
    check_swizzle(scope, shared_type(block).memory)
    _check_tensor(base, _described(base, dynamic, shape, strides, block, nan_fill))
    extents = tuple(MAX_EXTENT if size is None else size for size in shape)
    memory = replace(base.ref.memory, shape=extents, digits=tuple((Digit(size, 0),) for size in extents))
    return replace(base.ref, space=Space.DESCRIBED, memory=memory)


@descriptor.facts
def _(op: Op) -> None:
    # Its strides may lead anywhere in the array.
    op.result.window = replace(window_of(op.result), within=window_of(window_of(op.operands[0]).buffer))


descriptor.splits(lambda op: (through(op, None, axis) for axis in range(len(op["shape"]))))


def is_made_on_device(op: Op) -> bool:
    return op.kind is descriptor and not tensor_of(op.result).is_static


def _shown(values: Sequence[int | None]) -> str:
    return f"({', '.join('?' if value is None else str(value) for value in values)})"


def _check_block(block: Buffer) -> None:
    if (row := block.shape[-1] * block.dtype.itemsize) % GRANULE:
        raise KernelError(
            f"A row of a block must be a multiple of {GRANULE} bytes, but the block shape {block.shape} gives "
            f"{row} bytes of {block.dtype.name}."
        )
    try:
        plan_boxes(shared_type(block).memory)
    except LayoutError as error:
        raise LayoutError(f"TMA cannot write the layout {block!r}. {error.message}", hint=error.hint) from None


def _check_tensor(base: Value, tensor: Tensor) -> None:
    name, promise = window_of(base).name, "assert its alignment with `mg.multiple_of`."
    if (aligned := base.ref.memory.alignment) % GRANULE:
        where = f"is only known to be at a multiple of {aligned}" if tensor.offset is None else f"is at {tensor.offset}"
        raise KernelError(
            f"A descriptor's base must be at a multiple of {GRANULE} bytes, but this part of {name} {where}.",
            hint=promise if tensor.offset is None else None,
        )
    for axis, size in enumerate(form.static for form in tensor.shape):
        if size is not None and not 1 <= size <= MAX_EXTENT:
            raise KernelError(f"An axis of a descriptor has 1 to {MAX_EXTENT} elements, but axis {axis} has {size}.")
    for axis, stride in enumerate(tensor.strides[:-1]):
        if stride.multiple % GRANULE or not 0 <= (stride.static or 0) <= MAX_STRIDE:
            found = f"only known to be a multiple of {stride.multiple}" if stride.terms else stride.static
            raise KernelError(
                f"TMA needs strides that are multiples of {GRANULE} bytes, from 0 to under 2^40, "
                f"but that of axis {axis} is {found} bytes.",
                hint=promise if stride.terms else None,
            )
    if tensor.is_static and tensor.offset is not None:
        steps = (
            (size.constant - 1, stride.constant) for size, stride in zip(tensor.shape, tensor.strides, strict=True)
        )
        end, array = tensor.offset + sum(map(math.prod, steps)) + tensor.dtype.itemsize, tensor.buffer.ref
        if tensor.offset < 0 or end > array.memory.nbytes:
            raise KernelError(
                f"This descriptor spans bytes {tensor.offset} to {end} of {name}, {array}, "
                f"which has {array.memory.nbytes}."
            )
