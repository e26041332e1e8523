"""An operand of `scaled_dot` with its scales, as the kernels take them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import shown
from mosaicgpu.kernels.padding import element_bits, with_aligned_rows

E2M1, E4M3, E5M2, E8M0 = map(jnp.dtype, ("float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"))
BF16, F16, F32 = map(jnp.dtype, ("bfloat16", "float16", "float32"))
NARROW_TYPES = (E4M3, E5M2, E2M1)
SCALE_TYPES = (E8M0, jnp.uint8, jnp.int8)


@dataclass(frozen=True)
class Scaled:
    """`data` is [rows, K], or [K, rows] unless it is `k_major`. `scale` is [rows, blocks]."""

    data: jax.Array
    scale: jax.Array | None
    k_major: bool

    @property
    def rows(self) -> int:
        return self.data.shape[not self.k_major]

    @property
    def k(self) -> int:
        return self.data.shape[self.k_major]

    @property
    def bits(self) -> int:
        return element_bits(self.data)

    @property
    def is_nvfp4(self) -> bool:
        return self.scale is not None and self.scale.dtype == E4M3

    @property
    def has_powers(self) -> bool:
        """Whether its scales are powers of two, which reach as far as float32 does."""
        return self.scale is not None and not self.is_nvfp4

    @property
    def block(self) -> int:
        return 16 if self.is_nvfp4 else 32

    @property
    def arrays(self) -> list[jax.Array]:
        return [self.data] if self.scale is None else [self.data, self.scale]

    def aligned(self) -> Scaled:
        """With zeros after each stored row, up to a length that TMA can address."""
        scale = None if self.scale is None else with_aligned_rows(self.scale)
        return replace(self, data=with_aligned_rows(self.data), scale=scale)


def checked(name: str, data: jax.Array, scale: jax.Array | None, k_major: bool) -> Scaled:
    if data.ndim != 2 or data.dtype not in (BF16, F16, *NARROW_TYPES):
        raise mg.KernelError(f"`{name}` must be a matrix of bf16, f16, e4m3, e5m2 or e2m1, but it is {shown(data)}.")
    operand = Scaled(data, scale, k_major)
    if scale is not None and scale.dtype not in SCALE_TYPES and (scale.dtype, data.dtype) != (E4M3, E2M1):
        raise mg.KernelError(
            f"`{name}_scale` must be None, or of e8m0, uint8 or int8, or of e4m3 if `{name}` is e2m1, "
            f"but it is {shown(scale)} and `{name}` is {shown(data)}."
        )
    return operand


def check_scale_shape(name: str, letter: str, operand: Scaled) -> None:
    needed = [operand.rows, mg.cdiv(operand.k, operand.block)]
    if operand.scale is not None and list(operand.scale.shape) != needed:
        raise mg.KernelError(
            f"`{name}_scale` must be [{letter},K/{operand.block}], which is {needed}, but it is {shown(operand.scale)}."
        )


def has_scaled_mma(a: Scaled, b: Scaled, arch: str | None) -> bool:
    """Whether the tensor cores multiply these as they stand."""
    both_nvfp4 = all(x.data.dtype == E2M1 and not x.has_powers for x in (a, b))
    both_mx = all(x.data.dtype in NARROW_TYPES and not x.is_nvfp4 for x in (a, b))
    return mg.resolve_arch(arch) == "sm_100a" and (both_nvfp4 or both_mx)
