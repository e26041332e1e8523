"""`mg.elementwise`: traces a function of `jax.numpy`, and replays its primitives on values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend
import numpy as np

from mosaicgpu.dialect.ops import arithmetic
from mosaicgpu.dtypes import BOOL, F32, I4, U4, DType, bit_width, element_type, is_float, is_signed, is_storage_only
from mosaicgpu.errors import KernelError
from mosaicgpu.language import functions
from mosaicgpu.language.creation import broadcast_in_dim, full
from mosaicgpu.language.tracing import call_body, current, name_of
from mosaicgpu.language.values import Value, apply_op, as_value, in_float32, is_weak, math_function, where
from mosaicgpu.static import static_bool


def elementwise(function: Callable[..., Any], *values: Any, approx: bool = False) -> Any:
    """Applies an elementwise function written with `jax.numpy`, `jax.lax` or `jax.nn`, such as `jax.nn.gelu`.

    With `approx`, divisions and the functions that have an `approx=True` use it.
    """
    current()
    operands = [as_value(value) for value in values]
    # It sees the true shapes, so that a reduction shows as one and is refused.
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=is_weak(x)) for x in operands]
    traced = functools.partial(call_body, function, "What `mg.elementwise` applies", f"{len(operands)} arrays")
    try:
        with jax.enable_x64(any(x.dtype.itemsize == 8 for x in operands)):
            jaxpr, results = jax.make_jaxpr(traced, return_shape=True)(*shapes)
    except (TypeError, ValueError) as error:
        raise KernelError(
            f"JAX cannot trace `{name_of(function)}` on {operands}: {str(error).partition(chr(10))[0]}",
            hint="write it with `jax.numpy`, choose with `jnp.where`, and close over options instead of passing them.",
        ) from error
    replay = _Replay(name_of(function), static_bool(approx, "approx"))
    return jax.tree.unflatten(jax.tree.structure(results), replay.run(jaxpr, [x.astype(x.dtype) for x in operands]))


class _Replay:
    def __init__(self, name: str, approx: bool) -> None:
        self._name, self._approx = name, approx

    def run(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = (closed.jaxpr, closed.consts) if hasattr(closed, "consts") else (closed, ())
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        known.update((var, self._constant(x, var.aval)) for var, x in zip(jaxpr.constvars, constants, strict=True))

        def read(atom: Any) -> Value:
            return self._constant(atom.val, atom.aval) if isinstance(atom, jax.extend.core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            known.update(
                zip(equation.outvars, self._equation(equation, [read(x) for x in equation.invars]), strict=True)
            )
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, value: Any, aval: Any) -> Value:
        array = None if isinstance(value, jax.core.Tracer) else np.asarray(value).ravel()
        if array is None or not array.size or array.tobytes() != array[:1].tobytes() * array.size:
            raise KernelError(f"`{self._name}` closes over an array.", hint="load it, and pass it to `mg.elementwise`.")
        dtype = _kernel_type(aval)
        return full(aval.shape, float(array[0]) if is_float(dtype) else array[0].item(), dtype)

    def _equation(self, equation: Any, operands: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.run(params[_CALLS[name]], operands)
        result = self._primitive(name, params, equation.outvars[0].aval if equation.outvars else None, *operands)
        if result is None:
            raise KernelError(
                f"`{self._name}` uses JAX's `{name}`, which `mg.elementwise` cannot apply element by element.",
                hint="pass it only the elementwise parts, and write the rest with the methods of values.",
            )
        return [result]

    def _primitive(self, name: str, params: Any, result: Any, *operands: Value) -> Value | None:
        if name in _PLAIN:
            return _PLAIN[name](*operands)
        match name, operands:
            case "convert_element_type", [x]:
                return x.astype(_kernel_type(result))
            case "bitcast_convert_type", [x] if x.shape == result.shape:
                return x.bitcast(result.dtype)
            case "broadcast_in_dim", [x]:
                return broadcast_in_dim(x, params["shape"], params["broadcast_dimensions"])
            case "integer_pow", [x]:
                return x ** params["y"]
            case "div", [a, b]:
                return functions.divide(a, b, approx=self._approx) if is_float(a.dtype) else _truncated_quotient(a, b)
            case "rem", [a, b]:
                return self._math("fmod", a, b) if is_float(a.dtype) else a - _truncated_quotient(a, b) * b
            case "round", [x]:
                return self._math("rint" if params["rounding_method"] else "round", x)
            case "logistic", [x]:
                return in_float32(lambda x: functions.divide(1, 1 + self._math("exp", -x), approx=self._approx), x)
            case "erf_inv", [x]:
                return self._math("erfinv", x)
            case "population_count" | "clz", [x] if not is_storage_only(x.dtype):
                return apply_op(arithmetic.leading_zeros if name == "clz" else arithmetic.population_count, x)
        return self._math(name, *operands) if name in arithmetic.MATH_FUNCTIONS else None

    def _math(self, function: str, *operands: Value) -> Value:
        return math_function(function, *operands, approx=self._approx and function in arithmetic.APPROXIMATE_FUNCTIONS)


def _kernel_type(aval: Any) -> DType:
    """64-bit integers need JAX's 64-bit mode, but floats stay as they are with it off."""
    return F32 if aval.dtype == np.float64 else element_type(aval.dtype)


def _truncated_quotient(a: Value, b: Value) -> Value:
    quotient = a // b + ((a % b != 0) & ((a < 0) != (b < 0)))
    return where(b == 0, ~(a ^ a), quotient)


def _shift_right(a: Value, b: Value, *, signed: bool) -> Value:
    bits = bit_width(a.dtype)
    dtype = (I4 if signed else U4) if bits == 4 else np.dtype(f"{'int' if signed else 'uint'}{bits}")
    return a >> b if is_signed(a.dtype) == signed else (a.bitcast(dtype) >> b.bitcast(dtype)).bitcast(a.dtype)


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, x) if is_float(x.dtype) or is_signed(x.dtype) else x)


def _select(which: Value, first: Value, *others: Value) -> Value:
    for number, case in enumerate(others, start=1):
        first = where(which if which.dtype == BOOL else which >= number, case, first)
    return first


# The parameter that holds the body of each primitive that only calls one.
_CALLS = {
    **dict.fromkeys(("jit", "pjit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
_PLAIN: dict[str, Callable[..., Value]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "xor", "eq", "ne", "lt", "le", "gt", "ge")
    },
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name"), operator.pos),
    "add_any": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "abs": abs,
    "min": functions.minimum,
    "max": functions.maximum,
    "clamp": lambda low, x, high: functions.minimum(functions.maximum(x, low), high),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "sign": _sign,
    "is_finite": lambda x: abs(x.astype(F32)) < np.inf,
    "select_n": _select,
    "shift_left": operator.lshift,
    "shift_right_arithmetic": functools.partial(_shift_right, signed=True),
    "shift_right_logical": functools.partial(_shift_right, signed=False),
}
