"""A kernel that multiplies the scales into block-scaled operands, so that a plain matmul can take them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import mosaicgpu as mg
from mosaicgpu.kernels.scaled.formats import E8M0, Scaled
from mosaicgpu.kernels.transposed import logical

WARPS = 4
MAX_BLOCKS = 8192  # Each has a flag, and a power of two of them spreads evenly over the threads that read them.
RUN = 8  # The elements of a 16-byte store.
TILES = {True: (16, 256), False: (64, 64)}  # As [rows, K], by whether K is innermost.


@dataclass(frozen=True)
class Widened:
    arrays: list[jax.Array]
    flags: jax.Array  # If any is set, some scaled element lies beyond the range of the wide type.


def widen(operands: Sequence[Scaled], dtype: Any, arch: str | None) -> Widened:
    """One launch widens all. Each result is stored as its operand is."""
    counts = [math.prod(map(mg.cdiv, (x.rows, x.k), TILES[x.k_major])) for x in operands]
    blocks = min(1 << sum(counts).bit_length() - 1, MAX_BLOCKS)
    results = [jax.ShapeDtypeStruct(x.data.shape, dtype) for x in operands]

    @mg.kernel(out_shape=(*results, jax.ShapeDtypeStruct((blocks,), jnp.bool_)), grid=blocks, warps=WARPS, arch=arch)
    def widen(*refs: mg.Ref) -> None:
        inputs, first = iter(refs), mg.block_index(0)
        inexact = False
        for x, count, out in zip(operands, counts, refs[-len(operands) - 1 :], strict=False):
            step = functools.partial(_widen_tile, x, next(inputs), None if x.scale is None else next(inputs), out)
            inexact = mg.fori_loop(first, count, step, inexact, step=blocks)
            first = (first - count) % blocks
        refs[-1][mg.block_index(0)] = inexact

    *arrays, flags = widen(*(array for x in operands for array in x.arrays))
    return Widened(arrays, flags)


def _widen_tile(
    x: Scaled, data: mg.Ref, scale: mg.Ref | None, out: mg.Ref, index: mg.Value, inexact: mg.Value
) -> mg.Value:
    shape, order = TILES[x.k_major], 1 if x.k_major else -1
    stored = mg.Layout.strided(shape[::order], RUN, WARPS)
    layout = stored if x.k_major else stored.T
    corner = divmod(index, mg.cdiv((x.rows, x.k)[::order][1], shape[::order][1]))[::order]

    def window(ref: mg.Ref, shape: tuple[int, ...]) -> tuple[mg.Ref, mg.Value | None]:
        starts = [at * size for at, size in zip(corner, shape, strict=True)]
        edges = [mg.iota(shape, d) < ref.shape[d] - starts[d] for d in range(2) if ref.shape[d] % shape[d]]
        return ref.at[tuple(map(mg.ds, starts, shape))], functools.reduce(operator.and_, edges) if edges else None

    source, inside = window(logical(data, not x.k_major), shape)
    elements = source.load(layout, mask=inside).astype(out.dtype)
    if scale is not None:
        blocks = elements.reshape(shape[0], -1, x.block)
        source, has_scale = window(scale.bitcast(jnp.uint8), blocks.shape[:2])
        codes = source.load(blocks.layout.reduce(2), mask=has_scale)[:, :, None]
        if x.is_nvfp4:
            scaled = blocks * codes.bitcast(scale.dtype).astype(out.dtype)
        else:
            scaled, lost = _times_powers(blocks, codes + 127 if scale.dtype == jnp.int8 else codes)
            inexact |= lost.any()
        elements = scaled.reshape(shape)
    window(logical(out, not x.k_major), shape)[0].store(elements, mask=inside)
    return inexact


def _times_powers(elements: mg.Value, codes: mg.Value) -> tuple[mg.Value, mg.Value]:
    """The products, and which of them do not lead back. Those with the code 255 never do: in int8 it is no NaN."""
    factor, inverse = (code.bitcast(E8M0).astype(elements.dtype) for code in (codes, 254 - codes))
    scaled = elements * factor
    return scaled, (scaled * inverse != elements) & (elements == elements)
