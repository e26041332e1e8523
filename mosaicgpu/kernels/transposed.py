"""Operands that may be stored transposed."""

from __future__ import annotations

from typing import Any

import mosaicgpu as mg


def operand_buffer(rows: int, cols: int, dtype: Any, transposed: bool) -> mg.Buffer:
    return mg.Buffer.swizzled((cols, rows) if transposed else (rows, cols), dtype)


def logical(ref: mg.Ref, transposed: bool) -> mg.Ref:
    return ref.T if transposed else ref
