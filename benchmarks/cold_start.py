"""The time to trace, compile and first run a matmul, each in a new process."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks.peers import pallas_matmul
from benchmarks.report import OURS, print_row, require
from mosaicgpu.kernels import matmul
from mosaicgpu.tools.timing import normal, product_error, rounding_error

SIZE, ROUNDS = 4096, 3


def run() -> None:
    print("cold trace, compile and first call, in seconds")
    times: dict[str, list[float]] = {OURS: [], "Pallas": []}
    for _ in range(ROUNDS):
        for name, each in times.items():
            command = [sys.executable, "-m", __name__, name]
            child = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=300)
            require(child.returncode == 0, f"{name} failed:\n{child.stderr}")
            each.append(float(child.stdout.split()[-1]))
    print_row(f"matmul {SIZE}^3", {name: statistics.median(each) for name, each in times.items()}, "{:.2f}".format)


def _measure(name: str) -> float:
    """Imports and the start of JAX's backend are left out for both."""
    jax.config.update("jax_enable_compilation_cache", False)
    function = jax.jit(matmul) if name == OURS else jax.jit(pallas_matmul())
    a, b = jax.block_until_ready([normal(seed, (SIZE, SIZE), jnp.bfloat16) for seed in (0, 1)])
    start = time.perf_counter()
    result = jax.block_until_ready(function(a, b))
    seconds = time.perf_counter() - start
    require(product_error(result, a, b) <= rounding_error(a.dtype), f"{name} gives a wrong product")
    return seconds


if __name__ == "__main__":
    print(_measure(sys.argv[1]))
