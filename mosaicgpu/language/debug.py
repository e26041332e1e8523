"""Looking inside a kernel."""

from __future__ import annotations

import re
from typing import Any

import jax

from mosaicgpu.dialect.ops import debug
from mosaicgpu.errors import KernelError
from mosaicgpu.language.recipes import aligned
from mosaicgpu.language.refs import Ref, ref_operand
from mosaicgpu.language.tracing import emit, here
from mosaicgpu.language.values import Value, as_value, traced_of


def debug_print(format: str, *values: Any) -> None:
    """Prints a line from the device, with `{}` fields as in `str.format`.

    Each group prints once. Arrays broadcast together, and give one line for each element, after its index.
    """
    debug.check_text(format)
    pieces, pending = debug.fields(format), iter(values)
    if (count := sum(specification is not None for _, specification in pieces)) != len(values):
        raise KernelError(f"The format {format!r} has {count} fields, but there are {len(values)} values.")
    on_device, text = [], ""
    for literal, specification in pieces:
        text += _escaped(literal)
        if specification is None:
            continue
        if isinstance(value := next(pending), Value | Ref):
            on_device.append(traced_of(as_value(value)))
            text += f"{{:{specification}}}" if specification else "{}"
        else:
            text += _escaped(_formatted(value, specification))
    emit(debug.print_, *aligned(on_device), format=text)


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _formatted(value: Any, specification: str) -> str:
    if any(isinstance(leaf, Value | Ref) for leaf in jax.tree.leaves(value)):
        raise KernelError("Each value needs a field of its own, outside any tuple or list.")
    if re.search(r"\d{4}", specification):
        raise KernelError(f"`{{:{specification}}}` is wider than 999 characters.")
    try:
        return format(value, specification)
    except (TypeError, ValueError) as error:
        raise KernelError(f"`{{:{specification}}}` cannot format {value!r}: {error}.") from None


def device_assert(condition: Any, message: str = "") -> None:
    """Stops the kernel with `message` if any element of `condition` is false.

    The simulator raises a `SimulationError`. On a GPU the call fails, and CUDA refuses all later work in the process.
    """
    emit(debug.assert_, traced_of(as_value(condition)).value, message=message)


def print_layout(value: Any) -> None:
    """Prints, while tracing, where the elements of a value or ref lie."""
    if not isinstance(value, Ref):
        traced = traced_of(as_value(value))
        note = ", or that of what it meets" if traced.recipe else ""
        print(f"{here()}: {traced.value.type} has {traced.layout}{note}")
        return
    print(f"{here()}: {value!r} has {ref_operand(value).ref.memory}")
