"""Whole matmuls: the example, the benchmark's, and generated ones."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from benchmarks.partition import split_matmul
from examples.partitioned_matmul import blocked, matmul, window
from mosaicgpu.dialect.text.parser import parse
from mosaicgpu.kernels.gemm.problem import Tiling
from mosaicgpu.testing import assert_same
from tests.partition.support import multiplied, ops, role_bodies, run_and_parse
from tests.support import bf16, examples, f16, product, small_integers, spec


def operands(m, n, k, dtype=f16):
    return small_integers((m, k), dtype), small_integers((k, n), dtype, seed=1)


@pytest.fixture(scope="module")
def example():
    (kernel,) = mg.compile(matmul, spec((4096, 4096), f16), spec((4096, 4096), f16), arch="sm_90a")
    return kernel


def test_the_examples_text_has_two_of_all_that_depends_on_m(example):
    kernel = parse(example.dialect)
    producer, *consumers = role_bodies(kernel).values()
    loads = [(op.operands[0].op.operands[0].name, op.result.array.shape, op["masked"]) for op in ops(producer, "load")]
    assert loads == [("a", (64, 64), True), ("a", (64, 64), True), ("b", (64, 256), True)]
    (ring,), (produce,) = ops(kernel, "ring"), ops(kernel, "ring.produce")
    assert [buffer.shape for buffer in ring["buffers"]] == [(64, 64), (64, 64), (64, 256)]
    assert [op.operands for op in ops(producer, "store")] == [
        (slot, load.result) for slot, load in zip(produce.results, ops(producer, "load"), strict=False)
    ]
    assert len(consumers) == len(ops(kernel, "wgmma.mma")) == 2
    for group, consumer in enumerate(consumers):
        (mma,), (slot,), (store,) = (ops(consumer, name) for name in ("wgmma.mma", "ring.acquire", "store"))
        assert mma.operands[0].type.array.shape == (64, 256)
        assert mma.operands[1:3] == (slot.results[group], slot.results[2])
        stored = store.operands[-1]
        assert (stored.array.shape, stored.array.layout, store["masked"]) == ((64, 256), blocked(256), True)
        assert stored.op.kind.name == "mg.to_layout"
    assert not ops(kernel, "named_barrier")


def test_the_example_neither_spills_nor_serialises(example):
    assert (example.spill_bytes, example.warnings) == (0, ())


def test_the_example_on_ragged_tiles_in_two_bands():
    """Each block takes five tiles, and the second group of the last has no rows at all."""
    a, b = operands(9 * 128 + 3, 41, 70)
    assert_same(matmul(a, b, tile=(128, 64, 32), blocks=2), product(a, b, f16))


@pytest.mark.card
@pytest.mark.parametrize("shape", [(4096, 4096, 512), (3001, 2999, 1003), (2000, 5000, 328), (1, 1, 1)])
def test_the_example_on_the_card(shape):
    a, b = operands(*shape)
    assert_same(jax.jit(matmul)(a, b), product(a, b, f16))


def test_the_benchmarks_kernel():
    a, b = operands(400, 136, 136, bf16)
    function = functools.partial(split_matmul, tiling=Tiling(128, 128, 64, stages=2, cluster=2, band=8, blocks=2))
    assert_same(function(a, b), product(a, b, bf16))
    assert_same(function(a, b, by_hand=True), product(a, b, bf16))
    assert not ops(parse(mg.compile(function, a, b)[0].dialect), "named_barrier")


@pytest.mark.card
def test_the_benchmarks_kernel_on_the_card():
    a, b = operands(4000, 4104, 520, bf16)
    assert_same(jax.jit(split_matmul)(a, b), product(a, b, bf16))


def generated_matmul(a, b, tile, groups, loader, transposed):
    """One block for each tile, with a bias along each axis so that a misplaced part shows."""
    (m, k), n, (bm, bn, bk) = a.shape, b.shape[1], tile

    def body(a, b, out):
        row, col = mg.block_index(0) * bm, mg.block_index(1) * bn
        shapes = [shape[::-1] if transposed else shape for shape in ((bm, bk), (bk, bn))]
        ring = mg.Ring(*(mg.Buffer.swizzled(shape, f16) for shape in shapes), stages=2)

        @mg.role(warps=4)
        def load():
            @mg.loop(0, k, bk)
            def _(depth):
                with ring.produce() as (slot, full):
                    for array, buffer, corner in zip((a, b), slot, ((row, depth), (depth, col)), strict=True):
                        source, inside = window(array, *(corner[::-1] if transposed else corner), buffer.shape)
                        if loader == "tma":
                            mg.tma.load(source, buffer, full)
                        elif loader == "cp.async":
                            mg.cp_async.load(source, buffer, full, mask=inside)
                        else:
                            buffer[...] = source.load(mask=inside)

        @mg.role(warps=4, groups=groups)
        def multiply():
            def step(_, total):
                with ring.consume() as slot:
                    return total + multiplied(*(buffer.T if transposed else buffer for buffer in slot))

            bias = (mg.iota((bm, bn), 0, layout=mg.Layout.wgmma()) * 512 + mg.iota((bm, bn), 1)).astype(np.float32)
            target, inside = window(out, row, col, (bm, bn))
            target.store(mg.fori_loop(0, mg.cdiv(k, bk), step, bias), mask=inside)

        mg.specialize(load, multiply)

    stored = (x.T.copy() if transposed else x for x in (a, b))
    return run_and_parse(body, spec((m, n)), *stored, grid=(mg.cdiv(m, bm), mg.cdiv(n, bn)), warps=4 + 4 * groups)


# On the CPU, the example splits M in two, and the test after this one splits N in four.
@pytest.mark.parametrize(
    ("axis", "groups"),
    [("M", 4), ("N", 2), pytest.param("M", 2, marks=pytest.mark.card), pytest.param("N", 4, marks=pytest.mark.card)],
)
@examples(2, on_card=3)
@given(st.data())
def test_split_equals_unsplit_and_numpy(axis, groups, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    if axis == "M":
        bm, bn = pick(64 * groups, 256), pick(48, 16, 32)
    else:
        bm, bn = pick(64, 192 if groups == 2 else 128), groups * pick(24, 8, 16)
    tile, form = (bm, bn, pick(16, 32, 64)), (pick("plain", "tma", "cp.async"), pick(False, True))
    m, n, k = (8 * pick(extent // 8 + 1, *range(1, extent // 4)) for extent in tile)
    a, b = operands(m, n, k)
    (split, kernel), (unsplit, _) = (generated_matmul(a, b, tile, count, *form) for count in (groups, 1))
    assert_same(split, unsplit)
    assert_same(split, product(a, b) + np.float32(np.arange(m)[:, None] % bm * 512 + np.arange(n) % bn))
    part = (bm // groups, bn) if axis == "M" else (bm, bn // groups)
    assert [op["shape"] for op in ops(kernel, "wgmma.accumulator")] == [part] * groups
    assert len(ops(kernel, "ring")[0]["buffers"]) == groups + 1


def test_a_tile_too_wide_for_one_wgmma_is_split_along_n():
    a, b = operands(64, 512, 16)
    result, kernel = generated_matmul(a, b, (64, 512, 16), 4, "tma", False)
    assert_same(result, product(a, b) + np.float32(np.arange(64)[:, None] * 512 + np.arange(512)))
    assert [op["shape"] for op in ops(kernel, "wgmma.accumulator")] == [(64, 128)] * 4
