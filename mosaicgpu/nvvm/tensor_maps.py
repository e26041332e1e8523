"""Tensor maps that a kernel makes for itself. One is put together in shared memory, and used from global memory."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dtypes import DType, short_name
from mosaicgpu.layouts.memory import WIDE_UNIT, Swizzling
from mosaicgpu.nvvm.emitter import Emitter
from mosaicgpu.nvvm.operands import Operands
from mosaicgpu.nvvm.types import I32, I64, VOID
from mosaicgpu.nvvm.words import Integer

_ELEMENT_TYPES = {"u8": 0, "u16": 1, "u32": 2, "i32": 3, "u64": 4, "i64": 5, "f16": 6, "f32": 7, "bf16": 10}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


def prefetch(e: Emitter, tensor_map: ir.Value) -> None:
    e.intrinsic("nvvm.prefetch.tensormap.p0", VOID, tensor_map)


def fill(
    e: Emitter,
    staged: ir.Value,
    origin: ir.Value,
    dtype: DType,
    shape: Sequence[Integer],
    strides: Sequence[Integer],
    box: Sequence[int],
    *,
    swizzle: Swizzling,
    nan_fill: bool,
) -> None:
    """Sets every field of a map of zeros. Axes are given outermost first, and strides count bytes."""

    def replace(field: str, value: ir.Value | int, axis: int | None = None) -> None:
        wide = field in ("global_address", "global_stride")
        opcode = f"tensormap.replace.tile.{field}.shared::cta.b1024.b{64 if wide else 32}"
        name, ordinal = Operands(), [] if axis is None else [str(axis)]
        fields = [f"[{name(staged)}]", *ordinal, str(value) if isinstance(value, int) else name(value)]
        e.ptx(f"{opcode} {', '.join(fields)};", [], name.values)

    e.require_ptx(86)  # A driver that cannot read this version takes strides in other units.
    replace("global_address", origin)
    replace("rank", len(shape) - 1)
    for axis, (extent, size) in enumerate(zip(shape[::-1], box[::-1], strict=True)):
        replace("box_dim", size, axis)
        replace("global_dim", e.value(extent, I32), axis)
        replace("element_stride", 1, axis)
    for axis, stride in enumerate(strides[-2::-1]):  # The innermost has none.
        replace("global_stride", e.value(stride, I64), axis)
    # A copy only moves bits, so a type that the hardware lacks goes as an unsigned integer of its width.
    replace("elemtype", _ELEMENT_TYPES.get(short_name(dtype), _ELEMENT_TYPES[f"u{8 * dtype.itemsize}"]))
    replace("interleave_layout", 0)
    replace("swizzle_mode", _SWIZZLES[swizzle.width])
    if swizzle.unit == WIDE_UNIT:
        replace("swizzle_atomicity", 1)
    replace("fill_mode", int(nan_fill))


def publish(e: Emitter, staged: ir.Value, tensor_map: ir.Value) -> None:
    """Run by a whole warp."""
    text = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [$0], [$1], 128;"
    e.ptx(text, [], [tensor_map, staged], convergent=True)


def acquire(e: Emitter, tensor_map: ir.Value) -> None:
    """Run by each thread that will use the map, whose address is a generic one."""
    e.ptx("fence.proxy.tensormap::generic.acquire.gpu [$0], 128;", [], [tensor_map])
