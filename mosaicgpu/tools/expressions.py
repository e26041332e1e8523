"""Reads a layout, a buffer or a window from its Python spelling. It runs nothing but the constructors listed here."""

from __future__ import annotations

import ast
import inspect
import operator
import re
from typing import Any

from mosaicgpu import tcgen05
from mosaicgpu.dtypes import ELEMENT_TYPES, short_name
from mosaicgpu.errors import KernelError
from mosaicgpu.layouts import Buffer, Layout, Swizzle, TensorBuffer, Tile, Transpose

MAX_LENGTH = 2000
MAX_INTEGER = 1 << 32

_KINDS = (Layout, Buffer, TensorBuffer, Tile, Transpose, Swizzle)
_FUNCTIONS: dict[str, Any] = {
    **{kind.__name__: kind for kind in _KINDS},
    **{
        f"{kind.__name__}.{name}": getattr(kind, name)
        for kind in _KINDS
        for name, member in vars(kind).items()
        if isinstance(member, staticmethod) and not name.startswith("_")
    },
    "tcgen05.layout": tcgen05.layout,
}
_LAYOUT_METHODS = ("expand", "fit", "reduce", "transpose")
_TYPES: dict[str, Any] = {"bool_": bool, "int": int, "float": float}
_TYPES |= {name: dtype for dtype in ELEMENT_TYPES for name in (dtype.name, short_name(dtype))}
_MODULE = re.compile(r"^(mg|mosaicgpu|jnp|jax\.numpy|np|numpy|ml_dtypes)\.")
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


def read_expression(text: str) -> Any:
    """Such as `Layout.wgmma().T`, `mg.Buffer((8, 64), jnp.bfloat16)` or `64, 16`."""
    return _read(text, text.strip())


def read_index(text: str) -> Any:
    """What stands between the brackets of an index, such as `:16, 8:`. The brackets may be there too."""
    return _read(text, f"index[{text.strip().removeprefix('[').removesuffix(']')}]", is_index=True)


def _read(text: str, source: str, *, is_index: bool = False) -> Any:
    if len(text) > MAX_LENGTH:
        raise KernelError(f"An expression has at most {MAX_LENGTH:,} characters, but this has {len(text):,}.")
    try:
        node = ast.parse(source, mode="eval").body
        match node:
            case ast.Subscript(value=ast.Name(), slice=index) if is_index:
                return _value(index)
        return _value(node)
    except (SyntaxError, ValueError) as error:
        raise KernelError(f"Cannot read {text!r}: {getattr(error, 'msg', error)}.") from None
    except (RecursionError, MemoryError):  # Python's parser reports its own depth as the latter.
        raise KernelError("The expression is nested too deeply.") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=value):
            return _bounded(value)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_value, items))
        case ast.Slice():
            return slice(*(part and _value(part) for part in (node.lower, node.upper, node.step)))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_integer(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            try:
                return _bounded(_ARITHMETIC[type(op)](_integer(left), _integer(right)))
            except ZeroDivisionError:
                raise KernelError(f"`{ast.unparse(node)}` divides by zero.") from None
        case ast.Call():
            return _call(node)
        case ast.Attribute(value=owner, attr="T"):
            return _layout(owner).T
        case ast.Name() | ast.Attribute() if _name(node) in _TYPES:
            return _TYPES[_name(node)]
        case ast.Name() | ast.Attribute() if _name(node) in _FUNCTIONS:
            raise KernelError(f"`{_name(node)}` needs its parentheses.", hint=f"write `{_name(node)}(...)`.")
    raise KernelError(f"`{ast.unparse(node)}` is no number, tuple, element type, layout, buffer or transform.")


def _call(node: ast.Call) -> Any:
    name = _name(node.func)
    if name in _FUNCTIONS:
        function = _FUNCTIONS[name]
    elif isinstance(node.func, ast.Attribute) and node.func.attr in _LAYOUT_METHODS:
        name, function = node.func.attr, getattr(_layout(node.func.value), node.func.attr)
    else:
        known = f"{', '.join(_FUNCTIONS)}, or a layout's {', '.join(_LAYOUT_METHODS)}"
        raise KernelError(f"`{name}` cannot be called here.", hint=f"call one of {known}.")
    arguments = [_value(argument) for argument in node.args]
    options = {keyword.arg or "**": _value(keyword.value) for keyword in node.keywords}
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise KernelError(f"In the call of `{name}`: {error}.") from None
    return function(*arguments, **options)


def _name(node: ast.expr) -> str:
    return _MODULE.sub("", ast.unparse(node))


def _layout(node: ast.expr) -> Layout:
    value = _value(node)
    if not isinstance(value, Layout):
        raise KernelError(f"`{ast.unparse(node)}` is no layout.")
    return value


def _integer(node: ast.expr) -> int:
    value = _value(node)
    if not isinstance(value, int):
        raise KernelError(f"Arithmetic is for integers, unlike `{ast.unparse(node)}`.")
    return value


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and abs(value) > MAX_INTEGER:
        raise KernelError("Integers in an expression are at most 2^32.")
    return value
