"""What one tiny jitted call costs from Python, beside an op of XLA's own."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from benchmarks.report import OURS, print_row, require
from mosaicgpu.tools.references import normal
from mosaicgpu.tools.timing import median_seconds

ARRAY = jax.ShapeDtypeStruct((128,), jnp.float32)


@mg.kernel(out_shape=ARRAY)
def add_one(x: mg.Ref, out: mg.Ref) -> None:
    out[...] = x[...] + 1


@mg.kernel(out_shape=ARRAY)
def add_one_by_tma(x: mg.Ref, out: mg.Ref) -> None:
    staged, landed = mg.smem(mg.Buffer(x.shape, x.dtype)), mg.Barrier()
    mg.tma.load(x, staged, landed)
    landed.wait()
    staged[...] += 1
    mg.tma.store(staged, out)
    mg.tma.store_wait(0, reads_only=True)


def run() -> None:
    print("one tiny jitted call, in microseconds")
    x = normal(0, ARRAY.shape, ARRAY.dtype)
    for title, kernel in (("plain loads", add_one), ("two tensor maps", add_one_by_tma)):
        contenders = {OURS: jax.jit(kernel), "XLA": jax.jit(lambda x: x + 1)}
        for name, function in contenders.items():
            require(np.array_equal(function(x), np.asarray(x) + 1), f"{title}: {name} is wrong")
        print_row(title, median_seconds(contenders, (x,), calls=2000), lambda t: f"{1e6 * t:.1f}")
