"""Hypothesis strategies for shapes, layouts and buffers, and references to hold kernels to.

It needs Hypothesis: `pip install "mosaicgpu[testing]"`. The references work element by element in NumPy, and share no
arithmetic with the compiler.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import ml_dtypes
import numpy as np

from mosaicgpu import dtypes as _dtypes
from mosaicgpu.dialect.types import fit_layout
from mosaicgpu.errors import KernelError, LayoutError
from mosaicgpu.layouts import Buffer, Layout, Swizzle, TensorBuffer, Tile, Transpose
from mosaicgpu.layouts.transforms import Transform
from mosaicgpu.misnomers import publish
from mosaicgpu.static import static_int, static_ints

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError('mosaicgpu.testing needs Hypothesis: pip install "mosaicgpu[testing]"') from error

__all__ = [
    "addresses",
    "assert_same",
    "buffers",
    "cells",
    "dtypes",
    "edge_values",
    "elements",
    "layouts",
    "random_array",
    "shapes",
    "tensor_buffers",
    "transforms",
]
publish(__name__)

# Rows, split and copies.
_LANE_FORMS = ((128, 1, 1), (64, 1, 1), (64, 2, 1), (64, 1, 2), (32, 4, 1), (32, 1, 4), (32, 2, 2))


def dtypes(*, wide: bool = False) -> st.SearchStrategy[np.dtype[Any]]:
    """Every element type. With `wide`, the 64-bit ones too, which need JAX's 64-bit mode to be a kernel's argument."""
    common_first = sorted(_dtypes.ELEMENT_TYPES, key=lambda dtype: dtype != _dtypes.F32)
    return st.sampled_from([dtype for dtype in common_first if wide or dtype.itemsize < 8])


@st.composite
def shapes(draw: st.DrawFn, *, ranks: Sequence[int] = (1, 2, 3), max_size: int = 4096) -> tuple[int, ...]:
    """Shapes of at most `max_size` elements. Extents are powers of two, or up to two of them 3 or 5 times one."""
    bits = static_int(max_size, "`max_size`", 1).bit_length()
    shape: list[int] = []
    for _ in range(
        draw(st.sampled_from(static_ints(tuple(ranks) if isinstance(ranks, range) else ranks, "`ranks`", 0)))
    ):
        factors = (1, 3, 5) if sum(extent.bit_count() > 1 for extent in shape) < 2 else (1,)
        extents = [odd << bit for odd in factors for bit in reversed(range(bits))]
        shape.append(draw(st.sampled_from([n for n in extents if n * math.prod(shape) <= max_size])))
    return tuple(draw(st.permutations(shape)))


@st.composite
def layouts(draw: st.DrawFn, shape: Sequence[int], *, warps: int = 4) -> Layout:
    """Any layout that holds `shape`: bits dealt out at random, with copies, and with bases XORed into one another."""
    shape = static_ints(shape, "the shape", 1)
    rank, threads = len(shape), 4 + (static_int(warps, "`warps`", 1) & -warps).bit_length()
    bits = [
        tuple((1 << bit) * (d == axis) for d in range(rank))
        for axis in reversed(range(rank))
        for bit in range((shape[axis] & -shape[axis]).bit_length() - 1)
    ]
    # The first few may stay in registers, as in the layouts that move vectors.
    vector = draw(st.integers(0, min(3, max(0, len(bits) - threads))))
    copies = max(draw(st.sampled_from([0, 0, 0, 1, 2])), threads + vector - len(bits))
    bases = list(draw(st.permutations(bits[vector:] + [(0,) * rank] * copies)))
    for _ in range(draw(st.sampled_from([0, 0, 1, 3]))):
        i, j = draw(st.permutations(range(len(bases))))[:2]
        bases[i] = tuple(a ^ b for a, b in zip(bases[i], bases[j], strict=True))
    return Layout(lanes=bases[:5], warps=bases[5:threads], registers=bits[:vector] + bases[threads:])


@st.composite
def transforms(draw: st.DrawFn, shape: Sequence[int], dtype: Any) -> tuple[Transform, ...]:
    """Legal transforms for a buffer: up to two tilings and transposes, and then perhaps a swizzle."""
    stored, chosen = list(static_ints(shape, "the shape", 1)), list[Transform]()
    for _ in range(draw(st.integers(0, 2 * bool(stored)))):
        if draw(st.booleans()):
            count = draw(st.integers(1, min(2, len(stored))))
            tile = [draw(st.sampled_from(_divisors(s))) for s in stored[-count:]]
            stored[-count:] = [s // n for s, n in zip(stored[-count:], tile, strict=True)] + tile
            chosen.append(Tile(*tile))
        else:
            axes = draw(st.permutations(range(len(stored))))
            stored = [stored[axis] for axis in axes]
            chosen.append(Transpose(*axes))
    bits = _dtypes.bit_width(_dtypes.element_type(dtype))
    widths = [width for width in (128, 64, 32) if stored and stored[-1] * bits % (8 * width) == 0]
    if width := draw(st.sampled_from([0, *widths])):
        chosen += [Tile(*stored[-2:-1], 8 * width // bits), Swizzle(width)]
    return tuple(chosen)


def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def buffers(shape: Sequence[int], dtype: Any) -> st.SearchStrategy[Buffer]:
    """Buffers of this shape and type, with any `transforms`."""
    return transforms(shape, dtype).map(lambda chosen: Buffer(shape, dtype, chosen))


@st.composite
def tensor_buffers(draw: st.DrawFn, dtype: Any, *, max_columns: int = 64) -> TensorBuffer:
    """Matrices in tensor memory, or a stack of two, in every way of filling the lanes."""
    bits, most = _dtypes.bit_width(_dtypes.element_type(dtype)), static_int(max_columns, "`max_columns`", 16)
    rows, split, copies = draw(st.sampled_from(_LANE_FORMS))
    stack, packed = draw(st.sampled_from([(), (), (2,)])), bits != 16 or draw(st.booleans())
    fitting = [n for n in (8, 16, 32, 64, 128, 256, 512, 24, 40, 96, 2, 4) if n * math.prod(stack) <= most]
    columns = draw(st.sampled_from([n for n in fitting if split == 1 or n.bit_count() == 1]))
    shape = (*stack, rows, columns * split * (32 // bits if packed else 1))
    return TensorBuffer(shape, dtype, split=split, copies=copies, packed=packed)


def cells(buffer: TensorBuffer) -> np.ndarray:
    """Where each copy of each element lies in tensor memory, as an array [lane or column or bit, copy, *shape]."""
    if not isinstance(buffer, TensorBuffer):
        raise LayoutError(f"Expected an `mg.TensorBuffer`, but got {buffer!r}.")
    (*stack, m, n), split = buffer.shape, buffer.split
    copy, matrix, row, col = np.indices((buffer.copies, math.prod(stack), m, n))
    if buffer.holds_scales:
        part, row = divmod(row, m // split)
        lane = row % 32 + 32 * copy + 64 * part
        bit = 32 * (row // 32 + col // 4 * 4 * math.ceil(m / split / 128)) + 8 * (col % 4)
    else:
        part, col = divmod(col, n // split)
        lane = row + m * (part + split * copy) if m * split * buffer.copies == 128 else row // 16 * 32 + row % 16
        bit = col * (_dtypes.bit_width(buffer.dtype) if buffer.packed else 32)
    column = bit // 32 + matrix * 8 * (bit.max() // 256 + 1)
    return np.stack([lane, column, bit % 32]).reshape(3, buffer.copies, *buffer.shape)


def elements(layout: Layout, shape: Sequence[int], *, warps: int = 4) -> np.ndarray:
    """For each [thread, register], the row-major number of the element that it holds."""
    shape = static_ints(shape, "the shape", 1)
    fitted = fit_layout(layout, shape)
    if static_int(warps, "`warps`", 1) % (1 << len(fitted.warps)):
        raise LayoutError(f"This layout needs {1 << len(fitted.warps)} warps, not {warps}.")
    offsets = fitted.offsets(shape)
    held = np.tile(np.array(offsets, np.int64).reshape(1, len(offsets), len(shape)), (32 * warps, 1, 1))
    for bit, basis in enumerate(fitted.lanes + fitted.warps):
        held[np.arange(32 * warps) >> bit & 1 == 1] ^= np.array(basis, np.int64)
    return held @ np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def addresses(buffer: Buffer) -> np.ndarray:
    """Each element's place in the buffer's storage, counted in elements."""
    if not isinstance(buffer, Buffer):
        raise LayoutError(f"Expected an `mg.Buffer`, but got {buffer!r}.")
    numbers, swizzle = np.arange(math.prod(buffer.shape)).reshape(buffer.shape), None
    for transform in buffer.transforms:
        if isinstance(transform, Tile):
            kept, tile = numbers.ndim - len(transform.shape), transform.shape
            split = [size for s, n in zip(numbers.shape[kept:], tile, strict=True) for size in (s // n, n)]
            numbers = numbers.reshape(*numbers.shape[:kept], *split)
            numbers = numbers.transpose(*range(kept), *range(kept, numbers.ndim, 2), *range(kept + 1, numbers.ndim, 2))
        elif isinstance(transform, Transpose):
            numbers = numbers.transpose(transform.axes)
        else:
            swizzle = transform
    place, bits = np.argsort(numbers.ravel()).reshape(buffer.shape), _dtypes.bit_width(buffer.dtype)
    if swizzle is None:
        return place
    line = place * bits // (8 * 128)
    return place ^ (line % (swizzle.width // swizzle.unit) * (8 * swizzle.unit // bits))


def edge_values(dtype: Any) -> np.ndarray:
    """The values at which arithmetic goes wrong: zeros, extremes, subnormals, infinities, NaN and ties."""
    dtype = _dtypes.element_type(dtype)
    if dtype == _dtypes.BOOL or _dtypes.is_storage_only(dtype):
        return np.arange(2 if dtype == _dtypes.BOOL else 1 << _dtypes.bit_width(dtype), dtype=np.uint8).view(dtype)
    if _dtypes.is_integer(dtype):
        least, most, bits = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), 8 * dtype.itemsize
        near = (least, least + 1, -7, -2, -1, 0, 1, 2, 3, 7, bits - 1, bits, most // 2 + 1, most - 1, most)
        return np.array(sorted({n for n in near if n >= least}), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.1,
        0.5,
        1,
        1 + float(info.eps),
        1.5,
        2.5,
        3,
        255.5,
        info.max,
        np.inf,
    ]
    return np.array([*(sign * float(size) for size in sizes for sign in (1, -1)), np.nan], dtype)


def random_array(shape: Sequence[int], dtype: Any, *, seed: int = 0, edges: float = 0.25) -> np.ndarray:
    """Random bit patterns, of which a share `edges` is replaced by `edge_values`."""
    shape, random = static_ints(shape, "the shape", 0), np.random.default_rng(static_int(seed, "`seed`", 0))
    dtype, size = _dtypes.element_type(dtype), math.prod(shape)
    if not 0 <= edges <= 1:
        raise KernelError(f"`edges` is a share, from 0 to 1, not {edges}.")
    limit = 2 if dtype == _dtypes.BOOL else min(256, 1 << _dtypes.bit_width(dtype))
    array = random.integers(0, limit, size * dtype.itemsize, np.uint8).view(dtype)
    chosen = random.random(size) < edges
    array[chosen] = random.choice(edge_values(dtype), chosen.sum())
    return array.reshape(shape)


def assert_same(actual: Any, expected: Any) -> None:
    """Asserts equal shapes, types and values, down to the sign of zero, in arrays or trees of them. NaNs are alike."""
    trees: list[Any] = [jax.tree.structure(actual), jax.tree.structure(expected)]
    if trees[0] != trees[1]:
        raise AssertionError(f"Got {trees[0]}, not {trees[1]}.")
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        _assert_same_array(*map(np.asarray, pair))


def _assert_same_array(actual: np.ndarray, expected: np.ndarray) -> None:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"Got {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}.")
    if _dtypes.is_storage_only(expected.dtype) or _dtypes.is_float(expected.dtype) or expected.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(actual, expected)
        actual, expected = (np.signbit(x) & (x == 0) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
