import jax.numpy as jnp
import numpy as np
import pytest

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.support import bf16, compiled, i32, patterns, refused, run, spec

X = np.arange(6 * 40 * 64, dtype=np.int32).reshape(6, 40, 64)


@pytest.mark.parametrize(
    "index",
    [np.s_[2], np.s_[-1, 3:19], np.s_[..., 7], np.s_[1:3, -8:, 2:], np.s_[5, 39, 63], np.s_[0, None, 32:99]],
    ids=str,
)
def test_static_indices_mean_what_numpys_do(index):
    def body(x, out):
        out[...] = x[index]

    assert_same(run(body, spec(X[index].shape, i32), X), X[index])


def test_run_time_indices_and_views_of_views():
    def body(at, x, out):
        view = x.transpose(2, 0, 1).at[mg.ds(at[0], 32), at[1]].T
        out[mg.block_index(0), mg.block_index(1)] = view[mg.ds(mg.block_index(0) * 8 + mg.block_index(1), 8), 4:20]

    result = run(body, spec((2, 3, 8, 16), i32), np.array([5, 4], np.uint8), X, grid=(2, 3))
    for i, j in np.ndindex(2, 3):
        assert_same(result[i, j], X[4, 8 * i + j :][:8, 9:25])


def test_slices_of_a_tiled_swizzled_buffer():
    def body(x, out):
        s = mg.smem(mg.Buffer((48, 128), bf16, (mg.Tile(24, 64), mg.Swizzle(128))))
        s[...] = x[...]

        @mg.loop(0, 128, 16)
        def _(col):
            out[:, mg.ds(col, 16)] = s[27:43, mg.ds(col, 16)]

    x = patterns((48, 128), bf16)
    assert_same(run(body, spec((16, 128), bf16), x), x[27:43])


def test_stores_broadcast():
    def body(x, out):
        out[...] = 7
        out[1:3] = x[0, 0]

    expected = np.full((4, 64), 7, np.int32)
    expected[1:3] = X[0, 0]
    assert_same(run(body, spec((4, 64), i32), X), expected)


@pytest.mark.parametrize("warps", [1, 3, 12, 32])
def test_any_number_of_warps(warps):
    def body(x, out):
        out[...] = x[0]
        out[...] += out[...].sum(axis=0, keepdims=True)

    assert_same(run(body, spec((40, 64), i32), X, warps=warps), X[0] + X[0].sum(axis=0, dtype=np.int32))


def last_rows(x, out):
    out[mg.block_index(0)] = x[mg.block_index(0) + x.shape[0] - 2]


def test_offsets_are_64_bit_only_where_the_array_needs_it():
    small, large = (
        compiled(last_rows, spec((2, 1024), np.int8), spec((n, 1024), np.int8), grid=2) for n in (9, 2**22 + 1)
    )
    assert ("mul i64" in small.nvvm, "mul i64" in large.nvvm) == (False, True)


@pytest.mark.card
def test_rows_beyond_four_gigabytes():
    x = jnp.zeros((2**22 + 1, 1024), np.int8).at[-1].set(5).at[-2].set(3)
    assert_same(run(last_rows, spec((2, 1024), np.int8), x, grid=2), np.repeat(np.int8([[3], [5]]), 1024, axis=1))


VOCABULARY = 50257


def on_flat_logits(access, rows=65536):
    def body(logits, out):
        out[...] = access(logits.reshape(-1), mg.block_index(0))

    return compiled(body, spec((128,), bf16), spec((rows, VOCABULARY), bf16), grid=rows)


@pytest.mark.parametrize(
    "access",
    [
        lambda flat, row: flat[mg.ds(row * VOCABULARY // 8 * 8, 128)],  # <-
        lambda flat, row: flat[row * VOCABULARY],  # <-
        lambda flat, row: flat[row * VOCABULARY + mg.iota(128)],  # <-
    ],
    ids=["start", "index", "index array"],
)
def test_32_bits_cannot_index_an_axis_whose_end_they_do_not_reach(access):
    with refused(r"(?s)Axis 0 of `logits`.* too long for an index of int32.*astype\(jnp.int64\)` before multiplying"):
        on_flat_logits(access)
    on_flat_logits(lambda flat, row: access(flat, row.astype(jnp.int64)))
    on_flat_logits(access, rows=2**31 // VOCABULARY)


def test_32_bits_serve_on_a_long_axis_if_their_bounds_fit_or_they_reach_its_end():
    on_flat_logits(lambda flat, row: flat[mg.ds(row * 128, 128)] + flat[row.astype(jnp.uint32) * VOCABULARY // 8])


def test_an_access_past_the_edge_is_refused_before_launch():
    def body(x, out):
        out[mg.ds(mg.block_index(0) * 64, 64)] = 0  # <-

    with refused(r"reaches 960:1024 along axis 0 of `out`, global f32\[1000\]"):
        compiled(body, spec((1000,)), X, grid=16)


def test_a_guard_that_never_holds_is_not_refused():
    def body(x, out):
        out[...] = 1
        mg.loop(1)(lambda i: mg.when(i > 0)(lambda: out.at[i - 1].store(x[0, i - 1, 0])))

    assert run(body, spec((1,), i32), X) == 1


def test_a_guarded_access_is_not_refused():
    def body(out):
        @mg.when(mg.block_index(0) < 2)
        def _():
            out[mg.ds(mg.block_index(0) * 64, 64)] = mg.block_index(0)

    assert_same(run(body, spec((128,), i32), grid=3), np.repeat(np.int32([0, 1]), 64))


@pytest.mark.parametrize(
    ("access", "message"),
    [
        (lambda x, i: x[0, 0, mg.ds(i, 32)], r"slice 35:67 is outside axis 2 of `x`"),  # <-
        (lambda x, i: x[0, 0, mg.ds(-i, 32)], r"slice -35:-3 is outside axis 2 of `x`"),  # <-
        (lambda x, i: mg.smem(mg.Buffer(64, i32), name="s")[mg.ds(i, 32)], "35:67 is outside axis 0 of `s`"),  # <-
        (lambda x, i: x[0, -i, :32], "The index -35 is outside axis 1 of `x`.* does not wrap around"),  # <-
        (lambda x, i: mg.smem(mg.Buffer(8, i32), name="s")[i], "The index 35 is outside axis 0 of `s`"),  # <-
        (lambda x, i: mg.multiple_of(i, 4), "35 is not the multiple of 4"),  # <-
    ],
)
def test_the_simulator_checks_run_time_indices(simulated, access, message):
    def body(start, x, out):
        out[...] = access(x, start[...])

    with refused(message, mg.SimulationError):
        run(body, spec((32,), i32), np.int32(35), X)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, out, s: x.store(1), "`x` is an input"),  # <-
        (lambda x, out, s: out.store(s[...]), r"bf16\[64,128\] cannot be stored[\s\S]*astype"),  # <-
        (lambda x, out, s: out.store(x[0]), "do not broadcast"),  # <-
        (lambda x, out, s: x.at[0, 0, 0] == 1, "is a ref, not a value"),  # <-
        (lambda x, out, s: x[6], "index 6 is outside axis 0"),  # <-
        (lambda x, out, s: x[0, 0, 0, 0], "too many entries"),  # <-
        (lambda x, out, s: x[::2], "step 1"),  # <-
        (lambda x, out, s: x[3:3], "is empty"),  # <-
        (lambda x, out, s: x[mg.block_index(0) :], "mg.ds"),  # <-
        (lambda x, out, s: x[mg.ds(x[0, 0], 2)], "must be an integer scalar"),  # <-
        (lambda x, out, s: x[1.5], "not 1.5"),  # <-
        (lambda x, out, s: x.at[:2][mg.ds(1, 2)], "1:3 is outside axis 0"),  # <-
        (lambda x, out, s: s[:, 32:96], "`tile` cannot be sliced so.*cuts across the tiles of 64"),  # <-
        (lambda x, out, s: s[mg.ds(60, 8)], "60:68 is outside axis 0 of `tile`"),  # <-
        (lambda x, out, s: s[mg.block_index(0) - 100], "(?s)The index -100 is outside axis 0.*does not wrap"),  # <-
        (lambda x, out, s: x[mg.block_index(0) + 6], "reaches index 6 along axis 0 of `x`"),  # <-
        (lambda x, out, s: mg.tma.load(out[mg.ds(8, 64)], s, mg.Barrier()), r"copy takes `ref.at\[index"),  # <-
        (lambda x, out, s: mg.smem((64, 64)), "Expected an `mg.Buffer"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    def body(x, out):
        tile = mg.smem(mg.Buffer.swizzled((64, 128), bf16))
        use(x, out, tile)

    with refused(message):
        compiled(body, spec((64, 128)), X)


def test_too_much_shared_memory_is_listed_by_buffer():
    def body(out):
        small = mg.smem(mg.Buffer((64, 64), np.float32))
        operands = mg.Ring(mg.Buffer.swizzled((128, 64), bf16), mg.Buffer.swizzled((64, 256), bf16), stages=5)  # <-
        small[...] = 0
        with operands.produce(), operands.consume():
            pass

    with refused("needs 262,224 bytes of shared memory, but a block on sm_90a has 232,448", mg.ResourceError) as caught:
        compiled(body, spec((1,)))
    first, *rest = caught.value.message.splitlines()
    assert first.endswith("has 232,448.")
    assert [line.split(" (")[0].strip() for line in rest[:4]] == [
        "By buffer, in bytes:",
        "163,840  operands[1]: 5 stages x bf16[64,256] Tile(64, 64) Swizzle(128)",
        "81,920  operands[0]: 5 stages x bf16[128,64] Tile(128, 64) Swizzle(128)",
        "16,384  small: f32[64,64]",
    ]


def test_all_of_shared_memory_can_be_used():
    def body(out):
        whole = mg.smem(mg.Buffer((227, 256), i32))
        whole[226] = mg.iota(256)
        out[...] = whole[226]

    assert_same(run(body, spec((256,), i32)), np.arange(256, dtype=np.int32))
