"""Index arithmetic that plans a call on arrays, and steers its kernel on run-time scalars."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mosaicgpu as mg


def least(a: Any, b: Any) -> Any:
    if isinstance(a, mg.Value) or isinstance(b, mg.Value):
        return mg.minimum(a, b)
    return jnp.minimum(a, b) if isinstance(a, jax.Array) or isinstance(b, jax.Array) else np.minimum(a, b)


def mirrored(index: Any, count: Any, times: Any) -> Any:
    return index + times % 2 * (count - 1 - 2 * index)
