"""The library's matmul and ragged_dot beside cuBLAS, XLA and Pallas."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from benchmarks.peers import pallas_ragged_dots
from benchmarks.report import OURS, print_row, require, require_clean
from benchmarks.rotation import Rotation
from mosaicgpu.kernels import matmul, ragged_dot
from mosaicgpu.tools.references import normal, product_error, rounding_error, through_cublas

SHAPES = [
    *((size,) * 3 for size in (2048, 4096, 8192)),
    (8192, 8192, 1024),
    (4096, 14336, 4096),
    (4000, 5000, 3000),
    (128, 8192, 8192),
    (16, 28672, 8192),
]
OTHER_SHAPES = [(1024, 1024, 1024), (3072, 3072, 3072), (512, 4096, 4096), (32, 4096, 14336), (768, 768, 16384)]
RAGGED = 16384, 4096, 4096, 16
BF16, FP8 = jnp.bfloat16, jnp.float8_e4m3fn

_normal = jax.jit(normal, static_argnums=(1, 2))


def run() -> None:
    for shapes, title in ((SHAPES, "matmul"), (OTHER_SHAPES, "other shapes")):
        print(f"{title}, bf16, M x N x K, in microseconds")
        ratios = [_dense(*shape) for shape in shapes]
        print(f"  over cuBLAS: geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")
    print("other forms")
    _dense(*SHAPES[1], transpose_b=True)
    for approx in (False, True):
        _epilogue(*SHAPES[1], approx)
    for size in (4096, 8192):
        _eight_bits(size, FP8, None)
        _eight_bits(size, FP8, "highest")
    _eight_bits(4096, jnp.int8, None)
    print("ragged_dot, bf16, M x N x K in groups, in microseconds")
    _ragged(*RAGGED)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"


def _rotation(a_shape: tuple[int, ...], b_shape: tuple[int, ...], dtype: Any, flops: float, *others: Any) -> Rotation:
    def draw(seed: int, shape: tuple[int, ...]) -> jax.Array:
        return _normal(seed, shape, dtype) if dtype != jnp.int8 else (32 * _normal(seed, shape, BF16)).astype(dtype)

    nbytes = jnp.dtype(dtype).itemsize
    guess = max(flops * nbytes / 1400e12, (np.prod(a_shape) + np.prod(b_shape)) * nbytes / 3e12, 5e-6)
    return Rotation(lambda seed: (draw(2 * seed, a_shape), draw(2 * seed + 1, b_shape), *others), guess)


def _ours(op: Callable[..., jax.Array], rotation: Rotation) -> Callable[..., Any]:
    require_clean(mg.compile(op, *rotation.sets[0]))
    return rotation.compiled(op)


def _cublas(op: Callable[..., jax.Array], rotation: Rotation) -> Callable[..., Any]:
    return through_cublas(rotation.program(op), rotation.sets)


def _dense(m: int, n: int, k: int, *, transpose_b: bool = False) -> float:
    title = f"{m}x{n}x{k}{' b[N,K]' * transpose_b}"
    rotation = _rotation((m, k), (n, k) if transpose_b else (k, n), BF16, 2 * m * n * k)
    programs = {
        OURS: _ours(functools.partial(matmul, transpose_b=transpose_b), rotation),
        "cuBLAS": _cublas(lambda a, b: a @ (b.T if transpose_b else b), rotation),
    }
    a, b = rotation.sets[0]
    for name, program in programs.items():
        error = product_error(program(rotation.sets)[0], a, b.T if transpose_b else b)
        require(error <= rounding_error(BF16), f"{title}: {name} is wrong by {error:.1e}")
    seconds = rotation.seconds(programs)
    print_row(title, seconds, _microseconds, f"{2e-12 * m * n * k / seconds[OURS]:.0f} TFLOP/s")
    return seconds["cuBLAS"] / seconds[OURS]


def _epilogue(m: int, n: int, k: int, approx: bool) -> None:
    def activate(sums: jax.Array, bias: jax.Array) -> jax.Array:
        return jax.nn.gelu(sums + bias)

    ours = functools.partial(matmul, epilogue=activate, approx=approx)
    title = f"{m}x{n}x{k} bias, GELU{', approx' * approx}"
    rotation = _rotation((m, k), (k, n), BF16, 2 * m * n * k, normal(9, (n,), BF16))
    programs = {
        OURS: rotation.compiled(lambda a, b, bias: ours(a, b, epilogue_args=[bias])),
        "cuBLAS": _cublas(lambda a, b, bias: activate(a @ b, bias), rotation),
    }
    found, theirs = (program(rotation.sets)[0].astype(jnp.float32) for program in programs.values())
    require(bool(jnp.allclose(found, theirs, rtol=4 * rounding_error(BF16), atol=0.1)), f"{title}: the results differ")
    print_row(title, rotation.seconds(programs), _microseconds)


def _eight_bits(size: int, dtype: Any, precision: str | None) -> None:
    """fp8 sums lose bits on both sides, so our error is held to that of cuBLAS."""
    title, out_dtype = (
        f"{size}^3 {'fp8' if dtype == FP8 else 'int8'} {precision or ''}",
        BF16 if dtype == FP8 else jnp.int32,
    )
    rotation = _rotation((size, size), (size, size), dtype, 2 * size**3)

    def in_xla(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.einsum("mk,nk->mn", a, b, precision=precision, preferred_element_type=out_dtype)

    programs = {
        OURS: _ours(functools.partial(matmul, transpose_b=True, precision=precision), rotation),
        "cuBLAS": _cublas(in_xla, rotation),
    }
    if dtype == FP8 and precision is None:
        programs["XLA's choice"] = rotation.compiled(in_xla)
    a, b = rotation.sets[0]
    errors = {name: product_error(program(rotation.sets)[0], a, b.T) for name, program in programs.items()}
    require(errors[OURS] <= 1.05 * errors["cuBLAS"], f"{title}: the errors are {errors}")
    seconds = rotation.seconds(programs)
    notes = f"{2e-12 * size**3 / seconds[OURS]:.0f} TOP/s", "errors " + " ".join(f"{e:.4f}" for e in errors.values())
    print_row(title, seconds, _microseconds, *notes)


def _ragged(m: int, n: int, k: int, groups: int) -> None:
    random = np.random.default_rng(0)
    sizes = {"even": np.full(groups, m // groups), "uneven": random.multinomial(m, random.dirichlet([2] * groups))}
    rotation = _rotation((m, k), (groups, k, n), BF16, 2 * m * n * k, jnp.int32(sizes["even"]))
    programs = {OURS: _ours(ragged_dot, rotation)}
    programs |= {name: rotation.compiled(op) for name, op in pallas_ragged_dots().items()}
    dense = [(x, w[0]) for x, w, _ in rotation.sets]
    cublas = through_cublas(rotation.program(jnp.matmul), dense)
    for kind, each in sizes.items():
        rotation.sets = [(x, w, jnp.int32(each)) for x, w, _ in rotation.sets]
        (x, w, _), ends = rotation.sets[0], np.cumsum(each)
        for name, program in programs.items():
            result = program(rotation.sets)[0]
            for group in (0, groups - 1):
                rows = slice(ends[group] - each[group], ends[group])
                error = product_error(result[rows], x[rows], w[group])
                require(error <= rounding_error(BF16), f"ragged_dot: {name} is wrong by {error:.1e}")
        seconds = rotation.seconds({**programs, "dense cuBLAS": lambda _: cublas(dense)}, rounds=7)
        pallas = min(seconds.pop(name) for name in programs if name != OURS)
        print_row(f"{m}x{n}x{k} in {groups} {kind}", {**seconds, "Pallas": pallas}, _microseconds)
