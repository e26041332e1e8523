"""Accumulators that are rescaled, overwritten, summed by hand, and in flight together."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, f16, f32, fetch, i32, product, refused, run, small_integers, spec, staged

e4m3 = jnp.float8_e4m3fn


def assert_pipelined(kernel):
    assert (kernel.spill_bytes, kernel.warnings) == (0, ())


@pytest.mark.parametrize("dtype", [f32, f16])
def test_rescaling_by_rows_between_products(dtype):
    def body(a, factors, out):
        tile, acc = staged(a), mg.wgmma.Accumulator((128, 32), dtype)
        acc.write(3)

        @mg.loop(3)
        def _(i):
            acc.scale(factors.at[i].load(mg.Layout.wgmma_rows())[:, None])
            mg.wgmma.mma(acc, tile, tile.at[:32].T)
            mg.wgmma.wait(0)

        out[...] = acc.read()

    a, factors, expected = small_integers((128, 16), f16), small_integers((3, 128), dtype, 1), 3
    for row in factors:
        expected = expected * row[:, None] + product(a, a[:32].T, dtype)
    assert_same(run(body, spec((128, 32), dtype), a, factors) + 0, expected + 0)


@pytest.mark.parametrize("second", [bf16, e4m3, f32])
def test_two_products_for_each_step_of_k_into_one_accumulator(second):
    def body(a1, b1, a2, b2, out):
        tiles, acc = [staged(ref) for ref in (a1, b1, a2, b2)], mg.wgmma.Accumulator((64, 64))

        @mg.loop(0, 128, 32)
        def _(k):
            for a, b in (tiles[:2], tiles[2:]):
                mg.wgmma.mma(acc, a.at[:, mg.ds(k, 32)], b.at[:, mg.ds(k, 32)].T)
            mg.wgmma.wait(2)

        mg.wgmma.wait(0)
        out[...] = acc.read()

    a1, b1, a2, b2 = (small_integers((64, 128), t, seed) for seed, t in enumerate((bf16, bf16, second, second)))
    assert_same(run(body, spec((64, 64)), a1, b1, a2, b2) + 0, product(a1, b1.T) + product(a2, b2.T))


def test_fp8_partial_sums_added_in_float32_are_far_more_precise():
    def body(a, b, single, promoted):
        a_tile, b_tile = (mg.smem(mg.Buffer.swizzled((rows, 128), e4m3)) for rows in (64, 8))
        whole, part = mg.wgmma.Accumulator((64, 8)), mg.wgmma.Accumulator((64, 8))

        def step(k, total):
            fetch(a.at[:, mg.ds(k, 128)], a_tile)
            fetch(b.at[:, mg.ds(k, 128)], b_tile)
            mg.wgmma.mma(part, a_tile, b_tile.T, accumulate=False)
            mg.wgmma.mma(whole, a_tile, b_tile.T)
            mg.wgmma.wait(0)
            return total + part.read()

        promoted[...] = mg.fori_loop(0, 16384, step, mg.zeros((64, 8), layout=part.layout), step=128)
        single[...] = whole.read()

    a, b = (np.random.default_rng(rows).uniform(0.1, 1, (rows, 16384)).astype(e4m3) for rows in (64, 8))
    exact = product(a, b.T, np.float64)
    single, promoted = (abs(found / exact - 1).max() for found in run(body, (spec((64, 8)),) * 2, a, b))
    assert promoted < 1e-3 and single > 20 * promoted


@pytest.mark.card
@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize("a_type", [e4m3, jnp.float8_e5m2])
def test_the_simulator_sums_fp8_products_as_the_card_does(a_type, dtype):
    def body(a, b, out):
        acc = mg.wgmma.Accumulator(out.shape, dtype)
        mg.wgmma.mma(acc, staged(a), staged(b).T)
        mg.wgmma.wait(0)
        out[...] = acc.read()

    random = np.random.default_rng(0)
    a, b = (random.normal(size=(2, 64, 256)) * 2.0 ** random.integers(-9, 4, (2, 64, 256))).astype(a_type)
    on_card = run(body, spec((64, 64), dtype), a, b.astype(e4m3))
    with jax.default_device(jax.devices("cpu")[0]):
        assert_same(run(body, spec((64, 64), dtype), a, b.astype(e4m3)), on_card)


def test_float32_is_multiplied_without_its_low_13_bits():
    def body(a, b, out):
        acc = mg.wgmma.Accumulator(out.shape)
        mg.wgmma.mma(acc, staged(a), staged(b).T)
        mg.wgmma.wait(0)
        out[...] = acc.read()

    a = np.random.default_rng(0).normal(size=(64, 8)).astype(f32)
    assert_same(run(body, spec((64, 8)), a, np.eye(8, dtype=f32)), (a.view(np.uint32) & 0xFFFFE000).view(f32))


@pytest.mark.parametrize("dtype", [bf16, e4m3, f32])
def test_a_result_feeds_the_next_product_from_registers_across_trips(dtype):
    """Each trip multiplies by a permutation, while a second accumulator stays in flight around the loop."""

    def body(x, p, out, sums):
        right, layout = staged(p).T, mg.Layout.wgmma_operand(dtype)
        acc, total = mg.wgmma.Accumulator((64, 64)), mg.wgmma.Accumulator((64, 64))

        def step(_, a):
            mg.wgmma.mma(acc, a, right, accumulate=False)
            mg.wgmma.mma(total, right.T, right)
            mg.wgmma.wait(1)
            return acc.read().astype(dtype).to_layout(layout, at_most="shuffle")

        out[...] = mg.fori_loop(0, 3, step, x.load(layout))
        mg.wgmma.wait(0)
        sums[...] = total.read()

    x, order = small_integers((64, 64), dtype), np.random.default_rng(1).permutation(64)
    arguments = (spec(x.shape, dtype), spec(x.shape)), x, np.eye(64)[order].astype(dtype)
    out, sums = run(body, *arguments)
    assert_same((out.astype(f32) + 0, sums), (x[:, order[order][order]].astype(f32), 3 * np.eye(64, dtype=f32)))
    assert_pipelined(compiled(body, *arguments))


def test_constants_take_the_operands_layout():
    def body(b, out):
        acc = mg.wgmma.Accumulator((64, 32), i32)
        mg.wgmma.mma(acc, (mg.iota((64, 32), 0) >= mg.iota((64, 32), 1)).astype(np.int8), staged(b).T)
        mg.wgmma.wait(0)
        out[...] = acc.read()

    b = small_integers((32, 32), np.int8)
    assert_same(run(body, spec((64, 32), i32), b), product(np.tri(64, 32), b.T, i32))


@pytest.mark.parametrize(
    ("pending", "touch", "message"), [(2, "read", "read"), (2, "write", "written"), (1, "read", "")]
)
def test_groups_are_counted_around_a_loop(pending, touch, message):
    """`first` is issued one trip earlier, with one group after it."""

    def body(a, out):
        tile = staged(a)
        first = mg.wgmma.Accumulator((64, 64))
        second = mg.wgmma.Accumulator((64, 64))

        @mg.loop(4)
        def _(i):
            mg.wgmma.wait(pending)
            out.store(first.read()) if touch == "read" else first.write(0)  # <-
            mg.wgmma.mma(first, tile, tile, accumulate=False)
            mg.wgmma.mma(second, tile, tile)

        mg.wgmma.wait(0)

    a = small_integers((64, 64), bf16)
    if not message:
        assert_same(run(body, spec((64, 64)), a) + 0, product(a, a))
        return
    with refused(rf"`first` is {message} while[\s\S]*wait\(1\)"):
        compiled(body, spec((64, 64)), a)


def pipeline_from_registers(trip, steps):
    def body(a, b, out):
        tile, acc = staged(b), mg.wgmma.Accumulator((64, 256))

        def load(k):
            return a.at[:, mg.ds(64 * k, 64)].load(mg.Layout.wgmma_operand(bf16))  # <-

        def multiply(operand, pending=1):
            mg.wgmma.mma(acc, operand, tile.at[:, : operand.shape[1]].T)
            mg.wgmma.wait(pending)

        a = staged(a)
        trip(load, multiply)
        mg.wgmma.wait(0)
        out[...] = acc.read()

    return body, spec((64, 256)), small_integers((64, 64 * steps), bf16), small_integers((256, 64), bf16, 1)


@pytest.mark.parametrize(
    "trip",
    [
        lambda load, multiply: mg.loop(8)(lambda k: multiply(load(k), 0)),
        lambda load, multiply: mg.loop(0, 8, 2)(lambda k: (multiply(load(k)), multiply(load(k + 1)))[1]),
        lambda load, multiply: [multiply(load(k), 2) for k in range(8)],
    ],
    ids=["waiting", "two operands", "unrolled"],
)
def test_pipelines_of_operands_in_registers(trip):
    body, out, a, b = pipeline_from_registers(trip, 8)
    assert_same(run(body, out, a, b) + 0, product(a, np.tile(b, 8).T))
    assert_pipelined(compiled(body, out, a, b))


@pytest.mark.parametrize(
    "trip",
    [
        lambda load, multiply: mg.loop(4)(lambda k: multiply(load(k))),
        lambda load, multiply: mg.loop(4)(lambda k: (multiply((v := load(k))[:, :32]), multiply(v[:, 32:]))[1]),
        lambda load, multiply: mg.fori_loop(1, 4, lambda k, v: (multiply(v), load(k))[1], load(0)),  # <-
    ],
    ids=["one operand", "two halves of one", "carried"],
)
def test_an_operand_that_the_next_trip_would_overwrite_is_refused(trip):
    with refused(r"overwrites an earlier trip's operand[\s\S]*wait\(0\)"):
        compiled(*pipeline_from_registers(trip, 4))


def changed_after_the_wait(change, loaded, dtype, result):
    def body(a, b, out):
        tile, acc = staged(b), mg.wgmma.Accumulator((64, 64), result)

        @mg.loop(4)
        def _(i):
            v = a.at[i].load(mg.Layout.wgmma_operand(dtype))  # <-
            mg.wgmma.wait(0)
            mg.wgmma.mma(acc, change(v), tile.T)

        mg.wgmma.wait(0)
        out[...] = acc.read()

    a, b = abs(small_integers((4, 64, 32), loaded)), abs(small_integers((64, 32), f32, 1)).astype(dtype)
    return body, spec((64, 64), result), a, b


@pytest.mark.parametrize(
    ("change", "types"),
    [
        (lambda v: v.bitcast(np.uint8), (np.int8, np.uint8, i32)),
        (lambda v: v.astype(np.uint8), (np.int8, np.uint8, i32)),
        (lambda v: v.astype(np.int64).astype(i32).bitcast(f32), (np.uint32, f32, f32)),
        (lambda v: v[..., None].max(axis=2), (bf16, bf16, f32)),
    ],
    ids=["bitcast", "equal widths", "low word", "reduction of one element"],
)
def test_an_operand_that_is_only_renamed_after_the_wait_is_refused(change, types):
    with refused("overwrites an earlier trip's operand"):
        compiled(*changed_after_the_wait(change, *types))


@pytest.mark.parametrize(
    ("change", "types"),
    [
        (lambda v: v.astype(bf16), (f32, bf16, f32)),
        (lambda v: v.astype(np.uint8, saturate=True), (np.int8, np.uint8, i32)),
    ],
    ids=["rounded", "clamped"],
)
def test_an_operand_that_is_converted_after_the_wait_has_registers_of_its_own(change, types):
    body, out, a, b = changed_after_the_wait(change, *types)
    assert_same(run(body, out, a, b) + 0, product(a.sum(axis=0), b.T, out.dtype))
