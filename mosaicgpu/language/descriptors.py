"""Explicit descriptors for TMA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.affine import affine_of
from mosaicgpu.dialect.ops import descriptors
from mosaicgpu.dialect.ops.checks import check_choice, check_index
from mosaicgpu.dtypes import DType
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.language.indexing import DynamicSlice, ds
from mosaicgpu.language.names import choose_name
from mosaicgpu.language.refs import Indexer, Ref, ref_operand
from mosaicgpu.language.tracing import emit
from mosaicgpu.language.values import Value, scalar_operand
from mosaicgpu.layouts import Buffer
from mosaicgpu.layouts.transforms import Transform
from mosaicgpu.static import static_int, static_ints


class Descriptor:
    """A strided view of global memory, which TMA copies a block at a time. `at[i, j]` is the block from that element.

    If a size, a stride or the start of `base` is a run-time scalar, the kernel makes the tensor map itself.

    Args:
        base: A global ref, at whose first element the view starts. The view may reach to the end of its array.
        shape: Where the view's edges are. Left out, it is that of `base`.
        strides: In elements. Left out, they are those of `base`.
        block_shape: The elements that one copy moves.
        transforms: How a block lies in shared memory, as for `mg.Buffer`.
        padding: What loads give outside `shape`: "zero" or "nan".
    """

    def __init__(
        self,
        base: Ref,
        *,
        shape: Sequence[Any] | None = None,
        strides: Sequence[Any] | None = None,
        block_shape: Sequence[int],
        transforms: Sequence[Transform] = (),
        padding: str = "zero",
        name: str | None = None,
    ) -> None:
        origin, dynamic = ref_operand(base), list[ir.Value]()
        check_choice("padding", padding, ("zero", "nan"))
        descriptors.check_whole_bytes(origin)
        sizes = _numbers(base.shape if shape is None else shape, "shape", dynamic)
        steps = _numbers(_strides_of(origin, sizes) if strides is None else strides, "strides", dynamic)
        block_shape = static_ints(block_shape, "the block shape", 1)
        descriptors.check_rank(sizes, block_shape, steps)
        self._buffer, name = Buffer(block_shape, base.dtype, transforms), choose_name(name, "descriptor")
        view: dict[str, Any] = {"shape": sizes, "strides": steps, "block": self._buffer, "nan_fill": padding == "nan"}
        self._whole = Ref(emit(descriptors.descriptor, origin, *dynamic, **view, name=name).result)

    @property
    def buffer(self) -> Buffer:
        """What to allocate for one block."""
        return self._buffer

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The elements that one copy moves."""
        return self._buffer.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._buffer.dtype

    @property
    def at(self) -> Indexer:
        """`at[i, j]` is the block whose first element has those coordinates."""
        return Indexer(self._block)

    def __getitem__(self, corner: Any) -> NoReturn:
        raise KernelError("A descriptor cannot be loaded.", hint="pass `descriptor.at[row, column]` to `mg.tma.load`.")

    def _block(self, corner: Any) -> Ref:
        starts = corner if isinstance(corner, tuple) else (corner,)
        if len(starts) != len(self.block_shape) or any(isinstance(s, slice | DynamicSlice) or s is ... for s in starts):
            raise KernelError(
                f"A block of this descriptor is known by the {len(self.block_shape)} coordinates of its first element."
            )
        return self._whole.at[tuple(map(ds, starts, self.block_shape))]

    def __repr__(self) -> str:
        return f"Descriptor({self._buffer!r})"


def _numbers(values: Any, what: str, dynamic: list[ir.Value]) -> tuple[int | None, ...]:
    """Run-time scalars go to `dynamic`, and leave None in their place."""
    numbers: list[int | None] = []
    for value in values if isinstance(values, tuple | list) else [values]:
        if not isinstance(value, Value):
            numbers.append(static_int(value, f"Each entry of a descriptor's {what}"))
            continue
        check_index(operand := scalar_operand(value), f"Each entry of a descriptor's {what}")
        numbers.append(affine_of(operand).static)
        dynamic += [operand] * (numbers[-1] is None)
    return tuple(numbers)


def _strides_of(base: ir.Value, shape: Sequence[int | None]) -> list[int]:
    memory = base.ref.memory
    if len(shape) != len(memory.shape) or any(len(digits) > 1 for digits in memory.digits):
        raise LayoutError(
            f"This {base.type} has no strides that fit a shape of rank {len(shape)}.", hint="give `strides=`."
        )
    strides = [digit.stride // memory.itemsize for (digit,) in memory.digits]
    # Nothing steps along an axis of one element, so whatever stride a view has left it with cannot matter.
    return [int(d == len(shape) - 1) if size == 1 else strides[d] for d, size in enumerate(shape)]
