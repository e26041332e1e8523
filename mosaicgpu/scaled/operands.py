"""The operands of a block-scaled product, and their checks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from mosaicgpu.dtypes import BF16, E2M1, E4M3, E5M2, E8M0, F16, I8, U8, describe
from mosaicgpu.errors import KernelError
from mosaicgpu.language.refs import Ref
from mosaicgpu.language.values import Value
from mosaicgpu.layouts import Layout
from mosaicgpu.layouts.fragments import COLUMNS, ROWS
from mosaicgpu.scaled.powers import BIAS

Matrix: TypeAlias = Ref | Value

BLOCK = 32  # The elements along K that share a power of two.
DATA_TYPES = (BF16, F16, E4M3, E5M2, E2M1)
BLOCKS = {E8M0: BLOCK, U8: BLOCK, I8: BLOCK, E4M3: BLOCK // 2}  # By the type of the scales.
LEAST_EXPONENT = -128  # That of an int8 scale, and the only one that e8m0 lacks.


@dataclass(frozen=True)
class Operand:
    """Either side of the product, with K as its last axis."""

    data: Matrix
    scale: Matrix | None

    @property
    def is_nvfp4(self) -> bool:
        return self.scale is not None and self.scale.dtype == E4M3

    @property
    def is_mxfp4(self) -> bool:
        return self.data.dtype == E2M1 and self.scale is not None and not self.is_nvfp4

    def cut(self, axis: int, size: int) -> Iterator[Operand]:
        """Parts of up to `size` along an axis of the data."""

        def piece(matrix: Matrix, first: int) -> Matrix:
            each = self.data.shape[axis] // matrix.shape[axis]
            return part(matrix, *[slice(None)] * axis, slice(first // each, (first + size) // each))

        for first in range(0, self.data.shape[axis], size):
            yield Operand(piece(self.data, first), None if self.scale is None else piece(self.scale, first))


def part(matrix: Matrix, *index: slice) -> Matrix:
    return matrix.at[index] if isinstance(matrix, Ref) else matrix[index]


def in_layout(matrix: Matrix, layout: Layout | None = None) -> Value:
    if isinstance(matrix, Ref):
        return matrix.load(layout)
    return matrix if layout is None else matrix.to_layout(layout)


def hardware_codes(scale: Value) -> Value:
    """The scales as e8m0 or e4m3. `LEAST_EXPONENT` gives NaN."""
    if scale.dtype == I8:
        scale = scale.bitcast(U8) + BIAS
    return scale.bitcast(E8M0) if scale.dtype == U8 else scale


def checked_operands(a: Any, a_scale: Any, b: Any, b_scale: Any) -> tuple[Operand, Operand]:
    for name, data in (("a", a), ("b", b)):
        if not isinstance(data, Matrix) or data.ndim != 2 or data.dtype not in DATA_TYPES:
            raise KernelError(f"`{name}` must be a matrix of bf16, f16, e4m3, e5m2 or e2m1, but it is {shown(data)}.")
    if a.shape[1] != b.shape[0]:
        raise KernelError(
            f"The inner dimensions of `a` and `b` must be equal, but they are {shown(a)} and {shown(b)}.",
            hint="`a` is [M,K] and `b` is [K,N]. Pass `.T` for one that is stored transposed.",
        )
    sizes = ("M", "rows of `a`", a.shape[0], ROWS), ("N", "columns of `b`", b.shape[1], COLUMNS)
    for letter, what, extent, step in (*sizes, ("K", "columns of `a`", a.shape[1], BLOCK)):
        if not extent or extent % step:
            raise KernelError(f"{letter}, the {what}, must be a positive multiple of {step}, but it is {extent}.")
    return _with_scale("a", "M", a, a_scale), _with_scale("b", "N", b.T, b_scale)


def _with_scale(name: str, letter: str, data: Matrix, scale: Any) -> Operand:
    if scale is None:
        return Operand(data, None)
    if not isinstance(scale, Matrix) or scale.dtype not in BLOCKS or (scale.dtype == E4M3 and data.dtype != E2M1):
        raise KernelError(
            f"`{name}_scale` must be None, or a matrix of e8m0, uint8 or int8, or of e4m3 if `{name}` is e2m1, "
            f"but it is {shown(scale)}."
        )
    block = BLOCKS[scale.dtype]
    if scale.shape != (needed := (data.shape[0], data.shape[1] // block)):
        raise KernelError(
            f"`{name}_scale` must be [{letter},K/{block}], which is {describe(scale.dtype, needed)}, "
            f"but it is {shown(scale)}."
        )
    return Operand(data, scale)


def shown(given: Any) -> str:
    return describe(given.dtype, given.shape) if isinstance(given, Matrix) else f"a {type(given).__name__}"
