"""Reshaped, bitcast and reinterpreted refs, and buffers that share storage."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import WHOLE_WORDS, bf16, compiled, examples, f32, i32, op_names, refused, run, small_integers, spec


@examples(12, on_card=25)
@given(st.data())
def test_reinterpreting_shows_where_transforms_put_each_element(data):
    shape, dtype = data.draw(WHOLE_WORDS), data.draw(testing.dtypes())
    buffer, layout = data.draw(testing.buffers(shape, dtype)), data.draw(testing.layouts(shape))

    def body(x, out):
        s = mg.smem(buffer)
        s[...] = x.load(layout)
        out[...] = s.reinterpret(mg.Buffer(out.shape, dtype))[...]

    x = testing.random_array(shape, dtype)
    assert_same(run(body, spec((x.size,), dtype), x)[testing.addresses(buffer)], x)


def test_views_of_views_of_a_swizzled_buffer_at_run_time_offsets():
    def body(x, out):
        s = mg.smem(mg.Buffer(x.shape, x.dtype, (mg.Tile(8, 64), mg.Swizzle(128))))
        s[...] = x[...]

        @mg.loop(2)
        def _(i):
            words = s.at[mg.ds(i * 16, 16)].bitcast(i32).reshape(4, 4, 2, 32).transpose(2, 0, 1, 3)
            out[i] = words.at[1 - i].reshape(16, 32).T[...]

    x = testing.random_array((32, 128), np.int16)
    expected = [x[16 * i : 16 * i + 16].view(i32).reshape(16, 2, 32)[:, 1 - i].T for i in range(2)]
    assert_same(run(body, spec((2, 32, 16), i32), x), np.stack(expected))


def test_half_bytes_of_a_slice_of_bytes():
    def body(x, out):
        out[...] = x.at[mg.block_index(0) + 1].bitcast(jnp.uint4).at[3:35].load().astype(np.uint8)

    x = testing.random_array((3, 20), np.uint8)
    assert_same(run(body, spec((32,), np.uint8), x), np.stack([x[1] & 15, x[1] >> 4], 1).ravel()[3:35])


def test_tma_copies_reshaped_arrays_and_4_bit_data_as_bytes():
    def body(x, out):
        s, landed = mg.smem(mg.Buffer.swizzled((16, 256), x.dtype)), mg.Barrier()
        mg.tma.load(x.reshape(32, 256).bitcast(np.uint8).at[8:24], s.bitcast(np.uint8), landed)
        landed.wait()
        out[...] = s[...].astype(bf16)

    x = testing.random_array((8192,), jnp.float4_e2m1fn)
    assert_same(run(body, spec((16, 256), bf16), x), x.reshape(32, 256)[8:24].astype(bf16))


def test_an_epilogue_reuses_the_storage_of_the_operands():
    def body(a, b, out):
        operand = mg.Buffer.swizzled((64, 64), bf16)
        (left, right), result = mg.smem_union((operand, operand), mg.Buffer.swizzled((64, 64), f32))
        left[...], right[...] = a[...], b[...]
        acc = mg.wgmma.Accumulator((64, 64))
        mg.wgmma.mma(acc, left, right)
        mg.wgmma.wait(0)
        result[...] = acc.read()
        mg.tma.store(result, out)
        mg.tma.store_wait(0)

    a, b = (small_integers((64, 64), bf16, seed) for seed in range(2))
    kernel = compiled(body, spec((64, 64)), a, b)
    assert kernel.shared_bytes == 64 * 64 * 4
    assert op_names(kernel, "store", "sync_threads", "async_fence", "wgmma.mma", "tma.store") == [
        *("store", "store", "async_fence", "sync_threads", "wgmma.mma"),
        *("sync_threads", "store", "async_fence", "sync_threads", "tma.store"),
    ]
    np.testing.assert_array_equal(run(body, spec((64, 64)), a, b), a.astype(f32) @ b.astype(f32))


def barriers(use):
    def body(x, out):
        use(x[...], out)

    return len(op_names(compiled(body, spec((128,)), spec((128,))), "sync_threads"))


def test_barriers_follow_what_overlaps():
    line = mg.Buffer(128, f32)

    def members(first, second):
        def use(v, out):
            (a, b), (c, d) = mg.smem_union((line, line), (line, line))
            refs = {"a": a, "b": b, "c": c, "d": d, "rows": a.reshape(2, 64)}
            refs[first][...] = 1.0
            out[...] = refs[second][127 - mg.iota(128)]

        return use

    assert [barriers(members(*pair)) for pair in ("ab", "ad", "ac", "bd", ("rows", "c"), ("rows", "d"))] == [
        0,
        0,
        1,
        1,
        1,
        0,
    ]


def test_a_run_time_index_along_an_axis_of_one_keeps_the_vectors():
    def body(row, x, out):
        out[...] = x.reshape(1, 128, 8).at[row[...]].load(mg.Layout.strided(out.shape, vector=8))

    x = small_integers((128, 8), bf16)
    assert_same(run(body, x, np.int32(0), x.ravel()), x)
    assert compiled(body, x, np.int32(0), x.ravel()).ptx.count("ld.global.nc.v4") == 1


def test_equal_views_are_one():
    def use(v, out):
        s = mg.smem(mg.Buffer((8, 64), f32))
        for first in range(0, 512, 128):
            s.reshape(512)[first : first + 128] = v
        out[...] = s.reshape(512)[128:256]

    assert barriers(use) == 0


def test_a_view_that_moves_in_a_loop_is_not_taken_for_the_same_memory():
    def use(v, out):
        s = mg.smem(mg.Buffer(1024, f32))

        @mg.loop(4)
        def _(i):
            halves = s.at[mg.ds(64 * i, 256)].reshape(2, 128)
            halves[0] = v + halves[1]

    assert barriers(use) == 1


def swizzled():
    return mg.smem(mg.Buffer((16, 128), bf16, (mg.Tile(8, 64), mg.Swizzle(128))), name="s")


def tma_load(source):
    mg.tma.load(source, mg.smem(mg.Buffer(source.shape, source.dtype)), mg.Barrier())  # <-


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x.reshape(7, -1), "cannot be reshaped"),  # <-
        (lambda x: x.at[:, :24].reshape(24, 16), "would cut across runs of 24"),  # <-
        (lambda x: swizzled().at[:12].reshape(-1), "`s`.* ends inside a tile"),  # <-
        (lambda x: x.T.bitcast(bf16), "do not lie side by side"),  # <-
        (lambda x: x.at[:, 1:3].bitcast(np.int64), "not known to start at multiples of 64 bits"),  # <-
        (lambda x: x.at[:, :3].bitcast(np.int64), "does not divide into whole elements"),  # <-
        (lambda x: x.at[0, 0].bitcast(bf16), "no last axis"),  # <-
        (lambda x: x.at[mg.ds(8, 16)].reshape(-1), "take this view of the whole array first"),  # <-
        (lambda x: x.reinterpret(mg.Buffer(4, f32)), "must be in shared memory"),  # <-
        (lambda x: swizzled().reinterpret(mg.Buffer(2048, f32)), "has 4096 bytes, not 8192"),  # <-
        (lambda x: swizzled().at[:, :64].reinterpret(mg.Buffer(4, f32)), "not one unbroken range"),  # <-
        (lambda x: swizzled().at[1, :8].reinterpret(mg.Buffer(4, f32)), "not one unbroken range"),  # <-
        (lambda x: mg.smem(mg.Buffer(512, f32)).reinterpret(mg.Buffer.swizzled((8, 32), f32)), "1024 bytes"),  # <-
        (lambda x: mg.smem_union(), "one or more buffers"),  # <-
        (lambda x: mg.smem_union((4, 4), f32), "Expected an `mg.Buffer"),  # <-
        (lambda x: tma_load(x.at[8:].reshape(16, 16)), "reshape or bitcast the whole array first"),
        (lambda x: tma_load(x.bitcast(jnp.int4)), "TMA moves whole bytes"),
    ],
)
def test_views_that_cannot_be_are_refused(use, message):
    with refused(message):
        compiled(lambda x, out: use(x), spec((128,)), spec((16, 32)))
