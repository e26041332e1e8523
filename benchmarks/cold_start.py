"""The time to build and first run a matmul in a new process, with an empty compile cache and with a filled one."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from benchmarks.peers import pallas_matmul
from benchmarks.report import OURS, print_row, require
from mosaicgpu.kernels import matmul
from mosaicgpu.tools.references import normal, product_error, rounding_error

SIZE, ROUNDS = 4096, 3
CUBIN, PALLAS = "cubin", "Pallas"


def run() -> None:
    has_gpu = jax.default_backend() == "gpu"
    print(f"matmul {SIZE}^3 in a new process, in seconds")
    _cold_and_cached("mg.compile to a cubin", CUBIN)
    # Simulating a product of this size would take minutes.
    ours = _cold_and_cached("jit to a first result" if has_gpu else "jit to an executable", OURS)
    if has_gpu:
        pallas = statistics.median(sum(_in_new_process(PALLAS, None).values()) for _ in range(ROUNDS))
        print_row("cold, beside a peer", {OURS: ours, PALLAS: pallas}, "{:.2f}".format)


def _cold_and_cached(title: str, name: str) -> float:
    pairs = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([_in_new_process(name, cache) for _ in range(2)])
    cold, cached = (statistics.median(sum(steps.values()) for steps in runs) for runs in zip(*pairs, strict=True))
    print(f"  {title:<28}cold {cold:.3f}   cached {cached:.3f}   ({cold / cached:.1f}x)")
    for label, runs in zip(("cold", "cached"), zip(*pairs, strict=True), strict=True):
        print(f"    {label:<26}{_by_step(runs)}", flush=True)
    return cold


def _by_step(runs: Sequence[Mapping[str, float]]) -> str:
    return "   ".join(f"{step} {statistics.median(steps[step] for steps in runs):.3f}" for step in runs[0])


def _in_new_process(name: str, cache: str | None) -> dict[str, float]:
    settings = {"MOSAICGPU_CACHE": "on" if cache else "off", "MOSAICGPU_CACHE_DIR": cache or ""}
    command, root = [sys.executable, "-m", "benchmarks.cold_start", name], Path(__file__).parents[1]
    child = subprocess.run(command, cwd=root, env=os.environ | settings, capture_output=True, text=True, timeout=300)
    require(child.returncode == 0, f"{name} failed:\n{child.stderr}")
    return dict(json.loads(child.stdout.splitlines()[-1]))


def _measure(name: str) -> dict[str, float]:
    """The seconds of each step. Imports and the start of JAX's backend are left out, and JAX's own cache is off."""
    jax.config.update("jax_enable_compilation_cache", False)
    function, seconds = jax.jit(pallas_matmul() if name == PALLAS else matmul), {}
    a, b = jax.block_until_ready([normal(seed, (SIZE, SIZE), jnp.bfloat16) for seed in (0, 1)])

    def timed(step: str, work: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = work()
        seconds[step] = time.perf_counter() - start
        return result

    if name == CUBIN:
        (kernel,) = timed("trace", lambda: mg.compile(matmul, a, b))
        require(len(timed("build", lambda: kernel.cubin)) > 0, "the cubin is empty")
        return seconds
    traced = timed("trace", lambda: function.trace(a, b))
    program = timed("XLA", timed("build", traced.lower).compile)
    if jax.default_backend() == "gpu":
        result = timed("first run", lambda: jax.block_until_ready(program(a, b)))
        require(product_error(result, a, b) <= rounding_error(a.dtype), f"{name} gives a wrong product")
    return seconds


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if sys.argv[1:]:
        print(json.dumps(_measure(sys.argv[1])))
    else:
        run()
