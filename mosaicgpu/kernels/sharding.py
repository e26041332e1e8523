"""Gives the library's operands and results the types that they need on a mesh."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax


def spec_of(x: jax.Array) -> tuple[Any, ...]:
    """The explicit mesh axes over which each axis is sharded."""
    spec = tuple(jax.typeof(x).sharding.spec)
    return spec + (None,) * (x.ndim - len(spec))


def resharded(x: jax.Array, spec: Sequence[Any], *neighbours: jax.Array) -> jax.Array:
    """XLA cannot split a kernel. Over a mesh with explicit axes, types have to say so, or gradients would not match.

    A kernel's result may have no mesh, and then takes that of its `neighbours`.
    """
    if not any(spec) and not any(spec_of(x)):
        return x
    sharding = next(s for s in (jax.typeof(each).sharding for each in (x, *neighbours)) if not s.mesh.empty)
    return jax.sharding.reshard(x, sharding.update(spec=jax.P(*spec)))


def whole_and_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Unsharded, and under `shard_map` all varying over the same axes.

    The transpose of that cast sums the gradients of an operand that the shards have in common.
    """
    whole = [resharded(x, ()) for x in arrays]
    axes = [jax.typeof(x).manual_axis_type.varying for x in whole]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, new, to="varying") if new else x for x, new in zip(whole, missing, strict=True)]
