"""What an author's own lowering rule can see and call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from mosaicgpu.dialect.ops.custom import check_ptx
from mosaicgpu.dtypes import Number, element_type, exactly, is_float
from mosaicgpu.errors import KernelError
from mosaicgpu.layouts import Layout
from mosaicgpu.lowering.context import Context
from mosaicgpu.nvvm import threads
from mosaicgpu.nvvm.inline import authors_ptx
from mosaicgpu.nvvm.types import BF16, F16, F32, I1, I8, I16, I32, I64, constant, register_type
from mosaicgpu.static import static_ints

_BITS = {I1: 1, I8: 8, I16: 16, F16: 16, BF16: 16, I32: 32, F32: 32, I64: 64}


class Thread:
    """A rule emits the code of one thread, which every thread of the group then runs. Registers are llvmlite values."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @property
    def builder(self) -> ir.IRBuilder:
        """llvmlite's builder, at the place of the op."""
        return self._context.emitter.builder

    @property
    def lane(self) -> ir.Value:
        """The thread's index in its warp, as an int32."""
        return self._context.emitter.value(self._context.lane)

    @property
    def warp(self) -> ir.Value:
        """The warp's index in its group, as an int32."""
        return self._context.emitter.value(self._context.group.warp)

    def constant(self, value: float, dtype: Any) -> ir.Value:
        """A register that holds this number."""
        dtype = element_type(dtype)
        number = value.item() if isinstance(value, np.generic) else value
        if not isinstance(number, Number) or (isinstance(number, float) and not is_float(dtype)):
            raise KernelError(f"{value!r} is no constant of type {dtype.name}.")
        return constant(exactly(number, dtype), dtype)

    def element(self, layout: Layout, offset: Sequence[int]) -> tuple[ir.Value, ...]:
        """The coordinates, as int32s, of the element that this thread holds in the register known by `offset`."""
        if not isinstance(layout, Layout) or len(offset := static_ints(offset, "an offset", 0)) != layout.rank:
            raise KernelError(f"Expected a layout and an offset of its rank, but got {layout!r} and {offset!r}.")
        first = self._context.first_element(layout)
        return tuple(self._context.emitter.value(a ^ b) for a, b in zip(first, offset, strict=True))

    def shuffle(self, register: ir.Value, lane: ir.Value) -> ir.Value:
        """What `register` holds in another lane of the warp. All lanes must get here together."""
        e = self._context.emitter
        _check_registers(register, lane)
        if not isinstance(lane.type, ir.IntType):
            raise KernelError(f"A lane is an integer, not a {lane.type}.")
        raw = e.builder.bitcast(register, ir.IntType(_BITS[register.type]))
        return e.builder.bitcast(threads.shuffle(e, "idx", e.word(lane), raw), register.type)

    def ptx(self, text: str, result: Any, *registers: ir.Value, pure: bool = True) -> Any:
        """As `mg.inline_ptx`, on registers. `result` is an element type, or a tuple of them."""
        dtypes = result if isinstance(result, tuple | list) else [result]
        _check_registers(*registers)
        check_ptx(text, len(dtypes) + len(registers))
        types = [register_type(element_type(dtype)) for dtype in dtypes]
        values = authors_ptx(self._context.emitter, text, types, registers, pure and bool(types))
        return tuple(values) if dtypes is result else values[0]


def _check_registers(*registers: Any) -> None:
    for register in registers:
        if not isinstance(register, ir.Value) or register.type not in _BITS:
            raise KernelError(
                f"Expected a register, but got {register!r}.", hint="make numbers with `thread.constant`."
            )
