"""Over generated shapes, types and swizzles, wgmma gives NumPy's product."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, examples, f16, f32, fetch, i32, product, run, spec

e4m3, e5m2, i8, u8 = jnp.float8_e4m3fn, jnp.float8_e5m2, np.int8, np.uint8
TYPES = [(bf16, bf16, f32), (f16, f16, f32), (f16, f16, f16), (f32, f32, f32)]
TYPES += [(a, b, into) for a in (e4m3, e5m2) for b in (e4m3, e5m2) for into in (f32, f16)]
TYPES += [(a, b, i32) for a in (i8, u8) for b in (i8, u8)]


def widths(dtype):
    return [n for n in range(256, 0, -8) if dtype != i32 or n <= 32 or n % 16 == 0]


def exact_data(shape, dtype, seed):
    """Integers over their whole range, and floats so small that even a sum in f16 is exact."""
    random = np.random.default_rng(seed)
    return (random.integers(0, 256, shape) if dtype in (i8, u8) else random.integers(-2, 3, shape)).astype(dtype)


@st.composite
def storages(draw, rows, k, dtype):
    """A buffer for an operand of [M or N, K], and whether it holds the transpose."""
    itemsize = np.dtype(dtype).itemsize
    transposed = itemsize == 2 and draw(st.booleans())
    height, width = (k, rows) if transposed else (rows, k)
    swizzle = draw(st.sampled_from([n for n in (128, 64, 32) if width * itemsize % n == 0] + [0]))
    tile = mg.Tile(draw(st.sampled_from([height, 8])), (swizzle or 16) // itemsize)
    return mg.Buffer((height, width), dtype, (tile, mg.Swizzle(swizzle)) if swizzle else (tile,)), transposed


def staged(ref, buffer, transposed, by_tma):
    tile = mg.smem(buffer)
    if by_tma:
        fetch(ref, tile)
    else:
        tile[...] = ref[...]
    return tile.T if transposed else tile


@pytest.mark.parametrize("types", TYPES, ids=lambda types: "-".join(np.dtype(t).name for t in types))
@examples(2, on_card=5)
@given(data=st.data(), in_registers=st.booleans(), by_tma=st.booleans(), accumulate=st.booleans())
def test_products(types, data, in_registers, by_tma, accumulate):
    (a_type, b_type, dtype), warps = types, data.draw(st.sampled_from([4, 8]))
    n = data.draw(st.sampled_from([16, *widths(dtype)]))
    m = 16 * warps * data.draw(st.integers(1, 2 if n <= 128 else 1))
    k = data.draw(st.sampled_from([4, 1, 2, 3, 6, 8])) * 32 // np.dtype(a_type).itemsize
    a_storage, b_storage = data.draw(storages(m, k, a_type)), data.draw(storages(n, k, b_type))

    def body(flag, a, b, c, out):
        acc = mg.wgmma.Accumulator((m, n), dtype)
        acc.write(c.load(acc.layout))
        left = a.load(mg.Layout.wgmma_operand(a_type, warps)) if in_registers else staged(a, *a_storage, by_tma)
        mg.wgmma.mma(acc, left, staged(b, *b_storage, by_tma).T, accumulate=flag[...])
        mg.wgmma.wait(0)
        out[...] = acc.read()

    a, b, c = exact_data((m, k), a_type, 0), exact_data((n, k), b_type, 1), exact_data((m, n), dtype, 2)
    stored = a.T if a_storage[1] and not in_registers else a, b.T if b_storage[1] else b
    expected = a.astype(np.float64) @ b.astype(np.float64).T + (c.astype(np.float64) if accumulate else 0)
    found = run(body, spec((m, n), dtype), np.bool_(accumulate), *stored, c, warps=warps)
    assert_same(found.astype(np.float64) + 0, expected + 0)


@pytest.mark.card
@pytest.mark.parametrize(
    ("operands", "dtype"), [(bf16, f32), (f16, f16), (f32, f32), (e4m3, f32), (e5m2, f16), (i8, i32)]
)
def test_every_legal_width(operands, dtype):
    def body(a, b, out):
        a_tile, b_tile = (staged(ref, mg.Buffer.swizzled(ref.shape, operands), False, True) for ref in (a, b))
        for i, n in enumerate(widths(dtype)):
            acc = mg.wgmma.Accumulator((64, n), dtype)
            mg.wgmma.mma(acc, a_tile, b_tile.at[:n].T)
            mg.wgmma.wait(0)
            out[i, :, :n] = acc.read()

    a, b = exact_data((64, 64), operands, 0), exact_data((256, 64), operands, 1)
    for n, found in zip(widths(dtype), run(body, spec((len(widths(dtype)), 64, 256), dtype), a, b), strict=True):
        assert_same(found[:, :n] + 0, product(a, b[:n].T, dtype))
