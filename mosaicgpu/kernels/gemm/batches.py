"""Batches that broadcast, with no copies."""

from __future__ import annotations

import math
from typing import Any

import jax


def stacked(x: jax.Array) -> jax.Array:
    """With its batch as one axis."""
    return x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def item_of(own: tuple[int, ...], batch: tuple[int, ...], item: Any) -> Any:
    """Which matrix of a batch of shape `own` stands for `item` of `batch`, which has the same rank."""
    if own == batch:
        return item
    parts = (
        item // math.prod(batch[axis + 1 :]) % size * math.prod(own[axis + 1 :])
        for axis, size in enumerate(own)
        if size > 1
    )
    return sum(parts)
