"""The sizes and options of one call."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

import mosaicgpu as mg
from mosaicgpu.kernels.hardware import WARPGROUP_ROWS

ARCH = "sm_90a"
DEPTHS = (64, 128, 256)
ROWS = WARPGROUP_ROWS  # The queries, or keys, that one consumer takes.


class Options(NamedTuple):
    scale: float
    is_causal: bool
    multiprocessors: int


@dataclass(frozen=True)
class Problem:
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    depth: int  # One of `DEPTHS`. The arrays' own may be less: TMA reads zeros past it, and stores nothing there.
    dtype: Any
    scale: float  # Positive, so that it keeps the order of the scores.
    is_causal: bool
    multiprocessors: int

    @classmethod
    def of(cls, q: jax.Array, k: jax.Array, options: Options) -> Problem:
        (batch, queries, heads, own_depth), (_, keys, kv_heads, _) = q.shape, k.shape
        depth = next(depth for depth in DEPTHS if depth >= own_depth)
        return cls(batch, queries, keys, heads, kv_heads, depth, q.dtype, *options)

    @property
    def group(self) -> int:
        """The query heads that share one head of keys and values."""
        return self.heads // self.kv_heads

    @property
    def exponent_scale(self) -> float:
        """The hardware's exponential is exp2."""
        return self.scale * math.log2(math.e)

    def tile(self, rows: int) -> mg.Buffer:
        return mg.Buffer.swizzled((rows, self.depth), self.dtype)

    def rows(self, array: mg.Ref, batch: Any, head: Any, first: Any, count: int) -> mg.Ref:
        return array.at[batch, mg.ds(first, count), head, mg.ds(0, self.depth)]
