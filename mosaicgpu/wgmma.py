"""Hopper's tensor cores: asynchronous products of matrices in shared memory, accumulated in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from mosaicgpu.dialect.ops import wgmma as _ops
from mosaicgpu.dialect.types import AccumulatorType
from mosaicgpu.dtypes import F32, DType, element_type
from mosaicgpu.errors import KernelError, static_int, static_ints
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import choose_name, emit
from mosaicgpu.language.values import Value, scalar_operand
from mosaicgpu.layouts import Layout

__all__ = ["Accumulator", "mma", "wait"]


class Accumulator:
    """An [M,N] matrix in registers, zero at first, which `mma` updates in place.

    M is a multiple of 64 for each warpgroup of the group, and N a multiple of 8 up to 256.
    """

    def __init__(self, shape: Sequence[int], dtype: Any = F32, *, name: str | None = None) -> None:
        shape, name = static_ints(shape, "an accumulator's shape", 1), choose_name(name, "accumulator")
        self._value = emit(_ops.accumulator, shape=shape, dtype=element_type(dtype), name=name).result
        self._array = self._value.type_as(AccumulatorType).array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def layout(self) -> Layout:
        return self._array.layout

    def read(self) -> Value:
        """Its present contents. A `wait` must have covered every `mma` on it."""
        return Value(emit(_ops.read, self._value).result)

    def _not_a_value(self, *args: Any) -> NoReturn:
        raise KernelError(f"`{self._value.name}` is an accumulator, not a value.", hint="call its `read()`.")

    __getitem__ = __add__ = __radd__ = __mul__ = __rmul__ = astype = _not_a_value


def mma(accumulator: Accumulator, a: Ref, b: Ref, *, accumulate: Any = True) -> None:
    """Starts adding `a @ b` to the accumulator. Where the bool scalar `accumulate` is false, it overwrites instead.

    `a` is [M,K] and `b` is [K,N], both bf16 or both f16, in shared memory. Pass `ref.T` for one stored transposed.
    Leave both unchanged until a `wait` covers this call.
    """
    if not isinstance(accumulator, Accumulator):
        raise KernelError(f"Expected an `mg.wgmma.Accumulator`, but got {accumulator!r}.")
    emit(_ops.mma, accumulator._value, ref_operand(a), ref_operand(b), scalar_operand(accumulate))


def wait(pending: int = 0) -> None:
    """Waits until at most `pending` of this group's `mma` calls, the latest, are unfinished."""
    emit(_ops.wait, pending=static_int(pending, "`pending`"))
