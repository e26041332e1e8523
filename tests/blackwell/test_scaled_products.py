"""Block-scaled products give what NumPy does with the scales multiplied in."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.blackwell.support import by_parts, e2m1, e4m3, e5m2, e8m0, finish, in_tensor_memory, run, wide
from tests.support import examples, f32, spec, staged

pytestmark = pytest.mark.blackwell

FORMATS = {
    "mxfp8": (e4m3, e4m3, e8m0, 32),
    "mxfp8 mixed": (e5m2, e4m3, e8m0, 32),
    "mxfp8 by mxfp4": (e4m3, e2m1, e8m0, 32),
    "mxfp4 by mxfp8": (e2m1, e5m2, e8m0, 32),
    "mxfp4": (e2m1, e2m1, e8m0, 32),
    "mxfp4 in blocks of 16": (e2m1, e2m1, e8m0, 16),
    "nvfp4": (e2m1, e2m1, e4m3, 16),
}


def values(shape, dtype, seed):
    return np.random.default_rng(seed).choice([-6, -3, -1.5, -1, 0, 0.5, 1, 2, 4], shape).astype(dtype)


def scales(shape, dtype, seed):
    return np.random.default_rng(seed).choice([0.5, 1, 2] + [1.5, 3] * (dtype == e4m3), shape).astype(dtype)


def scaled_product(a, a_scale, b, b_scale):
    left, right = (
        wide(x) * np.repeat(wide(s), x.shape[-1] // s.shape[-1], -1) for x, s in ((a, a_scale), (b, b_scale))
    )
    return left @ right.T + 0


def operand(ref, beside):
    if ref.dtype != e2m1 or beside == e2m1:
        return staged(ref)
    rows, k = ref.shape
    spread = mg.smem(mg.Buffer.swizzled((rows, 2 * k), e2m1)).reshape(rows, -1, 2, 16).at[:, :, 0].reshape(rows, -1)
    spread[...] = ref[...]
    return spread


def copied_scales(ref, split=1, collective=False):
    """Through shared memory, in as many whole pieces as hold them."""
    rows, blocks = ref.shape
    shape = (rows + -rows % (128 * split), blocks + -blocks % 4)
    tile, cells = (
        mg.smem(mg.Buffer.scales(shape, ref.dtype)),
        mg.tmem(mg.TensorBuffer.scales(shape, ref.dtype, split=split)),
    )
    tile[...] = 1
    tile[:rows, :blocks] = ref[...]
    if collective:
        mg.sync_cluster()
    mg.tcgen05.copy(tile, cells, collective=collective)
    return cells.at[:rows, :blocks]


def check(format, m, n, k, blocks=1, a_in_lanes=False):
    (a_type, b_type, scale_type, block), collective = FORMATS[format], blocks > 1

    def body(a, b, a_scale, b_scale, out):
        a, b, a_scale, out = (array.at[mg.block_index(0)] for array in (a, b, a_scale, out))
        acc = mg.tmem(mg.TensorBuffer((m, n), f32, split=128 // m))
        left = (
            in_tensor_memory(a, mg.TensorBuffer((m, k), a_type, copies=128 // m)) if a_in_lanes else operand(a, b_type)
        )
        right, a_scale = operand(b, a_type).T, copied_scales(a_scale, 1, collective)
        if m == 128 or n == 256:
            b_scale = copied_scales(b_scale, 128 // m, collective)
        else:
            given, b_scale = b_scale, mg.tmem(mg.TensorBuffer.scales(b_scale.shape, scale_type, split=2))
            halves = b_scale.reshape(2, n // 2, -1)
            halves[...] = given.reshape(halves.shape).load(mg.tcgen05.layout(halves))
            mg.sync_cluster()
        mg.tcgen05.mma(acc, left, right, a_scale=a_scale, b_scale=b_scale, accumulate=False, collective=collective)
        finish(collective=collective)
        by_parts(out, 128 // m)[...] = by_parts(acc, 128 // m)[...]

    a, b = values((blocks, m, k), a_type, 0), values((blocks, n // blocks, k), b_type, 1)
    a_scale, b_scale = scales((blocks, m, k // block), scale_type, 2), scales((n, k // block), scale_type, 3)
    found = run(body, spec((blocks, m, n)), a, b, a_scale, b_scale, grid=blocks, cluster=blocks)
    assert_same(wide(found) + 0, scaled_product(a, a_scale, b.reshape(n, k), b_scale))


@pytest.mark.parametrize("format", FORMATS)
@examples(2)
@given(n=st.sampled_from([160, 256, 128, 8, 40]), k=st.sampled_from([192, 64, 256]))
def test_one_block(format, n, k):
    check(format, 128, n, k)


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
@pytest.mark.parametrize(("m", "n"), [(128, 192), (64, 256), (64, 192)])
def test_pairs(format, m, n):
    check(format, m, n, 128, blocks=2)


@pytest.mark.parametrize(("format", "m", "blocks"), [("mxfp8", 128, 1), ("mxfp4", 128, 1), ("nvfp4", 64, 2)])
def test_a_in_tensor_memory(format, m, blocks):
    check(format, m, 64, 128, blocks, a_in_lanes=True)


@pytest.mark.parametrize(("format", "step"), [("mxfp8", 32), ("mxfp4", 64)])
def test_a_loop_takes_scales_from_any_byte_of_a_cell(format, step):
    a_type, _, scale_type, block = FORMATS[format]

    def body(a, b, a_scale, b_scale, out):
        acc, left, right = mg.tmem(mg.TensorBuffer((128, 32), f32)), staged(a), staged(b).T
        a_scale, b_scale = copied_scales(a_scale), copied_scales(b_scale)

        @mg.loop(0, 256 // step)
        def _(i):
            depth, blocks = mg.ds(i * step, step), mg.ds(i * (step // block), step // block)
            factors = {"a_scale": a_scale.at[:, blocks], "b_scale": b_scale.at[:, blocks]}
            mg.tcgen05.mma(acc, left.at[:, depth], right.at[depth], accumulate=i > 0, **factors)

        finish()
        out[...] = acc[...]

    a, b = values((128, 256), a_type, 0), values((32, 256), a_type, 1)
    a_scale, b_scale = scales((128, 8), scale_type, 2), scales((32, 8), scale_type, 3)
    assert_same(wide(run(body, spec((128, 32)), a, b, a_scale, b_scale)) + 0, scaled_product(a, a_scale, b, b_scale))


def test_pieces_of_scales_lie_as_the_manual_says():
    i, j = np.indices((256, 12))
    expected = 512 * (i // 128 + 2 * (j // 4)) + 16 * (i % 32) + 4 * (i % 128 // 32) + j % 4
    np.testing.assert_array_equal(mg.testing.addresses(mg.Buffer.scales((256, 12), e8m0)), expected)


def test_a_pipeline_brings_operands_and_scales_by_tma():
    """TMA moves bytes, and the scales lie in global memory in the pieces that a copy to tensor memory reads."""
    steps, depth, data, factors = 3, 256, mg.Buffer.swizzled((128, 128), np.uint8), mg.Buffer((4, 512), np.uint8)

    def body(a, b, a_scale, b_scale, out):
        ring, results = (
            mg.Ring(data, data, factors, factors, stages=2),
            mg.Ring(mg.TensorBuffer((128, 128), f32), stages=1),
        )

        @mg.role(warps=1)
        def load():
            @mg.loop(0, steps)
            def _(step):
                with ring.produce() as (tiles, full):
                    sources = [x.bitcast(np.uint8).at[:, mg.ds(step * 128, 128)] for x in (a, b)]
                    for source, tile in zip(sources, tiles, strict=False):
                        mg.tma.load(source, tile, full)
                    for source, tile in zip((a_scale, b_scale), tiles[2:], strict=True):
                        mg.tma.load(source.bitcast(np.uint8).at[mg.ds(4 * step, 4)], tile, full, bulk=True)

        @mg.role(warps=1)
        def multiply():
            cells = mg.tmem(mg.TensorBuffer.scales((2, 128, 16), e4m3))
            with results.produce() as ((acc,), _):

                @mg.loop(0, steps)
                def _(step):
                    with ring.consume() as (left, right, *pieces):
                        for side, piece in enumerate(pieces):
                            mg.tcgen05.copy(piece.reinterpret(mg.Buffer.scales((128, 16), e4m3)), cells.at[side])
                        given = {"a_scale": cells.at[0], "b_scale": cells.at[1]}
                        mg.tcgen05.mma(acc, left.bitcast(e2m1), right.bitcast(e2m1).T, accumulate=step > 0, **given)

        @mg.role(warps=4)
        def store():
            with results.consume() as (acc,):
                out[...] = acc[...]

        mg.specialize(store, load, multiply)

    def in_pieces(scale):
        return scale.reshape(4, 32, -1, 4).transpose(2, 1, 0, 3).reshape(-1, 512)

    a, b = (values((128, steps * depth), e2m1, seed) for seed in (0, 1))
    a_scale, b_scale = (scales((128, steps * 16), e4m3, seed) for seed in (2, 3))
    found = run(body, spec((128, 128)), a, b, in_pieces(a_scale), in_pieces(b_scale), warps=6)
    assert_same(wide(found) + 0, scaled_product(a, a_scale, b, b_scale))
