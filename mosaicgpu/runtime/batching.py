"""`jax.vmap` of a launch: one launch of the same body, with a grid for each item."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mosaicgpu.dialect.batch import item_stride
from mosaicgpu.dialect.ir import Kernel, Op
from mosaicgpu.dialect.ops import access, control, custom, tma
from mosaicgpu.dialect.ops.descriptors import MAX_RANK
from mosaicgpu.dialect.types import Space
from mosaicgpu.dtypes import bit_width, byte_count
from mosaicgpu.runtime.arguments import untouched
from mosaicgpu.runtime.compiled import CompiledKernel, traced_kernel

Outputs = tuple[jax.ShapeDtypeStruct, ...]
Aliases = tuple[tuple[int, int], ...]


def batch_launch(
    launch: Any,
    operands: Sequence[jax.Array],
    axes: Sequence[int | None],
    *,
    kernel: CompiledKernel,
    outputs: Outputs,
    aliases: Aliases,
) -> tuple[list[jax.Array], list[int]]:
    """`launch` binds the primitive. The body is not traced again, since what it closed over may have changed."""
    items = {i: jnp.moveaxis(operands[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    size = next(iter(items.values())).shape[0]
    traced = traced_kernel(kernel)
    has_axis = tuple(a.ref.writable or b in items for a, b in zip(traced.body.arguments, traced.buffers, strict=True))
    if not isinstance(size, int) or _needs_own_launch(kernel, has_axis):

        def launch_item(own: dict[int, jax.Array]) -> list[jax.Array]:
            chosen = (own.get(i, operand) for i, operand in enumerate(operands))
            return list(launch(*chosen, kernel=kernel, outputs=outputs, aliases=aliases))

        results = jax.lax.map(launch_item, jax.tree.map(_gathered, items))
    elif size == 0:
        results = untouched(operands, [jax.ShapeDtypeStruct((0, *o.shape), o.dtype) for o in outputs], {})
    else:
        items |= {i: jax.lax.broadcast(operands[i], (size,)) for i, _ in aliases if i not in items}
        stacks = launch(
            *(_padded(items[i]) if i in items else operand for i, operand in enumerate(operands)),
            kernel=_batched(kernel, size, has_axis),
            outputs=tuple(jax.ShapeDtypeStruct((size, *_padded_shape(o.shape, o.dtype)), o.dtype) for o in outputs),
            aliases=aliases,
        )
        results = [_trimmed(stack, output.shape) for stack, output in zip(stacks, outputs, strict=True)]
    return results, [0] * len(results)


@functools.lru_cache(maxsize=64)
def _batched(kernel: CompiledKernel, size: int, has_axis: tuple[bool, ...]) -> CompiledKernel:
    traced = traced_kernel(kernel)
    batch = traced.batch.within(size, has_axis)
    batch.copies(traced.launch.grid, traced.launch.target.grid)  # Refused here, where the author's line is running.
    return CompiledKernel(replace(traced, batch=batch))


def _gathered(array: jax.Array) -> jax.Array:
    """JAX cannot loop over an axis that is explicitly sharded, and each device needs the whole anyway."""
    sharding = jax.typeof(array).sharding
    return jax.sharding.reshard(array, sharding.update(spec=())) if any(sharding.spec) else array


def _padded_shape(shape: tuple[int, ...], dtype: Any) -> tuple[int, ...]:
    elements = item_stride(byte_count(dtype, math.prod(shape))) * 8 // bit_width(dtype)
    return shape if elements == math.prod(shape) else (elements,)


def _padded(stack: jax.Array) -> jax.Array:
    if (shape := _padded_shape(stack.shape[1:], stack.dtype)) == stack.shape[1:]:
        return stack
    rows = stack.reshape(len(stack), -1)
    return jax.lax.pad(rows, np.ones((), stack.dtype), ((0, 0, 0), (0, shape[0] - rows.shape[1], 0)))


def _trimmed(stack: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return stack if stack.shape[1:] == shape else stack[:, : math.prod(shape)].reshape(len(stack), *shape)


def _needs_own_launch(kernel: CompiledKernel, has_axis: Sequence[bool]) -> bool:
    traced = traced_kernel(kernel)
    shared = {argument for argument, has in zip(traced.body.arguments, has_axis, strict=True) if not has}
    tensors = (copy.tensor for copy in map(tma.tensor_copy, traced.body.walk()) if copy)
    lacks_an_axis = any(t.is_static and len(t.shape) == MAX_RANK and t.buffer not in shared for t in tensors)
    return lacks_an_axis or _waits_for_other_blocks(traced) or _reads_its_own_place(kernel)


def _waits_for_other_blocks(kernel: Kernel) -> bool:
    """Such blocks must all run at once, which other items' blocks could prevent."""

    def is_global_atomic(op: Op) -> bool:
        return op.kind is access.atomic and op.operands[0].ref.space is Space.GLOBAL

    def waits(op: Op) -> bool:
        polls = op.kind is control.while_ and any(map(is_global_atomic, op.walk_inside()))
        return polls or (is_global_atomic(op) and op["update"] == "wait")

    return math.prod(kernel.launch.grid) > 1 and any(map(waits, kernel.body.walk()))


def _reads_its_own_place(kernel: CompiledKernel) -> bool:
    """An author's PTX would see the hardware's grid, in which the batch has a part."""
    has_ptx = any(op.kind in (custom.inline_ptx, custom.custom) for op in traced_kernel(kernel).body.walk())
    return has_ptx and re.search(r"%n?(ctaid|clusterid)\b", kernel.nvvm) is not None
