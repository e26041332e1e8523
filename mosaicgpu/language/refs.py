"""Refs: windows on global, shared or tensor memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import memory, peers
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BOOL, DType, element_type
from mosaicgpu.errors import KernelError
from mosaicgpu.language.access import Selection
from mosaicgpu.language.indexing import DynamicSlice, parse_index, static_range
from mosaicgpu.language.names import choose_name
from mosaicgpu.language.recipes import with_new_axes
from mosaicgpu.language.shaping import resolved_shape
from mosaicgpu.language.tracing import current, emit
from mosaicgpu.language.values import Value, scalar_operand, traced_of
from mosaicgpu.layouts import Buffer, Layout, TensorBuffer
from mosaicgpu.layouts.axes import permutation
from mosaicgpu.misnomers import with_hints
from mosaicgpu.static import static_int


class Indexer:
    def __init__(self, index: Callable[[Any], Ref]) -> None:
        self._index = index

    def __getitem__(self, index: Any) -> Ref:
        return self._index(index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise KernelError("`ref.at[index]` is a view, and stores nothing.", hint="write `ref[index] = value`.")


@with_hints
class Ref:
    """An array in memory. `ref[index]` loads, `ref[index] = value` stores, and `ref.at[index]` is a smaller ref.

    An index holds integers, run-time scalars, static slices, `mg.ds(start, size)` and integer arrays. With arrays, the
    smaller ref stands for the elements that they pick, as in NumPy, and can only be loaded, stored and updated.
    """

    def __init__(self, value: ir.Value | Selection) -> None:
        self._selection = value if isinstance(value, Selection) else Selection(value)
        self._value = self._selection.ref

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape, whatever the transforms."""
        return self._selection.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._value.ref.dtype

    @property
    def at(self) -> Indexer:
        """`at[index]` is the smaller ref, where `ref[index]` would load it."""
        return Indexer(self._window)

    @property
    def T(self) -> Ref:
        """The same memory with its axes reversed."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Ref:
        """The same memory, with axis i of the view being `axes[i]`."""
        return Ref(emit(memory.transpose, ref_operand(self), axes=permutation(axes, self.ndim)).result)

    def reshape(self, *shape: Any) -> Ref:
        """The same elements in row-major order, in another shape."""
        return Ref(emit(memory.reshape, ref_operand(self), shape=resolved_shape(shape, self.shape)).result)

    def bitcast(self, dtype: Any) -> Ref:
        """The same bits as another type. As in NumPy's `view`, the last axis makes up for a change of width."""
        return Ref(emit(memory.bitcast, ref_operand(self), dtype=element_type(dtype)).result)

    def reinterpret(self, buffer: Buffer | TensorBuffer, *, name: str | None = None) -> Ref:
        """The bytes of an unbroken range of shared memory, or these cells of tensor memory, as any other buffer."""
        name = None if name is None else choose_name(name, "view")
        return Ref(emit(memory.reinterpret, ref_operand(self), buffer=buffer, name=name).result)

    def peer(self, block: Any) -> Ref:
        """The same shared memory in another block of the cluster, given its rank or its index along each axis."""
        return Ref(in_block(ref_operand(self), block))

    def load(
        self, layout: Layout | None = None, *, mask: Any = None, fill_value: Any = None, cache: str | None = None
    ) -> Value:
        """All elements, in `layout`. Left out, it is a coalesced one, or that of what the value meets.

        Where `mask` is false, memory is not touched and the result is `fill_value`, or 0. `cache` is "streaming",
        "bypass_l1", "evict_first" or "evict_last".
        """
        return self._held().load(layout, mask, fill_value, cache)

    def store(self, value: Any, *, mask: Any = None, cache: str | None = None) -> None:
        """Stores `value`, which must have the ref's type and broadcast to its shape, where `mask` is true."""
        self._held().store(value, mask, cache)

    def atomic_load(
        self, layout: Layout | None = None, *, mask: Any = None, order: str = "acquire", scope: str = "gpu"
    ) -> Value:
        """Loads each element once for the group, afresh on every call.

        Every atomic takes an `order`: "relaxed", "acquire", "release" or "acq_rel". After an acquire that reads what a
        release wrote, the group sees all that the releasing group did before. `scope` says who may be at the other
        end: the "block", the "cluster" or the "gpu".
        """
        return self._held().update("load", [False], mask, order, scope, layout)

    def atomic_store(self, value: Any, *, mask: Any = None, order: str = "release", scope: str = "gpu") -> None:
        """Stores `value`, for an `atomic_load` to find."""
        self._held().signal("store", value, mask, order, scope)

    def atomic_wait(self, least: Any, *, mask: Any = None, order: str = "acquire", scope: str = "gpu") -> None:
        """Polls each integer until it is at least `least`."""
        self._held().signal("wait", least, mask, order, scope)

    def atomic_add(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Adds `value` to each element, once, and gives the old values."""
        return self._held().update("add", [value], mask, order, scope)

    def atomic_min(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Keeps the lesser of each element and `value`, and gives the old values. NaN wins."""
        return self._held().update("min", [value], mask, order, scope)

    def atomic_max(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Keeps the greater of each element and `value`, and gives the old values. NaN wins."""
        return self._held().update("max", [value], mask, order, scope)

    def atomic_and(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Clears the bits that are clear in `value`, and gives the old values."""
        return self._held().update("and", [value], mask, order, scope)

    def atomic_or(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Sets the bits that are set in `value`, and gives the old values."""
        return self._held().update("or", [value], mask, order, scope)

    def atomic_xor(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Flips the bits that are set in `value`, and gives the old values."""
        return self._held().update("xor", [value], mask, order, scope)

    def atomic_exchange(self, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu") -> Value:
        """Stores `value`, and gives the old values."""
        return self._held().update("exchange", [value], mask, order, scope)

    def atomic_cas(
        self, expected: Any, value: Any, *, mask: Any = None, order: str = "relaxed", scope: str = "gpu"
    ) -> Value:
        """Stores `value` where an element has the bits of `expected`, and gives the old values."""
        return self._held().update("cas", [expected, value], mask, order, scope)

    def __getitem__(self, index: Any) -> Value:
        entries, new_axes = parse_index(index, self.ndim, repr(self))
        if new_axes and any(map(_is_array, entries)):
            raise KernelError("An index cannot hold both arrays and None.", hint="index the loaded value with None.")
        return Value(with_new_axes(traced_of(self._window(tuple(entries)).load()), new_axes))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._window(index).store(value)

    def _held(self) -> Selection:
        check_held(buffer := window_of(self._value).buffer)
        if (step := current().step) is not None and buffer in step.before_use:
            step.before_use[buffer]()
        return self._selection

    def _window(self, index: Any) -> Ref:
        entries, new_axes = parse_index(index, self.ndim, repr(self))
        if new_axes:
            raise KernelError(
                "A ref cannot gain an axis.", hint="use `ref.reshape`, or index the loaded value with None."
            )
        if any(map(_is_array, entries)):
            return self._gathered(entries)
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

    def _gathered(self, entries: list[Any]) -> Ref:
        """As in NumPy, the axes of the arrays stand in their place, or come first if slices stand between them."""
        arrays = [entry for entry in entries if _is_array(entry)]
        if any(array.dtype == BOOL for array in arrays):
            raise KernelError("A ref cannot be indexed with bools.", hint="pass them as `mask=` to `load` or `store`.")
        sliced = self._window(tuple(slice(None) if _is_array(entry) else entry for entry in entries))
        is_slice = [isinstance(entry, slice | DynamicSlice) for entry in entries]
        first, count = is_slice.index(False), is_slice.count(False)
        if any(is_slice[first : first + count]):
            kept = [
                _is_array(entry) for entry, sliced in zip(entries, is_slice, strict=True) if sliced or _is_array(entry)
            ]
            sliced, first = sliced.transpose(sorted(range(len(kept)), key=lambda axis: not kept[axis])), 0
        return Ref(Selection(ref_operand(sliced), arrays, first))

    def _not_a_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise KernelError(
            f"{self!r} is a ref, not a value.", hint="load it with `ref[...]`. A part is `ref.at[index]`."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _not_a_value
    __neg__ = __matmul__ = __iter__ = __array__ = __index__ = _not_a_value
    __lt__ = __le__ = __gt__ = __ge__ = __floordiv__ = __mod__ = __and__ = __or__ = __pow__ = __bool__ = _not_a_value
    __eq__ = __ne__ = _not_a_value
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"{window_of(self._value).name} ({self._value.type})"


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Value) and entry.ndim > 0


def _start_and_size(entry: Any, extent: int) -> tuple[int | Value, int | None]:
    if isinstance(entry, slice):
        span = static_range(entry, extent)
        if span.step != 1:
            raise KernelError(
                f"A slice of a ref must have step 1, but this one has {span.step}.",
                hint="slice the loaded value, reshape the ref, or index it with `mg.iota`.",
            )
        return span.start, len(span)
    start, size = (entry.start, entry.size) if isinstance(entry, DynamicSlice) else (entry, None)
    if isinstance(start, Value):
        return start, size
    if not isinstance(start, int | np.integer):
        raise KernelError(f"A ref takes integers, values, slices and `mg.ds` as indices, but not {start!r}.")
    first = static_int(start, "An index")
    if abs(first) >= 2**62:
        raise KernelError(f"The index {first} is outside any array.")
    return first + extent if size is None and first < 0 else first, size


def in_block(own: ir.Value, block: Any) -> ir.Value:
    return emit(peers.peer, own, *map(scalar_operand, block if isinstance(block, tuple) else (block,))).result


def selection_of(ref: Any) -> Selection:
    if not isinstance(ref, Ref):
        hints = {
            Value: "`ref[index]` loads a value; `ref.at[index]` is the ref.",
            Buffer: "pass it to `mg.smem`.",
            TensorBuffer: "pass it to `mg.tmem`.",
        }
        raise KernelError(f"Expected a ref, but got the {type(ref).__name__} {ref!r}.", hint=hints.get(type(ref)))
    return ref._held()


def ref_operand(ref: Any) -> ir.Value:
    if (selection := selection_of(ref)).indices:
        raise KernelError(f"The elements of {ref!r} that index arrays pick can only be loaded, stored and updated.")
    return selection.ref


def check_held(slot: ir.Value) -> None:
    if slot in (expired := current().expired):
        raise KernelError(
            f"`{slot.name}` is used after its slot went back to the ring.",
            related=[("The slot is only held inside:", expired[slot])],
            hint="move this into the `with` block, or hold the slot with `ring.acquire()` and `ring.release()`.",
        )
