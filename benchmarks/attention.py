"""The library's attention beside cuDNN and Pallas."""

from __future__ import annotations

import functools
import runpy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg
from benchmarks.peers import pallas_attentions
from benchmarks.report import OURS, print_row, require
from mosaicgpu.kernels import attention
from mosaicgpu.tools.references import normal
from mosaicgpu.tools.timing import median_seconds

EXAMPLE = Path(__file__).parents[1] / "examples" / "attention.py"
WITH_GRADIENTS = 3.5  # The backward pass has five products where the forward pass has two.


class Case(NamedTuple):
    batch: int
    queries: int
    heads: int
    depth: int
    is_causal: bool = False
    keys: int | None = None
    kv_heads: int | None = None

    @property
    def title(self) -> str:
        lengths = f"{self.queries}/{self.keys}" if self.keys else self.queries
        heads = f"{self.heads}/{self.kv_heads}" if self.kv_heads else self.heads
        return f"{self.batch}x{lengths}x{heads}x{self.depth}" + " causal" * self.is_causal

    @property
    def operations(self) -> float:
        """Of the forward pass's two products. A causal mask leaves half of a square."""
        scores = self.batch * self.heads * self.queries * (self.keys or self.queries)
        return 4 * scores * self.depth / (1 + self.is_causal)

    def inputs(self, dtype: Any) -> list[jax.Array]:
        """q, k, v, and the gradient of the result."""
        q = self.batch, self.queries, self.heads, self.depth
        k = self.batch, self.keys or self.queries, self.kv_heads or self.heads, self.depth
        return [normal(seed, shape, dtype) for seed, shape in enumerate((q, k, k, q))]


SQUARE = [Case(4, 4096, 16, 128), Case(1, 16384, 16, 128), Case(4, 4096, 32, 64)]
PLAIN_AND_CAUSAL = [case._replace(is_causal=is_causal) for case in SQUARE for is_causal in (False, True)]
EXAMPLE_CASE = PLAIN_AND_CAUSAL[1]
TRAINING = [
    *PLAIN_AND_CAUSAL[:2],
    *PLAIN_AND_CAUSAL[4:],
    Case(4, 4096, 8, 256, True),
    Case(16, 1024, 16, 128, True),
    Case(1, 8192, 32, 128, True, kv_heads=8),
    Case(2, 4096, 16, 128, True, kv_heads=1),
    Case(3, 3000, 10, 128, keys=5000),
]


def run() -> None:
    print("attention, batch x queries/keys x heads/kv heads x depth, in TFLOP/s\n forward, f16")
    for case in PLAIN_AND_CAUSAL:
        inputs = case.inputs(jnp.float16)[:3]
        _compare(case, inputs, _other_kernels(case, inputs))
    for title, operands in (("forward", 3), ("forward and backward", 4)):
        print(f" {title}, bf16")
        for case in TRAINING:
            _compare(case, case.inputs(jnp.bfloat16)[:operands], {})


def _cudnn(case: Case, **options: Any) -> Callable[..., jax.Array]:
    return functools.partial(jax.nn.dot_product_attention, is_causal=case.is_causal, implementation="cudnn", **options)


def _results(attend: Callable[..., jax.Array]) -> Callable[..., list[jax.Array]]:
    """Gives the result, and with a fourth operand, the three gradients too."""

    def results(q: jax.Array, k: jax.Array, v: jax.Array, d_out: jax.Array | None = None) -> list[jax.Array]:
        if d_out is None:
            return [attend(q, k, v)]
        out, pull_back = jax.vjp(attend, q, k, v)
        return [out, *pull_back(d_out)]

    return jax.jit(results)


def _other_kernels(case: Case, inputs: Sequence[jax.Array]) -> Mapping[str, Callable[..., jax.Array]]:
    kernels = {name: jax.jit(kernel) for name, kernel in pallas_attentions(case.depth, case.is_causal).items()}
    expected = dict.fromkeys(kernels, jax.jit(_cudnn(case, scale=1.0))(*inputs))  # Pallas's kernel has no scale.
    if case == EXAMPLE_CASE:
        kernels["example"] = jax.jit(runpy.run_path(str(EXAMPLE))["attention"])
        expected["example"] = jax.jit(_cudnn(case))(*inputs)
    for name, kernel in kernels.items():
        _require_agreement(f"{case.title}, {name}", kernel(*inputs), expected[name])
    return kernels


def _compare(case: Case, inputs: Sequence[jax.Array], others: Mapping[str, Callable[..., Any]]) -> None:
    ours, cudnn = _results(functools.partial(attention, is_causal=case.is_causal)), _results(_cudnn(case))
    warnings = [warning for kernel in mg.compile(ours, *inputs) for warning in kernel.warnings]
    require(not warnings, f"{case.title}: {warnings}")

    worst = 0.0
    results = zip(("out", "dq", "dk", "dv"), ours(*inputs), cudnn(*inputs), _exact(case, *inputs), strict=False)
    for name, found, theirs, exact in results:
        _require_agreement(f"{case.title}, {name}", found, theirs)
        ratio = float(np.max(np.divide(_errors(found, exact), _errors(theirs, exact))))
        require(ratio <= 2, f"{case.title}: the error of {name} is {ratio:.2f} times cuDNN's")
        worst = max(worst, ratio)

    seconds = median_seconds({OURS: ours, "cuDNN": cudnn, **others}, inputs, rounds=11)
    operations = case.operations * (WITH_GRADIENTS if len(inputs) == 4 else 1)
    print_row(case.title, seconds, lambda s: f"{1e-12 * operations / s:.0f}", f"error {worst:.2f} of cuDNN's")


# Tuning the reference would take far longer than running it.
@functools.partial(jax.jit, static_argnums=0, compiler_options={"xla_gpu_autotune_level": 0})
def _exact(case: Case, *inputs: jax.Array) -> list[jax.Array]:
    """In float32, for the last item's last head of keys and the heads of queries that share it."""
    corners = (x[-1:, :, -x.shape[2] // inputs[1].shape[2] :].astype(jnp.float32) for x in inputs)
    with jax.default_matmul_precision("highest"):
        return _results(functools.partial(jax.nn.dot_product_attention, is_causal=case.is_causal))(*corners)


def _errors(found: jax.Array, exact: jax.Array) -> tuple[float, float]:
    """The greatest, and the root mean square."""
    errors = abs(np.asarray(found[-1:, :, -exact.shape[2] :], np.float64) - np.asarray(exact))
    return errors.max(), np.sqrt(np.mean(errors**2))


def _require_agreement(title: str, found: jax.Array, theirs: jax.Array) -> None:
    units = float(_units_apart(found, theirs))
    require(units <= 4, f"{title}: {units:.1f} units in the last place from cuDNN's")


@jax.jit
def _units_apart(found: jax.Array, theirs: jax.Array) -> jax.Array:
    """Measured on the greatest element of each head."""
    apart = abs(found.astype(jnp.float32) - theirs).max(axis=(1, 3)) / abs(theirs).max(axis=(1, 3))
    return apart.max() / float(jnp.finfo(found.dtype).eps)
