import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same, random_array
from tests.support import bf16, compiled, examples, f32, i32, patterns, product, refused, run, small_integers, spec


@examples(15, on_card=25)
@given(
    dtype=st.sampled_from([bf16, f32, np.int8, jnp.int4]),
    rows=st.sampled_from([32, 1, 6]),
    swizzled=st.booleans(),
    alignment=st.sampled_from([16, 8, 4]),
    masking=st.sampled_from(["none", "rows", "columns", "any"]),
    gathers=st.booleans(),
    on_barrier=st.booleans(),
    warps=st.sampled_from([4, 1, 3, 8]),
)
def test_masks_gathers_and_alignments(dtype, rows, swizzled, alignment, masking, gathers, on_barrier, warps):
    buffer = (mg.Buffer.swizzled if swizzled else mg.Buffer)((rows, 64), dtype)
    first = 8 * alignment // (4 if dtype is jnp.int4 else 8 * np.dtype(dtype).itemsize)
    masks = {"none": lambda i, j: None, "rows": lambda i, j: i < 5, "columns": lambda i, j: j < 37}
    masks["any"] = lambda i, j: (i + j) % 3 > 0

    def body(x, out):
        tile, landed = mg.smem(buffer), mg.Barrier()
        source = x.at[(mg.iota(rows) * 7) % 32 if gathers else mg.ds(0, rows), first : first + 64]
        mask = masks[masking](mg.iota((rows, 1), 0), mg.iota((1, 64), 1))
        mg.cp_async.load(source, tile, landed if on_barrier else None, mask=mask)
        landed.wait() if on_barrier else mg.cp_async.wait()
        out.T[...] = tile.T[...]

    x, mask = random_array((32, 128), dtype), masks[masking](*np.indices((rows, 64)))
    picked = x[np.arange(rows) * (7 if gathers else 1) % 32, first : first + 64]
    expected = picked if mask is None else np.where(mask, picked, np.zeros_like(picked))
    assert_same(run(body, spec((rows, 64), dtype), x, warps=warps), expected)
    assert f"], {alignment}" in compiled(body, spec((rows, 64), dtype), x, warps=warps).ptx


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_a_pipeline_of_commit_groups_feeds_wgmma(stages):
    def body(a, b, out):
        tiles, acc = mg.smem(mg.Buffer.swizzled((stages, 2, 64, 32), bf16)), mg.wgmma.Accumulator((64, 64))

        def start(step):
            inside = 32 * step + mg.iota((1, 32), 1) < a.shape[1]
            for i, ref in enumerate((a, b)):
                mg.cp_async.load(ref.at[:, mg.ds(32 * step, 32)], tiles.at[step % stages, i], mask=inside, commit=False)
            mg.cp_async.commit()

        mg.loop(stages - 1)(start)

        @mg.loop(5)
        def _(step):
            start(step + stages - 1)
            mg.cp_async.wait(stages - 1)
            mg.wgmma.mma(acc, tiles.at[step % stages, 0], tiles.at[step % stages, 1].T)
            mg.wgmma.wait(0)

        mg.cp_async.wait()
        out[...] = acc.read()

    a, b = small_integers((64, 136), bf16), small_integers((64, 136), bf16, 1)
    assert_same(run(body, spec((64, 64)), a, b) + 0, product(a, b.T))
    assert "mg.async_fence" in compiled(body, spec((64, 64)), a, b).dialect


def test_a_producer_gathers_into_a_ring_for_the_tensor_cores():
    tile = mg.Buffer.swizzled((64, 64), bf16)

    def body(tokens, table, out):
        ring, layout = mg.Ring(tile, stages=2), mg.Layout.strided(tile.shape, vector=8)

        @mg.role()
        def gather():
            @mg.loop(5)
            def _(i):
                with ring.produce() as ((slot,), full):
                    mg.cp_async.load(table.at[tokens.at[i].load(layout.reduce(1)), :], slot, full, layout=layout)

        @mg.role()
        def multiply():
            acc = mg.wgmma.Accumulator((64, 64))

            @mg.loop(5)
            def _(i):
                with ring.consume() as (slot,):
                    mg.wgmma.mma(acc, slot, slot.T)
                    mg.wgmma.wait(0)

            out[...] = acc.read()

        mg.specialize(gather, multiply)

    table, tokens = small_integers((100, 64), bf16), np.random.default_rng(1).integers(0, 100, (5, 64), np.int32)
    expected = product(table[tokens], table[tokens].swapaxes(1, 2)).sum(0)
    assert_same(run(body, spec((64, 64)), tokens, table, warps=8) + 0, expected)
    dialect = compiled(body, spec((64, 64)), tokens, table, warps=8).dialect
    assert dialect.index("mg.ring.acquire") < dialect.index("mg.async_fence") < dialect.index("mg.wgmma.mma")


def test_an_unmasked_element_past_the_edge_is_reported(simulated):
    def body(n, x, out):
        mg.cp_async.load(x.at[mg.ds(0, 128)], mg.smem(mg.Buffer(128, i32)), mask=mg.iota(128) < n[...])  # <-
        mg.cp_async.wait()

    with refused("The index 100 is outside axis 0 of `x`", mg.SimulationError):
        run(body, spec((1,)), np.int32(101), patterns((100,), i32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, s: mg.cp_async.load(x.at[:, 1:9], s), "has only 2 that"),  # <-
        (lambda x, s: mg.cp_async.load(x.at[:, :8], s.T), "has only 2 that"),  # <-
        (lambda x, s: mg.cp_async.load(x, s), "one shape and type"),  # <-
        (lambda x, s: mg.cp_async.load(s, s), "must be in global memory"),  # <-
        (lambda x, s: mg.cp_async.load(x.at[mg.ds(1, 8), :8], s), "give it a `mask=`"),  # <-
        (lambda x, s: mg.cp_async.load(x.at[:, :8], s, commit=False), "Nothing commits this cp.async"),  # <-
        (lambda x, s: mg.cp_async.wait(64), "0 to 63"),  # <-
    ],
)
def test_misuse_is_refused_at_its_line(use, message):
    with refused(message):
        compiled(lambda x, out: use(x, mg.smem(mg.Buffer((8, 8), bf16))), spec((1,)), spec((8, 16), bf16))
