"""Other compilers' kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

RAGGED_CONFIGS = (128, 128, 4, 8), (128, 128, 6, 2), (192, 128, 4, 8)


def pallas_matmul() -> Callable[[jax.Array, jax.Array], jax.Array]:
    """Pallas's Hopper matmul, in one fixed configuration: the same 128x256x64 block tile and cluster as ours."""
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as pallas

    axis = pallas.MatmulDimension
    config = pallas.TuningConfig(128, 128, 64, 4, grid_tile_width=8, wg_dimension=axis.N, cluster_dimension=axis.M)
    return lambda a, b: pallas.matmul(a, b, None, config)


def pallas_ragged_dots() -> dict[str, Callable[..., jax.Array]]:
    """Pallas's Hopper ragged_dot, in three of its fastest configurations on the benchmark's shape."""
    from jax.experimental.pallas.ops.gpu import ragged_dot_mgpu as pallas

    def configured(block_m: int, block_n: int, steps: int, band: int) -> Callable[..., jax.Array]:
        sizes: dict[str, Any] = {"block_m": block_m, "block_n": block_n, "block_k": 64, "grid_block_n": band}
        return lambda x, w, groups: pallas.ragged_dot(x, w, group_sizes=groups, max_concurrent_steps=steps, **sizes)

    return {f"Pallas {config}": configured(*config) for config in RAGGED_CONFIGS}


def pallas_attentions(depth: int, is_causal: bool) -> dict[str, Callable[..., jax.Array]]:
    """Pallas's Hopper attention, with each tile of 128 keys or more that fits shared memory. It takes f16 alone."""
    from jax.experimental.pallas.ops.gpu import attention_mgpu as pallas

    configs = {keys: pallas.TuningConfig(64, keys, 2, causal=is_causal) for keys in (128, 256) if keys * depth <= 16384}
    return {f"Pallas {keys}": functools.partial(pallas.attention, config=config) for keys, config in configs.items()}


def interpreted_pallas_matmul(
    *, producer: bool, bm: int = 128, bn: int = 256, stages: int = 3
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """A Pallas kernel for GPU interpret mode with race detection, by default with the tiles of examples/matmul.py.

    One warpgroup holds the whole accumulator: a card has too few registers for that, but the interpreter is far slower
    with two. Without a `producer`, that warpgroup refills the ring too. The tiles must divide the sizes.
    """
    from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    bk = 64

    def gemm(a: Any, b: Any, out: Any, a_ring: Any, b_ring: Any, staged: Any, full: Any, empty: Any) -> None:
        rows, cols = pl.ds(jax.lax.axis_index("m") * bm, bm), pl.ds(jax.lax.axis_index("n") * bn, bn)
        steps = a.shape[1] // bk

        def fetch(step: Any) -> None:
            slot, depth = step % stages, pl.ds(step * bk, bk)
            plgpu.copy_gmem_to_smem(a.at[rows, depth], a_ring.at[slot], full.at[slot])
            plgpu.copy_gmem_to_smem(b.at[depth, cols], b_ring.at[slot], full.at[slot])

        def load() -> None:
            @pl.loop(0, steps)
            def _(step: Any) -> None:
                pl.when(step >= stages)(lambda: plgpu.barrier_wait(empty.at[step % stages]))
                fetch(step)

        def multiply(acc: Any) -> jax.Array:
            @pl.loop(0, steps)
            def _(step: Any) -> None:
                slot = step % stages
                plgpu.barrier_wait(full.at[slot])
                plgpu.wgmma(acc, a_ring.at[slot], b_ring.at[slot])
                plgpu.wgmma_wait(0)

                @pl.when(step + stages < steps)
                def _() -> None:
                    if producer:
                        plgpu.barrier_arrive(empty.at[slot])
                    else:
                        fetch(step + stages)

            return acc[...]

        def compute() -> None:
            staged[...] = pl.run_scoped(multiply, plgpu.ACC((bm, bn), jnp.float32)).astype(out.dtype)
            plgpu.commit_smem()
            plgpu.copy_smem_to_gmem(staged, out.at[rows, cols])
            plgpu.wait_smem_to_gmem(0)

        if producer:
            jax.lax.cond(jax.lax.axis_index("role") == 0, compute, load)
        else:
            pl.loop(0, min(stages, steps))(fetch)
            compute()

    def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
        m, n = a.shape[0], b.shape[1]
        swizzled = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
        shapes = [(stages, bm, bk), (stages, bk, bn), (bm, bn)]
        return plgpu.kernel(
            gemm,
            out_type=jax.ShapeDtypeStruct((m, n), a.dtype),
            scratch_types=[
                *(plgpu.SMEM(shape, a.dtype, transforms=swizzled) for shape in shapes),
                plgpu.Barrier(num_arrivals=2, num_barriers=stages),
                plgpu.Barrier(num_arrivals=1, num_barriers=stages),
            ],
            grid=(m // bm, n // bn),
            grid_names=("m", "n"),
            num_threads=1 + producer,
            thread_name="role",
            interpret=InterpretGPUParams(detect_races=True, num_tma_threads_per_device=1),
        )(a, b)

    return matmul
