"""Inline PTX."""

from __future__ import annotations

from typing import Any

from mosaicgpu.dialect.ops import custom
from mosaicgpu.dtypes import element_type
from mosaicgpu.errors import KernelError
from mosaicgpu.language.recipes import aligned
from mosaicgpu.language.tracing import emit
from mosaicgpu.language.values import Value, as_value, traced_of
from mosaicgpu.static import static_bool, static_int


def inline_ptx(text: str, result: Any, *values: Any, pack: int = 1, pure: bool = True) -> Any:
    """Runs `text` on each element of `values`, which broadcast together.

    Args:
        text: PTX in which `$0`, `$1` and so on are the registers of the results, and then those of the values.
        result: An element type, or a tuple of them, which may be empty. The results have the same structure.
        pack: How many of a thread's elements each run takes, in row-major order. Narrow ones share 32-bit registers.
        pure: Whether it only computes, so that it may be dropped, merged or moved.
    """
    several = isinstance(result, tuple | list)
    dtypes = tuple(map(element_type, result if several else [result]))
    if untyped := [value for value in values if type(value) in (int, float)]:
        raise KernelError(
            f"PTX needs the type of {untyped[0]}.", hint="pass it as, say, `jnp.float16(1)`, or put it in the text."
        )
    operands = aligned([traced_of(as_value(value)) for value in values])
    pack, pure = static_int(pack, "`pack`"), static_bool(pure, "pure")
    op = emit(custom.inline_ptx, *operands, text=text, results=dtypes, pack=pack, pure=pure)
    return tuple(map(Value, op.results)) if several else Value(op.result)
