"""Rounds a product's cotangent to a type that the tensor cores multiply."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mosaicgpu.kernels.gemm.launch import Options

F16_EXPONENT = 15  # A magnitude under 2^15 cannot round to infinity.
LEAST_EXPONENT = -100  # So that a scale and its inverse both fit float32.


def is_differentiable(operand: jax.Array, d_out: jax.Array) -> bool:
    return d_out.dtype != jax.dtypes.float0 and jnp.issubdtype(operand.dtype, jnp.floating)


class Cotangent(NamedTuple):
    """It stands for `array * scale`."""

    array: jax.Array
    scale: jax.Array | None = None

    @classmethod
    def of(cls, d_out: jax.Array, operand_dtype: Any) -> Cotangent:
        """bf16 holds either fp8 type. f16 lacks the range of other types, so those are scaled by a power of two."""
        if operand_dtype != jnp.float16 or d_out.dtype == jnp.float16:
            return cls(d_out.astype(jnp.float16 if operand_dtype == jnp.float16 else jnp.bfloat16))
        wide = d_out.astype(jnp.float32)
        _, exponent = jnp.frexp(jax.lax.stop_gradient(jnp.where(jnp.isfinite(wide), abs(wide), 0).max()))
        scale = jnp.ldexp(jnp.float32(1), jnp.maximum(exponent - F16_EXPONENT, LEAST_EXPONENT))
        return cls((wide / scale).astype(jnp.float16), scale)

    def options_for(self, operand: jax.Array, forward: Options) -> Options:
        """Of the product that gives the gradient of `operand`."""
        dtype = operand.dtype if self.scale is None else jnp.dtype(jnp.float32)
        return Options(dtype, forward.arch, forward.multiprocessors)

    def unscaled(self, gradient: jax.Array, operand: jax.Array) -> jax.Array:
        return gradient if self.scale is None else (gradient * self.scale).astype(operand.dtype)
