"""Refs: windows on global or shared memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import memory
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import DType
from mosaicgpu.errors import KernelError, static_int, static_ints
from mosaicgpu.language.indexing import DynamicSlice, parse_index, static_range
from mosaicgpu.language.recipes import Traced, with_new_axes
from mosaicgpu.language.tracing import choose_name, current, emit, scope
from mosaicgpu.language.values import Value, as_value, broadcast_to, scalar_operand, traced_of
from mosaicgpu.layouts import Buffer, Layout
from mosaicgpu.layouts.register import default_layout


class _Indexer:
    def __init__(self, index: Callable[[Any], Ref]) -> None:
        self._index = index

    def __getitem__(self, index: Any) -> Ref:
        return self._index(index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise KernelError("`ref.at[index]` is a view, and stores nothing.", hint="write `ref[index] = value`.")


class Ref:
    """An array in memory. `ref[index]` loads, `ref[index] = value` stores, and `ref.at[index]` is a smaller ref.

    An index holds integers, run-time scalars, static slices and `mg.ds(start, size)`.
    """

    def __init__(self, value: ir.Value) -> None:
        self._value = value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.ref.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._value.ref.dtype

    @property
    def at(self) -> _Indexer:
        return _Indexer(self._window)

    @property
    def T(self) -> Ref:
        """The same memory with its axes reversed."""
        return self.transpose(*reversed(range(self.ndim)))

    def transpose(self, *axes: int) -> Ref:
        """The same memory, with axis i of the view being `axes[i]`."""
        return Ref(emit(memory.transpose, ref_operand(self), axes=static_ints(axes, "the axes")).result)

    def load(self, layout: Layout | None = None) -> Value:
        """All elements, in `layout`. Left out, it is a coalesced one that depends on the shape alone."""
        if 0 in self.shape:
            raise KernelError(f"{self!r} has no elements to load.")
        layout = default_layout(self.shape, scope().warps) if layout is None else layout
        return Value(emit(memory.load, ref_operand(self), layout=layout).result)

    def store(self, value: Any) -> None:
        """Stores `value`, which must have the ref's type and broadcast to its shape."""
        whole = broadcast_to(as_value(value, self.dtype), self.shape)
        emit(memory.store, ref_operand(self), traced_of(whole).value)

    def __getitem__(self, index: Any) -> Value:
        entries, new_axes = parse_index(index, self.ndim, repr(self))
        loaded: Traced = traced_of(self._window(tuple(entries)).load())
        return Value(with_new_axes(loaded, new_axes))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._window(index).store(value)

    def _window(self, index: Any) -> Ref:
        entries, new_axes = parse_index(index, self.ndim, repr(self))
        if new_axes:
            raise KernelError("A ref cannot gain an axis.", hint="index the loaded value with None instead.")
        pairs = [_start_and_size(entry, extent) for entry, extent in zip(entries, self.shape, strict=True)]
        starts = tuple(start if isinstance(start, int) else None for start, _ in pairs)
        sizes = tuple(size for _, size in pairs)
        if sizes == self.shape and all(start == 0 for start in starts):
            return self
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            if size is None and start is not None and not 0 <= start < self.shape[axis]:
                raise KernelError(f"The index {entries[axis]} is outside axis {axis} of {self!r}.")
        dynamic = (scalar_operand(start) for start, _ in pairs if not isinstance(start, int))
        return Ref(emit(memory.slice_, ref_operand(self), *dynamic, starts=starts, sizes=sizes).result)

    def _not_a_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise KernelError(f"{self!r} is a ref, not a value.", hint="load it with `ref[...]`.")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _not_a_value
    __neg__ = __matmul__ = __iter__ = __array__ = __index__ = _not_a_value
    __lt__ = __le__ = __gt__ = __ge__ = __floordiv__ = __mod__ = __and__ = __or__ = __pow__ = __bool__ = _not_a_value
    __eq__ = __ne__ = _not_a_value
    __hash__ = object.__hash__
    astype = sum = max = min = argmax = _not_a_value

    def __repr__(self) -> str:
        return f"{window_of(self._value).name} ({self._value.type})"


def _start_and_size(entry: Any, extent: int) -> tuple[int | Value, int | None]:
    if isinstance(entry, slice):
        return static_range(entry, extent)
    start, size = (entry.start, entry.size) if isinstance(entry, DynamicSlice) else (entry, None)
    if isinstance(start, Value):
        return start, size
    if not isinstance(start, int | np.integer):
        raise KernelError(f"A ref takes integers, scalars, slices and `mg.ds` as indices, but not {start!r}.")
    first = static_int(start, "An index")
    if abs(first) >= 2**62:
        raise KernelError(f"The index {first} is outside any array.")
    return first + extent if size is None and first < 0 else first, size


def ref_operand(ref: Any) -> ir.Value:
    if not isinstance(ref, Ref):
        hints = {
            Value: "`ref[index]` loads a value; `ref.at[index]` is the ref.",
            Buffer: "pass it to `mg.smem`.",
        }
        raise KernelError(f"Expected a ref, but got the {type(ref).__name__} {ref!r}.", hint=hints.get(type(ref)))
    check_held(window_of(ref._value).root)
    return ref._value


def check_held(slot: ir.Value) -> None:
    if slot in (expired := current().expired):
        raise KernelError(
            f"`{slot.name}` is used after its slot went back to the ring.",
            related=[("The slot is only held inside:", expired[slot])],
            hint="move this into the `with` block, or hold the slot with `ring.acquire()` and `ring.release()`.",
        )


def smem(buffer: Buffer, *, name: str | None = None) -> Ref:
    """Allocates uninitialised shared memory for the whole kernel. Inside a role, each copy gets its own.

    Messages call it `name`, or by the variable that it is assigned to.
    """
    return Ref(emit(memory.smem, buffer=buffer, name=choose_name(name, "smem")).result)
