"""A simulated matmul beside Pallas's GPU interpret mode, and how its time and memory grow. It needs no GPU."""

from __future__ import annotations

import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers import interpreted_pallas_matmul
from benchmarks.report import require
from mosaicgpu.kernels import matmul
from mosaicgpu.tools.references import rounding_error

ROOT = Path(__file__).parents[1]
SHAPE, ROUNDS = (1024, 1024, 1024), 3
LARGER = [(2048, 2560, 2048), (1024, 1024, 10240)]  # Ten times the work: more tiles, and a longer K.

Maker = Callable[[], Callable[[jax.Array, jax.Array], jax.Array]]
KERNELS: dict[str, Maker] = {
    "mg.kernels.matmul": lambda: matmul,
    "examples/matmul.py": lambda: runpy.run_path(str(ROOT / "examples" / "matmul.py"))["matmul"],
}
PEERS: dict[str, Maker] = {
    "Pallas, one warpgroup": lambda: interpreted_pallas_matmul(producer=False),
    "Pallas, with a producer": lambda: interpreted_pallas_matmul(producer=True),
    "Pallas, the library's tiles": lambda: interpreted_pallas_matmul(producer=False, bm=64, bn=128, stages=8),
}
# The fastest form of Pallas that takes as many steps as each kernel.
LIKE = {"mg.kernels.matmul": "Pallas, the library's tiles", "examples/matmul.py": "Pallas, one warpgroup"}


class Cost(NamedTuple):
    first: float  # Seconds to trace, compile and run.
    repeat: float
    peak: float  # MiB resident, by the end of the first call.
    added: float  # The part of `peak` that the first call added.


class PeerFailed(Exception):
    pass


def run() -> None:
    print(f"matmul {SHAPE[0]}^3 on the CPU with race checks, in seconds, and our speed over Pallas's with like tiles")
    costs = _side_by_side()
    for name, cost in costs.items():
        first, repeat = f"{cost.first:6.2f}", f"{cost.repeat:6.2f}"
        if (peer := costs.get(LIKE.get(name, ""))) is not None:
            first += f" ({peer.first / cost.first:.2f}x)"
            repeat += f" ({peer.repeat / cost.repeat:.2f}x)"
        print(f"  {name:<30}first call {first:<17}repeat {repeat}", flush=True)

    print("growth with the work, M x N x K: a repeat call, the process's peak memory, and what one call adds to it")
    for name in KERNELS:
        print(f"  {name}")
        base = costs[name]
        for shape in [SHAPE, *LARGER]:
            cost = base if shape == SHAPE else _in_new_process(name, shape)
            print(
                f"    {'x'.join(map(str, shape)):<18}{math.prod(shape) / math.prod(SHAPE):2.0f}x work"
                f"{cost.repeat:9.2f} s {cost.repeat / base.repeat:4.1f}x"
                f"{cost.peak:8.0f} MiB {cost.peak / base.peak:4.1f}x"
                f"{cost.added:+8.0f} MiB {cost.added / base.added:4.1f}x",
                flush=True,
            )


def _side_by_side() -> dict[str, Cost]:
    rounds: dict[str, list[Cost]] = {name: [] for name in KERNELS | PEERS}
    for _ in range(ROUNDS):
        for name in list(rounds):
            try:
                rounds[name].append(_in_new_process(name, SHAPE))
            except PeerFailed as error:
                print(f"  {name:<30}not measured: JAX {jax.__version__} as installed cannot run it ({error})")
                del rounds[name]
    return {name: Cost(*map(statistics.median, zip(*each, strict=True))) for name, each in rounds.items()}


def _in_new_process(name: str, shape: tuple[int, int, int]) -> Cost:
    command = [sys.executable, "-m", __name__, name, *map(str, shape)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_TRACEBACK_FILTERING": "off"}
    child = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)
    if child.returncode and name in PEERS:
        raise PeerFailed(child.stderr.strip().rpartition("\n")[2])
    require(child.returncode == 0, f"{name} failed:\n{child.stderr}")
    error, cost = json.loads(child.stdout.splitlines()[-1])
    require(error <= rounding_error(jnp.bfloat16), f"{name} is wrong by {error:.1e} at {shape}")
    return Cost(*cost)


def _peak_mib() -> float:
    """`ru_maxrss` would start from the parent's peak. Without Linux's /proc there is no figure."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024 if status.exists() else math.nan


def _measure(name: str, m: int, n: int, k: int) -> tuple[float, Cost]:
    """The distance from NumPy's product, and the cost. Imports and the start of JAX's backend are left out for all."""
    jax.config.update("jax_enable_compilation_cache", False)
    function = jax.jit((KERNELS | PEERS)[name]())
    random = np.random.default_rng(0)
    # Made row by row, so that no float32 copy raises the peak.
    a, b = (
        np.fromiter((random.normal(size=cols) for _ in range(rows)), np.dtype((jnp.bfloat16, cols)), rows)
        for rows, cols in ((m, k), (k, n))
    )
    operands = jax.block_until_ready(jax.device_put((a, b)))

    def call() -> tuple[float, np.ndarray]:
        start = time.perf_counter()
        result = np.asarray(function(*operands))
        return time.perf_counter() - start, result

    before = _peak_mib()
    first, result = call()
    peak = _peak_mib()
    repeat, again = call()
    exact = a.astype(np.float32) @ b.astype(np.float32)
    error = np.max(abs(np.array([result, again], np.float32) - exact) / np.maximum(abs(exact), math.sqrt(k)))
    return float(error), Cost(first, repeat, peak, peak - before)


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], *map(int, sys.argv[2:]))))
