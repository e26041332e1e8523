"""Other compilers' kernels."""

from __future__ import annotations

from collections.abc import Callable

import jax


def pallas_matmul() -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Pallas's Hopper matmul, in one fixed configuration: the same 128x256x64 block tile and cluster as ours."""
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as pallas

    axis = pallas.MatmulDimension
    config = pallas.TuningConfig(128, 128, 64, 4, grid_tile_width=8, wg_dimension=axis.N, cluster_dimension=axis.M)
    return lambda a, b: pallas.matmul(a, b, None, config)
