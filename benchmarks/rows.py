"""Softmax and RMS norm, beside the card's own copy and XLA's same op."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.report import OURS, print_row, require
from benchmarks.rotation import Operands, Rotation
from mosaicgpu.kernels import rms_norm, softmax
from mosaicgpu.tools.references import normal, relative_error, rounding_error

ARRAY_BYTES = 2**28
ROUNDS = 5
FLOAT32_ERROR = 1e-5  # Of long sums and of exponentials, on either side.
CASES = (  # The type, the length, and whether to time the backward pass too.
    (jnp.bfloat16, 128, False),
    (jnp.bfloat16, 1024, False),
    (jnp.bfloat16, 4096, True),
    (jnp.bfloat16, 14336, False),
    (jnp.bfloat16, 32768, True),
    (jnp.bfloat16, 50257, False),
    (jnp.bfloat16, 131072, False),
    (jnp.float32, 4096, False),
    (jnp.float32, 32768, False),
)

Function = Callable[..., Any]


def xla_softmax(x: jax.Array) -> jax.Array:
    return jax.nn.softmax(x.astype(jnp.float32)).astype(x.dtype)


def xla_rms_norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)
    return (wide * scale * weight.astype(jnp.float32)).astype(x.dtype)


def _with_gradients(function: Function, *arrays: jax.Array) -> Operands:
    """The barrier stands for the rest of a model, which keeps XLA from fusing the two passes."""
    out, pull_back = jax.vjp(function, *arrays[:-1])
    out, pull_back = jax.lax.optimization_barrier((out, pull_back))
    return out, *pull_back(arrays[-1])


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _operands(length: int, dtype: Any, has_weight: bool, has_dy: bool, seed: int) -> Operands:
    shape = ARRAY_BYTES // jnp.dtype(dtype).itemsize // length, length
    shapes = [shape] + [shape[1:]] * has_weight + [shape] * has_dy
    return tuple(normal(3 * seed + i, each, dtype) for i, each in enumerate(shapes))


def _compare(title: str, ours: Function, xlas: Function, make: Callable[[int], Operands], passes: int) -> None:
    """The op must read or write `passes` arrays the size of x. The copy's time is scaled to as many."""
    rotation = Rotation(make, passes * ARRAY_BYTES / 2e12)
    # XLA copies odd shapes with a slower kernel of its own, so the copy has flat arrays.
    flat = [_operands(ARRAY_BYTES // 4, jnp.float32, False, False, seed) for seed in range(len(rotation.sets))]
    copy = rotation.from_host(jnp.copy)
    programs = {OURS: rotation.compiled(ours), "copy": lambda _: copy(flat), "XLA": rotation.compiled(xlas)}
    results = (jax.tree.leaves(programs[name](rotation.sets)[0]) for name in (OURS, "XLA"))
    for found, expected in zip(*results, strict=True):
        # Both sides are rounded, and the gradient of softmax is that of its rounded result.
        off, bound = float(relative_error(found, expected)), rounding_error(found.dtype) * (1 if passes == 2 else 3)
        require(off <= bound + FLOAT32_ERROR, f"{title}: {OURS} is off by {off}")
    seconds = rotation.seconds(programs, ROUNDS)
    seconds["copy"] *= passes / 2 * rotation.sets[0][0].nbytes / ARRAY_BYTES
    print_row(title, seconds, lambda t: f"{passes * rotation.sets[0][0].nbytes / t / 1e9:.0f}")


def run() -> None:
    print("rows, in GB/s that must be read and written")
    for dtype, length, with_backward in CASES:
        case = f"{'f32' if dtype is jnp.float32 else 'bf16'} {length}"
        for ours, xlas in ((softmax, xla_softmax), (rms_norm, xla_rms_norm)):
            title, make = f"{ours.__name__} {case}", functools.partial(_operands, length, dtype, ours is rms_norm)
            _compare(title, ours, xlas, functools.partial(make, False), passes=2)
            if with_backward:
                our_passes, xlas_passes = (functools.partial(_with_gradients, each) for each in (ours, xlas))
                _compare(f"{title}, grad", our_passes, xlas_passes, functools.partial(make, True), passes=5)
