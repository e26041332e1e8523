"""Elementwise kernels and transposes, beside the card's own copy."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from benchmarks.report import OURS, print_row, require
from mosaicgpu.tools.references import normal, rounding_error
from mosaicgpu.tools.timing import median_seconds

VECTOR_BYTES = 16


def elementwise(
    function: Callable[[jax.Array], jax.Array], x: jax.Array, vectors: int = 4, warps: int = 8
) -> jax.Array:
    """Each thread takes `vectors` runs of 16 bytes. A mask trims the last block."""
    run = VECTOR_BYTES // x.dtype.itemsize
    block = 32 * warps * vectors * run

    @mg.kernel(out_shape=x, grid=mg.cdiv(x.size, block), warps=warps)
    def apply(x: mg.Ref, out: mg.Ref) -> None:
        first, layout = mg.block_index(0) * block, mg.Layout.strided((block,), run, warps)
        source, target = (ref.reshape(-1).at[mg.ds(first, block)] for ref in (x, out))
        inside = first + mg.iota(block, layout=layout) < x.reshape(-1).shape[0]
        result = mg.elementwise(function, source.load(mask=inside).astype(jnp.float32))
        target.store(result.astype(out.dtype), mask=inside)

    return apply(x)


def transpose(x: jax.Array, rows: int = 128, columns: int = 128, warps: int = 16) -> jax.Array:
    """Both global accesses are coalesced, and the compiler finds the way between the two layouts."""
    run, grid = VECTOR_BYTES // x.dtype.itemsize, (x.shape[0] // rows, x.shape[1] // columns)

    @mg.kernel(out_shape=jax.ShapeDtypeStruct(x.shape[::-1], x.dtype), grid=grid, warps=warps)
    def flip(x: mg.Ref, out: mg.Ref) -> None:
        r, c = mg.ds(mg.block_index(0) * rows, rows), mg.ds(mg.block_index(1) * columns, columns)
        tile = x.at[r, c].load(mg.Layout.strided((rows, columns), run, warps))
        out[c, r] = tile.T.to_layout(mg.Layout.strided((columns, rows), run, warps))

    return flip(x)


def _scale(x: jax.Array) -> jax.Array:
    return 2 * x + 1


def _in_float32(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    return function(x.astype(jnp.float32)).astype(x.dtype)


@jax.jit
def _error(result: jax.Array, expected: jax.Array) -> jax.Array:
    exact = expected.astype(jnp.float32)
    return jnp.max(jnp.nan_to_num(abs(result.astype(jnp.float32) - exact) / jnp.maximum(abs(exact), 1), nan=jnp.inf))


def require_close(title: str, result: jax.Array, expected: jax.Array, ulps: int) -> None:
    error = float(_error(result, expected))
    require(error <= ulps * rounding_error(result.dtype), f"{title}: {OURS} is off by {error}")


def time_beside_copy(
    title: str, ours: Callable[..., jax.Array], xlas: Callable[..., jax.Array], x: jax.Array, *others: jax.Array
) -> None:
    """Only the bytes of `x` are counted, once read and once written."""
    copy = jax.jit(lambda x, *_: jnp.copy(x))
    require(copy(x, *others).unsafe_buffer_pointer() != x.unsafe_buffer_pointer(), "XLA skipped the copy")
    seconds = median_seconds({OURS: ours, "copy": copy, "XLA": xlas}, (x, *others))
    print_row(title, seconds, lambda t: f"{2 * x.nbytes / t / 1e9:.0f}")


def _compare(
    title: str, x: jax.Array, ours: Callable[..., jax.Array], xlas: Callable[..., jax.Array], ulps: int
) -> None:
    ours, xlas = jax.jit(ours), jax.jit(xlas)
    require_close(title, ours(x), xlas(x), ulps)
    time_beside_copy(title, ours, xlas, x)


def run() -> None:
    print("bandwidth, in GB/s read and written")
    for dtype, name, shape in ((jnp.float32, "f32", (16384, 16384)), (jnp.bfloat16, "bf16", (16384, 32768))):
        x = normal(0, shape, dtype)
        for title, function, array, ulps in (
            ("2x + 1", _scale, x, 0),
            ("2x + 1, odd length", _scale, x.ravel()[:-1001], 0),
            ("gelu", jax.nn.gelu, x, 4 if dtype is jnp.float32 else 1),
        ):
            ours, xlas = (functools.partial(way, function) for way in (elementwise, _in_float32))
            _compare(f"{name} {title}", array, ours, xlas, ulps)
        _compare(f"{name} transpose", x, transpose, jnp.transpose, 0)
