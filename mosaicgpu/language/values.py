"""Values in registers, and their operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import jax
import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import arithmetic, arrays
from mosaicgpu.dialect.types import fit_layout
from mosaicgpu.dtypes import BOOL, F32, I32, DType, element_type, is_float
from mosaicgpu.errors import KernelError, static_int, static_ints
from mosaicgpu.language.indexing import parse_index, static_range
from mosaicgpu.language.promotion import Number, exactly, promote, sum_types
from mosaicgpu.language.recipes import Recipe, Traced, cook, stretched, with_new_axes, with_rank
from mosaicgpu.language.tracing import emit
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.register import normalize_axes

Axes: TypeAlias = int | Sequence[int] | None


def _operator(kind: ir.OpKind, *, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        operands = (other, self) if swap else (self, other)
        return elementwise(kind, *promoted(*operands, as_floats=kind is arithmetic.divide))

    return method


def _operators(kind: ir.OpKind) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return _operator(kind), _operator(kind, swap=True)


class Value:
    """An array spread over the registers of a group's threads, or a scalar that all of them hold.

    Operators broadcast and promote as in `jax.numpy`. They never move data: operands must agree in layout.
    """

    __array_ufunc__ = None  # NumPy scalars then leave operators to this class.
    __array_priority__ = 1000

    def __init__(self, traced: Traced | ir.Value, *, weak: bool = False) -> None:
        self._traced = traced if isinstance(traced, Traced) else Traced(traced)
        self._weak = weak and self.dtype != BOOL  # Its type came from Python numbers, and it promotes as they do.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._traced.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._traced.value.array.dtype

    @property
    def layout(self) -> Layout:
        return self._traced.value.array.layout

    def astype(self, dtype: Any) -> Value:
        """Converts as `jax.numpy` does: floats round to nearest even, or truncate and saturate to integers."""
        dtype = element_type(dtype)
        return Value(self._traced if dtype == self.dtype else elementwise(arithmetic.cast, self, dtype=dtype)._traced)

    def to_layout(self, layout: Layout) -> Value:
        """The same elements in another layout. Where data has to move, it goes through shared memory."""
        layout = fit_layout(layout, self.shape)
        value = self._traced.adapted(layout)
        return Value(value if value.array.layout == layout else emit(arrays.to_layout, value, layout=layout).result)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Narrow floats are summed in float32 and rounded once; narrow integers give 32 bits."""
        wide, result = sum_types(self.dtype)
        total = self.astype(wide)._reduce("add", axis, keepdims)
        return (total + 0).astype(result)  # A sum starts from +0, which turns a total of -0 into +0.

    def max(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """NaN wins."""
        return self._reduce("maximum", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """NaN wins."""
        return self._reduce("minimum", axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Value:
        """The index of the first greatest element, or first NaN. With no axis, it counts in row-major order."""
        index = as_value(0)
        for d in range(self.ndim) if axis is None else normalize_axes(static_int(axis, "The axis"), self.ndim):
            index = index * self.shape[d] + iota(self.shape, d)
        wins = (self == self.max(axis, keepdims=True)) | (self != self)
        return where(wins, index, np.iinfo(I32).max).min(axis, keepdims)

    def _reduce(self, combiner: str, axis: Axes, keepdims: bool) -> Value:
        axes = tuple(range(self.ndim)) if axis is None else normalize_axes(axis, self.ndim)
        reduced = Traced(emit(arrays.reduce, self._traced.value, combiner=combiner, axes=axes).result)
        return Value(with_new_axes(reduced, axes if keepdims else ()))

    def __getitem__(self, index: Any) -> Value:
        entries, new_axes = parse_index(index, self.ndim, f"a {self._traced.value.type}")
        if not all(isinstance(entry, slice) for entry in entries):
            raise KernelError("A value can only be indexed with static slices and None.", hint="index the ref instead.")
        ranges = [static_range(entry, extent) for entry, extent in zip(entries, self.shape, strict=True)]
        starts, sizes, traced = tuple(r[0] for r in ranges), tuple(r[1] for r in ranges), self._traced
        if sizes != self.shape:
            traced = Traced(emit(arrays.extract, traced.value, starts=starts, sizes=sizes).result)
        return Value(with_new_axes(traced, new_axes), weak=self._weak)

    __add__, __radd__ = _operators(arithmetic.add)
    __sub__, __rsub__ = _operators(arithmetic.subtract)
    __mul__, __rmul__ = _operators(arithmetic.multiply)
    __truediv__, __rtruediv__ = _operators(arithmetic.divide)
    __floordiv__, __rfloordiv__ = _operators(arithmetic.floor_divide)
    __mod__, __rmod__ = _operators(arithmetic.remainder)
    __and__, __rand__ = _operators(arithmetic.bitwise_and)
    __or__, __ror__ = _operators(arithmetic.bitwise_or)
    __xor__, __rxor__ = _operators(arithmetic.bitwise_xor)
    __lshift__, __rlshift__ = _operators(arithmetic.left_shift)
    __rshift__, __rrshift__ = _operators(arithmetic.right_shift)
    __lt__, __gt__ = _operators(arithmetic.less)
    __le__, __ge__ = _operators(arithmetic.less_equal)
    __eq__ = _operator(arithmetic.equal)  # type: ignore[assignment]
    __ne__ = _operator(arithmetic.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Value, Value]:
        return other // self, other % self

    def __pow__(self, exponent: int) -> Value:
        exponent = static_int(exponent, "An exponent", None if is_float(self.dtype) else 0)
        base, result = self.astype(I32) if self.dtype == BOOL else self, None
        for bit in range(abs(exponent).bit_length()):
            base = base * base if bit else base
            if abs(exponent) >> bit & 1:
                result = base if result is None else result * base
        if result is None:
            return full(self.shape, 1, base.dtype, layout=self.layout)
        return 1 / result if exponent < 0 else result

    def __rpow__(self, base: Any) -> NoReturn:
        raise KernelError(f"An exponent must be a Python integer, but it is {self!r}.")

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return elementwise(arithmetic.negative, self)

    def __abs__(self) -> Value:
        return elementwise(arithmetic.absolute, self)

    def __invert__(self) -> Value:
        return elementwise(arithmetic.invert, self)

    def __matmul__(self, other: Any) -> NoReturn:
        raise KernelError("Values have no `@`.", hint="multiply shared-memory refs with `mg.wgmma.mma`.")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise KernelError("A value cannot be changed.", hint="store to a ref, or build a new value with `mg.where`.")

    def __bool__(self) -> NoReturn:
        raise KernelError(
            f"Python needs the truth of this {self._traced.value.type} now, but it is only known on the device.",
            hint="branch with `mg.when` or `mg.cond`, and write `(a < i) & (i < b)` for `a < i < b` or `and`.",
        )

    def _unknown(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise KernelError(
            f"Python or NumPy needs this {self._traced.value.type} while tracing, but it is only known on the device.",
            hint="use its own operators and the functions of `mg`: `mg.loop` for `range`, `mg.ds` for a slice.",
        )

    __index__ = __int__ = __float__ = __iter__ = __array__ = _unknown

    def __repr__(self) -> str:
        return f"Value({self._traced.value.type})"


def traced_of(value: Value) -> Traced:
    return value._traced


def as_value(x: Any, like: DType | None = None) -> Value:
    """`x` as a value. What is weakly typed takes the type `like` where `jax.numpy` would let it."""
    if isinstance(x, Value):
        return x if like is None or not x._weak else x.astype(promote([like], [_stand_in(x)]))
    if weak := _is_python_number(x):
        dtype = promote([] if like is None else [like], [x])
    elif isinstance(x, jax.core.Tracer):
        raise KernelError("A kernel cannot close over a traced JAX value.", hint="pass it as an argument.")
    elif isinstance(x, np.generic | np.ndarray | jax.Array) and x.shape == ():
        dtype, x = element_type(F32 if x.dtype == np.float64 else I32 if x.dtype == np.int64 else x.dtype), x.item()
    else:
        raise KernelError(
            f"Expected a value or a number, but got {type(x).__name__}.",
            hint="load a ref with `ref[...]`, `read()` an accumulator, and pass arrays to the kernel as arguments.",
        )
    return Value(emit(arithmetic.constant, value=exactly(x, dtype), dtype=dtype).result, weak=weak)


def _stand_in(weak: Value | Number) -> Number:
    return weak if not isinstance(weak, Value) else 0.0 if is_float(weak.dtype) else 0


def _is_python_number(x: Any) -> bool:
    return isinstance(x, Number) and not isinstance(x, np.generic)


def promoted(*operands: Any, as_floats: bool = False) -> list[Value]:
    """With `as_floats`, integers go straight to float32, and need not fit a common integer type on the way."""
    typed = [x if _is_python_number(x) else as_value(x) for x in operands]
    strong = [x.dtype for x in typed if isinstance(x, Value) and not x._weak]
    dtype = promote(strong, [_stand_in(x) for x in typed if not isinstance(x, Value) or x._weak])
    weak = dtype != promote(strong)
    if as_floats and not is_float(dtype):
        dtype = F32
    return [Value(as_value(x, dtype).astype(dtype)._traced, weak=weak) for x in typed]


def scalar_operand(x: Any) -> ir.Value:
    return as_value(x)._traced.value


def _broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise KernelError(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None


def elementwise(kind: ir.OpKind, *operands: Value, **attributes: Any) -> Value:
    shape = _broadcast_shape(*(operand.shape for operand in operands))

    def build(layout: Layout, *inputs: ir.Value) -> ir.Value:
        return emit(kind, *(stretched(x, shape, layout) for x in inputs), **attributes).result

    recipe = Recipe([with_rank(x._traced, len(shape)) for x in operands], build)
    return Value(cook(recipe, shape), weak=operands[-1]._weak)


def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    """Chooses element by element."""
    return elementwise(arithmetic.select, as_value(condition).astype(BOOL), *promoted(if_true, if_false))


def minimum(a: Any, b: Any) -> Value:
    """The lesser of each pair of elements, or NaN if either is."""
    return elementwise(arithmetic.minimum, *promoted(a, b))


def maximum(a: Any, b: Any) -> Value:
    """The greater of each pair of elements, or NaN if either is."""
    return elementwise(arithmetic.maximum, *promoted(a, b))


def broadcast_to(value: Any, shape: int | Sequence[int], *, layout: Layout | None = None) -> Value:
    """Repeats `value` to fill `shape`. With no `layout`, it takes that of what it meets, if no data must move."""
    source, target = as_value(value), static_ints(shape, "the shape", 1)
    if _broadcast_shape(source.shape, target) != target:
        raise KernelError(f"A value of shape {source.shape} does not broadcast to {target}.")
    recipe = Recipe([with_rank(source._traced, len(target))], lambda layout, x: stretched(x, target, layout))
    return Value(cook(recipe, target, layout), weak=source._weak)


def full(shape: int | Sequence[int], fill: Any, dtype: Any = None, *, layout: Layout | None = None) -> Value:
    """An array of `fill`. With no `layout`, it takes that of what it meets."""
    value = as_value(fill) if dtype is None else as_value(fill, element_type(dtype)).astype(dtype)
    return broadcast_to(value, shape, layout=layout)


def zeros(
    shape: int | Sequence[int] | None = None,
    dtype: Any = None,
    *,
    layout: Layout | None = None,
    like: Value | None = None,
) -> Value:
    """An array of zeros, float32 unless stated. `like` supplies whichever of shape, type and layout are left out."""
    if like is not None:
        like = as_value(like)
        shape, layout = like.shape if shape is None else shape, layout or like.layout
    if shape is None:
        raise KernelError("`mg.zeros` needs a shape, or `like=`.")
    return full(shape, 0, dtype if dtype is not None else F32 if like is None else like.dtype, layout=layout)


def iota(shape: int | Sequence[int], axis: int = 0, dtype: Any = I32, *, layout: Layout | None = None) -> Value:
    """Each element's index along `axis`. With no `layout`, it takes that of what it meets."""
    extents = static_ints(shape, "the shape", 1)
    (along,) = normalize_axes(static_int(axis, "The axis"), len(extents))
    recipe = Recipe([], lambda layout: emit(arrays.iota, shape=extents, dtype=I32, axis=along, layout=layout).result)
    return Value(cook(recipe, extents, layout)).astype(dtype)


def multiple_of(value: Any, multiple: int) -> Value:
    """Asserts that an integer scalar is a multiple. Wider accesses may follow from it, and the simulator checks it."""
    multiple = static_int(multiple, "The multiple", 1)
    return Value(emit(arithmetic.multiple_of, scalar_operand(value), multiple=multiple).result)
