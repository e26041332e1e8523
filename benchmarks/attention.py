"""The attention example beside cuDNN."""

from __future__ import annotations

import functools
import runpy
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from benchmarks.report import OURS, print_row, require
from mosaicgpu.tools.timing import median_seconds, normal

EXAMPLE = Path(__file__).parents[1] / "examples" / "attention.py"
SHAPE = (4, 4096, 16, 128)


def run() -> None:
    print("causal attention, batch x length x heads x depth, in TFLOP/s")
    example = runpy.run_path(str(EXAMPLE))
    for dtype in (jnp.bfloat16, jnp.float16):
        _case(example, dtype)


def _case(example: dict[str, Any], dtype: Any) -> None:
    title = f"{'x'.join(map(str, SHAPE))} {jnp.dtype(dtype).name.replace('loat', '')}"
    inputs = [normal(seed, SHAPE, dtype) for seed in range(3)]
    (kernel,) = mg.compile(example["attention"], *inputs)
    require(not kernel.spill_bytes and not kernel.warnings, f"{title}: {kernel.spill_bytes} B spill, {kernel.warnings}")
    cudnn = functools.partial(jax.nn.dot_product_attention, is_causal=True, implementation="cudnn")
    contenders = {OURS: jax.jit(example["attention"]), "cuDNN": jax.jit(cudnn)}

    # The last head is held to float64, and all others to cuDNN.
    ours, theirs = (np.asarray(function(*inputs), np.float32) for function in contenders.values())
    exact = example["reference"](*(x[-1:, :, -1:] for x in inputs))
    error, peers = (abs(found[-1:, :, -1:] - exact).max() for found in (ours, theirs))
    require(error <= 2 * peers, f"{title}: the error is {error:.1e}, and cuDNN's is {peers:.1e}")
    apart = (abs(ours - theirs) / np.maximum(abs(theirs), 1)).max()
    require(apart <= 2 * float(jnp.finfo(dtype).eps), f"{title}: the result is {apart:.1e} from cuDNN's")

    batch, length, heads, depth = SHAPE
    operations = 2 * batch * heads * length**2 * depth  # Two products, of which the mask leaves half.
    print_row(title, median_seconds(contenders, inputs, rounds=21), lambda s: f"{1e-12 * operations / s:.0f}")
