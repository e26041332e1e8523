import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu import testing
from mosaicgpu.testing import assert_same
from tests.support import (
    WARPS,
    WHOLE_WORDS,
    bf16,
    compiled,
    examples,
    f16,
    f32,
    i32,
    op_names,
    refused,
    run,
    small_integers,
    spec,
)

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
UPDATES = {
    "add": (np.add, [*INTEGERS, f16, bf16, f32]),
    "min": (np.minimum, [*INTEGERS, f16, bf16, f32]),
    "max": (np.maximum, [*INTEGERS, f16, bf16, f32]),
    "and": (np.bitwise_and, INTEGERS),
    "or": (np.bitwise_or, INTEGERS),
    "xor": (np.bitwise_xor, INTEGERS),
    "exchange": (lambda old, new: new, [*INTEGERS, bf16, f32, jnp.float8_e4m3fn, jnp.int4]),
}


def test_each_block_takes_one_ticket():
    def body(_, counter, rows):
        ticket = counter.atomic_add(1)
        rows[ticket] = ticket + 1

    outputs = spec((), i32), spec((100, 128), i32)
    counter, rows = run(body, outputs, np.int32(0), grid=100, input_output_aliases={0: 0})
    assert counter == 100
    assert_same(rows, np.broadcast_to(np.arange(1, 101, dtype=i32)[:, None], (100, 128)))


def operands(shape, dtype, seed):
    if dtype in (f16, bf16, f32):
        return (np.random.default_rng(seed).normal(size=shape)).astype(dtype)
    return testing.random_array(shape, dtype, seed=seed)


@examples(15, on_card=60)
@given(st.data())
def test_each_element_is_updated_once_in_any_layout(data):
    shape, warps, name = data.draw(WHOLE_WORDS), data.draw(WARPS), data.draw(st.sampled_from(list(UPDATES)))
    dtype, layout = data.draw(st.sampled_from(UPDATES[name][1])), data.draw(testing.layouts(shape, warps=warps))
    buffer, masked = data.draw(st.one_of(st.none(), testing.buffers(shape, dtype))), data.draw(st.booleans())
    mask = np.random.default_rng(0).random(shape) < (0.7 if masked else 1)

    def body(x, y, mask, out, old):
        ref = out if buffer is None else mg.smem(buffer)
        ref[...] = x[...]
        fetched = getattr(ref, f"atomic_{name}")(y.load(layout), mask=mask.load(layout) if masked else None)
        old[...] = fetched.to_layout(x[...].layout)
        out[...] = ref[...]

    x, y = (operands(shape, dtype, seed) for seed in range(2))
    with jax.enable_x64(np.dtype(dtype).itemsize == 8):
        out, old = run(body, (spec(shape, dtype),) * 2, x, y, mask, warps=warps)
    assert_same(out, np.where(mask, UPDATES[name][0](x, y), x))
    assert_same(old, np.where(mask, x, np.zeros_like(x)))


@pytest.mark.parametrize(
    ("name", "dtype"), [("add", i32), ("add", np.int8), ("add", bf16), ("max", f32), ("xor", np.int16)]
)
def test_threads_and_blocks_that_contend(name, dtype):
    def body(bins, values, _, out):
        getattr(out.at[bins[mg.block_index(0)]], f"atomic_{name}")(values[mg.block_index(0)])

    bins, values = np.random.default_rng(0).integers(0, 12, (3, 128), i32), small_integers((3, 128), dtype)
    expected = np.full(12, -1, dtype)
    result = run(body, spec((12,), dtype), bins, values, expected.copy(), grid=3, input_output_aliases={2: 0})
    UPDATES[name][0].at(expected, bins, values)
    assert_same(result, expected)


def test_a_narrow_atomic_at_the_end_of_shared_memory():
    def body(out):
        s = mg.smem(mg.Buffer(3, np.int8))
        s[...] = 5
        s.atomic_add(2)
        out[...] = s[...]

    assert list(run(body, spec((3,), np.int8))) == [7, 7, 7]


def test_nan_wins_a_float_maximum():
    def body(x, _, out):
        out.at[mg.iota(4) // 2].atomic_max(x[...])

    result = run(body, spec((2,)), f32([1, np.nan, -0.0, -5]), np.full(2, -np.inf, f32), input_output_aliases={1: 0})
    assert_same(result, np.array([np.nan, -0.0], f32))


@pytest.mark.parametrize("dtype", [i32, f32, bf16, np.uint8, jnp.uint4])
def test_one_block_wins_a_compare_and_swap(dtype):
    def body(_, lock, seen):
        me = mg.block_index(0)
        seen[me] = lock.at[5].atomic_cas(0, (me + 1).astype(dtype)).astype(i32)

    lock, seen = run(
        body, (spec((8,), dtype), spec((6,), i32)), np.zeros(8, dtype), grid=6, input_output_aliases={0: 0}
    )
    (winner,) = np.flatnonzero(seen == 0) + 1
    assert_same(lock, (np.eye(8)[5] * winner).astype(dtype))
    assert sorted(seen) == [0] + [winner] * 5


@pytest.mark.parametrize(("dtype", "instruction"), [(f32, "add.v4.f32"), (bf16, "add.noftz.v4.bf16x2")])
def test_unused_float_sums_are_vectors_that_do_not_wait(dtype, instruction):
    def body(x, _, out):
        @mg.loop(x.shape[0])
        def _(i):
            out.atomic_add(x.at[i].load(mg.Layout.strided(out.shape, vector=8)))

    x, zeros, options = (
        small_integers((5, 1024), dtype),
        np.zeros(1024, dtype),
        {"input_output_aliases": {1: 0}, "grid": 2},
    )
    assert f"red.relaxed.gpu.global.{instruction}" in compiled(body, spec((1024,), dtype), x, zeros, **options).ptx
    assert_same(
        run(body, spec((1024,), dtype), x, zeros, **options) + 0, (2 * x.astype(f32).sum(0) + 0).astype(dtype) + 0
    )


def test_sums_need_no_barrier_between_them_but_one_on_each_side():
    def body(x, out):
        counts = mg.smem(mg.Buffer(128, i32))
        counts[...] = 0
        for row in range(3):
            counts.at[x[row]].atomic_add(1)
        out[...] = counts[...]

    x = np.random.default_rng(0).integers(0, 128, (3, 128), i32)
    kernel = compiled(body, spec((128,), i32), x)
    assert op_names(kernel, "atomic", "sync_threads") == ["sync_threads", *["atomic"] * 3, "sync_threads"]
    assert_same(run(body, spec((128,), i32), x), np.bincount(x.ravel(), minlength=128).astype(i32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, out: x.atomic_add(1), "is an input"),  # <-
        (lambda x, out: out.bitcast(f16).atomic_xor(1), "no atomic `xor` on float16"),  # <-
        (lambda x, out: out.bitcast(jnp.int4).atomic_add(1), "no atomic `add` on int4"),  # <-
        (lambda x, out: out.atomic_add(0.5), "cannot be stored"),  # <-
        (lambda x, out: out.atomic_add(1), "pad the array to a multiple of 4 bytes"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(use, spec((3,), np.int16), spec((128,)))
