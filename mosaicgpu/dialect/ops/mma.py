"""Products by `mma.sync`, in which each warp multiplies matrices that it holds in registers."""

from __future__ import annotations

from mosaicgpu.dialect.ir import Scope, Value, define
from mosaicgpu.dialect.ops.checks import layout_origin
from mosaicgpu.dialect.splitting import SUMS, Dimension
from mosaicgpu.dialect.types import ArrayType
from mosaicgpu.dtypes import BF16, F16, F32, DType, describe
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts.fragments import INSTRUCTION, operand_layouts

ACCUMULATORS = {F16: (F32, F16), BF16: (F32,)}  # By the type of the operands.


def check_shapes(*matrices: tuple[DType, tuple[int, ...]]) -> None:
    """Takes the types and shapes of the left operand, the right one and the result."""
    (a_type, a), (b_type, b), (dtype, c) = matrices
    product = "`mg.mma` cannot multiply {} by {} into {}".format(*(describe(*matrix) for matrix in matrices))
    if a_type != b_type or dtype not in ACCUMULATORS.get(a_type, ()):
        raise KernelError(f"{product}. It takes bf16 into f32, and f16 into f32 or f16.")
    if not len(a) == len(b) == 2 or a[1] != b[0] or c != (a[0], b[1]):
        raise KernelError(f"{product}: the shapes must be [M,K], [K,N] and [M,N].")
    for name, extent, step in zip("MNK", (*c, a[1]), INSTRUCTION, strict=True):
        if extent % step:
            raise KernelError(f"{product}: {name} must be a multiple of {step}, but it is {extent}.")


@define("mg.mma", pure=True)
def mma(scope: Scope, a: Value, b: Value, c: Value) -> ArrayType:
    """Gives `a @ b + c`. The layout of `c` decides those of the operands."""
    check_shapes(*((value.array.dtype, value.array.shape) for value in (a, b, c)))
    for side, operand, layout in zip(("left", "right"), (a, b), operand_layouts(c.array.layout), strict=True):
        if operand.array.layout != (needed := layout.fit(operand.array.shape)):
            raise LayoutError(
                f"`mg.mma` needs its {side} operand, a {operand.type}, in {needed}.",
                related=[(f"It has {operand.array.layout}, which comes from:", layout_origin(operand))],
                hint=f"pass a ref, or convert it with `.to_layout(mg.Layout.mma_{side}(warps))`.",
            )
    return c.array


mma.splits(lambda op: [Dimension((0, None, 0), (0,)), Dimension((None, 1, 1), (1,))], obstacle=SUMS)
