"""The arguments of one call of a tuned function: what tells it from other calls, and arrays to try it on."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.tools.tuning.outcome import TuningError

DISTINCT_DRAWS = 100_003  # Made-up values repeat after this many. It is prime, so that rows differ.


class Call:
    """Arrays are the leaves that are JAX's or NumPy's, or only their types. Every other leaf is static."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._args, self._kwargs = tuple(args), dict(kwargs)
        leaves, structure = jax.tree.flatten((self._args, self._kwargs))
        self._structure: Any = structure
        if any(isinstance(leaf, jax.Ref) for leaf in leaves):
            raise TuningError("A tuned function runs many times, so it cannot take a `jax.Ref`.", hint="pass an array.")
        self.arrays = [leaf for leaf in leaves if _is_array(leaf)]
        self._statics = {i: leaf for i, leaf in enumerate(leaves) if not _is_array(leaf)}
        self._types = tuple((t.shape, t.dtype, t.weak_type) for t in map(jax.typeof, self.arrays))

    @property
    def specs(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(shape, dtype, weak_type=weak) for shape, dtype, weak in self._types]

    def signature(self) -> tuple[Any, ...]:
        for leaf in self._statics.values():
            try:
                hash(leaf)
            except TypeError:
                raise TuningError(
                    f"An argument of a tuned function must be an array or hashable, but one is {type(leaf).__name__}."
                ) from None
        # 1, 1.0 and True are equal but trace differently, and a NaN is not equal to itself.
        statics = tuple((i, type(x), repr(x) if isinstance(x, float) else x) for i, x in self._statics.items())
        return self._structure, self._types, statics

    def described(self) -> dict[str, str]:
        """The same in every process, by each leaf's path."""
        return {
            without_addresses(jax.tree_util.keystr(path, simple=True, separator=".")): _described(leaf)
            for path, leaf in (*jax.tree.leaves_with_path(self._args), *jax.tree.leaves_with_path(self._kwargs))
        }

    def of_arrays(self, function: Callable[..., Any], config: Mapping[str, Any]) -> Callable[..., Any]:
        """`function` in one configuration, taking the arrays alone."""
        structure, statics = self._structure, self._statics  # JAX's caches must not keep the arrays alive.

        def configured(*arrays: Any) -> Any:
            remaining = iter(arrays)
            leaves = [statics[i] if i in statics else next(remaining) for i in range(structure.num_leaves)]
            args, kwargs = jax.tree.unflatten(structure, leaves)
            return function(*args, **kwargs, **config)

        return configured

    @functools.cached_property
    def needs_zeros(self) -> bool:
        return any(not _is_known(array) and _may_index(array.dtype) for array in self.arrays)

    @property
    def is_made_up(self) -> bool:
        return not all(map(_is_known, self.arrays))

    def concrete(self) -> list[jax.Array]:
        """The caller's arrays where their values are known, and made-up ones elsewhere."""
        return [jnp.asarray(x) if _is_known(x) else _made_up(jax.typeof(x), i) for i, x in enumerate(self.arrays)]


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def stable_repr(value: Any) -> str:
    if isinstance(value, frozenset):
        return f"frozenset({sorted(map(stable_repr, value))})"
    return without_addresses(repr(value))


def is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)


def _described(leaf: Any) -> str:
    return f"{jax.typeof(leaf).dtype.name}{list(leaf.shape)}" if _is_array(leaf) else stable_repr(leaf)


def _is_known(array: Any) -> bool:
    return not isinstance(array, jax.core.Tracer | jax.ShapeDtypeStruct)


def _may_index(dtype: Any) -> bool:
    return not is_key(dtype) and not jnp.issubdtype(dtype, jnp.inexact)


def _made_up(like: Any, seed: int) -> jax.Array:
    """Zero is the one index, length and offset that fits any array. Floats are random, as zeros would run faster."""
    shape, dtype = like.shape, like.dtype
    if like.weak_type:  # It was a Python number, and must go on promoting like one.
        return jnp.full(shape, np.asarray(0 if _may_index(dtype) else 1, dtype).item())
    if is_key(dtype):
        return jax.random.split(jax.random.key(seed, impl=jax.random.key_impl(jnp.zeros((), dtype))), shape)
    if _may_index(dtype):
        return jnp.asarray(np.zeros(shape, dtype))
    draws = np.random.default_rng(seed).standard_normal(min(math.prod(shape), DISTINCT_DRAWS))
    is_unsigned = float(jnp.finfo(dtype).min) > 0  # As the scales of a block-scaled product are.
    return jnp.asarray(np.resize((abs(draws) if is_unsigned else draws).astype(dtype), shape))
