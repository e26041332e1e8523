import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import (
    ALL_FLAGS,
    EACH_PAIR_OF_FLAGS,
    bf16,
    coalesced,
    compiled,
    f16,
    f32,
    i32,
    product,
    refused,
    run,
    sized,
    small_integers,
    spec,
    staged,
)


def multiply(out, a, b):
    acc = mg.wgmma.Accumulator(out.shape, out.dtype)
    mg.wgmma.mma(acc, a, b)
    mg.wgmma.wait(0)
    out[...] = acc.read()


def test_each_third_of_one_swizzled_operand():
    """K spans four panels, so a third of the rows is not a third of the bytes."""

    def body(a, b, by_python, by_loop):
        a_tile, b_tile, landed = staged(a), mg.smem(mg.Buffer.swizzled(b.shape, bf16)), mg.Barrier()
        mg.tma.load(b, b_tile, landed)
        landed.wait()
        for third in range(3):
            multiply(by_python.at[third], a_tile, b_tile.at[64 * third : 64 * third + 64].T)
        mg.loop(3)(lambda third: multiply(by_loop.at[third], a_tile, b_tile.at[mg.ds(64 * third, 64)].T))

    a, b = small_integers((64, 256), bf16), small_integers((192, 256), bf16, 1)
    for result in run(body, (spec((3, 64, 64)),) * 2, a, b):
        assert_same(result, np.stack([product(a, third.T) for third in np.split(b, 3)]))


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(("transpose_a", "transpose_b", "tall_tiles"), sized(EACH_PAIR_OF_FLAGS, on_card=ALL_FLAGS))
def test_every_swizzle_and_order(transpose_a, transpose_b, swizzle, tall_tiles):
    def operand(ref, transposed):
        ref = ref.T if transposed else ref
        tile = mg.Tile(ref.shape[0] if tall_tiles else 8, swizzle // 2 or 8)
        shared = staged(ref, mg.Buffer(ref.shape, f16, (tile, mg.Swizzle(swizzle)) if swizzle else (tile,)))
        return shared.T if transposed else shared

    def body(a, b, out):
        multiply(out, operand(a, transpose_a), operand(b, transpose_b))

    a, b = small_integers((128, 128), f16), small_integers((128, 128), f16, 1)
    assert_same(run(body, spec((128, 128)), a, b, warps=8), product(a, b))


@pytest.mark.parametrize(
    ("m", "n", "k", "warps", "dtype"),
    [(64, 8, 16, 4, f32), (64, 176, 48, 4, f32), (192, 24, 32, 4, f32), (256, 64, 32, 8, f32), (64, 72, 32, 4, f16)],
)
def test_shapes_and_accumulator_types(m, n, k, warps, dtype):
    a, b = small_integers((m, k), f16), small_integers((n, k), f16, 1)
    result = run(lambda a, b, out: multiply(out, staged(a), staged(b).T), spec((m, n), dtype), a, b, warps=warps)
    assert_same(result, product(a, b.T, dtype))


@pytest.mark.parametrize("k", [16, 24, 40, pytest.param(64, marks=pytest.mark.card)])
@pytest.mark.parametrize("widths", np.split(np.arange(8, 257, 8), 4), ids=lambda widths: f"N to {widths[-1]}")
def test_every_width_is_exact_where_the_depth_is_legal(widths, k):
    def body(a, b, out):
        a_tile, b_tile = (staged(ref, mg.Buffer(ref.shape, f16, (mg.Tile(8, 8),))) for ref in (a, b))
        for i, n in enumerate(widths):
            acc = mg.wgmma.Accumulator((64, n))
            mg.wgmma.mma(acc, a_tile, b_tile.at[:, :n])  # <-
            mg.wgmma.wait(0)
            out[i, :, :n] = acc.read()

    a, b = small_integers((64, k), f16), small_integers((k, 256), f16, 1)
    if k % 16:
        with refused(f"K must be a multiple of 16, but it is {k}"):
            compiled(body, spec((8, 64, 256)), a, b)
        return
    for n, found in zip(widths, run(body, spec((8, 64, 256)), a, b), strict=True):
        assert_same(found[:, :n] + 0, product(a, b[:, :n]))


def test_slices_inside_a_swizzled_row():
    def body(a, b, out):
        a_tile, b_tile = staged(a), staged(b)
        mg.loop(4)(lambda i: multiply(out.at[i], a_tile.at[:, mg.ds(16 * i, 16)], b_tile.at[mg.ds(16 * i, 16), 32:]))

    a, b = small_integers((64, 64), bf16), small_integers((64, 64), bf16, 1)
    expected = [product(a[:, k : k + 16], b[k : k + 16, 32:]) for k in range(0, 64, 16)]
    assert_same(run(body, spec((4, 64, 32)), a, b), np.stack(expected))


def test_overwriting_and_reading_while_another_product_is_in_flight():
    def body(a, b, first, second):
        a_tile, b_tile, i = staged(a), staged(b), mg.block_index(0)
        one, other = (mg.wgmma.Accumulator((64, 64)) for _ in range(2))
        mg.wgmma.mma(one, a_tile, b_tile)
        mg.wgmma.mma(one, b_tile, a_tile, accumulate=i > 0)
        mg.wgmma.mma(other, a_tile, a_tile)
        mg.wgmma.wait(1)
        first[i] = one.read()
        mg.wgmma.wait(0)
        second[i] = other.read()

    a, b = small_integers((64, 64), bf16), small_integers((64, 64), bf16, 1)
    first, second = run(body, (spec((2, 64, 64)),) * 2, a, b, grid=2)
    assert_same(first, np.stack([product(b, a), product(a, b) + product(b, a)]))
    assert_same(second[1], product(a, a))


def test_reading_before_the_wait_is_refused():
    def body(a, out):
        tile = staged(a)
        acc = mg.wgmma.Accumulator((64, 64))

        @mg.loop(2)
        def _(i):
            out[...] = acc.read()  # <-
            mg.wgmma.mma(acc, tile, tile)
            mg.wgmma.wait(1)

    with refused(r"`acc` is read while[\s\S]*mg.wgmma.mma\(acc[\s\S]*wait\(0\)"):
        compiled(body, spec((64, 64)), spec((64, 64), bf16))


def test_an_accumulator_is_held_to_the_registers_that_its_role_is_left():
    def with_neighbour(registers):
        def body(out):
            @mg.role(copies=2)
            def multiply(copy):
                mg.wgmma.Accumulator((64, 256))  # <-

            mg.specialize(mg.role(registers=registers)(lambda: None), multiply)

        return compiled(body, spec((1,)), warps=12)

    assert "registers = 232" in with_neighbour(40).dialect
    with refused("needs 154 registers a thread, but each thread here has 120", mg.ResourceError):
        with_neighbour(256)


def beside_idle_warpgroups(idle, n, a_in_registers=False):
    def body(a, b, out):
        left, right = staged(a), staged(b)

        @mg.role(registers=232)
        def work():
            acc = mg.wgmma.Accumulator((64, n))
            operand = left.load(layout=mg.Layout.wgmma_operand(bf16)) if a_in_registers else left
            mg.wgmma.mma(acc, operand, right.T)  # <-
            mg.wgmma.wait(0)
            out[...] = acc.read()

        mg.specialize(work, mg.role(warps=4 * idle, registers=24)(lambda: None))

    return body


@pytest.mark.parametrize("a_in_registers", [False, True])
@pytest.mark.parametrize(("idle", "n"), [(1, 256), (2, 256), (2, 200), (3, 192)])
def test_budgets_that_average_less_than_one_product_needs(idle, n, a_in_registers):
    a, b = small_integers((64, 64), bf16), small_integers((n, 64), bf16, 1)
    result = run(beside_idle_warpgroups(idle, n, a_in_registers), spec((64, n)), a, b, warps=4 + 4 * idle)
    assert_same(result, product(a, b.T))


def test_a_product_is_held_to_the_registers_of_the_launch():
    with refused("needs 154 registers a thread at launch.*at most 128", mg.ResourceError):
        compiled(beside_idle_warpgroups(3, 256), spec((64, 256)), spec((64, 64), bf16), spec((256, 64), bf16), warps=16)


def tile(rows, cols, dtype=bf16):
    return mg.smem(mg.Buffer.swizzled((rows, cols), dtype), name="tile")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda acc: mg.wgmma.Accumulator((32, 64)), "M must be a multiple of 64"),  # <-
        (lambda acc: mg.wgmma.Accumulator((64, 12)), r"shape \(64, 12\)"),  # <-
        (lambda acc: mg.wgmma.Accumulator((64, 264)), "up to 256"),  # <-
        (lambda acc: mg.wgmma.Accumulator((64, 64), bf16), "not in bfloat16"),  # <-
        (lambda acc: mg.wgmma.Accumulator((128, 256)), "needs 282 registers"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(64, 64), tile(32, 64)), r"must be \[M,K\], \[K,N\]"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(24, 64).T, tile(24, 64)), "K must be a multiple of 16"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(64, 64), tile(64, 64, f16)), "cannot multiply bf16.* by f16"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(72, 64).at[4:68], tile(64, 64)), "multiple of 8 stored rows"),  # <-
        (lambda acc: mg.wgmma.mma(acc, mg.smem(mg.Buffer((64, 64), bf16)), tile(64, 64)), "Buffer.swizzled"),  # <-
        (lambda acc: mg.wgmma.Accumulator((64, 40), i32), "8, 24 or a multiple of 16"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(64, 64, np.int8), tile(64, 64, np.int8).T), "i8 and u8 into i32"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(64, 64, f32), tile(64, 64, f32)), r"K innermost[\s\S]*\[N,K\]"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(64, 64, f32).T, tile(64, 64, f32).T), r"as \[M,K\]"),  # <-
        (lambda acc: mg.wgmma.mma(acc, coalesced(tile(64, 64)), tile(64, 64)), "wgmma_operand"),  # <-
        (lambda acc: mg.wgmma.mma(acc, acc.read(), tile(64, 64)), "cannot multiply f32"),  # <-
        (lambda acc: mg.wgmma.mma(acc, tile(64, 64), acc.read().astype(bf16)), "Expected a ref"),  # <-
        (lambda acc: acc.write(acc.read().astype(bf16)), r"astype\(accumulator.dtype\)"),  # <-
        (lambda acc: acc.write(coalesced(tile(64, 64, f32))), "is needed here in"),  # <-
        (lambda acc: acc[...], r"call its `read\(\)`"),  # <-
        (lambda acc: mg.wgmma.mma(acc.read(), tile(64, 64), tile(64, 64)), "Expected an `mg.wgmma.Acc"),  # <-
        (lambda acc: mg.specialize(mg.role(warps=2)(lambda: mg.wgmma.Accumulator((64, 8)))), "run by 2"),  # <-
    ],
)
def test_illegal_products_are_refused_at_their_line(use, message):
    def body(out):
        use(mg.wgmma.Accumulator((64, 64)))

    with refused(message):
        compiled(body, spec((1,)))
