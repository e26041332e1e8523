"""PTX that an author wrote."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from mosaicgpu.dialect.ops.custom import PTX_OPERAND
from mosaicgpu.nvvm.emitter import Emitter


def authors_ptx(
    e: Emitter, text: str, results: Sequence[ir.Type], operands: Sequence[ir.Value], pure: bool
) -> list[ir.Value]:
    """Braces keep its registers and labels to itself, and a `$` that names no operand stays text."""
    pieces = PTX_OPERAND.split(text)
    escaped = "".join(f"${{{int(p)}}}" if i % 2 else p.replace("$", "$$") for i, p in enumerate(pieces))
    return e.ptx(f"{{\n\t{escaped}\n\t}}", results, operands, effects="none" if pure else "memory", convergent=True)
