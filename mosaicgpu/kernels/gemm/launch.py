"""Brings checked operands to the kernels' form, and launches those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.arguments import LONGEST_AXIS
from mosaicgpu.kernels.gemm.batches import stacked
from mosaicgpu.kernels.gemm.blackwell import blackwell_matmul
from mosaicgpu.kernels.gemm.hopper import hopper_matmul
from mosaicgpu.kernels.gemm.problem import Problem, Tiling
from mosaicgpu.kernels.gemm.results import Epilogue
from mosaicgpu.kernels.gemm.splits import sum_splits
from mosaicgpu.kernels.gemm.tiling import choose_tiling
from mosaicgpu.kernels.gemm.work import DenseWork, Work
from mosaicgpu.kernels.padding import with_aligned_rows


class Options(NamedTuple):
    """All that is static in a call."""

    out_dtype: Any
    arch: str
    multiprocessors: int
    transpose_a: bool = False
    transpose_b: bool = False
    promotes: bool = False
    epilogue: Callable[..., Any] | None = None
    approx: bool = False
    tiling: Tiling | None = None  # In place of the rule's.

    @classmethod
    def on_card(cls, arch: str | None, out_dtype: Any, **others: Any) -> Options:
        return cls(jnp.dtype(out_dtype), mg.resolve_arch(arch), mg.multiprocessor_count(arch), **others)

    def sizes(self, a: jax.Array, b: jax.Array) -> tuple[int, int, int]:
        """M, N and K."""
        m, k = a.shape[-2:][:: -1 if self.transpose_a else 1]
        return m, b.shape[-2 if self.transpose_b else -1], k

    def problem(self, a: jax.Array, b: jax.Array, m: int, n: int, k: int, items: int = 1) -> Problem:
        types = a.dtype, b.dtype, self.out_dtype
        return Problem(m, n, k, *types, self.transpose_a, self.transpose_b, items, self.promotes)

    def tile(self, problem: Problem, **demands: Any) -> Tiling:
        return self.tiling or choose_tiling(problem, self.arch, self.multiprocessors, **demands)


def product(
    a: jax.Array, b: jax.Array, extras: Sequence[jax.Array], options: Options, size: Sequence[int] | None = None
) -> jax.Array:
    """All arrays have one rank, and none is empty. Beyond `size`, which is M and N, the operands may end in zeros."""
    a, b, options = depth_last_if_narrow(a, b, options)
    m, n, k = options.sizes(a, b)
    (m, n), batch = size or (m, n), jnp.broadcast_shapes(*(x.shape[:-2] for x in (a, b, *extras)))
    shape, rows = (*batch, m, n), (*batch, m)
    if batch and not options.transpose_a and _are_only_rows(rows, a, b, extras):
        a, b, *extras = (x.reshape(-1, x.shape[-1]) for x in (a, b, *extras))
        batch, m = (), math.prod(rows)

    problem = options.problem(a, b, m, n, k, math.prod(batch))
    tile, epilogue = options.tile(problem), Epilogue(options.epilogue, extras, batch, options.approx)
    work = DenseWork(problem.stored(tile), tile, (batch, a.shape[:-2], b.shape[:-2]))
    if tile.splits == 1:
        return launch(work, a, b, epilogue, options.arch).reshape(shape)
    parts = launch(work, a, b, Epilogue(), options.arch, trim=False)
    out_shape = jax.ShapeDtypeStruct((problem.items, m, n), problem.out_dtype)
    return sum_splits(parts, out_shape, epilogue, options.arch).reshape(shape)


def _are_only_rows(rows: tuple[int, ...], a: jax.Array, b: jax.Array, extras: Sequence[jax.Array]) -> bool:
    """Whether a batch and M can be taken as the rows of one product, whose tiles are then all full."""
    extras_agree = all(x.shape[:-1] in (rows, (1,) * len(rows)) for x in extras)
    return extras_agree and a.shape[:-1] == rows and math.prod(b.shape[:-2]) == 1 and math.prod(rows) <= LONGEST_AXIS


def depth_last_if_narrow(a: jax.Array, b: jax.Array, options: Options) -> tuple[jax.Array, jax.Array, Options]:
    """Hopper's tensor cores read 8-bit operands in no other order."""
    if a.dtype.itemsize > 1:
        return a, b, options
    a, b = a.mT if options.transpose_a else a, b if options.transpose_b else b.mT
    return a, b, options._replace(transpose_a=False, transpose_b=True)


def launch(work: Work, a: jax.Array, b: jax.Array, epilogue: Epilogue, arch: str, *, trim: bool = True) -> jax.Array:
    """Runs the architecture's kernel. Untrimmed, the result keeps any columns that TMA needs after each row."""
    kernel = blackwell_matmul if arch == "sm_100a" else hopper_matmul
    result = kernel(work, with_aligned_rows(stacked(a)), with_aligned_rows(stacked(b)), epilogue, arch)
    return result[..., : work.problem.n] if trim else result
