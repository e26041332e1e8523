"""Values in registers, and their operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import jax
import numpy as np

from mosaicgpu.dialect import ir
from mosaicgpu.dialect.ops import arithmetic
from mosaicgpu.dtypes import BOOL, F32, I32, DType, Number, compute_type, element_type, exactly, is_float
from mosaicgpu.errors import KernelError
from mosaicgpu.language import combining, shaping
from mosaicgpu.language.indexing import DynamicSlice, parse_index, static_range
from mosaicgpu.language.promotion import promote, sum_types
from mosaicgpu.language.recipes import Traced, apply, broadcast, with_new_axes
from mosaicgpu.language.tracing import emit
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.axes import normalize_axes, permutation
from mosaicgpu.misnomers import with_hints
from mosaicgpu.static import static_bool, static_bools, static_int

Axes: TypeAlias = int | Sequence[int] | None

_ON_NUMBERS = (arithmetic.floor_divide, arithmetic.remainder, arithmetic.left_shift, arithmetic.right_shift)


def _operator(kind: ir.OpKind, *, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = promoted(*((other, self) if swap else (self, other)), as_floats=kind is arithmetic.divide)
        if kind in _ON_NUMBERS and a.dtype == BOOL:
            a, b = a.astype(I32), b.astype(I32)
        if kind in (arithmetic.floor_divide, arithmetic.remainder) and is_float(a.dtype):
            return in_float32(lambda a, b: _float_divmod(a, b)[kind is arithmetic.remainder], a, b)
        return apply_op(kind, a, b)

    return method


def _operators(kind: ir.OpKind) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return _operator(kind), _operator(kind, swap=True)


def _by(kind: ir.OpKind) -> combining.Combiner:
    return lambda a, b: [apply(kind, a[0], b[0])]


@with_hints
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
        """That of the whole array, over all threads."""
        return self._traced.shape

    @property
    def ndim(self) -> int:
        """The number of axes, which is 0 for a scalar."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._traced.value.array.dtype

    @property
    def layout(self) -> Layout:
        """Which register, lane and warp holds each element."""
        return self._traced.value.array.layout

    def astype(self, dtype: Any, *, saturate: bool = False) -> Value:
        """Converts as `jax.numpy` does: floats round to nearest even, or truncate and saturate to integers.

        With `saturate`, whatever lies beyond the range of `dtype` becomes its nearest finite value.
        """
        dtype = element_type(dtype)
        if dtype == self.dtype and not saturate:
            return Value(self._traced)
        return Value(apply(arithmetic.cast, self._traced, dtype=dtype, saturate=static_bool(saturate, "saturate")))

    def bitcast(self, dtype: Any) -> Value:
        """The same bits as another type. As in NumPy's `view`, the last axis makes up for a change of width."""
        return Value(shaping.bitcast(self._traced, element_type(dtype)))

    def to_layout(self, layout: Layout, *, at_most: str = "shared") -> Value:
        """The same elements in another layout, by the cheapest way: "registers", "shuffle" or "shared".

        It is an error if that costs more than `at_most`.
        """
        return Value(shaping.convert(self._traced, layout, at_most))

    def reshape(self, *shape: Any, layout: Layout | None = None) -> Value:
        """The same elements in row-major order. They stay in their threads if any layout of the new shape allows it."""
        return Value(shaping.reshape(self._traced, shaping.resolved_shape(shape, self.shape), layout), weak=self._weak)

    def transpose(self, *axes: Any) -> Value:
        """Axis i of the result is `axes[i]`. No data moves: the layout is transposed too."""
        return Value(shaping.transpose(self._traced, permutation(axes, self.ndim)), weak=self._weak)

    @property
    def T(self) -> Value:
        """The same elements with the axes reversed. No data moves."""
        return self.transpose()

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """The sum. Narrow floats are summed in float32 and rounded once; narrow integers give 32 bits."""
        wide, result = sum_types(self.dtype)
        total = self.astype(wide)._reduce(arithmetic.add, axis, keepdims)
        return (total + 0).astype(result)  # A sum starts from +0, which turns a total of -0 into +0.

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """The product, in the same types as `sum`."""
        wide, result = sum_types(self.dtype)
        return self.astype(wide)._reduce(arithmetic.multiply, axis, keepdims).astype(result)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """The mean, computed in float32. That of integers stays float32."""
        total = self.astype(F32).sum(axis, keepdims)
        return (total / (self.size // total.size)).astype(self.dtype if is_float(self.dtype) else F32)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """The greatest element. NaN wins."""
        return self._reduce(arithmetic.maximum, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """The least element. NaN wins."""
        return self._reduce(arithmetic.minimum, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Whether some element is true, or not zero."""
        return self.astype(BOOL).max(axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Whether every element is true, or not zero."""
        return self.astype(BOOL).min(axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Value:
        """The index of the first greatest element, or first NaN. With no axis, it counts in row-major order."""
        return self._first_index(Value.max, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Value:
        """The index of the first least element, or first NaN. With no axis, it counts in row-major order."""
        return self._first_index(Value.min, axis, keepdims)

    def cumsum(self, axis: int | None = None, *, reverse: bool = False) -> Value:
        """Running sums, in this value's layout. With no axis, it is flattened first."""
        return self._scan(arithmetic.add, axis, reverse)

    def cumprod(self, axis: int | None = None, *, reverse: bool = False) -> Value:
        """Running products, in this value's layout. With no axis, it is flattened first."""
        return self._scan(arithmetic.multiply, axis, reverse)

    def _reduce(self, kind: ir.OpKind, axis: Axes, keepdims: bool) -> Value:
        axes = tuple(range(self.ndim)) if axis is None else normalize_axes(axis, self.ndim)
        (reduced,) = combining.reduce([self.astype(compute_type(self.dtype))._traced], _by(kind), axes, keepdims)
        return Value(reduced).astype(self.dtype)

    def _first_index(self, best: Callable[..., Value], axis: int | None, keepdims: bool) -> Value:
        index, x = as_value(0), Value(Traced(self._traced.value))
        for d in range(self.ndim) if axis is None else normalize_axes(static_int(axis, "The axis"), self.ndim):
            index = index * self.shape[d] + Value(shaping.indices(self.shape, d))
        return where((x == best(x, axis, keepdims=True)) | (x != x), index, np.iinfo(I32).max).min(axis, keepdims)

    def _scan(self, kind: ir.OpKind, axis: int | None, reverse: bool) -> Value:
        wide, result = sum_types(self.dtype)
        x = (self.reshape(-1) if axis is None else self).astype(wide)
        (along,) = normalize_axes(static_int(axis or 0, "The axis"), x.ndim)
        (scanned,) = combining.scan([x._traced], _by(kind), along, static_bool(reverse, "reverse"))
        return Value(scanned).astype(result if self.dtype == BOOL else self.dtype)

    def __getitem__(self, index: Any) -> Value:
        entries, new_axes = parse_index(index, self.ndim, f"a {self._traced.value.type}")
        ranges = [self._range(axis, entry) for axis, entry in enumerate(entries)]
        kept = tuple(
            len(r) for r, entry in zip(ranges, entries, strict=True) if isinstance(entry, slice | DynamicSlice)
        )
        return Value(
            with_new_axes(shaping.reshape(shaping.take(self._traced, ranges), kept), new_axes), weak=self._weak
        )

    def _range(self, axis: int, entry: Any) -> range:
        extent = self.shape[axis]
        if isinstance(entry, slice):
            return static_range(entry, extent)
        start, size = (entry.start, entry.size) if isinstance(entry, DynamicSlice) else (entry, 1)
        if not isinstance(start, int | np.integer) or isinstance(start, bool):
            raise KernelError(
                "A value takes only static indices.",
                hint="index a ref, in shared memory if need be, or compare the index with `mg.iota` and sum.",
            )
        first = int(start) + extent * (start < 0 and start is entry)
        if not 0 <= first <= extent - size:
            raise KernelError(f"The index {start} is outside axis {axis} of a {self._traced.value.type}.")
        return range(first, first + size)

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

    def __pow__(self, exponent: Any) -> Value:
        if not isinstance(exponent, int | np.integer):
            return _power(self, exponent)
        exponent = static_int(exponent, "An exponent", None if is_float(self.dtype) else 0)
        base, result = self.astype(I32) if self.dtype == BOOL else self, None
        for bit in range(abs(exponent).bit_length()):
            base = base * base if bit else base
            if abs(exponent) >> bit & 1:
                result = base if result is None else result * base
        if result is None:
            return Value(broadcast(as_value(1, base.dtype)._traced, self.shape, self.layout))
        return 1 / result if exponent < 0 else result

    def __rpow__(self, base: Any) -> Value:
        return _power(base, self)

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return apply_op(arithmetic.negative, self)

    def __abs__(self) -> Value:
        return apply_op(arithmetic.absolute, self)

    def __invert__(self) -> Value:
        return apply_op(arithmetic.invert, self)

    def __matmul__(self, other: Any) -> NoReturn:
        raise KernelError("Values have no `@`.", hint="multiply with `mg.mma` or `mg.wgmma.mma`.")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise KernelError("A value cannot be changed.", hint="store to a ref, or build a new value with `mg.where`.")

    def __bool__(self) -> NoReturn:
        raise KernelError(
            f"Python needs the truth of this {self._traced.value.type} now, but it is only known on the device.",
            hint="branch with `mg.when` or `mg.cond`, and write `(a < i) & (i < b)` for `a < i < b` or `and`, and "
            "`mg.minimum` and `mg.maximum` for `min` and `max`.",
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
        raise KernelError(
            "A traced JAX value cannot meet a kernel's own.",
            hint="pass each as an argument: of the kernel, or of `mg.elementwise`.",
        )
    elif isinstance(x, np.generic | np.ndarray | jax.Array) and x.shape == ():
        dtype, x = element_type(F32 if x.dtype == np.float64 else I32 if x.dtype == np.int64 else x.dtype), x.item()
    else:
        is_array = isinstance(x, np.ndarray | jax.Array | list | tuple | range)
        raise KernelError(
            f"Expected a value or a real number, but got {type(x).__name__}.",
            hint="pass an array to the kernel as an argument, or make it with `mg.zeros`, `mg.full` or `mg.iota`."
            if is_array
            else "load a ref with `ref[...]`, and `read()` an accumulator.",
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


def is_weak(value: Value) -> bool:
    return value._weak


def apply_op(kind: ir.OpKind, *operands: Value) -> Value:
    """On operands of one type. One that is only for storage is widened, and the result rounded back to it."""
    dtype = operands[0].dtype
    result = Value(apply(kind, *(x.astype(compute_type(dtype))._traced for x in operands)))
    return Value((result if result.dtype == BOOL else result.astype(dtype))._traced, weak=operands[-1]._weak)


def in_float32(function: Callable[..., Value], *operands: Value) -> Value:
    """Computes on floats of one type in float32, and rounds once."""
    result = function(*(x.astype(F32) for x in operands)).astype(operands[0].dtype)
    return Value(result._traced, weak=operands[-1]._weak)


def math_function(function: str, *operands: Any, approx: bool = False) -> Value:
    def compute(*floats: Value) -> Value:
        return Value(apply(arithmetic.math_, *map(traced_of, floats), function=function, **static_bools(approx=approx)))

    return in_float32(compute, *promoted(*operands, as_floats=True))


def _power(base: Any, exponent: Any) -> Value:
    operands = promoted(base, exponent)
    if not is_float(operands[0].dtype):
        raise KernelError("An integer's exponent must be a Python integer.", hint="convert it to a float first.")
    return math_function("pow", *operands)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """The remainder has the sign of `b`. The quotient comes from it, so that the two agree where `a / b` rounds."""
    rest = math_function("fmod", a, b)
    wraps = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = where(b == 0, a, a - rest) / b
    return math_function("round", where(wraps, quotient - 1, quotient)), where(wraps, rest + b, rest)


def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    """Chooses element by element."""
    chooser, (a, b) = as_value(condition).astype(BOOL), promoted(if_true, if_false)
    return Value(apply(arithmetic.select, chooser._traced, a._traced, b._traced), weak=b._weak)
