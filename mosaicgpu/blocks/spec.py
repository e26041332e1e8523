"""Which block of an array each point of a grid gets."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from mosaicgpu.dtypes import describe, is_integer
from mosaicgpu.errors import KernelError, Location
from mosaicgpu.integers import ceil_div
from mosaicgpu.language.lending import at_point
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.tracing import call_body, definition_of, here
from mosaicgpu.language.values import Value
from mosaicgpu.layouts import Buffer
from mosaicgpu.layouts.memory import SWIZZLE_ROWS
from mosaicgpu.layouts.transforms import Transform, widest_swizzle
from mosaicgpu.static import static_int


@dataclass(frozen=True, init=False)
class BlockSpec:
    """Cuts an array into blocks, of which the body of `mg.block_call` sees one at a time, in shared memory.

    Args:
        block_shape: A size for each axis of the array. None takes one element and drops the axis. Left out, the whole
            array is one block.
        index_map: From the indices of a point of the grid to those of its block, which count blocks. After the grid's
            indices it may take the inputs that have no spec, as refs. Left out, it gives the first block.
        transforms: How the block lies in shared memory, as for `mg.Buffer`. Left out, it is swizzled if it can be.
    """

    block_shape: tuple[int | None, ...] | None
    index_map: Callable[..., Any] | None
    transforms: tuple[Transform, ...] | None
    _location: Location | None = field(compare=False, repr=False)

    def __init__(
        self,
        block_shape: int | Sequence[int | None] | None = None,
        index_map: Callable[..., Any] | None = None,
        *,
        transforms: Sequence[Transform] | None = None,
    ) -> None:
        if callable(block_shape):
            raise KernelError("A spec takes the block's shape first.", hint="write `mg.BlockSpec(shape, index_map)`.")
        sizes = block_shape if isinstance(block_shape, tuple | list) else (block_shape,)
        shape = tuple(size if size is None else static_int(size, "Each size of a block", 1) for size in sizes)
        if index_map is not None and not callable(index_map):
            raise KernelError(f"`index_map` must be a function of the grid's indices, but it is {index_map!r}.")
        object.__setattr__(self, "block_shape", None if block_shape is None else shape)
        object.__setattr__(self, "index_map", index_map)
        object.__setattr__(self, "transforms", tuple(transforms) if isinstance(transforms, list) else transforms)
        object.__setattr__(self, "_location", here())


class Blocked:
    """An array with its spec. Its `position` is among the leaves of all inputs and outputs."""

    def __init__(self, spec: BlockSpec, array: jax.ShapeDtypeStruct, name: str, position: int, is_output: bool) -> None:
        self.name, self.position, self.is_output = name, position, is_output
        self.shape, self.location, self._index_map = tuple(array.shape), spec._location, spec.index_map
        self._subject = f"`{name}`, {describe(array.dtype, array.shape)}"
        self.block = tuple(max(size, 1) for size in self.shape) if spec.block_shape is None else spec.block_shape
        if len(self.block) != len(self.shape):
            raise KernelError(
                f"The block shape {self.block} needs a size for each axis of {self._subject}.", self.location
            )
        self.sizes = tuple(size or 1 for size in self.block)
        self.counts = tuple(map(ceil_div, self.shape, self.sizes))
        try:
            self.buffer = _buffer([size for size in self.block if size], array.dtype, spec.transforms)
        except KernelError as error:
            error.location = self.location
            raise

    def indices(self, place: Sequence[Value], grid: Sequence[int], tables: Sequence[Any]) -> list[int | Value]:
        """Those of the block for a point of the grid."""
        if self._index_map is None:
            return [0] * len(self.shape)
        takes = f"the {len(place)} indices of the grid, and then any of the {len(tables)} inputs that have no spec"
        arguments = *place, *tables[: _tables_wanted(self._index_map, len(place))]
        with at_point(place, grid):
            result = call_body(self._index_map, f"The index map of `{self.name}`", takes, *arguments)
        indices, where = list(result) if isinstance(result, tuple | list) else [result], definition_of(self._index_map)
        if len(indices) != len(self.shape):
            raise KernelError(f"This index map gives {len(indices)} indices for {self._subject}.", where)
        for axis, (index, count) in enumerate(zip(indices, self.counts, strict=True)):
            if _is_known_integer(index):
                if not 0 <= index < max(count, 1):
                    message = f"There is no block {index} along axis {axis} of {self._subject}, which has {count}."
                    raise KernelError(message, where, hint="an index map counts blocks, not elements.")
                indices[axis] = int(index)
            elif not isinstance(index, Value) or index.shape or not is_integer(index.dtype):
                hint = "load one element of it." if isinstance(index, Ref) else None
                raise KernelError(
                    f"An index map gives integer scalars, but this one gives {index!r}.", where, hint=hint
                )
        return indices


def _is_known_integer(index: Any) -> bool:
    is_known = isinstance(index, int | np.generic | np.ndarray | jax.Array) and not isinstance(index, jax.core.Tracer)
    return is_known and np.ndim(index) == 0 and (type(index) is int or is_integer(np.asarray(index).dtype))


def _buffer(shape: Sequence[int], dtype: Any, transforms: Sequence[Transform] | None) -> Buffer:
    if transforms is not None:
        return Buffer(shape, dtype, transforms)
    plain = Buffer(shape, dtype)
    return Buffer.swizzled(shape, dtype) if widest_swizzle(plain) and shape[-2] % SWIZZLE_ROWS == 0 else plain


def _tables_wanted(index_map: Callable[..., Any], axes: int) -> int | None:
    """One for each parameter after the grid's indices that has no default, or with `*tables` all of them."""
    try:
        parameters = list(inspect.signature(index_map).parameters.values())
    except ValueError:
        return 0
    required = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and p.default is p.empty for p in parameters)
    takes_the_rest = required >= axes and any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return None if takes_the_rest else max(0, required - axes)


def specs_of(specs: Any, trees: Sequence[Any], what: str) -> list[Any]:
    """A spec, or None, for each leaf of `trees`. One that stands for a whole tree serves all its leaves."""
    each = list(specs) if isinstance(specs, tuple | list) else [specs] * len(trees)
    if len(each) != len(trees):
        raise KernelError(f"`{what}_specs` has {len(each)} entries, but there are {len(trees)} {what}puts.")
    found: list[Any] = []

    def spread(spec: Any, tree: Any) -> None:
        if spec is not None and not isinstance(spec, BlockSpec):
            raise KernelError(f"`{what}_specs` holds `mg.BlockSpec`s and None, but not {spec!r}.")
        found.extend([spec] * len(jax.tree.leaves(tree)))

    for position, (spec, tree) in enumerate(zip(each, trees, strict=True)):
        try:
            jax.tree.map(spread, spec, tree, is_leaf=lambda node: node is None)
        except ValueError as error:
            raise KernelError(f"The specs of {what}put {position} are not arranged as it is: {error}") from None
    return found
