"""Hypothesis strategies for layouts and buffers."""

import math

import numpy as np
from hypothesis import strategies as st

import mosaicgpu as mg


@st.composite
def shapes(draw, ranks=(1, 2, 3), most=4096):
    """Powers of two, some of them times 3 or 5."""
    shape = []
    for _ in range(draw(st.sampled_from(ranks))):
        extents = [odd << bits for odd in (1, 3, 5) for bits in range(8) if (odd << bits) * math.prod(shape) <= most]
        shape.insert(0, draw(st.sampled_from(extents[::-1])))
    return tuple(shape)


@st.composite
def layouts(draw, shape, warps=4):
    """Any layout that holds `shape`: bits dealt out at random, with copies, and with bases XORed into one another."""
    rank = len(shape)
    bits = [
        tuple((1 << bit) * (d == axis) for d in range(rank))
        for axis, extent in enumerate(shape)
        for bit in range((extent & -extent).bit_length() - 1)
    ]
    threads = 5 + warps.bit_length() - 1
    bases = bits + [(0,) * rank] * max(draw(st.sampled_from([0, 0, 0, 1, 2])), threads - len(bits))
    bases = list(draw(st.permutations(bases)))
    for _ in range(draw(st.sampled_from([0, 0, 1, 3]))):
        i, j = draw(st.permutations(range(len(bases))))[:2]
        bases[i] = tuple(a ^ b for a, b in zip(bases[i], bases[j], strict=True))
    return mg.Layout(lanes=bases[:5], warps=bases[5:threads], registers=bases[threads:])


@st.composite
def buffers(draw, shape, dtype):
    stored, transforms = list(shape), []
    for _ in range(draw(st.integers(0, 2))):
        if draw(st.booleans()):
            count = draw(st.integers(1, min(2, len(stored))))
            tile = [draw(st.sampled_from([n for n in range(1, s + 1) if s % n == 0])) for s in stored[-count:]]
            stored[-count:] = [s // n for s, n in zip(stored[-count:], tile, strict=True)] + tile
            transforms.append(mg.Tile(*tile))
        else:
            axes = draw(st.permutations(range(len(stored))))
            stored = [stored[axis] for axis in axes]
            transforms.append(mg.Transpose(*axes))
    itemsize = np.dtype(dtype).itemsize
    width = draw(st.sampled_from([w for w in (128, 64, 32) if stored[-1] * itemsize % w == 0] + [None]))
    if width:
        transforms += [mg.Tile(*stored[-2:-1], width // itemsize), mg.Swizzle(width)]
    return mg.Buffer(shape, dtype, tuple(transforms))


def stored_bytes(buffer):
    """Each element's address, found by applying the transforms to a NumPy array of element numbers."""
    numbers, swizzle = np.arange(math.prod(buffer.shape)).reshape(buffer.shape), 0
    for transform in buffer.transforms:
        if isinstance(transform, mg.Tile):
            kept, tile = numbers.ndim - len(transform.shape), transform.shape
            split = [size for s, n in zip(numbers.shape[kept:], tile, strict=True) for size in (s // n, n)]
            numbers = numbers.reshape(*numbers.shape[:kept], *split)
            numbers = numbers.transpose(*range(kept), *range(kept, numbers.ndim, 2), *range(kept + 1, numbers.ndim, 2))
        elif isinstance(transform, mg.Transpose):
            numbers = numbers.transpose(transform.axes)
        else:
            swizzle = transform.width
    address = np.argsort(numbers.ravel()).reshape(buffer.shape) * buffer.dtype.itemsize
    return address ^ (address // 128 % (swizzle // 16) * 16) if swizzle else address
