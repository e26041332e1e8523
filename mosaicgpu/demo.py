"""Runs the library's matmul under `jax.jit`: a large one on the GPU, or else a small one in the simulator."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from mosaicgpu.kernels import matmul
from mosaicgpu.runtime.devices import default_gpu, target_of
from mosaicgpu.tools.references import normal, product_error, rounding_error, through_cublas
from mosaicgpu.tools.timing import median_seconds


def run_demo() -> int:
    """Gives the exit status: 0 if the product is right."""
    gpu = default_gpu()
    device = gpu if gpu is not None and target_of(gpu) else jax.devices("cpu")[0]
    on_card = device is gpu
    m, n, k = (4096, 4096, 4096) if on_card else (384, 256, 512)
    print(f"mosaicgpu.kernels.matmul under jax.jit: bf16[{m},{k}] @ bf16[{k},{n}]", flush=True)
    with jax.default_device(device):
        a, b, ours = normal(0, (m, k), jnp.bfloat16), normal(1, (k, n), jnp.bfloat16), jax.jit(matmul)
        error, bound = product_error(ours(a, b), a, b), rounding_error(jnp.bfloat16)
        if on_card:
            print(f"  ran on   {device.device_kind}")
        else:
            reason = "JAX sees no GPU" if gpu is None else f"the {gpu.device_kind} is neither Hopper nor Blackwell"
            print(f"  ran on   the CPU, in the PTX simulator ({reason})")
        right = error <= bound
        verdict = "right" if right else "WRONG"
        print(f"  error    at most {error:.1e} of a float32 product: {verdict} (one bf16 step is {bound:.1e})")
        if on_card:
            seconds = median_seconds({"ours": ours, "cuBLAS": through_cublas(jnp.dot, a, b)}, (a, b))
            rate, peer = (2e-12 * m * n * k / seconds[name] for name in ("ours", "cuBLAS"))
            print(f"  speed    {rate:.0f} TFLOP/s, {rate / peer:.2f} times cuBLAS's {peer:.0f}")
    return 0 if right else 1
