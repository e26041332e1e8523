"""Hopper's tensor cores: asynchronous matrix products, accumulated in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from mosaicgpu.dialect.ops import wgmma as _ops
from mosaicgpu.dialect.types import AccumulatorType
from mosaicgpu.dtypes import F32, DType, element_type, is_float
from mosaicgpu.errors import KernelError
from mosaicgpu.language.names import choose_name
from mosaicgpu.language.recipes import broadcast
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import emit, scope
from mosaicgpu.language.values import Value, as_value, scalar_operand, traced_of
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.register import restricted
from mosaicgpu.misnomers import publish, with_hints
from mosaicgpu.static import static_int, static_ints

__all__ = ["Accumulator", "mma", "wait"]
publish(__name__)


@with_hints
class Accumulator:
    """An [M,N] matrix in registers, zero at first, which `mma` updates in place.

    M is a multiple of 64 for each warpgroup of the group, and N a multiple of 8 up to 256. In a role with `groups`,
    that holds of each group's part.
    """

    def __init__(self, shape: Sequence[int], dtype: Any = F32, *, name: str | None = None) -> None:
        shape, name = static_ints(shape, "an accumulator's shape", 1), choose_name(name, "accumulator")
        self._value = emit(_ops.accumulator, shape=shape, dtype=element_type(dtype), name=name).result
        self._array = self._value.type_as(AccumulatorType).array

    @property
    def shape(self) -> tuple[int, ...]:
        """(M, N)."""
        return self._array.shape

    @property
    def dtype(self) -> DType:
        """The type of the sums."""
        return self._array.dtype

    @property
    def layout(self) -> Layout:
        """That of what `read` gives: `mg.Layout.wgmma` for the group's warps."""
        return self._array.layout

    def read(self) -> Value:
        """Its present contents. A `wait` must have covered every `mma` on it."""
        return Value(emit(_ops.read, self._value).result)

    def write(self, value: Any) -> None:
        """Replaces its contents by `value`, which broadcasts. A `wait` must have covered every `mma` on it."""
        held = broadcast(traced_of(as_value(value, self.dtype)), self.shape, self.layout)
        emit(_ops.write, self._value, held.value)

    def scale(self, factor: Any) -> None:
        """Multiplies it in place by `factor`, which broadcasts: a scalar, or a column with one entry for each row."""
        scaled = self.read() * factor
        self.write(scaled.astype(self.dtype) if is_float(self.dtype) else scaled)

    def _not_a_value(self, *args: Any) -> NoReturn:
        raise KernelError(
            f"`{self._value.name}` is an accumulator, not a value.", hint="call its `read()`, `write()` or `scale()`."
        )

    __getitem__ = __add__ = __radd__ = __mul__ = __rmul__ = __setitem__ = _not_a_value


def mma(acc: Accumulator, a: Ref | Value, b: Ref, *, accumulate: Any = True) -> None:
    """Starts adding `a @ b` to the accumulator. Where the bool scalar `accumulate` is false, it overwrites instead.

    `a` is [M,K] and `b` is [K,N], in shared memory. Pass `ref.T` for one stored transposed, and leave both unchanged
    until a `wait` covers this call. `a` may also be a value in `mg.Layout.wgmma_operand`. Float32 counts as tf32.
    """
    if not isinstance(acc, Accumulator):
        raise KernelError(f"Expected an `mg.wgmma.Accumulator`, but got {acc!r}.", hint="write `mma(acc, a, b)`.")
    if isinstance(a, Value):
        _ops.check_product(traced_of(a).value.array, ref_operand(b).ref, acc._array)
        left = traced_of(a).adapted(restricted(Layout.wgmma_operand(a.dtype, scope().warps), a.shape))
    else:
        left = ref_operand(a)
    emit(_ops.mma, acc._value, left, ref_operand(b), scalar_operand(accumulate))


def wait(pending: int = 0) -> None:
    """Waits until at most `pending` of this group's `mma` calls, the latest, are unfinished."""
    emit(_ops.wait, pending=static_int(pending, "`pending`"))
