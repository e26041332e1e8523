"""Ops that an author defines: inline PTX, and ops with a lowering rule of their own."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mosaicgpu.dialect.ir import Op, Scope, Value, define
from mosaicgpu.dialect.ops.checks import common_type
from mosaicgpu.dialect.splitting import OPAQUE, aligned
from mosaicgpu.dialect.types import ArrayType, array_type, scalar_type
from mosaicgpu.dtypes import BOOL, DType, bit_width
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.integers import ceil_div, is_power_of_two
from mosaicgpu.layouts.register import register_count

MAX_PTX_BYTES = 65536
MAX_PTX_OPERANDS = 256
PTX_OPERAND = re.compile(r"\$(\d+)")

_IMPURE = "is not pure, and nothing says whether its effects are for one group or for each"


@dataclass(frozen=True)
class Rule:
    """An author's lowering rule. The text form keeps its name alone, which is enough for passes."""

    name: str
    function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)


def ptx_registers(dtype: DType, pack: int) -> int:
    """How many PTX registers hold `pack` elements."""
    return pack if dtype == BOOL else min(pack, ceil_div(pack * bit_width(dtype), 32))


def check_ptx(text: str, operands: int) -> None:
    """LLVM ends the process on an operand that does not exist, and ptxas reads nothing but ASCII."""
    if not isinstance(text, str) or len(text) > MAX_PTX_BYTES or re.search(r"[^\t\n -~]", text):
        raise KernelError(f"Inline PTX must be a string of at most {MAX_PTX_BYTES} printable ASCII characters.")
    if operands > MAX_PTX_OPERANDS:
        raise KernelError(f"Inline PTX has at most {MAX_PTX_OPERANDS} operands, not {operands}.")
    for number in PTX_OPERAND.findall(text):
        if len(number) > 3 or int(number) >= operands:
            raise KernelError(f"This PTX names ${number}, but it has {operands} operands, counting results first.")
    code = re.sub(r"//[^\n]*|/\*.*?\*/|(/\*).*", r"\1", text, flags=re.S)
    depths = [0]
    for brace in re.findall(r"[{}]", code):
        depths.append(depths[-1] + (1 if brace == "{" else -1))
    if min(depths) < 0 or depths[-1] or "/*" in code:
        raise KernelError("The braces or comments of this PTX do not match, so it would swallow the code around it.")
    if unnamed := sorted(set(range(operands)) - set(map(int, PTX_OPERAND.findall(code)))):
        raise KernelError(f"This PTX never names ${unnamed[0]}. It has {operands} operands, counting results first.")


@define("mg.inline_ptx", pure=True)
def inline_ptx(
    scope: Scope, *operands: Value, text: str, results: tuple[DType, ...], pack: int = 1, pure: bool = True
) -> list[ArrayType]:
    """Runs `text` on each `pack` consecutive registers of the operands."""
    like = common_type(*operands, dtypes=False) if operands else scalar_type(BOOL)
    if not is_power_of_two(pack) or register_count(like.layout, like.shape) % pack:
        raise LayoutError(
            f"`pack` must be a power of two that divides the {register_count(like.layout, like.shape)} elements that "
            f"each thread holds, but it is {pack}."
        )
    if pure and not results:
        raise KernelError("Pure PTX with no results would be dropped.", hint="pass `pure=False`.")
    check_ptx(text, sum(ptx_registers(dtype, pack) for dtype in (*results, *(v.array.dtype for v in operands))))
    return [replace(like, dtype=dtype) for dtype in results]


@define("mg.custom", pure=True)
def custom(
    scope: Scope, *operands: Value, rule: Rule, results: tuple[ArrayType, ...], pure: bool = True
) -> list[ArrayType]:
    for operand in operands:
        operand.type_as(ArrayType)
    if pure and not results:
        raise KernelError("A pure op with no results would be dropped.", hint="pass `pure=False`.")
    return [array_type(result.shape, result.dtype, result.layout, scope.warps) for result in results]


def _is_impure(op: Op) -> str | None:
    return None if op.pure else _IMPURE


inline_ptx.splits(lambda op: aligned(op) if op.pure else (), obstacle=_IMPURE, never_whole=_is_impure)
custom.splits(obstacle=OPAQUE, never_whole=_is_impure)
