"""`matmul`: checks its operands, pads those that TMA cannot address, and chooses the kernel and its tiling."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from mosaicgpu.kernels.blackwell_matmul import blackwell_matmul
from mosaicgpu.kernels.hopper_matmul import hopper_matmul
from mosaicgpu.kernels.padding import with_aligned_rows
from mosaicgpu.kernels.tiling import Tiling

ROW_MULTIPLE = 8  # TMA needs strides that are multiples of 16 bytes.


def matmul(
    a: jax.Array, b: jax.Array, *, transpose_a: bool = False, transpose_b: bool = False, arch: str | None = None
) -> jax.Array:
    """The product of a[M,K] and b[K,N], both bf16 or both f16, accumulated in float32 and rounded once to their type.

    With `transpose_a`, a is stored [K,M]. With `transpose_b`, b is stored [N,K]. Any sizes work; an operand or result
    whose last axis is no multiple of 8 costs a padded copy. `arch` is "sm_90a" or "sm_100a", and if None, the GPU's.
    """
    if not isinstance(a, jax.Array | np.ndarray) or not isinstance(b, jax.Array | np.ndarray):
        raise mg.KernelError(f"`matmul` takes arrays, but got {type(a).__name__} and {type(b).__name__}.")
    return _matmul(a, b, bool(transpose_a), bool(transpose_b), arch)


@functools.partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def _matmul(a: jax.Array, b: jax.Array, transpose_a: bool, transpose_b: bool, arch: str | None) -> jax.Array:
    found = f"a is {a.dtype.name}{list(a.shape)} and b is {b.dtype.name}{list(b.shape)}"
    if a.ndim != 2 or b.ndim != 2 or a.dtype != b.dtype or a.dtype not in (jnp.bfloat16, jnp.float16):
        raise mg.KernelError(f"`matmul` takes two matrices, both bfloat16 or both float16, but {found}.")
    (m, k), (depth, n) = a.shape[:: -1 if transpose_a else 1], b.shape[:: -1 if transpose_b else 1]
    if k != depth:
        raise mg.KernelError(
            f"The inner dimensions of `matmul` differ, {k} and {depth}: {found}.",
            hint="a is [M,K], or [K,M] with `transpose_a=True`; b is [K,N], or [N,K] with `transpose_b=True`.",
        )
    return product(a, b, jax.ShapeDtypeStruct((m, n), a.dtype), transpose_a, transpose_b, arch)


def product(
    a: jax.Array, b: jax.Array, out: jax.ShapeDtypeStruct, transpose_a: bool, transpose_b: bool, arch: str | None
) -> jax.Array:
    """For checked operands. They may end in zeros beyond what `out` and the other one need."""
    (m, n), on_blackwell = out.shape, mg.resolve_arch(arch) == "sm_100a"
    tiling = choose_tiling(m, n, mg.multiprocessor_count(arch), splits_b=on_blackwell)
    if not a.size or not b.size:
        return jnp.zeros(out.shape, out.dtype)
    padded = jax.ShapeDtypeStruct((m, n + -n % ROW_MULTIPLE), out.dtype)
    kernel = blackwell_matmul if on_blackwell else hopper_matmul
    return kernel(with_aligned_rows(a), with_aligned_rows(b), padded, transpose_a, transpose_b, tiling, arch)[:, :n]


def choose_tiling(m: int, n: int, multiprocessors: int, *, splits_b: bool = False) -> Tiling:
    """The widest tile loads the fewest bytes for its work, so a narrower one is only for results with few tiles.

    With `splits_b`, the blocks of a cluster each keep only their share of b, which leaves room for more stages.
    """
    rows = mg.cdiv(m, 128)
    width = next((w for w in (256, 128) if n > w // 2 and 2 * rows * mg.cdiv(n, w) > multiprocessors), 64)
    cluster = 2 if rows > 1 else 1
    stages = 192 * 1024 // (2 * 64 * (128 + width // (cluster if splits_b else 1)))
    return Tiling(128, width, 64, stages, cluster=cluster, band=8, blocks=multiprocessors)
