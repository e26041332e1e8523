"""Loads, stores and atomics, on a ref or on the elements of one that index arrays pick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import access, tensor_memory
from mosaicgpu.dialect.ops.memory import EMPTY_HINT
from mosaicgpu.dialect.types import Space
from mosaicgpu.dialect.windows import window_of
from mosaicgpu.dtypes import BOOL
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.language.recipes import Recipe, Traced, broadcast, broadcast_shape, with_new_axes, with_rank
from mosaicgpu.language.tracing import emit, scope
from mosaicgpu.language.values import Value, as_value, traced_of
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.derived import default_layout


@dataclass(frozen=True)
class Selection:
    """A ref in which `indices` replace the consecutive axes from `first`."""

    ref: ir.Value
    indices: Sequence[Value] = ()
    first: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        shape, picked = self.ref.ref.shape, broadcast_shape(*(index.shape for index in self.indices))
        return (*shape[: self.first], *picked, *shape[self.first + len(self.indices) :])

    def load(self, layout: Layout | None, mask: Any, fill: Any, cache: str | None) -> Value:
        if isinstance(layout, Value):
            raise KernelError(f"A load's first argument is its layout, but got {layout!r}.", hint="write `mask=`.")
        if mask is None and fill is not None:
            raise KernelError("`fill_value` is for the elements that a mask leaves out, and there is no `mask=`.")
        if self._moves_whole_cells(mask, cache):
            layout = self._tensor_layout() if layout is None else layout
            return Value(emit(tensor_memory.load, self.ref, layout=layout).result)
        mask = None if mask is None else as_value(mask)
        data = [] if mask is None else [as_value(False if fill is None else fill, self.ref.ref.dtype)]

        def load(layout: Layout | None, *_: ir.Value) -> ir.Value:
            operands, attributes, layout = self.operands(data, mask, layout)
            return emit(access.load, *operands, layout=layout, **attributes, cache=cache).result

        loaded, shape = load(layout), self.shape
        given = [traced_of(x) for x in (*data, mask) if x is not None]
        if layout is not None or not shape or any(x.shape == shape and x.recipe is None for x in given):
            return Value(loaded)
        inputs, size = [*(with_rank(x, len(shape)) for x in given), *self._placed_indices()], math.prod(shape)
        is_global = self.ref.ref.space is Space.GLOBAL
        return Value(Traced(loaded, Recipe(inputs, load, loaded=size, coalesced=size * is_global)))

    def store(self, value: Any, mask: Any, cache: str | None) -> None:
        if self._moves_whole_cells(mask, cache):
            stored = traced_of(as_value(value, self.ref.ref.dtype))
            if stored.recipe or stored.shape != self.shape:
                stored = broadcast(stored, self.shape, _fitting(self._tensor_layout(), [stored], self.shape))
            emit(tensor_memory.store, self.ref, stored.value)
            return
        operands, attributes, _ = self.operands([value], mask)
        emit(access.store, *operands, **attributes, cache=cache)

    def update(
        self, update: str, data: Sequence[Any], mask: Any, order: str, scope: str, layout: Layout | None = None
    ) -> Value:
        operands, attributes, _ = self.operands(data, mask, layout)
        return Value(emit(access.atomic, *operands, update=update, **attributes, order=order, among=scope).result)

    def signal(self, update: str, value: Any, mask: Any, order: str, scope: str) -> None:
        """An atomic that gives nothing back."""
        operands, attributes, _ = self.operands([value], mask)
        emit(access.atomic, *operands, update=update, **attributes, fetch=False, order=order, among=scope)

    def operands(
        self, data: Sequence[Any], mask: Any, layout: Layout | None = None, *, otherwise: Layout | None = None
    ) -> tuple[list[ir.Value], dict[str, Any], Layout]:
        """Data, mask and indices in one layout, which is `otherwise` or a coalesced one if none has its own."""
        shape, indices = self.shape, self._placed_indices()
        if 0 in shape:
            raise KernelError(f"`{self.ref.name}`, {self.ref.type}, has no elements.", hint=EMPTY_HINT)
        whole = [traced_of(as_value(value, self.ref.ref.dtype)) for value in data]
        if mask is not None:
            whole.insert(0, traced_of(as_value(mask)))
            if whole[0].value.array.dtype != BOOL:
                raise KernelError(f"A mask must hold bools, but this is {whole[0].value.type}.")
        parts = [*whole[::-1], *indices]
        if layout is None and all(part.recipe or not part.shape for part in parts):
            layout = _fitting(otherwise, parts, shape)
        if parts:
            layout = broadcast(parts[0], shape, layout, *parts[1:]).layout
        layout = default_layout(shape, scope().warps) if layout is None else layout
        operands = [index.laid_out(layout.fit(index.shape)) for index in indices]
        operands += [broadcast(part, shape, layout).value for part in whole]
        indexed = tuple(range(self.first, self.first + len(indices)))
        return [self.ref, *operands], {"indexed": indexed, "masked": mask is not None}, layout

    def _moves_whole_cells(self, mask: Any, cache: str | None) -> bool:
        return self.ref.ref.space is Space.TENSOR and not self.indices and mask is None and cache is None

    def _tensor_layout(self) -> Layout:
        name = f"{window_of(self.ref).name}, {self.ref.type},"
        return tensor_memory.layout_for(tensor_memory.cells_of(self.ref), name, None, scope().warps)

    def _placed_indices(self) -> list[Traced]:
        picked = broadcast_shape(*(index.shape for index in self.indices))
        others = tuple(d for d in range(len(self.shape)) if not self.first <= d < self.first + len(picked))
        return [with_new_axes(broadcast(traced_of(index), picked), others) for index in self.indices]


def _fitting(layout: Layout | None, parts: Sequence[Traced], shape: tuple[int, ...]) -> Layout | None:
    """`layout`, if all of `parts` can be made in it."""
    try:
        for part in parts if layout else ():
            broadcast(part, shape, layout)
    except LayoutError:
        return None
    return layout
