"""Over generated ranks, boxes, transforms and offsets, TMA agrees with the threads' own accesses and with NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, examples, f16, f32, fetch, i32, patterns, run, send, spec

DTYPES = st.sampled_from([np.dtype(t) for t in (bf16, f32, np.int8, f16, i32, np.uint16)])
MAX_BYTES = 16 * 1024


@st.composite
def blocks(draw, rank):
    """Buffers that TMA can write: panels of any swizzle or none, in tiles of any height and in any order."""
    dtype, swizzle = draw(DTYPES), draw(st.sampled_from([128, 0, 64, 32]))
    row = swizzle or draw(st.sampled_from([16, 48, 128, 384]))
    panels, heights = draw(st.integers(1, 3)), []
    for _ in range(rank - 1):
        room = MAX_BYTES // (row * panels * math.prod(heights))
        heights.insert(0, draw(st.sampled_from([n for n in (8, 1, 2, 3, 5, 16, 24, 64, 264) if n <= room])))
    width = row // dtype.itemsize
    # Each box must start at a multiple of 128 bytes.
    tall = [n for n in range(1, math.prod(heights[-1:]) + 1) if math.prod(heights[-1:]) % n == 0 and n * row % 128 == 0]
    if not tall:
        return mg.Buffer(
            (*(min(n, 256) for n in heights), min(width, 256)), dtype, [mg.Swizzle(swizzle)] if swizzle else []
        )
    transforms = [mg.Tile(*[draw(st.sampled_from(tall[::-1]))][: rank - 1], width)]
    if rank > 1:
        transforms.append(mg.Transpose(*draw(st.permutations(range(rank))), rank, rank + 1))
    return mg.Buffer((*heights, width * panels), dtype, transforms + ([mg.Swizzle(swizzle)] if swizzle else []))


@st.composite
def placements(draw, block, *, before):
    """An array's shape, and a corner from which the block may hang over any edge, or miss the array."""
    steps = [1] * (len(block.shape) - 1) + [16 // block.dtype.itemsize]
    sizes = [size // step for size, step in zip(block.shape, steps, strict=True)]
    extents = [draw(st.sampled_from([size + 3, size, 2 * size + 1, -(-size // 2)])) for size in sizes]
    misses = draw(st.integers(0, 9)) == 9
    corner = [
        draw(st.integers(-(size - 1 + misses) * before, extent - 1 + misses))
        for size, extent in zip(sizes, extents, strict=True)
    ]
    return tuple(np.multiply(extents, steps).tolist()), np.multiply(corner, steps).astype(np.int32)


def overlap(shape, corner, block_shape):
    """The indices of the common part, in the array and in the block."""
    spans = [(max(c, 0), max(min(c + size, n), c, 0), c) for n, c, size in zip(shape, corner, block_shape, strict=True)]
    return tuple(slice(a, b) for a, b, _ in spans), tuple(slice(a - c, b - c) for a, b, c in spans)


def block_of(ref, block, corner, how, **options):
    """The same block as a slice, by a descriptor that the launch encodes, or by one that the kernel makes."""
    if how == "slice":
        return ref.at[tuple(map(mg.ds, corner, block.shape))]
    shape = ref.shape
    if how == "device":
        shape = [mg.multiple_of(mg.optimization_barrier(n), n) for n in shape]
    return mg.tma.Descriptor(ref, shape=shape, block_shape=block.shape, transforms=block.transforms, **options).at[
        corner
    ]


def corner_of(ref, static, dynamic):
    return tuple(ref[d] if dynamic else int(c) for d, c in enumerate(static))


@pytest.mark.parametrize("how", ["slice", "launch", "device"])
@pytest.mark.parametrize("rank", range(1, 6))
@examples(3, on_card=5)
@given(data=st.data(), dynamic=st.booleans())
def test_loads(rank, how, data, dynamic):
    block = data.draw(blocks(rank))
    shape, corner = data.draw(placements(block, before=True))
    nan = how != "slice" and block.dtype in (bf16, f16, f32) and data.draw(st.booleans())

    def body(at, x, by_threads, by_tma):
        tile, options = mg.smem(block), {"padding": "nan"} if nan else {}
        source = block_of(x, block, corner_of(at, corner, dynamic), how, **options)
        mg.tma.prefetch(source)
        fetch(source, tile)
        by_threads[...] = tile[...]
        send(tile, by_tma)

    x, expected = patterns(shape, block.dtype), np.full(block.shape, np.nan if nan else 0, block.dtype)
    in_array, in_block = overlap(shape, corner, block.shape)
    expected[in_block] = x[in_array]
    assert_same(run(body, (spec(block.shape, block.dtype),) * 2, corner, x, warps=8), (expected, expected))


@pytest.mark.parametrize("how", ["slice", "launch", "device"])
@pytest.mark.parametrize("rank", range(1, 6))
@examples(3, on_card=5)
@given(data=st.data(), dynamic=st.booleans())
def test_stores(rank, how, data, dynamic):
    block = data.draw(blocks(rank))
    shape, corner = data.draw(placements(block, before=False))
    rows = data.draw(st.none() | st.integers(-1, block.shape[0] + 1)) if rank > 1 else None

    def body(at, bound, x, _, out):
        tile, options = mg.smem(block), {} if rows is None else {"rows": bound[...]}
        tile[...] = x[...]
        send(tile, block_of(out, block, corner_of(at, corner, dynamic), how), **options)

    x, old = patterns(block.shape, block.dtype), patterns(shape, block.dtype, 1)
    kept = x if rows is None else x[: max(rows, 0)]
    expected, (in_array, in_block) = old.copy(), overlap(shape, corner, kept.shape)
    expected[in_array] = kept[in_block]
    arguments = corner, np.int32(rows or 0), x, old
    assert_same(run(body, spec(shape, block.dtype), *arguments, warps=8, input_output_aliases={3: 0}), expected)
