from __future__ import annotations

import argparse
import os
import sys

import jax

from benchmarks import (
    attention,
    bandwidth,
    blocks,
    cold_start,
    launch,
    matmul,
    partition,
    rows,
    scaled,
    scaling,
    simulator,
)
from benchmarks.report import WrongResult

BENCHMARKS = {
    "matmul": matmul.run,
    "rows": rows.run,
    "scaled": scaled.run,
    "partition": partition.run,
    "attention": attention.run,
    "bandwidth": bandwidth.run,
    "blocks": blocks.run,
    "compile": cold_start.run,
    "scaling": scaling.run,
    "launch": launch.run,
    "simulator": simulator.run,
}
WITHOUT_GPU = ("compile", "scaling", "simulator")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="the one to run; left out, all run")
    name = parser.parse_args().name
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Cold starts run in processes of their own.
    os.environ["MOSAICGPU_CACHE"] = "off"  # Or `scaling` would time the cache. `compile` has one of its own.
    device = jax.devices()[0]
    if device.platform != "gpu" and name not in WITHOUT_GPU:
        print(f"All benchmarks but {', '.join(WITHOUT_GPU)} need a Hopper GPU, and JAX sees none.", file=sys.stderr)
        return 2
    print(f"{device.device_kind}, JAX {jax.__version__}. Normal random inputs, contenders alternating, medians.")
    try:
        for run in [BENCHMARKS[name]] if name else BENCHMARKS.values():
            run()
    except WrongResult as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
