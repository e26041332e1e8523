"""Gives the library's operands the types that gradients need on a mesh."""

from __future__ import annotations

import jax


def resharded(x: jax.Array, spec: jax.P) -> jax.Array:
    """XLA cannot split a kernel. Over a mesh with explicit axes, types have to say so, or gradients would not match."""
    sharding = jax.typeof(x).sharding
    return jax.sharding.reshard(x, sharding.update(spec=spec)) if any(spec) or any(sharding.spec) else x


def whole_and_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Unsharded, and under `shard_map` all varying over the same axes.

    The transpose of that cast sums the gradients of an operand that the shards have in common.
    """
    whole = [resharded(x, jax.P()) for x in arrays]
    axes = [jax.typeof(x).manual_axis_type.varying for x in whole]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, new, to="varying") if new else x for x, new in zip(whole, missing, strict=True)]
