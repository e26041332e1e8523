"""How constants, iotas and loads with no stated layout take the layout of what they meet.

Such a value is made at once in some layout, and keeps the recipe by which it can be made again in any other. So does
whatever is computed from such values alone. No data moves between threads, and the copies that nothing uses are dropped
after tracing. What has a load in it is made again where it first stood, and anything else where it is needed.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.builder import check_visible
from mosaicgpu.dialect.ops import arrays
from mosaicgpu.dialect.ops.checks import layout_mismatch, layout_origin
from mosaicgpu.dialect.types import fit_layout
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.language.tracing import back_at, current, emit, is_at_hand, scope, this_place
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.derived import default_layout, merge_layouts, spread_over
from mosaicgpu.layouts.register import SCALAR, restricted


@dataclass(eq=False)
class Recipe:
    inputs: Sequence[Traced]
    build: Callable[..., ir.Value]  # From the layout, then the inputs.
    input_layout: Callable[[Layout], Layout] = lambda layout: layout
    loaded: int = 0  # The elements of the largest load in it, or in any recipe that it starts from.
    coalesced: int = 0  # The same for global memory, where another layout may waste bandwidth.
    made: dict[Layout, ir.Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for recipe in (x.recipe for x in self.inputs if x.recipe):
            self.loaded, self.coalesced = max(self.loaded, recipe.loaded), max(self.coalesced, recipe.coalesced)

    def wants(self, layout: Layout) -> list[tuple[Traced, Layout]]:
        inner = self.input_layout(layout)
        return [(x, restricted(inner, x.shape) if x.shape else x.value.array.layout) for x in self.inputs]

    def make(self, layout: Layout, meets: ir.Value | None = None) -> ir.Value:
        return self.build(layout, *(traced.laid_out(wanted, meets) for traced, wanted in self.wants(layout)))


class Traced:
    def __init__(self, value: ir.Value, recipe: Recipe | None = None) -> None:
        self.value, self.recipe = value, recipe
        self._place = recipe and this_place(value.location)

    @property
    def firmness(self) -> float:
        """Where values meet, the layout of the firmest is tried first."""
        return math.inf if self.recipe is None else self.recipe.loaded + self.recipe.coalesced

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.array.shape

    @property
    def layout(self) -> Layout:
        return self.value.array.layout

    def laid_out(self, layout: Layout, meets: ir.Value | None = None) -> ir.Value:
        """This value in `layout`, which is that of `meets`, or a layout error."""
        check_visible(self.value, current().region)
        # An unrolled Python loop can chain more recipes than Python can recurse through.
        stack, in_place = [(self, layout)], bool(current().revisits or (self.recipe and self.recipe.loaded))
        while stack:
            traced, wanted = stack[-1]
            if traced._ready(wanted) is not None:
                stack.pop()
            elif traced.recipe is None:
                raise _mismatch(traced.value, wanted, meets)
            elif missing := [pair for pair in traced.recipe.wants(wanted) if pair[0]._ready(pair[1]) is None]:
                stack += missing
            else:
                with back_at(traced._place) if in_place and traced._place else contextlib.nullcontext():
                    traced.recipe.made[wanted] = traced.recipe.make(wanted)
        ready = self._ready(layout)
        assert ready is not None
        return ready

    def adapted(self, layout: Layout) -> ir.Value:
        """This value in `layout` if it can be made so, or else as it is."""
        try:
            return self.laid_out(layout) if self.recipe else self.value
        except LayoutError:
            return self.value

    def adapted_if_free(self, layout: Layout) -> ir.Value:
        """For an op that can convert: a whole value from global memory keeps the layout in which it is coalesced."""
        return self.value if self.recipe and self.recipe.coalesced >= math.prod(self.shape) else self.adapted(layout)

    def _ready(self, layout: Layout) -> ir.Value | None:
        if self.value.array.layout == layout:
            return self.value
        made = self.recipe.made.get(layout) if self.recipe else None
        return made if made is not None and is_at_hand(made) else None


def _mismatch(value: ir.Value, wanted: Layout, meets: ir.Value | None) -> LayoutError:
    if meets is not None and meets is not value:
        return layout_mismatch(meets, value)
    return LayoutError(
        f"A {value.type} is needed here in {wanted}.",
        related=[(f"It has {value.array.layout}, which comes from:", layout_origin(value))],
        hint="make it in that layout, or convert it with `.to_layout(...)`.",
    )


def cook(recipe: Recipe, shape: tuple[int, ...], layout: Layout | None = None) -> Traced:
    """Makes a value of `shape`. It stays adaptable unless `layout`, or an input of the whole shape, decides for it."""
    fixed = [x.value for x in recipe.inputs if x.shape and x.recipe is None]
    if layout is not None:
        return Traced(recipe.make(fit_layout(layout, shape)))
    if not shape:
        return Traced(recipe.make(SCALAR))
    if whole := next((value for value in fixed if value.array.shape == shape), None):
        return Traced(recipe.make(whole.array.layout, whole))
    for candidate in _candidates(recipe, shape, fixed):
        with contextlib.suppress(LayoutError):
            return Traced(recipe.make(candidate), recipe)
    return Traced(recipe.make(candidate, fixed[0] if fixed else None), recipe)  # It fails again, and says why.


def _candidates(recipe: Recipe, shape: tuple[int, ...], fixed: Sequence[ir.Value]) -> Iterator[Layout]:
    yield from (x.layout for x in sorted(recipe.inputs, key=lambda x: -x.firmness) if x.shape == shape)
    yield default_layout(shape, scope().warps)
    for spread in ([value.array.layout for value in fixed], [x.layout for x in recipe.inputs if x.shape]):
        merged: Layout | None = spread[0] if spread else None
        for other in spread[1:]:
            merged = merged and merge_layouts(merged, other)
        if merged:
            free = [d for d, tile in enumerate(merged.tile) if tile == 1 and all(v.array.shape[d] == 1 for v in fixed)]
            yield from (spread_over(merged, shape, free, scope().warps), merged)


def stretched(value: ir.Value, shape: tuple[int, ...], layout: Layout) -> ir.Value:
    return value if value.array.shape == shape else emit(arrays.broadcast, value, shape=shape, layout=layout).result


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise KernelError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def apply(kind: ir.OpKind, *operands: Traced, **attributes: Any) -> Traced:
    """An elementwise op, on operands that broadcast."""
    shape = broadcast_shape(*(operand.shape for operand in operands))

    def build(layout: Layout, *inputs: ir.Value) -> ir.Value:
        return emit(kind, *(stretched(x, shape, layout) for x in inputs), **attributes).result

    return cook(Recipe([with_rank(operand, len(shape)) for operand in operands], build), shape)


def broadcast(traced: Traced, shape: tuple[int, ...], layout: Layout | None = None, *others: Traced) -> Traced:
    """Repeats `traced` to fill `shape`, in a layout to which `others` broadcast too."""
    for each in (traced, *others):
        if broadcast_shape(each.shape, shape) != shape:
            raise KernelError(f"A value of shape {each.shape} does not broadcast to {shape}.")
    inputs = [with_rank(each, len(shape)) for each in (traced, *others)]
    return cook(Recipe(inputs, lambda layout, x, *_: stretched(x, shape, layout)), shape, layout)


def aligned(operands: Sequence[Traced]) -> list[ir.Value]:
    """All in one shape and one layout, for an op whose results cannot be made again in another."""
    if not operands:
        return []
    shape = broadcast_shape(*(operand.shape for operand in operands))
    layout = broadcast(operands[0], shape, None, *operands[1:]).layout
    return [broadcast(operand, shape, layout).value for operand in operands]


def with_new_axes(traced: Traced, axes: tuple[int, ...]) -> Traced:
    if not axes:
        return traced
    recipe = Recipe([traced], lambda _, x: emit(arrays.expand, x, axes=axes).result, lambda layout: layout.reduce(axes))
    return Traced(recipe.build(None, traced.value), traced.recipe and recipe)


def with_rank(traced: Traced, rank: int) -> Traced:
    """Adds the leading axes that broadcasting implies. A scalar needs none."""
    return with_new_axes(traced, tuple(range(rank - len(traced.shape)))) if traced.shape else traced
