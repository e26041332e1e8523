"""Over generated forms, shapes, types and swizzles, tcgen05 gives NumPy's product."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mosaicgpu as mg
from mosaicgpu.testing import assert_same
from tests.blackwell.support import by_parts, compiled, e4m3, finish, in_tensor_memory, opcodes, run, wide
from tests.support import bf16, examples, f16, f32, i32, product, small_integers, spec
from tests.support import staged as swizzled
from tests.wgmma.test_generated import TYPES, exact_data, staged

pytestmark = pytest.mark.blackwell


class Form(NamedTuple):
    m: int  # In each block.
    parts: int = 1
    collective: bool = False
    weight_stationary: bool = False

    @property
    def blocks(self):
        return 1 + self.collective


FORMS = {
    "128": Form(128),
    "64": Form(64),
    "pair of 128": Form(128, collective=True),
    "pair of 64": Form(64, 2, collective=True),
    "ws 128": Form(128, weight_stationary=True),
    "ws 64": Form(64, 2, weight_stationary=True),
    "ws 32": Form(32, 4, weight_stationary=True),
}
KINDS = [(bf16, bf16, f32), (f16, f16, f16), (f32, f32, f32), (e4m3, e4m3, f32), (np.int8, np.int8, i32)]


@st.composite
def storages(draw, rows, k, dtype, transposed):
    """A buffer for an operand of [M or N, K]."""
    itemsize, (height, width) = np.dtype(dtype).itemsize, (k, rows) if transposed else (rows, k)
    if transposed and itemsize == 4:
        return mg.Buffer(
            (height, width), dtype, (mg.Tile(draw(st.sampled_from([height, 4])), 32), mg.Swizzle(128, unit=32))
        )
    swizzle = draw(st.sampled_from([n for n in (128, 64, 32) if width * itemsize % n == 0] + [0]))
    tile = mg.Tile(draw(st.sampled_from([height, 8])), (swizzle or 16) // itemsize)
    return mg.Buffer((height, width), dtype, (tile, mg.Swizzle(swizzle)) if swizzle else (tile,))


def check_product(data, form, types, left, b_transposed):
    """`left` says where a is: in shared memory as "plain" or "transposed", or in "lanes"."""
    (a_type, b_type, dtype), m, blocks = types, form.m, form.blocks
    itemsize, by_tma, accumulate = np.dtype(a_type).itemsize, data.draw(st.booleans()), data.draw(st.booleans())
    step = 32 if b_transposed and itemsize == 4 else 16 if left == "lanes" or itemsize == 1 else 8
    widths = (64, 128, 256) if form.weight_stationary else range(step * blocks, 257, step * blocks)
    n, k = data.draw(st.sampled_from(widths)), data.draw(st.sampled_from([4, 1, 2, 3])) * 32 // itemsize
    a_buffer = data.draw(storages(m, k, a_type, left == "transposed"))
    b_buffer = data.draw(storages(n // blocks, k, b_type, b_transposed))

    def body(flag, *arrays):
        a, b, c, out = (array.at[mg.block_index(0)] for array in arrays)
        acc = mg.tmem(mg.TensorBuffer((m, n), dtype, split=form.parts, packed=dtype != f16))
        parts = by_parts(acc, form.parts)
        parts[...] = by_parts(c, form.parts).load(mg.tcgen05.layout(parts))
        if left == "lanes":
            a = in_tensor_memory(a, mg.TensorBuffer((m, k), a_type, copies=form.parts))
        else:
            a = staged(a, a_buffer, left == "transposed", by_tma)
        b = staged(b, b_buffer, b_transposed, by_tma).T
        if form.collective:
            mg.sync_cluster()
        mg.tcgen05.mma(acc, a, b, accumulate=flag[...], collective=blocks > 1, weight_stationary=form.weight_stationary)
        finish(collective=form.collective)
        by_parts(out, form.parts)[...] = parts[...]

    a, b = exact_data((blocks, m, k), a_type, 0), exact_data((blocks, n // blocks, k), b_type, 1)
    c = exact_data((blocks, m, n), dtype, 2)
    stored = a.mT if left == "transposed" else a, b.mT if b_transposed else b
    found = run(body, spec(c.shape, dtype), np.bool_(accumulate), *stored, c, grid=blocks, cluster=blocks)
    assert_same(wide(found) + 0, wide(a) @ wide(b).reshape(n, k).T + wide(c) * accumulate + 0)


def names(types):
    return "-".join(np.dtype(t).name for t in types)


LEFT = ["plain", "transposed", "lanes"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("left", LEFT)
@examples(2)
@given(data=st.data(), types=st.sampled_from(TYPES), b_transposed=st.booleans())
def test_every_form_with_every_place_of_a(form, left, data, types, b_transposed):
    check_product(data, FORMS[form], types, left, b_transposed)


@pytest.mark.parametrize("types", KINDS, ids=names)
@pytest.mark.parametrize(("left", "b_transposed"), [("plain", True), ("transposed", False), ("lanes", True)])
@examples(2)
@given(data=st.data(), form=st.sampled_from(list(FORMS)))
def test_every_kind_with_every_order_of_operands(types, left, b_transposed, data, form):
    check_product(data, FORMS[form], types, left, b_transposed)


@pytest.mark.parametrize("types", [types for types in TYPES if types not in KINDS], ids=names)
@examples(1)
@given(data=st.data())
def test_every_other_mix_of_types(types, data):
    check_product(data, FORMS["128"], types, "plain", False)


def test_slices_of_accumulators_and_operands_at_run_time_places():
    def body(a, b, out):
        acc, left, right = mg.tmem(mg.TensorBuffer((2, 128, 64), f32)), in_tensor_memory(a), swizzled(b)

        @mg.loop(0, 8)
        def _(step):
            tile, cols, depth = step // 4, mg.ds(step // 2 % 2 * 32, 32), mg.ds(step % 2 * 32, 32)
            mg.tcgen05.mma(
                acc.at[tile, :, cols], left.at[tile, :, depth], right.at[cols, depth].T, accumulate=step % 2 > 0
            )

        finish()
        out[...] = acc[...]

    a, b = small_integers((2, 128, 64), bf16), small_integers((64, 64), bf16, 1)
    assert_same(run(body, spec((2, 128, 64)), a, b) + 0, product(a, b.T))


def test_two_tiles_of_64_rows_share_their_columns():
    def halves(ref):
        return ref.reshape(4, 2, 16, -1).transpose(1, 0, 2, 3).reshape(2, 64, -1)

    def body(a, b, out):
        acc, left = (halves(mg.tmem(mg.TensorBuffer((128, 32), dtype))) for dtype in (f32, bf16))
        left[...], right = a.load(mg.tcgen05.layout(left)), swizzled(b)
        for half in range(2):
            mg.tcgen05.mma(acc.at[half], left.at[half], right, accumulate=False)
        finish()
        out[0], out[1] = acc[0], acc[1]

    a, b = small_integers((2, 64, 32), bf16), small_integers((32, 32), bf16, 1)
    assert_same(run(body, spec((2, 64, 32)), a, b) + 0, product(a, b))


def test_a_result_feeds_the_next_product_from_its_own_columns():
    """As attention's scores do."""

    def body(q, k, v, out):
        scores, acc = mg.tmem(mg.TensorBuffer((128, 64), f32)), mg.tmem(mg.TensorBuffer((128, 32), f32))
        mg.tcgen05.mma(scores, swizzled(q), swizzled(k).T, accumulate=False)
        finish()
        weights = scores.reinterpret(mg.TensorBuffer((128, 64), bf16))
        weights[...] = mg.maximum(scores[...], 0).astype(bf16)
        mg.tcgen05.mma(acc, weights, swizzled(v), accumulate=False)
        finish()
        out[...] = acc[...]

    q, k, v = (small_integers(shape, bf16, seed) for seed, shape in enumerate([(128, 32), (64, 32), (64, 32)]))
    assert_same(run(body, spec((128, 32)), q, k, v) + 0, product(np.maximum(product(q, k.T), 0), v))


@pytest.mark.parametrize("form", ["pair of 64", "ws 32"])
def test_each_part_of_a_split_can_have_its_own_a(form):
    m, parts, collective, weight_stationary = FORMS[form]
    blocks = 1 + collective

    def body(*arrays):
        a, b, out = (array.at[mg.block_index(0)] for array in arrays)
        acc, left = mg.tmem(mg.TensorBuffer((m, 64), f32, split=parts)), in_tensor_memory(a.reshape(128, 32))
        right, form = swizzled(b).T, {"collective": collective, "weight_stationary": weight_stationary}
        mg.sync_cluster()
        mg.tcgen05.mma(acc, left.reshape(a.shape), right, accumulate=False, **form)
        finish(collective=collective)
        out[...] = acc[...]

    a, b = small_integers((blocks, parts, m, 32), bf16), small_integers((blocks, 64 // blocks, 32), bf16, 1)
    expected = np.einsum("bpmk,pnk->bmpn", wide(a), wide(b).reshape(parts, -1, 32)).reshape(blocks, m, 64)
    assert_same(wide(run(body, spec((blocks, m, 64)), a, b, grid=blocks, cluster=blocks)) + 0, expected + 0)


def test_a_descriptor_made_on_the_device_loads_transposed_tf32():
    def body(rows, a, b, out):
        buffer, landed = mg.Buffer.swizzled((32, 64), f32, unit=32), mg.Barrier()
        view = mg.tma.Descriptor(b, shape=(rows[...], 64), block_shape=buffer.shape, transforms=buffer.transforms)
        acc, right = mg.tmem(mg.TensorBuffer((128, 64), f32)), mg.smem(view.buffer)
        mg.tma.load(view.at[0, 0], right, landed)
        landed.wait()
        mg.tcgen05.mma(acc, swizzled(a), right, accumulate=False)
        finish()
        out[...] = acc[...]

    a, b = small_integers((128, 32), f32), small_integers((32, 64), f32, 1)
    assert_same(run(body, spec((128, 64)), np.int32(21), a, b) + 0, product(a[:, :21], b[:21]))


def by_hand(a, b, out, leave_out=None):
    def fence(name, function):
        if name != leave_out:
            function()

    acc, left, right = mg.tmem(mg.TensorBuffer((128, 32), f32)), in_tensor_memory(a), swizzled(b)
    mg.async_fence()
    fence("stored", mg.tcgen05.fence_before_sync)
    mg.sync_threads()
    fence("met", mg.tcgen05.fence_after_sync)
    mg.tcgen05.mma(acc, left, right, accumulate=False)
    finish()
    fence("multiplied", mg.tcgen05.fence_after_sync)
    out[...] = acc[...]


def test_fences_placed_by_hand_are_those_that_the_compiler_places():
    a, b = small_integers((128, 32), bf16), small_integers((32, 32), bf16, 1)
    assert_same(run(by_hand, spec((128, 32)), a, b, auto_barriers=False) + 0, product(a, b))
    placed = opcodes(compiled(by_hand, spec((128, 32)), a, b, auto_barriers=False))
    for name in ("stored", "met", "multiplied"):
        assert opcodes(compiled(lambda *refs, name=name: by_hand(*refs, name), spec((128, 32)), a, b)) == placed


@pytest.mark.parametrize("name", ["stored", "met", "multiplied"])
def test_each_of_those_fences_is_needed(name, simulated):
    a, b = small_integers((128, 32), bf16), small_integers((32, 32), bf16, 1)
    kernel = mg.kernel(out_shape=spec((128, 32)), arch="sm_100a", auto_barriers=False)(
        lambda *refs: by_hand(*refs, name)
    )
    with pytest.raises(mg.RaceError, match="fence"):
        mg.simulate(kernel, a, b)
