"""Attention and its gradients in float64, and how far from them a kernel may be."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.kernels.flash.problem import Options, Problem
from tests.support import bf16, spec, with_gradients

NAMES = "out", "dq", "dk", "dv"
H100 = 132  # Its multiprocessors.


class Sizes(NamedTuple):
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    depth: int

    def specs(self, dtype=bf16):
        """q, k, v, and the gradient of the result."""
        q, k = (self.batch, self.queries, self.heads, self.depth), (self.batch, self.keys, self.kv_heads, self.depth)
        return [spec(shape, dtype) for shape in (q, k, k, q)]

    def inputs(self, dtype=bf16):
        random = np.random.default_rng(0)
        return [random.normal(size=x.shape).astype(dtype) for x in self.specs(dtype)]

    def problem(self, is_causal, blocks=H100, dtype=bf16):
        return Problem.of(*self.specs(dtype)[:2], Options(self.depth**-0.5, is_causal, blocks))

    def __str__(self):
        return "x".join(map(str, self))


def _by_head(x, group=1):
    return np.asarray(x, np.float64).swapaxes(-2, -3).repeat(group, axis=-3)


def _scores(q, k, is_causal, scale):
    scores = scale * _by_head(q) @ _by_head(k, q.shape[-2] // k.shape[-2]).mT
    return np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if is_causal else scores


def logs_of(q, k, is_causal):
    """The log2 of each row's sum of exponentials, which the forward pass keeps for the backward one."""
    return np.log2(np.exp(_scores(q, k, is_causal, q.shape[-1] ** -0.5)).sum(axis=-1))


def reference(q, k, v, d_out, is_causal=False, scale=None):
    """For each of `NAMES`, the exact array, and the size of each element together with that of its terms."""
    group, scale = q.shape[-2] // k.shape[-2], q.shape[-1] ** -0.5 if scale is None else scale
    scores = _scores(q, k, is_causal, scale)
    q, k, v, d_out = _by_head(q), _by_head(k, group), _by_head(v, group), _by_head(d_out)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    out, d_weights = weights @ v, d_out @ v.mT
    d_scores = scale * weights * (d_weights - (out * d_out).sum(axis=-1, keepdims=True))

    def per_kv_head(x):
        return x.reshape(*x.shape[:-3], -1, group, *x.shape[-2:]).sum(axis=-3)

    def terms(left, right):
        return np.sqrt(left**2 @ right**2)

    # The gradient of the scores also takes a row's rounded result, whose error is then the same for all its keys.
    of_row = abs(scale) * weights * np.linalg.norm((abs(out) + terms(weights, v)) * d_out, axis=-1, keepdims=True)
    exact = out, d_scores @ k, per_kv_head(d_scores.mT @ q), per_kv_head(weights.mT @ d_out)
    sizes = (
        terms(weights, v),
        terms(d_scores, k) + abs(of_row @ k),
        per_kv_head(terms(abs(d_scores.mT) + of_row.mT, q)),
        per_kv_head(terms(weights.mT, d_out)),
    )
    return [(x.swapaxes(-2, -3), (abs(x) + size).swapaxes(-2, -3)) for x, size in zip(exact, sizes, strict=True)]


def assert_close(results, expected):
    """Weights, their gradients and the results are each rounded once to 16 bits."""
    for name, found, (exact, size) in zip(NAMES, results, expected, strict=False):
        assert found.shape == exact.shape, name
        info = jnp.finfo(found.dtype)
        bound = 2 * float(info.eps) * size + 8 * float(info.smallest_subnormal) + 1e-30
        excess = abs(np.asarray(found, np.float64) - exact) / bound
        assert excess.max() <= 1, f"{name} is {excess.max():.2f} times its bound from the truth"


def check(attend, inputs, **options):
    """With four inputs, the gradients too."""
    results = jax.jit(with_gradients(attend) if len(inputs) == 4 else lambda *x: [attend(*x)])(*inputs)
    assert {x.dtype for x in results} == {inputs[0].dtype}
    assert_close(results, reference(*inputs[:3], inputs[3] if len(inputs) == 4 else inputs[0], **options))
