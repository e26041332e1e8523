"""Printing and assertions on the device."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence

from mosaicgpu.dialect.ir import Kernel, Scope, Value, define
from mosaicgpu.dialect.ops.checks import common_type
from mosaicgpu.dialect.splitting import Duty, aligned
from mosaicgpu.dtypes import BOOL, F32, DType, is_float, is_signed
from mosaicgpu.errors import KernelError

MAX_PRINTED = 32  # CUDA's limit on the arguments of one printf.
MAX_MESSAGE_BYTES = 4096

_SPECIFICATION = re.compile(
    r"(?P<align>[<>]?)(?P<flags>[+ ]?#?0?)(?P<width>\d{0,3})(?P<precision>\.\d{1,2})?(?P<code>\w?)", re.ASCII
)


def check_text(text: str) -> None:
    if not isinstance(text, str):
        raise KernelError(f"Expected a string, but got {text!r}.")
    if "\0" in text or len(text.encode(errors="replace")) > MAX_MESSAGE_BYTES:
        raise KernelError(f"A message has at most {MAX_MESSAGE_BYTES} bytes, none of them NUL.")


def fields(format: str) -> list[tuple[str, str | None]]:
    """Each stretch of plain text in a Python format, and the specification of the `{}` that follows it, if one does."""
    try:
        parsed = list(string.Formatter().parse(format))
    except ValueError as error:
        raise KernelError(f"The format {format!r} is malformed: {error}.") from None
    if any(name or conversion for _, name, _, conversion in parsed):
        raise KernelError(f"The fields of a format are `{{}}` or such as `{{:.3f}}`, unlike one in {format!r}.")
    return [(text, specification) for text, _, specification, _ in parsed]


def c_format(format: str, dtypes: Sequence[DType]) -> str:
    """The same format for printf, with integers passed in 64 bits and floats as doubles."""
    pieces, remaining = fields(format), iter(dtypes)
    if (count := sum(specification is not None for _, specification in pieces)) != len(dtypes):
        raise KernelError(f"The format {format!r} has {count} fields, but there are {len(dtypes)} values.")
    return "".join(
        text.replace("%", "%%") + ("" if specification is None else _conversion(specification, next(remaining)))
        for text, specification in pieces
    )


def _conversion(specification: str, dtype: DType) -> str:
    parts, codes = _SPECIFICATION.fullmatch(specification), "gGeEfF" if is_float(dtype) else "dxXo"
    if parts is None or parts["code"] not in codes or (parts["precision"] and not is_float(dtype)):
        raise KernelError(
            f"`{{:{specification}}}` cannot format {dtype.name}.",
            hint=f"give a sign, a width{', a precision' * is_float(dtype)} and one of the codes {', '.join(codes)}.",
        )
    start, code = "%" + "-" * (parts["align"] == "<") + parts["flags"] + parts["width"], parts["code"] or codes[0]
    if not is_float(dtype):
        return start + "ll" + ("u" if code == "d" and not is_signed(dtype) else code)
    # Nine digits tell any two float32 values apart.
    return start + (parts["precision"] or (".9" if dtype == F32 and not parts["code"] else "")) + code


@define("mg.print")
def print_(scope: Scope, *values: Value, format: str) -> None:
    """Prints one line for each element, which starts with its index unless the values are scalars."""
    check_text(format)
    c_format(format, [value.array.dtype for value in values])
    if values and len(values) + len(common_type(*values, dtypes=False).shape) > MAX_PRINTED:
        raise KernelError(f"One line can show at most {MAX_PRINTED} values and indices.")


@define("mg.assert")
def assert_(scope: Scope, condition: Value, *, message: str) -> None:
    check_text(message)
    if condition.array.dtype != BOOL:
        raise KernelError(f"An assertion needs bools, but this is {condition.type}.", hint="compare it with something.")


print_.effects(lambda op: [])
assert_.effects(lambda op: [])
print_.splits(duty=Duty.FIRST, obstacle="shows each element's index, which a part does not know")
assert_.splits(aligned, duty=Duty.FIRST)


def is_observable(kernel: Kernel) -> bool:
    """Whether running the kernel matters even where nothing uses its results."""
    return any(op.kind in (print_, assert_) for op in kernel.body.walk())
